package etcd

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/etcd/server/v3/storage/datadir"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"
)

// awaitUnlockedLog keeps etcd from ending the process, as it does if its log is locked. The
// locks of a member that has closed last as long as a child, just forked, has copies of its files.
func awaitUnlockedLog(ctx context.Context, dir string) error {
	const patience = 10 * time.Second
	folder := datadir.ToWALDir(dir)
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		unlocked := func(context.Context) (bool, error) { return !isLocked(path), nil }
		if err := wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, patience, true, unlocked); err != nil {
			return fmt.Errorf("another process has locked %q: %w", path, err)
		}
	}
	return nil
}

// isLocked takes no lock, which another child could copy. A file that cannot be asked is for etcd to judge.
func isLocked(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}
