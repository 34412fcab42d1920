package storage

import (
	"context"
	"errors"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/klog/v2"
)

const (
	loadPageSize = 10_000
	retryDelay   = 200 * time.Millisecond
)

func (s *Store) newRecord(ctx context.Context, kv *mvccpb.KeyValue) (*Record, error) {
	key := string(kv.Key)
	record := &Record{Key: key, Value: kv.Value, Revision: kv.ModRevision, Cluster: PlaceOf(key).Cluster, damaged: &s.damaged}
	if kv.Version == 0 { // a deletion, which has no value
		return record, nil
	}
	return record, s.decrypt(ctx, record)
}

// Page is part of a range as it was at one revision.
type Page struct {
	Records  []*Record
	Revision int64
	// Remaining counts the records in the range after these.
	Remaining int64
}

// ScanAt reads at most limit records of a range from etcd, as of a past
// revision, or of the latest if that is zero.
func (s *Store) ScanAt(ctx context.Context, keys Range, revision, limit int64) (Page, error) {
	start, end := keys.bounds()
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	reply, err := s.etcd.Get(ctx, start, clientv3.WithRange(end), clientv3.WithRev(revision), clientv3.WithLimit(limit))
	if err != nil {
		return Page{}, explain(err, unreachable)
	}
	page := Page{Revision: revision, Remaining: reply.Count - int64(len(reply.Kvs))}
	if revision == 0 {
		page.Revision = reply.Header.Revision
	}
	for _, kv := range reply.Kvs {
		record := s.Get(string(kv.Key)) // which may have been checked already
		if record == nil || record.Revision != kv.ModRevision {
			if record, err = s.newRecord(ctx, kv); err != nil {
				return Page{}, err
			}
		}
		page.Records = append(page.Records, record)
	}
	return page, nil
}

// load makes the mirror equal to etcd. Observers get the difference, but the
// steps in between are unknown, so the history starts anew.
func (s *Store) load(ctx context.Context) error {
	keys := Range{Prefix: AllKeys}
	known, _ := s.Scan(keys)
	var changes []*Change
	var page Page
	var limit int64 // none, as etcd counts all that remains for each page, and in this process a reply can be any size
	if s.shared {
		limit = loadPageSize
	}
	for more := true; more; more = page.Remaining > 0 {
		var err error
		if page, err = s.ScanAt(ctx, keys, page.Revision, limit); err != nil {
			return err
		}
		for _, record := range page.Records {
			keys.From = record.Key + "\x00"
			var old *Record
			for ; len(known) > 0 && known[0].Key <= record.Key; known = known[1:] {
				if known[0].Key == record.Key {
					old = known[0]
				} else {
					changes = append(changes, &Change{Old: known[0], Revision: page.Revision})
				}
			}
			if old == nil || old.Revision != record.Revision {
				changes = append(changes, &Change{Old: old, New: record, Revision: page.Revision})
			}
		}
	}
	for _, gone := range known {
		changes = append(changes, &Change{Old: gone, Revision: page.Revision})
	}

	s.index(changes, func() {
		s.history.restart(page.Revision)
		s.advance(page.Revision)
	})
	return nil
}

func (s *Store) follow(ctx context.Context) {
	defer close(s.done)
	for {
		err := s.watch(ctx)
		if errors.Is(err, rpctypes.ErrCompacted) {
			err = s.load(ctx)
		}
		if err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Lost track of etcd; trying again")
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryDelay):
		}
	}
}

func (s *Store) watch(ctx context.Context) error {
	// A member that has lost its cluster ends the watch, which then moves to another.
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	for reply := range s.etcd.Watch(ctx, AllKeys, clientv3.WithPrefix(), clientv3.WithRev(s.Revision()+1)) {
		if err := reply.Err(); err != nil {
			return err
		}
		if reply.IsProgressNotify() {
			s.mu.Lock()
			s.advance(max(s.revision, reply.Header.Revision))
			s.mu.Unlock()
		}
		// etcd never splits a revision between replies, but one may hold several.
		for events := reply.Events; len(events) > 0; {
			n := 1
			for n < len(events) && events[n].Kv.ModRevision == events[0].Kv.ModRevision {
				n++
			}
			if err := s.apply(ctx, events[:n]); err != nil {
				return err
			}
			events = events[n:]
		}
	}
	return nil
}

// apply takes in the events of one revision.
func (s *Store) apply(ctx context.Context, events []*clientv3.Event) (err error) {
	records := make([]*Record, len(events))
	for i, event := range events { // before locking, as decrypting may call a KMS plugin
		if records[i], err = s.newRecord(ctx, event.Kv); err != nil {
			return err
		}
		if !s.shared { // or else a replica of an earlier release may have written it
			records[i].flags.Store(sound)
		}
	}
	revision := events[0].Kv.ModRevision
	changes := make([]*Change, 0, len(events))
	s.mu.RLock()
	for i, event := range events {
		record := records[i]
		change := &Change{Revision: revision, Before: s.bindings(record.Cluster)}
		change.Old, _ = s.byKey.Get(record)
		if event.Type == clientv3.EventTypePut {
			change.New = record
		}
		changes = append(changes, change)
	}
	s.mu.RUnlock()
	s.index(changes, func() {
		for _, change := range changes {
			change.After = s.bindings(change.Record().Cluster)
			s.history.add(change)
		}
		s.advance(revision)
	})
	return nil
}

// index puts changes into the mirror and every index, and calls finish before readers can see them.
func (s *Store) index(changes []*Change, finish func()) {
	s.applying.Lock()
	defer s.applying.Unlock()
	publishers := make([]func(), len(s.indexers))
	for i, indexer := range s.indexers {
		publishers[i] = (*indexer)(changes)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, change := range changes {
		if change.New != nil {
			s.byKey.ReplaceOrInsert(change.New)
			s.byCluster.ReplaceOrInsert(change.New)
		} else {
			s.byKey.Delete(change.Old)
			s.byCluster.Delete(change.Old)
		}
		if strings.HasPrefix(change.Record().Key, privatePrefix) {
			continue
		}
		cluster := change.Record().Cluster
		if s.bytes[cluster] += int64(change.New.Size() - change.Old.Size()); s.bytes[cluster] == 0 {
			delete(s.bytes, cluster)
		}
	}
	for _, publish := range publishers {
		publish()
	}
	finish()
}

func (s *Store) advance(revision int64) {
	s.revision = revision
	close(s.advanced)
	s.advanced = make(chan struct{})
}
