package etcd_test

import (
	"fmt"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/test/testetcd"
)

func putExpiring(t *testing.T, database backend.Backend, prefix string, count int) {
	t.Helper()
	writes := make([]backend.Write, count)
	for i := range writes {
		writes[i] = backend.Write{Key: fmt.Sprint(backend.Prefix, prefix, i), Value: []byte("event"), TTL: time.Hour}
	}
	if outcome, err := database.Commit(t.Context(), backend.Transaction{Writes: writes}); err != nil || !outcome.Committed {
		t.Fatalf("writing: %v, %v", outcome, err)
	}
}

func TestKeysShareALeaseUpToACap(t *testing.T) {
	t.Parallel()
	embedded := testetcd.Start(t)
	for _, prefix := range []string{"a", "b", "c"} {
		putExpiring(t, embedded, prefix, 700)
	}
	stored, err := embedded.Client().Get(t.Context(), backend.Prefix, clientv3.WithPrefix())
	if err != nil {
		t.Fatal(err)
	}
	keys := map[int64]int{}
	for _, kv := range stored.Kvs {
		keys[kv.Lease]++
	}
	for lease, count := range keys {
		if lease == 0 || count > 1000 || len(keys) != 3 {
			t.Fatalf("want three leases of at most 1000 keys, got %v", keys)
		}
	}
}

func TestALeaseThatIsGoneIsReplaced(t *testing.T) {
	t.Parallel()
	embedded := testetcd.Start(t)
	putExpiring(t, embedded, "before", 1)
	granted, err := embedded.Client().Leases(t.Context())
	if err != nil || len(granted.Leases) != 1 {
		t.Fatalf("the leases: %v, %v", granted, err)
	}
	if _, err := embedded.Client().Revoke(t.Context(), granted.Leases[0].ID); err != nil {
		t.Fatal(err)
	}
	putExpiring(t, embedded, "after", 1)
}
