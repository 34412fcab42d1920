package etcd_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/datadir"

	"github.com/warren-gateway/warren/tenancy/storage/etcd"
)

func TestALockedLogDelaysOrFailsAStartButEndsNoProcess(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	start(t, dir).Close()
	log := filepath.Join(datadir.ToWALDir(dir), "0000000000000000-0000000000000000.wal")
	lock, err := fileutil.LockFile(log, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	impatient, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := etcd.Start(impatient, dir, 1<<30); err == nil || !strings.Contains(err.Error(), "another process has locked") {
		t.Errorf("got %v", err)
	}
	time.AfterFunc(300*time.Millisecond, func() { _ = lock.Close() }) // or the start fails
	start(t, dir)
}
