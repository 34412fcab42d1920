// Package rootdir owns the directory that a server keeps its state in: it lets
// one server in at a time, and writes files that are whole or absent.
//
// It is not for use outside warren.
package rootdir

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
)

// The entries that commands use too.
const (
	// Etcd holds the embedded etcd's data.
	Etcd = "etcd"
	// Lock is held by the server.
	Lock = "lock"
	// Kubeconfig is the file through which the admin reaches the server.
	Kubeconfig = "admin.kubeconfig"
)

// ErrInUse is the error for a directory that is locked.
var ErrInUse = errors.New("another server is using the directory")

// Dir is a directory that this server holds.
type Dir struct {
	path string
	lock *fileutil.LockedFile
}

// Open creates the directory if need be and locks it against other servers,
// those of this process included. The system drops the lock if the process dies.
func Open(path string) (*Dir, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create --root-directory %q: %w", path, err)
	}
	lock, err := fileutil.TryLockFile(filepath.Join(path, Lock), os.O_WRONLY|os.O_CREATE, 0o600)
	if errors.Is(err, fileutil.ErrLocked) {
		return nil, fmt.Errorf("%w %q: stop it, or choose another --root-directory", ErrInUse, path)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot lock --root-directory %q: %w", path, err)
	}
	return &Dir{path: path, lock: lock}, nil
}

// Close lets another server have the directory.
func (d *Dir) Close() error { return d.lock.Close() }

// Path returns the path of an entry of the directory.
func (d *Dir) Path(name string) string { return filepath.Join(d.path, name) }

// WriteFile is [Replace] for an entry of the directory.
func (d *Dir) WriteFile(name string, content []byte) error {
	return Replace(d.Path(name), func(out io.Writer) error {
		_, err := out.Write(content)
		return err
	})
}

// Replace replaces a file with one that only its owner can read. Readers, and
// the next start after a power cut, see the old content or the new.
func Replace(path string, write func(io.Writer) error) error {
	draft, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return err
	}
	if err = errors.Join(write(draft), draft.Sync(), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		_ = os.Remove(draft.Name()) // err is the cause worth reporting
		return fmt.Errorf("cannot write %q: %w", path, err)
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
