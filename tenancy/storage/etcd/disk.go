package etcd

import (
	"fmt"
	"math"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/server/v3/storage/datadir"
	"golang.org/x/sys/unix"
)

const (
	// logFileBytes is the size of a file of etcd's log. It sets the next one aside, and ends the process if it has none when it needs it.
	logFileBytes = 64 << 20
	// reservedBytes are kept free for that file, and for the deletions that make room.
	reservedBytes = 2 * logFileBytes
)

var errDiskFull = fmt.Errorf("the disk is full: free at least %d MiB on it, and start again", reservedBytes>>20)

// freeBytes is very large for a disk that does not tell.
func freeBytes(dir string) int64 {
	var disk unix.Statfs_t
	if unix.Statfs(dir, &disk) != nil {
		return math.MaxInt64 / 2
	}
	return int64(min(disk.Bavail*uint64(disk.Bsize), math.MaxInt64/2))
}

// quotaOnDisk is as far as the used part of a database file can grow. A write goes to
// the log too, so it takes twice its size of the disk, or once while the file has unused pages.
func quotaOnDisk(fileBytes, usedBytes, freeBytes int64) int64 {
	room := freeBytes - reservedBytes
	return max(usedBytes+min(room, (room+fileBytes-usedBytes)/2), 1)
}

// needsCommit reports whether to commit unasked. A database near its quota may get no write, and only a commit frees
// the pages that waited for a reader, such as a backup. But it takes a few pages itself, and etcd exits if they cannot be had.
func needsCommit(usedBytes, quotaBytes, freeBytes int64) bool {
	return usedBytes > quotaBytes/4*3 && freeBytes > reservedBytes
}

// removeDrafts removes what a defragmentation that has failed leaves behind, which can fill the disk.
func removeDrafts(dir string) {
	folder := datadir.ToSnapDir(dir)
	entries, _ := os.ReadDir(folder) // the database file is in it, and its checks report any fault
	for _, entry := range entries {
		if isDraft, _ := filepath.Match("db.tmp*", entry.Name()); isDraft {
			_ = os.Remove(filepath.Join(folder, entry.Name())) // likewise
		}
	}
}
