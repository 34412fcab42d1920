package storage

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/status"
)

const (
	// etcdPatience bounds each exchange with a shared etcd, which may be out of
	// reach. It outlasts an election.
	etcdPatience = 4 * time.Second
	// progressDelay is how long a wait lasts before etcd is asked whether the
	// revision was of a key that the mirror does not follow.
	progressDelay = 20 * time.Millisecond
)

// Shared says that other processes write to the same etcd. The mirror may then
// lack their latest writes, so each request must begin with [Store.Sync].
func Shared(shared bool) Option {
	return func(s *Store) { s.shared = shared }
}

// revisionRead is one question to etcd, for everyone who asked before it was sent.
type revisionRead struct {
	done     chan struct{}
	revision int64
	err      error
}

type revisionReads struct {
	mu      sync.Mutex
	next    *revisionRead
	running bool
}

// Sync returns once the mirror has every write that had been acknowledged, by
// any replica, when it was called. For a sole writer that is always so.
func (s *Store) Sync(ctx context.Context) error {
	if !s.shared {
		return nil
	}
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	read := s.joinRead()
	select {
	case <-read.done:
	case <-ctx.Done():
		return unreachable(ctx.Err())
	}
	if read.err != nil {
		return unreachable(read.err)
	}
	if err := s.Wait(ctx, read.revision); err != nil {
		return unreachable(err)
	}
	return nil
}

// joinRead never joins a read that is under way, which could miss the latest write.
func (s *Store) joinRead() *revisionRead {
	reads := &s.reads
	reads.mu.Lock()
	defer reads.mu.Unlock()
	if reads.next == nil {
		reads.next = &revisionRead{done: make(chan struct{})}
	}
	if !reads.running {
		reads.running = true
		go s.runReads()
	}
	return reads.next
}

func (s *Store) runReads() {
	for {
		s.reads.mu.Lock()
		read := s.reads.next
		s.reads.next, s.reads.running = nil, read != nil
		s.reads.mu.Unlock()
		if read == nil {
			return
		}
		ctx, cancel := s.bounded(context.Background())
		reply, err := s.etcd.Get(ctx, formatKey, clientv3.WithCountOnly())
		if read.err = err; err == nil {
			read.revision = reply.Header.Revision
		}
		cancel()
		close(read.done)
	}
}

// bounded limits an exchange with a shared etcd, and makes a member without a leader refuse it.
func (s *Store) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if !s.shared {
		return ctx, func() {}
	}
	return context.WithTimeout(clientv3.WithRequireLeader(ctx), etcdPatience)
}

// progressDue fires when a wait has lasted long enough to ask etcd for progress.
func (s *Store) progressDue() <-chan time.Time {
	if !s.shared {
		return nil
	}
	return time.After(progressDelay)
}

func unreachable(cause error) error {
	return status.New(http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable, "etcd does not answer: %v", cause)
}

// unconfirmed is for a write that etcd may have taken.
func unconfirmed(cause error) error {
	return status.New(http.StatusGatewayTimeout, metav1.StatusReasonTimeout, "etcd has not confirmed the write, which may or may not take effect: %v", cause)
}

// Check reports whether etcd answers, and the mirror keeps up with it.
func (s *Store) Check(ctx context.Context) error {
	const patience = 2 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	applied := s.Revision()
	reply, err := s.etcd.Get(ctx, formatKey)
	if err != nil {
		return unreachable(err)
	}
	// That stays so when etcd's revision passes the mirror's again, as the two then tell different stories.
	if reply.Header.Revision < applied {
		s.rewound.Store(true)
	}
	if s.rewound.Load() {
		return errors.New("the mirror has lost track of etcd, whose revision has gone back, as after a restore; restart this server")
	}
	if s.Wait(ctx, reply.Header.Revision) != nil {
		return fmt.Errorf("the mirror has lost track of etcd: it has revision %d of %d, and the log says why", s.Revision(), reply.Header.Revision)
	}
	return nil
}
