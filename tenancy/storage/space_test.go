package storage_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/test/testetcd"
)

type lateKey struct{}

// lateStatus holds a status back, for a caller whose context has a function to call meanwhile.
type lateStatus struct{ backend.Backend }

func (l lateStatus) Status(ctx context.Context) (backend.Status, error) {
	status, err := l.Backend.Status(ctx)
	if meanwhile, is := ctx.Value(lateKey{}).(func()); is {
		meanwhile()
	}
	return status, err
}

func TestAStatusThatComesLateDoesNotUndoACompaction(t *testing.T) {
	t.Parallel()
	data := open(t, lateStatus{testetcd.Start(t)})
	first, second := put(t, data, secretKey("a"), []byte("1")), put(t, data, secretKey("a"), []byte("2"))
	var overtaking sync.WaitGroup
	must(t, data.Compact(context.WithValue(t.Context(), lateKey{}, func() {
		overtaking.Go(func() {
			if err := data.Compact(t.Context(), second); err != nil {
				t.Error(err)
			}
		})
		time.Sleep(300 * time.Millisecond)
	}), first))
	if overtaking.Wait(); data.Compacted() != second {
		t.Errorf("revision %d has been compacted, and the store says %d", second, data.Compacted())
	}
}
