package etcd_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/tenancy/storage/etcd"
	"github.com/warren-gateway/warren/test/testetcd"
)

func start(t *testing.T, dir string) *etcd.Embedded {
	t.Helper()
	embedded, err := etcd.Start(t.Context(), dir, config.DefaultQuotaBytes)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(embedded.Close)
	return embedded
}

func TestDataOutlivesARestartInAnOddDirectory(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), strings.Repeat("deeper than a socket's name/", 12), "it's 100% ü?#[a]")
	first := start(t, dir)
	if _, err := first.Client().Put(t.Context(), "key", "value"); err != nil {
		t.Fatal(err)
	}
	first.Close()

	got, err := start(t, dir).Client().Get(t.Context(), "key")
	if err != nil || len(got.Kvs) != 1 || string(got.Kvs[0].Value) != "value" {
		t.Fatalf("after a restart: %v, %v", got, err)
	}
}

func TestLargeTransactionsFit(t *testing.T) {
	t.Parallel()
	object := strings.Repeat("x", 3<<19)
	puts := []clientv3.Op{clientv3.OpPut("object", object), clientv3.OpPut("copy", object)}
	for len(puts) < 1024 {
		puts = append(puts, clientv3.OpPut(fmt.Sprint(len(puts)), "record"))
	}
	if _, err := testetcd.Start(t).Client().Txn(t.Context()).Then(puts...).Commit(); err != nil {
		t.Fatal(err)
	}
}

func TestCloseEndsWatches(t *testing.T) {
	t.Parallel()
	embedded := start(t, t.TempDir())
	events := embedded.Client().Watch(t.Context(), "key", clientv3.WithCreatedNotify())
	<-events
	embedded.Close()
	for open := true; open; {
		select {
		case _, open = <-events:
		case <-time.After(30 * time.Second):
			t.Fatal("the watch is still open")
		}
	}
}

func TestACancelledStartLeavesTheDirectoryUsable(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if embedded, err := etcd.Start(ctx, dir, config.DefaultQuotaBytes); err == nil {
		embedded.Close() // it was ready before it looked at ctx
	} else if !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	if _, err := start(t, dir).Client().Put(t.Context(), "key", "value"); err != nil {
		t.Fatal(err)
	}
}
