package etcd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protowire"
)

// neededFreeBytes is two of the files that etcd sets aside for its log.
const neededFreeBytes = 128 << 20

var errDamaged = errors.New("its data is damaged")

const restoreAdvice = "make a new root directory from a backup, with `warren snapshot restore`"

// explainStart names the cause of a failed start. etcd reports a full disk as a log that cannot be repaired.
func explainStart(dir string, err error) error {
	var disk unix.Statfs_t
	switch {
	case errors.Is(err, context.Canceled), errors.Is(err, fs.ErrPermission):
		return err
	case errors.Is(err, unix.ENOSPC), unix.Statfs(dir, &disk) == nil && disk.Bavail*uint64(disk.Bsize) < neededFreeBytes:
		return fmt.Errorf("the disk is full: free at least %d MiB on it, and start again", neededFreeBytes>>20)
	case errors.Is(err, errDamaged):
		return fmt.Errorf("%w; if %q or the log beside it is lost, %s", err, datadir.ToBackendFileName(dir), restoreAdvice)
	}
	return err
}

// checkDatabase walks through a database file. etcd would meet its damage in a goroutine of its own, and end the process.
func checkDatabase(file string) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true)) // the file is mapped into memory
	defer func() {
		if reason := recover(); reason != nil {
			err = fmt.Errorf("%v", reason)
		}
		if err != nil && !errors.Is(err, fs.ErrPermission) {
			err = fmt.Errorf("the database file %q is damaged (%.200w): %s", file, err, restoreAdvice)
		}
	}()
	info, err := os.Stat(file)
	if err != nil {
		return err
	}
	database, err := bbolt.Open(file, 0o600, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return err
	}
	defer database.Close()
	return database.View(func(tx *bbolt.Tx) error {
		if tx.Size() > info.Size() {
			return fmt.Errorf("it has %d of its %d bytes", info.Size(), tx.Size())
		}
		return tx.ForEach(checkBucket)
	})
}

func checkBucket(name []byte, bucket *bbolt.Bucket) error {
	var previous []byte
	holdsMessages := bytes.Equal(name, schema.Key.Name())
	return bucket.ForEach(func(key, value []byte) error {
		if bytes.Compare(previous, key) >= 0 {
			return errors.New("its keys are out of order")
		}
		for previous = key; holdsMessages && len(value) > 0; {
			_, _, length := protowire.ConsumeField(value)
			if length < 0 {
				return protowire.ParseError(length)
			}
			value = value[length:]
		}
		return nil
	})
}
