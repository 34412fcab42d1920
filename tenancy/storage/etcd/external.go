package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

const (
	connectTimeout = 20 * time.Second
	// memberPatience is how long a member has to show that it is there.
	memberPatience   = 3 * time.Second
	progressInterval = time.Second
	// maxReplyBytes makes a page that is too large fail, so that a smaller one is asked for.
	maxReplyBytes = 32 << 20
	// maxTxnOps is etcd's default.
	maxTxnOps = 128
	// defaultQuotaBytes is etcd's. Before 3.6 it does not tell its own.
	defaultQuotaBytes = 2 << 30
)

// External is an etcd cluster that replicas share.
type External struct {
	cluster
	// compacted is the oldest revision that was readable when last asked.
	compacted atomic.Int64
	// followers has the [clientv3.Watcher] of each as a key.
	followers sync.Map
}

var _ backend.Backend = (*External)(nil)

// Connect returns an external cluster, once that answers. ctx bounds only the wait.
func Connect(ctx context.Context, options config.Replica) (*External, error) {
	// By default gRPC would wait up to two minutes before it tries a member again.
	retry := backoff.DefaultConfig
	retry.BaseDelay, retry.MaxDelay = 100*time.Millisecond, time.Second
	settings := clientv3.Config{
		Endpoints:            options.EtcdServers,
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 3 * time.Second,
		DialOptions:          []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: 3 * time.Second})},
		MaxCallSendMsgSize:   2 * maxRequestBytes,
		MaxCallRecvMsgSize:   maxReplyBytes,
		Logger:               zap.NewNop(), // callers get, and report, each failure
	}
	var err error
	if options.EtcdCAFile != "" || options.EtcdCertFile != "" {
		files := transport.TLSInfo{TrustedCAFile: options.EtcdCAFile, CertFile: options.EtcdCertFile, KeyFile: options.EtcdKeyFile}
		if settings.TLS, err = files.ClientConfig(); err != nil {
			return nil, fmt.Errorf("cannot use --etcd-cafile, --etcd-certfile and --etcd-keyfile: %w", err)
		}
	}
	client, err := clientv3.New(settings)
	if err != nil {
		return nil, fmt.Errorf("cannot use --etcd-servers: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	// The bare call keeps gRPC's account of why no connection could be made.
	if _, err := ask(ctx, func(ctx context.Context) (*etcdserverpb.RangeResponse, error) {
		reply, err := etcdserverpb.NewKVClient(client.ActiveConnection()).Range(ctx, &etcdserverpb.RangeRequest{Key: []byte(backend.Prefix)}, grpc.WaitForReady(true))
		return reply, rpctypes.Error(err)
	}); err != nil {
		_ = client.Close() // it has no connection to lose
		return nil, fmt.Errorf("etcd at %s does not answer: %w", strings.Join(options.EtcdServers, ", "), err)
	}
	keys := clientv3.RetryKVClient(client)
	transact := func(ctx context.Context, request *etcdserverpb.TxnRequest) (*etcdserverpb.TxnResponse, error) {
		return keys.Txn(ctx, request, grpc.WaitForReady(true), grpc.MaxCallSendMsgSize(settings.MaxCallSendMsgSize))
	}
	return &External{cluster: cluster{client: client, transact: transact}}, nil
}

// Close is as in [backend.Backend].
func (e *External) Close() { _ = e.client.Close() } // it fails only if it was closed before

func (e *External) get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	return ask(ctx, func(ctx context.Context) (*clientv3.GetResponse, error) { return e.client.Get(ctx, key, options...) })
}

// Range is as in [backend.Backend].
func (e *External) Range(ctx context.Context, query backend.Query) (backend.Page, error) {
	options := []clientv3.OpOption{clientv3.WithRange(query.End), clientv3.WithRev(query.Revision), clientv3.WithLimit(int64(query.Limit))}
	if query.KeysOnly {
		options = append(options, clientv3.WithKeysOnly())
	}
	reply, err := e.get(ctx, query.Start, options...)
	if err != nil {
		return backend.Page{}, err
	}
	page := backend.Page{Revision: cmp.Or(query.Revision, reply.Header.Revision), More: reply.More}
	for _, kv := range reply.Kvs {
		page.Entries = append(page.Entries, entryOf(kv))
	}
	return page, nil
}

// Read is as in [backend.Backend].
func (e *External) Read(ctx context.Context, versions []backend.Version) ([]backend.Entry, error) {
	entries := make([]backend.Entry, 0, len(versions))
	for part := range slices.Chunk(versions, maxTxnOps) {
		gets := make([]clientv3.Op, len(part))
		for i, version := range part {
			gets[i] = clientv3.OpGet(version.Key, clientv3.WithRev(version.At))
		}
		reply, err := ask(ctx, func(ctx context.Context) (*clientv3.TxnResponse, error) {
			return e.client.Txn(ctx).Then(gets...).Commit()
		})
		if err != nil {
			return nil, err
		}
		for i, answer := range reply.Responses {
			entries = append(entries, entryAmong(answer.GetResponseRange().Kvs, part[i].Key))
		}
	}
	return entries, nil
}

// Latest is as in [backend.Backend].
func (e *External) Latest(ctx context.Context) (int64, error) {
	reply, err := e.get(ctx, backend.Prefix) // a key that holds nothing
	if err != nil {
		return 0, err
	}
	return reply.Header.Revision, nil
}

// Follow keeps asking for progress. An idle follower would otherwise seem to lag by
// all that other programs write, and could not resume once that has been compacted.
func (e *External) Follow(ctx context.Context, after int64, apply func([]backend.Revision) error) error {
	// The stream is this follower's alone. etcd reports no progress on one where any watch is
	// ahead of it, and the progress of an earlier watch would have this one skip revisions.
	watcher := clientv3.NewWatcher(e.client)
	defer watcher.Close()
	e.followers.Store(watcher, nil)
	defer e.followers.Delete(watcher)

	ctx, cancel := context.WithCancel(ctx)
	var asking sync.WaitGroup
	defer asking.Wait()
	defer cancel()
	asking.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) { askForProgress(ctx, watcher) }, progressInterval)
	})
	return follow(ctx, watcher, after, apply)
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

// Hurry is as in [backend.Backend].
func (e *External) Hurry(ctx context.Context) {
	for watcher := range e.followers.Range {
		askForProgress(ctx, watcher.(clientv3.Watcher))
	}
}

// Status leaves a tenth of etcd's quota for deletions, as a full etcd takes no put.
func (e *External) Status(ctx context.Context) (backend.Status, error) {
	state, err := ask(ctx, func(ctx context.Context) (*etcdserverpb.StatusResponse, error) {
		reply, err := etcdserverpb.NewMaintenanceClient(e.client.ActiveConnection()).Status(ctx, &etcdserverpb.StatusRequest{})
		return reply, rpctypes.Error(err)
	})
	if err != nil {
		return backend.Status{}, err
	}
	quota := state.DbSizeQuota
	if quota == 0 { // it must be larger than the default if the database is
		for quota = defaultQuotaBytes; quota*8/10 < state.DbSize; {
			quota *= 2
		}
	}
	status := backend.Status{Revision: state.Header.Revision, Bytes: state.DbSize, UsedBytes: state.DbSizeInUse, QuotaBytes: max(quota, 0) / 10 * 9}
	status.Compacted, err = e.oldest(ctx, status.Revision)
	return status, err
}

// oldest searches for the oldest revision that can be read, which etcd does not tell. Mostly one question settles it.
func (e *External) oldest(ctx context.Context, latest int64) (int64, error) {
	low, high := e.compacted.Load(), latest
	if low > high { // it has been restored
		low = 0
	}
	for asked := max(low, 1); low < high; asked = low + (high-low)/2 {
		switch _, err := e.get(ctx, backend.Prefix, clientv3.WithRev(asked)); {
		case err == nil && asked == 1:
			low, high = 0, 0
		case err == nil:
			high = asked
		case errors.Is(err, backend.ErrCompacted):
			low = asked + 1
		default:
			return 0, err
		}
	}
	e.compacted.Store(low)
	return low, nil
}

// Reclaim defragments one member after another, each of which answers nothing
// meanwhile. One that is away does not keep the others from taking writes again.
func (e *External) Reclaim(ctx context.Context) error {
	var failures error
	for _, member := range e.client.Endpoints() {
		if err := e.defragment(ctx, member); err != nil {
			failures = errors.Join(failures, fmt.Errorf("defragmenting %s: %w", member, classify(err)))
		}
	}
	return errors.Join(failures, e.disarm(ctx))
}

// defragment first sees that the member is there, as the client would wait for it without end.
func (e *External) defragment(ctx context.Context, member string) error {
	brief, cancel := context.WithTimeout(ctx, memberPatience)
	defer cancel()
	_, err := e.client.Status(brief, member)
	if err == nil {
		_, err = e.client.Defragment(ctx, member)
	}
	return err
}
