package fairness

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// The parts of a Budget that one workspace, and one tree of them, may hold.
const workspaceShare, treeShare = 16, 8

// Budget shares out memory. Unlike at a [Cap], whoever is over their share waits, in the order of arrival.
type Budget struct {
	bytes int64
	total *semaphore.Weighted

	mu     sync.Mutex
	shares map[holder]*share
}

type holder struct {
	name string
	tree bool
}

// share lasts while anyone holds or waits for some of it.
type share struct {
	*semaphore.Weighted
	users int
}

// NewBudget returns a Budget of so many bytes.
func NewBudget(bytes int64) *Budget {
	return &Budget{bytes: bytes, total: semaphore.NewWeighted(bytes), shares: map[holder]*share{}}
}

// Take waits for some bytes until ctx ends. More than a workspace's share counts as all of it.
func (b *Budget) Take(ctx context.Context, bytes int64, tenant, tree string) (release func(), err error) {
	bytes = min(bytes, b.bytes/workspaceShare)
	own, ofTree := holder{name: tenant}, holder{name: tree, tree: true}
	all := []*semaphore.Weighted{b.join(own, workspaceShare), b.join(ofTree, treeShare), b.total}
	taken := 0
	release = func() {
		for _, from := range all[:taken] {
			from.Release(bytes)
		}
		b.leave(own)
		b.leave(ofTree)
	}
	for ; taken < len(all); taken++ {
		if all[taken].Acquire(ctx, bytes) != nil {
			release()
			return nil, apierrors.NewTooManyRequests("this workspace's other answers take all the memory that the server's --max-answer-bytes-inflight allows it; "+
				"read them faster, or ask for pages", retryAfterSeconds)
		}
	}
	return release, nil
}

func (b *Budget) join(who holder, parts int64) *semaphore.Weighted {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.shares[who] == nil {
		b.shares[who] = &share{Weighted: semaphore.NewWeighted(b.bytes / parts)}
	}
	b.shares[who].users++
	return b.shares[who].Weighted
}

func (b *Budget) leave(who holder) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.shares[who].users--; b.shares[who].users == 0 {
		delete(b.shares, who)
	}
}
