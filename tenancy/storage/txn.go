package storage

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/status"
)

var errClosed = apierrors.NewServiceUnavailable("the server is shutting down")

// Txn collects writes that happen together, and only if what it read still holds.
//
// It may write one key of each collection. A client resumes a watch after the
// revision of the last event that it saw, and would lose a second one.
type Txn struct {
	store     *Store
	began     int64
	read      map[string]*Record
	unchanged []string
	guards    []clientv3.Cmp
	writes    []write
	followUps []func(context.Context) error
}

// sameExpiry, as a ttl, leaves an existing key to expire when it would have.
const sameExpiry time.Duration = -1

type write struct {
	key   string
	value []byte // nil deletes
	ttl   time.Duration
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
		if err := build(txn); err != nil {
			return 0, err
		}
		if len(txn.writes) == 0 {
			return 0, txn.followUp(ctx)
		}
		reply, err := s.commitAndApply(ctx, txn)
		if err != nil {
			return 0, explain(err, unconfirmed)
		}
		if reply.Succeeded {
			return reply.Header.Revision, txn.followUp(ctx)
		}
		s.metrics.conflicts.Inc()
	}
}

// commitAndApply returns once the mirror shows the outcome: the Txn's writes, or those that it lost to.
func (s *Store) commitAndApply(ctx context.Context, txn *Txn) (*clientv3.TxnResponse, error) {
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	ctx, span := trace.SpanFromContext(ctx).TracerProvider().Tracer("warren").Start(ctx, "commit")
	defer span.End()
	defer prometheus.NewTimer(s.metrics.commits).ObserveDuration()
	reply, err := txn.commit(ctx)
	if err != nil {
		return nil, err
	}
	return reply, s.Wait(ctx, reply.Header.Revision)
}

// Get returns the record at a key, or nil, and makes the Txn depend on that.
// It does not see the Txn's own writes.
func (t *Txn) Get(key string) *Record {
	record, known := t.read[key]
	if !known {
		record = t.store.Get(key)
		t.read[key] = record
		var revision int64
		if record != nil {
			revision = record.Revision
		}
		t.guards = append(t.guards, clientv3.Compare(clientv3.ModRevision(key), "=", revision))
	}
	return record
}

// Unchanged makes the Txn depend on no key below a prefix having been created
// or updated since it began. That guards what it read from an index. etcd
// reads the whole range to check, so keep it small.
func (t *Txn) Unchanged(prefix string) {
	if !slices.Contains(t.unchanged, prefix) {
		t.unchanged = append(t.unchanged, prefix)
		t.guards = append(t.guards, clientv3.Compare(clientv3.ModRevision(prefix), "<", t.began+1).WithPrefix())
	}
}

// Delete removes a key, if it is there.
func (t *Txn) Delete(key string) {
	if t.Get(key) != nil {
		t.writes = append(t.writes, write{key: key})
	}
}

// Writes reports whether the Txn changes a key.
func (t *Txn) Writes(key string) bool {
	return slices.ContainsFunc(t.writes, func(w write) bool { return w.key == key })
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

func (t *Txn) commit(ctx context.Context) (*clientv3.TxnResponse, error) {
	ops := make([]clientv3.Op, len(t.writes))
	for i, w := range t.writes {
		collection := PlaceOf(w.key).Collection
		for _, earlier := range t.writes[:i] {
			if collection != "" && PlaceOf(earlier.key).Collection == collection {
				return nil, fmt.Errorf("one transaction writes two keys of %s", collection)
			}
		}
		if w.value == nil {
			ops[i] = clientv3.OpDelete(w.key)
			continue
		}
		value, err := t.store.encrypt(ctx, w.key, w.value)
		if err != nil {
			return nil, fmt.Errorf("encrypting %s: %w", w.key, err)
		}
		if w.ttl == sameExpiry {
			ops[i] = clientv3.OpPut(w.key, string(value), clientv3.WithIgnoreLease())
			continue
		}
		lease, err := t.store.leases.get(ctx, t.store.etcd, w.ttl)
		if err != nil {
			return nil, err
		}
		ops[i] = clientv3.OpPut(w.key, string(value), clientv3.WithLease(lease))
	}
	return t.store.etcd.Txn(ctx).If(t.guards...).Then(ops...).Commit()
}

// explain turns etcd's errors into statuses that a client can act on.
// silent words the case that etcd gave no answer.
func explain(err error, silent func(error) error) error {
	switch {
	case errors.Is(err, rpctypes.ErrCompacted):
		return apierrors.NewResourceExpired("too old resource version: it has been compacted; list again")
	case errors.Is(err, rpctypes.ErrFutureRev):
		return apierrors.NewBadRequest("the continue token names a revision that does not exist; list again")
	case errors.Is(err, rpctypes.ErrRequestTooLarge):
		return apierrors.NewRequestEntityTooLargeError("the write is larger than etcd's --max-request-bytes")
	case errors.Is(err, rpctypes.ErrTooManyOps):
		return apierrors.NewRequestEntityTooLargeError("the write touches more keys than etcd's --max-txn-ops")
	case errors.Is(err, rpctypes.ErrNoSpace):
		return status.New(http.StatusInsufficientStorage, metav1.StatusReasonInternalError, "etcd has filled its quota, and takes only reads and deletions "+
			"until the server's admin frees space: with `warren compact` for the embedded etcd, or etcdctl for an external one")
	}
	refusal, isEtcds := errors.AsType[rpctypes.EtcdError](err)
	if errors.Is(err, context.DeadlineExceeded) || grpcstatus.Code(err) == codes.Unavailable || isEtcds && refusal.Code() == codes.Unavailable {
		return silent(err)
	}
	return err
}

// leases shares one etcd lease among the keys written at about the same time.
type leases struct {
	mu    sync.Mutex
	id    clientv3.LeaseID
	ttl   time.Duration
	until time.Time
}

func (l *leases) get(ctx context.Context, etcd clientv3.Lease, ttl time.Duration) (clientv3.LeaseID, error) {
	if ttl == 0 {
		return clientv3.NoLease, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if ttl != l.ttl || time.Now().After(l.until) {
		slack := min(ttl/20, time.Minute)
		granted, err := etcd.Grant(ctx, int64((ttl + slack).Seconds()))
		if err != nil {
			return clientv3.NoLease, err
		}
		l.id, l.ttl, l.until = granted.ID, ttl, time.Now().Add(slack)
	}
	return l.id, nil
}
