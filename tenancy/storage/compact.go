package storage

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// A replaced value stays readable for at most keptFor. A round of compaction takes
// compactInterval, or longer in a large database, because etcd goes through all of it.
const keptFor, compactInterval = 5 * time.Minute, 30 * time.Second

// rounds has the revision at the start of each round that is not compacted yet.
type rounds []round

type round struct {
	began    time.Time
	revision int64
}

// begin returns the revision that cannot wait for the next round, or zero. It expects rounds to take as long as the last one.
func (r *rounds) begin(now time.Time, revision int64) (due int64) {
	const lateness = 5 * time.Second // of timers
	if n := len(*r); n > 0 {
		endOfNext := now.Add(2 * now.Sub((*r)[n-1].began))
		for len(*r) > 0 && endOfNext.Sub((*r)[0].began) > keptFor+lateness {
			due, *r = (*r)[0].revision, (*r)[1:]
		}
	}
	*r = append(*r, round{now, revision})
	return due
}

// compactRegularly drops old revisions until ctx ends.
func (s *Store) compactRegularly(ctx context.Context) {
	var past rounds
	wait.NonSlidingUntilWithContext(ctx, func(ctx context.Context) {
		if due := past.begin(time.Now(), s.Revision()); due > s.Compacted() && due <= s.Revision() {
			if err := s.Compact(ctx, due); err != nil && ctx.Err() == nil {
				klog.ErrorS(err, "Cannot compact the database", "database", s.backend.String())
			}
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
