package storage

import (
	"context"
	"errors"
	"iter"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// A Guard may refuse a transaction that is about to be committed, or make it wait, or add to it. If it
// returns done, that is called once the outcome is in the mirror, and the caller's leaving does not cut the commit short.
type Guard func(ctx context.Context, txn *Txn) (done func(), err error)

// Need says how far a Txn is held to the limits on what a tenant stores.
type Need int

// A Txn has the highest of its writes' needs.
const (
	// ForUpkeep is the server's keeping an object current, which may pass a limit by a little.
	ForUpkeep Need = iota
	// ForLeaving is a deletion, or taking something back, which no limit holds up.
	ForLeaving
	// ForGrowth is a new object, or a client's larger one.
	ForGrowth
	// exempt is set by [Txn.Exempt].
	exempt
)

func needOf(reserve Reserve, old *Record, size int) Need {
	switch {
	case reserve >= ForRelease:
		return ForLeaving
	case old == nil, reserve == NoReserve && size > old.Size():
		return ForGrowth
	}
	return ForUpkeep
}

// Need returns that of the writes so far.
func (t *Txn) Need() Need {
	if t.need == exempt {
		return ForLeaving
	}
	return t.need
}

// Exempt frees a Txn that only exchanges one record for another from the limits, that on an object's size too.
func (t *Txn) Exempt() { t.need = exempt }

// Changes yields what each key that the Txn writes holds now, which may be nil, and the write.
func (t *Txn) Changes() iter.Seq2[*Record, backend.Write] {
	return func(yield func(*Record, backend.Write) bool) {
		for _, write := range t.writes {
			if !yield(t.read[write.Key], write) {
				return
			}
		}
	}
}

// TakeTurn depends on a key and rewrites it, so that of two transactions that saw the same state, one is built again.
// Call it before reading that state.
func (t *Txn) TakeTurn(key string) {
	if t.Writes(key) {
		return
	}
	t.Get(key)
	t.writes = append(t.writes, backend.Write{Key: key, Value: []byte("{}")})
}

// OverLimit is a [Guard]'s refusal. A controller that gets one has not failed, and tries again later.
type OverLimit struct{ *apierrors.StatusError }

// IsOverLimit reports whether an error is an [OverLimit].
func IsOverLimit(err error) bool { return errors.As(err, new(OverLimit)) }
