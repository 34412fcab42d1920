package storage

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// A replaced value stays readable for about keptFor, and for half of that at least. A round of
// compaction takes compactInterval, or longer in a large database, because etcd goes through all of it.
const keptFor, compactInterval = 5 * time.Minute, 30 * time.Second

// schedule has the revision at the start of each round that is not compacted yet.
type schedule struct {
	rounds []round
	// took is how long the last compaction took.
	took time.Duration
}

type round struct {
	began    time.Time
	revision int64
}

// begin starts a round, and returns the revision that cannot wait for the next one, or zero.
func (s *schedule) begin(now time.Time, revision int64) (due int64) {
	const lateness = 5 * time.Second // of timers
	endOfNext := now.Add(2 * min(max(s.took, compactInterval), keptFor/4))
	for len(s.rounds) > 0 && endOfNext.Sub(s.rounds[0].began) > keptFor+lateness {
		due, s.rounds = s.rounds[0].revision, s.rounds[1:]
	}
	s.rounds = append(s.rounds, round{now, revision})
	return due
}

// compactRegularly drops old revisions until ctx ends.
func (s *Store) compactRegularly(ctx context.Context) {
	var plan schedule
	wait.NonSlidingUntilWithContext(ctx, func(ctx context.Context) {
		began := time.Now()
		due := plan.begin(began, s.Revision())
		if due <= s.Compacted() || due > s.Revision() {
			return
		}
		if err := s.Compact(ctx, due); err == nil {
			plan.took = time.Since(began)
		} else if ctx.Err() == nil {
			klog.ErrorS(err, "Cannot compact the database", "database", s.backend.String())
		}
	}, compactInterval)
}

// Compact drops what only revisions before one need, which frees the shares that it took.
func (s *Store) Compact(ctx context.Context, revision int64) error {
	if err := s.backend.Compact(ctx, revision); err != nil {
		return s.explain(err, s.unreachable)
	}
	_, err := s.refreshStatus(ctx)
	return err
}

// Reclaim frees the space of all past revisions, and returns the database's size before and after.
func (s *Store) Reclaim(ctx context.Context) (before, after int64, err error) {
	if before, after, err = backend.Reclaim(ctx, s.backend, s.Revision()); err != nil {
		return 0, 0, s.explain(err, s.unreachable)
	}
	_, err = s.refreshStatus(ctx)
	return before, after, err
}
