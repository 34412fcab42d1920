// Package rootdir owns the directory that a server keeps its state in: it lets
// one server in at a time, and writes files that are whole or absent.
package rootdir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
)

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
	lock, err := fileutil.TryLockFile(filepath.Join(path, "lock"), os.O_WRONLY|os.O_CREATE, 0o600)
	if errors.Is(err, fileutil.ErrLocked) {
		return nil, fmt.Errorf("another server is using the directory %q: stop it, or choose another --root-directory", path)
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

// WriteFile replaces a file with one that only its owner can read. Readers, and
// the next start after a power cut, see the old content or the new.
func (d *Dir) WriteFile(name string, content []byte) error {
	draft, err := os.CreateTemp(d.path, "."+name+"-*")
	if err != nil {
		return err
	}
	_, err = draft.Write(content)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), d.Path(name))
	}
	if err != nil {
		_ = os.Remove(draft.Name()) // err is the cause worth reporting
		return fmt.Errorf("cannot write %q: %w", d.Path(name), err)
	}
	dir, err := os.Open(d.path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
