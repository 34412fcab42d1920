package etcd

import (
	"context"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

const (
	// candidates starts the key of each process that leads or waits to. The oldest leads.
	candidates = backend.Prefix + "system/leader/"
	// leaseSeconds is how long the controllers rest after their replica dies.
	leaseSeconds = 5
	electionRest = 500 * time.Millisecond
	// standbyPatience bounds a watch on the leader's key, which misses its deletion if etcd is restored to an earlier revision.
	standbyPatience = 2 * time.Second
)

// Lead is as in [backend.Backend].
func (c *cluster) Lead(ctx context.Context, note string, work func(context.Context)) {
	for {
		if err := serveTerm(ctx, c.client, note, work); err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Cannot stand for leader; trying again")
		}
		select {
		case <-time.After(electionRest):
		case <-ctx.Done():
			return
		}
	}
}

func serveTerm(ctx context.Context, client *clientv3.Client, note string, work func(context.Context)) error {
	lease, err := ask(ctx, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
		return client.Grant(ctx, leaseSeconds)
	})
	if err != nil {
		return err
	}
	session, err := concurrency.NewSession(client, concurrency.WithLease(lease.ID), concurrency.WithContext(ctx))
	if err != nil {
		return err
	}
	defer func() {
		// Giving the lease up lets a successor start at once. If that fails, it expires.
		session.Orphan()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_, _ = ask(ctx, func(ctx context.Context) (*clientv3.LeaseRevokeResponse, error) { return client.Revoke(ctx, lease.ID) })
	}()
	term := session.Ctx()

	// The library's Campaign is not used: once cancelled it resigns without a
	// deadline, and would hold up a shutdown for as long as etcd is away.
	key := fmt.Sprintf("%s%x", candidates, lease.ID)
	if _, err := ask(term, func(ctx context.Context) (*clientv3.PutResponse, error) {
		return client.Put(ctx, key, note, clientv3.WithLease(lease.ID))
	}); err != nil {
		return err
	}
	for {
		oldest, err := ask(term, func(ctx context.Context) (*clientv3.GetResponse, error) {
			return client.Get(ctx, candidates, clientv3.WithFirstCreate()...)
		})
		if err != nil || len(oldest.Kvs) == 0 {
			return err
		}
		if string(oldest.Kvs[0].Key) == key {
			work(term)
			return nil
		}
		awaitChange(term, client, string(oldest.Kvs[0].Key), oldest.Header.Revision)
	}
}

func awaitChange(ctx context.Context, client clientv3.Watcher, key string, after int64) {
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), standbyPatience)
	defer cancel()
	<-client.Watch(ctx, key, clientv3.WithRev(after+1))
}

// Notes is as in [backend.Backend].
func (c *cluster) Notes(ctx context.Context) ([]string, error) {
	reply, err := ask(ctx, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return c.client.Get(ctx, candidates, clientv3.WithPrefix())
	})
	if err != nil {
		return nil, err
	}
	notes := make([]string, len(reply.Kvs))
	for i, kv := range reply.Kvs {
		notes[i] = string(kv.Value)
	}
	return notes, nil
}
