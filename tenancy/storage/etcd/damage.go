package etcd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	bbolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protowire"
)

var (
	errDamaged  = errors.New("its data is damaged")
	errShortLog = errors.New("it lacks entries that the database has")
)

const restoreAdvice = "make a new root directory from a backup, with `warren snapshot restore`"

// explainStart names the cause of a failed start. etcd reports a full disk as a log that cannot be repaired.
func explainStart(dir string, err error) error {
	switch {
	case errors.Is(err, context.Canceled), errors.Is(err, fs.ErrPermission):
		return err
	case errors.Is(err, unix.ENOSPC), freeBytes(dir) < reservedBytes:
		return errDiskFull
	case errors.Is(err, walpb.ErrCRCMismatch), errors.Is(err, wal.ErrCRCMismatch), errors.Is(err, wal.ErrSnapshotNotFound), errors.Is(err, wal.ErrSnapshotMismatch),
		errors.Is(err, wal.ErrMetadataConflict), errors.Is(err, wal.ErrFileNotFound), errors.Is(err, wal.ErrSliceOutOfRange), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, errShortLog):
		return fmt.Errorf("the log in %q is damaged (%w): %s", datadir.ToWALDir(dir), err, restoreAdvice)
	case errors.Is(err, errDamaged):
		return fmt.Errorf("%w; if %q or the log in %q is lost, %s", err, datadir.ToBackendFileName(dir), datadir.ToWALDir(dir), restoreAdvice)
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
		switch {
		case err == nil:
		case errors.Is(err, bbolterrors.ErrTimeout):
			err = fmt.Errorf("another process is using the database file %q", file)
		case errors.Is(err, fs.ErrPermission), errors.Is(err, unix.ENOMEM), errors.Is(err, unix.EMFILE):
			err = fmt.Errorf("cannot open the database file %q: %w", file, err)
		default:
			err = fmt.Errorf("the database file %q is damaged (%.200w): %s", file, err, restoreAdvice)
		}
	}()
	if err := checkPages(file); err != nil {
		return err
	}
	// Listing the free pages finds those that are used twice. It is safe only once all can be read.
	database, err := bbolt.Open(file, 0o600, &bbolt.Options{ReadOnly: true, Timeout: time.Second, PreLoadFreelist: true})
	if err != nil {
		return err
	}
	return database.Close()
}

func checkPages(file string) error {
	info, err := os.Stat(file)
	if err != nil {
		return err
	}
	if info.Size() == 0 {
		return errors.New("it is empty")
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
		if err := tx.ForEach(checkBucket); err != nil {
			return err
		}
		if all := tx.Cursor().Bucket().Stats(); int64(all.BranchAlloc+all.LeafAlloc) > tx.Size() {
			return errors.New("its pages claim more room than it has")
		}
		return nil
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
