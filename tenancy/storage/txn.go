package storage

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/trace"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

var errClosed = apierrors.NewServiceUnavailable("the server is shutting down")

// Txn collects writes that happen together, and only if what it read still holds.
//
// It may write one key of each collection that is served. A client resumes a watch after the
// revision of the last event that it saw, and would lose a second one.
type Txn struct {
	store     *Store
	began     int64
	read      map[string]*Record
	unchanged []string
	writes    []backend.Write
	need      Need
	followUps []func(context.Context) error
}

// Begin starts a Txn that is never committed, to see what one would do.
func (s *Store) Begin() *Txn {
	return &Txn{store: s, began: s.Revision(), read: map[string]*Record{}}
}

// Do commits what build asks for, calling it again whenever something that it
// read has changed. It returns the new revision, or zero if nothing was written.
func (s *Store) Do(ctx context.Context, build func(*Txn) error) (int64, error) {
	for {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		txn := s.Begin()
		if err := build(txn); errors.Is(err, ErrReplaced) && txn.outdated() {
			continue
		} else if err != nil {
			return 0, err
		}
		if len(txn.writes) == 0 {
			return 0, txn.followUp(ctx)
		}
		outcome, err := s.commitAndApply(ctx, txn)
		if err != nil {
			return 0, s.explain(err, s.unconfirmed)
		}
		if outcome.Committed {
			return outcome.Revision, txn.followUp(ctx)
		}
		s.metrics.conflicts.Inc()
	}
}

type idleKey struct{}

// WithIdleSignal has idle called when a request begins to wait for a commit that
// goes over the network, and is too small to hold up those that come after it.
func WithIdleSignal(ctx context.Context, idle func()) context.Context {
	return context.WithValue(ctx, idleKey{}, idle)
}

// Idle gives that signal.
func Idle(ctx context.Context) {
	if idle, ok := ctx.Value(idleKey{}).(func()); ok {
		idle()
	}
}

func (t *Txn) isSmall() bool {
	room := 32 << 10
	for _, write := range t.writes {
		room -= len(write.Value)
	}
	return room >= 0
}

// commitAndApply returns once the mirror shows the outcome: the Txn's writes, or those that it lost to.
func (s *Store) commitAndApply(ctx context.Context, txn *Txn) (backend.Outcome, error) {
	if guard := s.options.Guard; guard != nil {
		done, err := guard(ctx, txn)
		if err != nil {
			return backend.Outcome{}, err
		}
		if done != nil {
			defer done()
			ctx = context.WithoutCancel(ctx)
		}
	}
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	ctx, span := trace.SpanFromContext(ctx).TracerProvider().Tracer("warren").Start(ctx, "commit")
	defer span.End()
	defer prometheus.NewTimer(s.metrics.commits).ObserveDuration()
	if s.options.Shared && txn.isSmall() {
		Idle(ctx)
	}
	outcome, err := txn.commit(ctx)
	if err != nil {
		return outcome, err
	}
	if outcome.Revision < txn.began {
		return outcome, s.noticeRewind()
	}
	return outcome, s.Wait(ctx, outcome.Revision)
}

// Get returns the record at a key, or nil, and makes the Txn depend on that.
// It does not see the Txn's own writes.
func (t *Txn) Get(key string) *Record {
	record, known := t.read[key]
	if !known {
		record = t.store.Get(key)
		t.read[key] = record
	}
	return record
}

// Unchanged makes the Txn depend on no key below a prefix having been created
// or updated since it began. That guards what it read from an index. The backend
// reads the whole range to check, so keep it small.
func (t *Txn) Unchanged(prefix string) {
	if !slices.Contains(t.unchanged, prefix) {
		t.unchanged = append(t.unchanged, prefix)
	}
}

// Delete removes a key, if it is there.
func (t *Txn) Delete(key string) {
	if t.Get(key) != nil {
		t.writes = append(t.writes, backend.Write{Key: key})
	}
}

// Writes reports whether the Txn changes a key.
func (t *Txn) Writes(key string) bool {
	return slices.ContainsFunc(t.writes, func(w backend.Write) bool { return w.Key == key })
}

// Then adds work to do after the commit and before [Store.Do] returns. A crash
// can come in between, so a controller must be able to do the same work.
func (t *Txn) Then(followUp func(context.Context) error) {
	t.followUps = append(t.followUps, followUp)
}

func (t *Txn) followUp(ctx context.Context) error {
	for _, followUp := range t.followUps {
		if err := followUp(ctx); err != nil {
			return err
		}
	}
	return nil
}

// outdated reports whether something that the Txn has read has changed.
func (t *Txn) outdated() bool {
	for key, record := range t.read {
		if t.store.Get(key) != record {
			return true
		}
	}
	return false
}

func (t *Txn) commit(ctx context.Context) (backend.Outcome, error) {
	transaction := backend.Transaction{Expected: make(map[string]int64, len(t.read)), Unchanged: t.unchanged, Since: t.began, Writes: slices.Clone(t.writes)}
	for key, record := range t.read {
		if transaction.Expected[key] = 0; record != nil {
			transaction.Expected[key] = record.Revision
		}
	}
	for i, write := range t.writes {
		collection := PlaceOf(write.Key).Collection
		if collection != "" && !IsPrivate(write.Key) && slices.ContainsFunc(t.writes[:i], func(earlier backend.Write) bool { return PlaceOf(earlier.Key).Collection == collection }) {
			return backend.Outcome{}, fmt.Errorf("one transaction writes two keys of %s", collection)
		}
		if write.Value == nil {
			continue
		}
		var err error
		if transaction.Writes[i].Value, err = t.store.encrypt(ctx, write.Key, write.Value); err != nil {
			return backend.Outcome{}, fmt.Errorf("encrypting %s: %w", write.Key, err)
		}
	}
	return t.store.backend.Commit(ctx, transaction)
}

// explain turns the backend's errors into statuses that a client can act on.
// silent words the case that it gave no answer.
func (s *Store) explain(err error, silent func(error) error) error {
	switch {
	case errors.Is(err, backend.ErrCompacted):
		return ErrReplaced
	case errors.Is(err, backend.ErrFuture):
		return apierrors.NewBadRequest("the continue token names a revision that does not exist; list again")
	case errors.Is(err, backend.ErrTooLarge):
		return apierrors.NewRequestEntityTooLargeError(err.Error())
	case errors.Is(err, backend.ErrFull):
		return s.full()
	case errors.Is(err, backend.ErrUnavailable), errors.Is(err, context.DeadlineExceeded):
		return silent(err)
	}
	return err
}

// Ensure returns the value of a key. If there is none, it stores what generate makes, and replicas that race agree on one.
func (s *Store) Ensure(ctx context.Context, key string, generate func() ([]byte, error)) (value []byte, err error) {
	_, err = s.Do(ctx, func(txn *Txn) (err error) {
		if record := txn.Get(key); record != nil {
			value, err = record.Value()
			return err
		}
		if value, err = generate(); err != nil {
			return err
		}
		return txn.Put(key, value, 0)
	})
	return value, err
}
