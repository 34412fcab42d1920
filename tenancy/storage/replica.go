package storage

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

const (
	// sharedPatience bounds each exchange with a shared backend, which may be out of reach. It outlasts an election.
	sharedPatience = 4 * time.Second
	// hurryDelay is how long a wait lasts before the backend is asked whether the
	// revision was of a key that the mirror does not follow.
	hurryDelay = 20 * time.Millisecond
)

// revisionRead is one question to the backend, for everyone who asked before it was sent.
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
	if !s.options.Shared {
		return nil
	}
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	revision, err := s.sharedLatest(ctx)
	if err == nil {
		err = s.Wait(ctx, revision)
	}
	if err != nil {
		return s.unreachable(err)
	}
	return nil
}

// sharedLatest is [Store.latest] with one question at a time, however many ask.
func (s *Store) sharedLatest(ctx context.Context) (int64, error) {
	read := s.joinRead()
	select {
	case <-read.done:
		return read.revision, read.err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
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
		read.revision, read.err = s.latest(ctx)
		cancel()
		close(read.done)
	}
}

// latest asks the backend for its revision, and notices if that has gone back.
func (s *Store) latest(ctx context.Context) (int64, error) {
	applied := s.Revision()
	revision, err := s.backend.Latest(ctx)
	if err == nil && revision < applied {
		err = s.noticeRewind()
	}
	return revision, err
}

// noticeRewind has the applier load all keys again. Until it has, every [Store.Sync] fails in the same way.
func (s *Store) noticeRewind() error {
	signal(s.rewound)
	return fmt.Errorf("%w: %w", backend.ErrUnavailable, errRewound)
}

// Check reports whether the backend answers, and the mirror keeps up with it.
func (s *Store) Check(ctx context.Context) error {
	const patience = 2 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	revision, err := s.sharedLatest(ctx)
	if err != nil {
		return s.unreachable(err)
	}
	if s.Wait(ctx, revision) != nil {
		return fmt.Errorf("the mirror has lost track of %s: it has revision %d of %d, and the log says why", s.backend, s.Revision(), revision)
	}
	return nil
}

// bounded limits an exchange with a shared backend.
func (s *Store) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if !s.options.Shared {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, sharedPatience)
}

// hurryDue fires when a wait has lasted long enough to ask the backend for progress.
func (s *Store) hurryDue() <-chan time.Time {
	if !s.options.Shared {
		return nil
	}
	return time.After(hurryDelay)
}

func (s *Store) unreachable(cause error) error {
	return status.New(http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable, "%s does not answer: %v", s.backend, cause)
}

// unconfirmed is for a write that the backend may have taken.
func (s *Store) unconfirmed(cause error) error {
	return status.New(http.StatusGatewayTimeout, metav1.StatusReasonTimeout, "%s has not confirmed the write, which may or may not take effect: %v", s.backend, cause)
}
