package etcd

import (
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
	// transact sends a transaction as it is. The client's builder would copy each part of it twice.
	transact func(context.Context, *etcdserverpb.TxnRequest) (*etcdserverpb.TxnResponse, error)
	leases   leases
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
	request := &etcdserverpb.TxnRequest{}
	compare := func(key, end string, result etcdserverpb.Compare_CompareResult, revision int64) {
		request.Compare = append(request.Compare, &etcdserverpb.Compare{
			Key: []byte(key), RangeEnd: bytesOrNil(end), Target: etcdserverpb.Compare_MOD, Result: result, TargetUnion: &etcdserverpb.Compare_ModRevision{ModRevision: revision},
		})
	}
	for key, revision := range transaction.Expected {
		compare(key, "", etcdserverpb.Compare_EQUAL, revision)
	}
	for _, prefix := range transaction.Unchanged {
		compare(prefix, backend.PrefixEnd(prefix), etcdserverpb.Compare_LESS, transaction.Since+1)
	}
	for _, write := range transaction.Writes {
		operation, err := c.operationFor(ctx, write)
		if err != nil {
			return backend.Outcome{}, err
		}
		request.Success = append(request.Success, operation)
	}
	reply, err := ask(ctx, func(ctx context.Context) (*etcdserverpb.TxnResponse, error) {
		reply, err := c.transact(ctx, request)
		return reply, clientv3.ContextError(ctx, err)
	})
	if err != nil {
		return backend.Outcome{}, err
	}
	return backend.Outcome{Committed: reply.Succeeded, Revision: reply.Header.Revision}, nil
}

// bytesOrNil is for a range's end, which means "to the last key" if it is empty but not nil.
func bytesOrNil(text string) []byte {
	if text == "" {
		return nil
	}
	return []byte(text)
}

func (c *cluster) operationFor(ctx context.Context, write backend.Write) (*etcdserverpb.RequestOp, error) {
	if write.Value == nil {
		return &etcdserverpb.RequestOp{Request: &etcdserverpb.RequestOp_RequestDeleteRange{RequestDeleteRange: &etcdserverpb.DeleteRangeRequest{Key: []byte(write.Key)}}}, nil
	}
	lease, err := c.leases.get(ctx, c.client, max(write.TTL, 0))
	put := &etcdserverpb.PutRequest{Key: []byte(write.Key), Value: write.Value, Lease: int64(lease), IgnoreLease: write.TTL == backend.SameExpiry}
	return &etcdserverpb.RequestOp{Request: &etcdserverpb.RequestOp_RequestPut{RequestPut: put}}, err
}

func entryOf(kv *mvccpb.KeyValue) backend.Entry {
	return backend.Entry{Key: string(kv.Key), Value: kv.Value, Revision: kv.ModRevision, Deleted: kv.Version == 0}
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
