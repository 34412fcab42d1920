package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// cluster is the part of a backend that the embedded and an external etcd have in common.
type cluster struct {
	client *clientv3.Client
	leases leases
}

func (*cluster) String() string { return "etcd" }

// ask tries other members while it meets one that has no leader. Such a member refuses before it does anything.
func ask[Reply any](ctx context.Context, call func(context.Context) (Reply, error)) (Reply, error) {
	for pause := time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		reply, err := call(clientv3.WithRequireLeader(ctx))
		if !errors.Is(err, rpctypes.ErrNoLeader) {
			return reply, classify(err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return reply, classify(err)
		}
	}
}

// classify turns etcd's errors into those of package backend.
func classify(err error) error {
	refusal, isEtcds := errors.AsType[rpctypes.EtcdError](err)
	switch {
	case errors.Is(err, rpctypes.ErrCompacted), errors.Is(err, mvcc.ErrCompacted):
		return backend.ErrCompacted
	case errors.Is(err, rpctypes.ErrFutureRev), errors.Is(err, mvcc.ErrFutureRev):
		return backend.ErrFuture
	case errors.Is(err, rpctypes.ErrRequestTooLarge):
		return fmt.Errorf("%w: the write is larger than etcd's --max-request-bytes", backend.ErrTooLarge)
	case errors.Is(err, rpctypes.ErrTooManyOps):
		return fmt.Errorf("%w: the write touches more keys than etcd's --max-txn-ops", backend.ErrTooLarge)
	case errors.Is(err, rpctypes.ErrNoSpace):
		return backend.ErrFull
	case grpcstatus.Code(err) == codes.ResourceExhausted:
		return fmt.Errorf("%w: %w", backend.ErrTooLarge, err)
	case errors.Is(err, context.DeadlineExceeded), grpcstatus.Code(err) == codes.Unavailable, isEtcds && refusal.Code() == codes.Unavailable:
		return fmt.Errorf("%w: %w", backend.ErrUnavailable, err)
	}
	return err
}

// Commit is as in [backend.Backend].
func (c *cluster) Commit(ctx context.Context, transaction backend.Transaction) (backend.Outcome, error) {
	outcome, err := c.commit(ctx, transaction)
	if errors.Is(err, rpctypes.ErrLeaseNotFound) { // as after a restore; etcd has then written nothing
		c.leases.forget()
		return c.commit(ctx, transaction)
	}
	return outcome, err
}

func (c *cluster) commit(ctx context.Context, transaction backend.Transaction) (backend.Outcome, error) {
	conditions := make([]clientv3.Cmp, 0, len(transaction.Expected)+len(transaction.Unchanged))
	for key, revision := range transaction.Expected {
		conditions = append(conditions, clientv3.Compare(clientv3.ModRevision(key), "=", revision))
	}
	for _, prefix := range transaction.Unchanged {
		conditions = append(conditions, clientv3.Compare(clientv3.ModRevision(prefix), "<", transaction.Since+1).WithPrefix())
	}
	ops := make([]clientv3.Op, len(transaction.Writes))
	for i, write := range transaction.Writes {
		switch {
		case write.Value == nil:
			ops[i] = clientv3.OpDelete(write.Key)
		case write.TTL == backend.SameExpiry:
			ops[i] = clientv3.OpPut(write.Key, string(write.Value), clientv3.WithIgnoreLease())
		default:
			lease, err := c.leases.get(ctx, c.client, write.TTL)
			if err != nil {
				return backend.Outcome{}, err
			}
			ops[i] = clientv3.OpPut(write.Key, string(write.Value), clientv3.WithLease(lease))
		}
	}
	reply, err := ask(ctx, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return c.client.Txn(ctx).If(conditions...).Then(ops...).Commit()
	})
	if err != nil {
		return backend.Outcome{}, err
	}
	return backend.Outcome{Committed: reply.Succeeded, Revision: reply.Header.Revision}, nil
}

func entryOf(kv *mvccpb.KeyValue) backend.Entry {
	return backend.Entry{Key: string(kv.Key), Value: kv.Value, Revision: kv.ModRevision, Deleted: kv.Version == 0}
}

// follow is [backend.Backend.Follow] on a stream of watches.
func follow(ctx context.Context, watcher clientv3.Watcher, after int64, apply func([]backend.Revision) error) error {
	// A member that has lost its cluster ends the watch, which can then move to another.
	watching, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	for reply := range watcher.Watch(watching, backend.Prefix, clientv3.WithPrefix(), clientv3.WithRev(after+1), clientv3.WithFragment()) {
		if err := reply.Err(); err != nil {
			return classify(err)
		}
		var revisions []backend.Revision
		if reply.IsProgressNotify() {
			revisions = []backend.Revision{{Number: reply.Header.Revision}}
		}
		for _, event := range reply.Events { // etcd never splits a revision between replies
			revisions = backend.AddEntry(revisions, entryOf(event.Kv))
		}
		if err := apply(revisions); err != nil {
			return err
		}
	}
	return cmp.Or(ctx.Err(), backend.ErrUnavailable)
}

func askForProgress(ctx context.Context, watcher clientv3.Watcher) {
	_ = watcher.RequestProgress(clientv3.WithRequireLeader(ctx)) // it is asked again if this comes to nothing
}

// Compact is as in [backend.Backend].
func (c *cluster) Compact(ctx context.Context, revision int64) error {
	_, err := ask(ctx, func(ctx context.Context) (*clientv3.CompactResponse, error) {
		return c.client.Compact(ctx, revision, clientv3.WithCompactPhysical())
	})
	if errors.Is(err, backend.ErrCompacted) {
		return nil
	}
	return err
}

// entryAmong returns the entry of a key that was asked for alone.
func entryAmong(found []*mvccpb.KeyValue, key string) backend.Entry {
	if len(found) == 0 {
		return backend.Entry{Key: key, Deleted: true}
	}
	return entryOf(found[0])
}

// disarm lifts the alarm by which a full etcd refuses writes.
func (c *cluster) disarm(ctx context.Context) error {
	alarms, err := ask(ctx, c.client.AlarmList)
	if err != nil {
		return err
	}
	for _, alarm := range alarms.Alarms {
		if alarm.Alarm == etcdserverpb.AlarmType_NOSPACE {
			if _, err := ask(ctx, func(ctx context.Context) (*clientv3.AlarmResponse, error) {
				return c.client.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm))
			}); err != nil {
				return err
			}
		}
	}
	return nil
}
