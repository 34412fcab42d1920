// Package backup works on a server's data as a whole: it compacts it, migrates it to another
// database, and saves and restores that of an embedded etcd. A snapshot is a zip file of
// etcd's database and of the files that clients' credentials depend on.
package backup

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/warren-gateway/warren/config/rootdir"
	"github.com/warren-gateway/warren/tenancy/storage/etcd"
)

const (
	databaseEntry      = "etcd.db"
	maxCredentialBytes = 1 << 20
)

// credentialFiles are saved where they exist. A server with a certificate of the operator's has no CA.
var credentialFiles = []string{"admin.token", "ca.crt", "ca.key"}

// Save writes a snapshot of the server that is running in a root directory.
// An existing file is replaced only by a whole snapshot.
func Save(ctx context.Context, server *rest.Config, rootDirectory, file string) error {
	server = rest.CopyConfig(server)
	server.Timeout = 24 * time.Hour           // or discovery's would apply
	server.WarningHandler = rest.NoWarnings{} // a failure comes as one too
	client, err := discovery.NewDiscoveryClientForConfig(server)
	if err != nil {
		return err
	}
	database, err := client.RESTClient().Get().AbsPath("/snapshot").Stream(ctx)
	if err != nil {
		return fmt.Errorf("the server, which must be running, gave no snapshot: %w", err)
	}
	defer database.Close()

	return rootdir.Replace(file, func(out io.Writer) error {
		entries := zip.NewWriter(out)
		if err := add(entries, databaseEntry, database); err != nil {
			return err
		}
		for _, name := range credentialFiles {
			content, err := os.Open(filepath.Join(rootDirectory, name))
			if err == nil {
				err = errors.Join(add(entries, name, content), content.Close())
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return entries.Close()
	})
}

func add(entries *zip.Writer, name string, content io.Reader) error {
	header := &zip.FileHeader{Name: name, Method: zip.Deflate, Modified: time.Now()}
	header.SetMode(0o600)
	entry, err := entries.CreateHeader(header)
	if err == nil {
		_, err = io.Copy(entry, content)
	}
	return err
}

// Restore makes a root directory from a snapshot. It refuses one that has data,
// and puts nothing in place until the whole snapshot has been read.
func Restore(file, rootDirectory string) (err error) {
	damaged := func(err error) error { return fmt.Errorf("%q is damaged, or is not a snapshot: %w", file, err) }
	entries, err := zip.OpenReader(file)
	if errors.Is(err, fs.ErrNotExist) {
		return err
	} else if err != nil {
		return damaged(err)
	}
	defer entries.Close()
	dir, err := rootdir.Open(rootDirectory)
	if err != nil {
		return err
	}
	defer dir.Close()
	if _, err := os.Stat(dir.Path(rootdir.Etcd)); err == nil {
		return fmt.Errorf("%q has data already: restore into a new --root-directory", rootDirectory)
	}
	owner, err := os.Stat(rootDirectory)
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, handBack(rootDirectory, owner, append([]string{rootdir.Lock, rootdir.Etcd}, credentialFiles...)...))
	}()

	staging, err := os.MkdirTemp(rootDirectory, ".restore-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	credentials := map[string][]byte{}
	for _, name := range credentialFiles {
		if content, err := readCredential(entries, name); err == nil {
			credentials[name] = content
		} else if !errors.Is(err, fs.ErrNotExist) {
			return damaged(err)
		}
	}
	database, data := filepath.Join(staging, databaseEntry), filepath.Join(staging, rootdir.Etcd)
	if err := extract(entries, databaseEntry, database); err != nil {
		return damaged(err)
	}
	if err := etcd.Restore(database, data); err != nil {
		return damaged(err)
	}
	for name, content := range credentials {
		if err := dir.WriteFile(name, content); err != nil {
			return err
		}
	}
	return os.Rename(data, dir.Path(rootdir.Etcd))
}

func readCredential(entries fs.FS, name string) ([]byte, error) {
	// A zip file gives no more than the size that it states.
	if info, err := fs.Stat(entries, name); err == nil && uint64(info.Size()) > maxCredentialBytes {
		return nil, fmt.Errorf("%s is larger than %d bytes", name, maxCredentialBytes)
	}
	return fs.ReadFile(entries, name)
}

func extract(entries fs.FS, name, file string) error {
	entry, err := entries.Open(name)
	if err != nil {
		return err
	}
	defer entry.Close()
	return rootdir.Replace(file, func(out io.Writer) error {
		_, err := io.Copy(out, entry)
		return err
	})
}
