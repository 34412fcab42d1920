package etcd

import (
	"context"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// maxKeysPerLease keeps an expiry, which is one revision, small.
const maxKeysPerLease = 1000

// leases shares one etcd lease among the keys written at about the same time.
type leases struct {
	mu    sync.Mutex
	id    clientv3.LeaseID
	ttl   time.Duration
	until time.Time
	keys  int
}

func (l *leases) get(ctx context.Context, etcd clientv3.Lease, ttl time.Duration) (clientv3.LeaseID, error) {
	if ttl == 0 {
		return clientv3.NoLease, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if ttl != l.ttl || time.Now().After(l.until) || l.keys == maxKeysPerLease {
		slack := min(ttl/20, time.Minute)
		granted, err := ask(ctx, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
			return etcd.Grant(ctx, int64((ttl + slack).Seconds()))
		})
		if err != nil {
			return clientv3.NoLease, err
		}
		l.id, l.ttl, l.until, l.keys = granted.ID, ttl, time.Now().Add(slack), 0
	}
	l.keys++
	return l.id, nil
}

// forget has the next key get a new lease.
func (l *leases) forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.until = time.Time{}
}
