package storage

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"golang.org/x/time/rate"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

const retryDelay = 200 * time.Millisecond

var errRewound = errors.New("the database's revision has gone back, as after a restore")

// follow is the applier. It runs until the Store is closed.
func (s *Store) follow() {
	complaint := rate.Sometimes{Interval: 10 * time.Second}
	for {
		ctx, cancel := context.WithCancelCause(s.life)
		var interrupter sync.WaitGroup
		interrupter.Go(func() {
			select {
			case <-s.rewound:
				cancel(errRewound)
			case <-ctx.Done():
			}
		})
		err := s.backend.Follow(ctx, s.Revision(), s.apply)
		cancel(nil)
		interrupter.Wait()
		if errors.Is(context.Cause(ctx), errRewound) {
			err = errRewound
		}
		if errors.Is(err, backend.ErrCompacted) || errors.Is(err, backend.ErrFuture) || errors.Is(err, errRewound) {
			klog.ErrorS(err, "Loading all keys again, which ends every watch", "database", s.backend.String())
			s.metrics.reloads.Inc()
			if err = s.load(s.life, 0); err == nil {
				select {
				case <-s.rewound: // from a request that came meanwhile
				default:
				}
				continue
			}
		}
		if s.life.Err() == nil {
			complaint.Do(func() { klog.ErrorS(err, "Lost track of the database; trying again", "database", s.backend.String()) })
		}
		select {
		case <-s.life.Done():
			return
		case <-time.After(retryDelay):
		}
	}
}

// apply publishes one snapshot for some revisions, or none if a value cannot be decrypted.
func (s *Store) apply(revisions []backend.Revision) error {
	return s.applyTo(s.Snapshot().fork(), revisions)
}

func (s *Store) applyTo(next *Snapshot, revisions []backend.Revision) error {
	var all []*Change
	var byRevision [][]*Change
	for _, revision := range revisions {
		if revision.Number <= next.revision {
			continue
		}
		if revision.AfterGap {
			next.history.skip(next.revision, revision.Number)
		}
		changes := make([]*Change, 0, len(revision.Entries))
		for _, entry := range revision.Entries {
			change := &Change{Revision: revision.Number}
			if entry.Deleted {
				if change.Old = next.Get(entry.Key); change.Old == nil {
					continue
				}
			} else {
				var err error
				if change.New, err = s.newRecord(s.life, entry); err != nil {
					return err
				}
				if !s.options.Shared && revision.Number > s.loadedThrough { // or else an earlier release may have written it
					change.New.set(sound)
				}
			}
			change.collection = PlaceOf(change.Record().Key).Collection
			next.takeKey(change)
			changes = append(changes, change)
		}
		next.revision, all, byRevision = revision.Number, append(all, changes...), append(byRevision, changes)
	}
	together(len(all), func() {
		for _, change := range all {
			next.takeRest(change)
			next.history.add(change)
		}
	}, func() {
		for _, changes := range byRevision {
			for _, change := range changes {
				change.Before = next.index.Bindings(change.Record().Cluster)
			}
			next.index.Take(changes)
			for _, change := range changes {
				change.After = next.index.Bindings(change.Record().Cluster)
			}
		}
	})
	var cluster, tenant logicalcluster.Name
	for _, change := range all {
		if of := change.Record().Cluster; of != cluster {
			cluster, tenant = of, tenantOf(of, s.Snapshot().index, next.index)
		}
		if change.New != nil {
			s.cache.add(change.New.cached.Load())
		}
		if change.Old != nil {
			s.cache.replace(change.Old, change.Revision-1)
		}
		if change.isHistory() {
			s.holdings.add(tenant, cluster, change.weight(), change.Revision)
		}
		s.space.count(change, tenant)
	}
	s.trimHistory(&next.history)
	next.history.sweepFloors(floorsPerChange*len(all), s.Compacted())
	s.publish(next, all)
	return nil
}

// tenantOf finds a workspace's tenant, even if the workspace was made or removed between two indexes.
func tenantOf(cluster logicalcluster.Name, before, after Index) logicalcluster.Name {
	if tenant := after.Tenant(cluster); tenant != cluster {
		return tenant
	}
	return before.Tenant(cluster)
}

func (s *Store) publish(next *Snapshot, changes []*Change) {
	close(s.current.Swap(next).superseded)
	s.feeds.announce(changes, next)
	for _, observer := range *s.observers.Load() {
		(*observer)(changes)
	}
}
