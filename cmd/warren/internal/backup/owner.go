package backup

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// handBack gives entries of a root directory to the owner of a file, who could not open what root has made there.
func handBack(rootDirectory string, owned fs.FileInfo, entries ...string) error {
	owner, ok := owned.Sys().(*syscall.Stat_t)
	if !ok || os.Geteuid() != 0 || owner.Uid == 0 {
		return nil
	}
	root, err := os.OpenRoot(rootDirectory) // so that no link of the owner's leads root elsewhere
	if err != nil {
		return err
	}
	defer root.Close()
	for _, entry := range entries {
		err = errors.Join(err, fs.WalkDir(root.FS(), entry, func(name string, _ fs.DirEntry, err error) error {
			if err == nil {
				err = root.Lchown(name, int(owner.Uid), int(owner.Gid))
			}
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			return err
		}))
	}
	return err
}
