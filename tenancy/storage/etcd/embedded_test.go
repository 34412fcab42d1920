package etcd

import (
	"context"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

func TestPagesThatAReaderHeldComeFreeWithoutAWrite(t *testing.T) {
	t.Parallel()
	const quota = 1 << 20
	embedded, err := Start(t.Context(), t.TempDir(), quota)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(embedded.Close)
	write := func(value []byte) int64 {
		outcome, err := embedded.Commit(t.Context(), backend.Transaction{Writes: []backend.Write{{Key: backend.Prefix + "key", Value: value}}})
		if err != nil {
			t.Fatal(err)
		}
		return outcome.Revision
	}
	used := func() int64 {
		status, err := embedded.Status(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return status.UsedBytes
	}
	write(make([]byte, 2*quota))
	last := write([]byte("small"))
	embedded.member.Server.Backend().ForceCommit()
	reader := embedded.member.Server.Backend().ConcurrentReadTx()
	err = embedded.Compact(t.Context(), last)
	held := used()
	if reader.RUnlock(); err != nil || held < 2*quota {
		t.Fatalf("beside a reader, %d bytes are used: %v", held, err)
	}
	if wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return used() < quota, nil }) != nil {
		t.Errorf("%d bytes are still used", used())
	}
}

func TestOnlyAFullDatabaseOnADiskWithRoomCommitsUnasked(t *testing.T) {
	t.Parallel()
	const used = 1 << 30
	for free, want := range map[int64]bool{0: false, reservedBytes: false, reservedBytes + 1<<20: true, 4 * used: false} {
		if got := needsCommit(used, quotaOnDisk(used, used, free), free); got != want {
			t.Errorf("with %d bytes free: got %t, want %t", free, got, want)
		}
	}
}
