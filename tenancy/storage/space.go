package storage

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

const (
	measureInterval = time.Second
	// bytesPerVersion is what a database adds to a key and value.
	bytesPerVersion = 100
	// modestShare is the part of the quota, or of the history, that anyone may have.
	modestShare = 64
	// deletingShare is the part of the quota that a tenant may still write to objects that are being deleted, once it has had its share.
	deletingShare = 16
	// warnAt is the percentage of the quota from which the log warns.
	warnAt            = 75
	retryAfterSeconds = 5
)

// space shares the database's quota. A value that is replaced or deleted takes room until
// it is compacted, so a tenant with one object could fill the database for everyone.
type space struct {
	compacted atomic.Int64
	// asking is held from the question for a status to its update, so that an older one never replaces a newer.
	asking sync.Mutex

	mu     sync.Mutex
	status backend.Status
	// written counts the bytes since status, and round the statuses.
	written, round int64
	// Ledgers exist only for those who have written since the last compaction.
	ledgers map[account]*ledger
}

// account is what a workspace has replaced, or its whole tree has, or what it has written beyond its share.
type account struct {
	cluster     logicalcluster.Name
	tree, extra bool
}

type ledger struct {
	bytes   int64
	entries []ledgerEntry
}

// ledgerEntry is free once its revision has been compacted.
type ledgerEntry struct{ round, revision, bytes int64 }

func (p *space) charge(to account, revision, bytes int64) {
	if p.ledgers == nil {
		p.ledgers = map[account]*ledger{}
	}
	l := p.ledgers[to]
	if l == nil {
		l = &ledger{}
		p.ledgers[to] = l
	}
	const roundsPerEntry = 10
	if n := len(l.entries); n == 0 || p.round-l.entries[n-1].round >= roundsPerEntry || l.entries[n-1].revision <= p.compacted.Load() {
		l.entries = append(l.entries, ledgerEntry{round: p.round})
	}
	last := &l.entries[len(l.entries)-1]
	last.revision, last.bytes, l.bytes = revision, last.bytes+bytes, l.bytes+bytes
}

func (p *space) held(by account) int64 {
	if l := p.ledgers[by]; l != nil {
		return l.bytes
	}
	return 0
}

// count takes in one of a tenant's changes.
func (p *space) count(change *Change, tenant logicalcluster.Name) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if change.Revision > p.status.Revision {
		p.written += int64(change.New.Size() + bytesPerVersion)
	}
	if old := change.Old; old != nil && old.Cluster != "" {
		p.charge(account{cluster: old.Cluster}, change.Revision, int64(old.Size()+bytesPerVersion))
		p.charge(account{cluster: tenant, tree: true}, change.Revision, int64(old.Size()+bytesPerVersion))
	}
}

func (p *space) update(status backend.Status) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if status.Revision >= p.status.Revision || status.Compacted != p.status.Compacted {
		p.written = 0
	}
	p.status, p.round = status, p.round+1
	if p.compacted.Swap(status.Compacted) == status.Compacted {
		return
	}
	for owner, l := range p.ledgers {
		for len(l.entries) > 0 && (l.entries[0].revision <= status.Compacted || l.entries[0].revision > status.Revision) {
			l.bytes, l.entries = l.bytes-l.entries[0].bytes, l.entries[1:]
		}
		if len(l.entries) == 0 {
			delete(p.ledgers, owner)
		}
	}
}

// GuardSpace refuses to write a value for a workspace that has had its share of the database, or while that is
// full. A workspace may have replaced as much as is still free, so the last of the room is for those who need little.
//
// An object that is being deleted can be written a while longer. Marking and removing one are never refused.
func (s *Store) GuardSpace(cluster logicalcluster.Name, bytes int, deleting bool) error {
	snapshot, p := s.Snapshot(), &s.space
	tenant := snapshot.index.Tenant(cluster)
	p.mu.Lock()
	defer p.mu.Unlock()
	quota := p.status.QuotaBytes
	free := quota - p.status.UsedBytes - p.written - int64(bytes)
	own, ofTree := p.held(account{cluster: cluster}), p.held(account{cluster: tenant, tree: true})
	if tenant == cluster && own == ofTree {
		own = 0 // it is alone in its tree
	}
	if quota == 0 || free >= 0 && (s.options.NoShares || ofTree <= quota/modestShare || own+ofTree <= free) {
		return nil
	}
	if extra := (account{cluster: tenant, extra: true}); deleting && p.held(extra) < quota/deletingShare {
		p.charge(extra, snapshot.revision, int64(bytes))
		return nil
	}
	if free < 0 {
		return s.full()
	}
	s.metrics.throttled.Inc()
	return apierrors.NewTooManyRequests(fmt.Sprintf("this workspace and its tree have replaced or deleted %d bytes in the last %v, which is their share of the database; "+
		"write less often, or smaller objects", ofTree, keptFor), retryAfterSeconds)
}

func (s *Store) full() error {
	s.metrics.refusedAsFull.Inc()
	return status.New(http.StatusInsufficientStorage, metav1.StatusReasonInternalError, "%s has filled its quota or its disk, and takes only reads and deletions. "+
		"What is deleted is freed within %v, or at once when the server's admin runs `warren compact`", s.backend, keptFor)
}

// Compacted returns the oldest revision that the backend had a moment ago.
func (s *Store) Compacted() int64 { return s.space.compacted.Load() }

func (s *Store) refreshStatus(ctx context.Context) (backend.Status, error) {
	s.space.asking.Lock()
	defer s.space.asking.Unlock()
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	status, err := s.backend.Status(ctx)
	if err != nil {
		return status, s.explain(err, s.unreachable)
	}
	s.space.update(status)
	return status, nil
}

// measure keeps the backend's status current until the Store is closed.
func (s *Store) measure() {
	warning := rate.Sometimes{Interval: time.Minute}
	wait.UntilWithContext(s.life, func(ctx context.Context) {
		status, err := s.refreshStatus(ctx) // the applier and requests report an outage
		if err == nil && status.Revision < s.Revision() {
			_ = s.Check(ctx) // which tells a member that lags from a revision that has gone back
		}
		if status.QuotaBytes > 0 && status.UsedBytes > status.QuotaBytes/100*warnAt {
			warning.Do(func() {
				klog.ErrorS(nil, "The database is near its quota, at which writes are refused", "database", s.backend.String(), "usedBytes", status.UsedBytes, "quotaBytes", status.QuotaBytes)
			})
		}
	}, measureInterval)
}
