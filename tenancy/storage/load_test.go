package storage_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/test/testetcd"
)

// keyLog is an index that notes the keys that it is given.
type keyLog struct{ first, taken []string }

func (l *keyLog) First() []string                                      { return l.first }
func (l *keyLog) Fork() storage.Index                                  { return l }
func (*keyLog) Bindings(logicalcluster.Name) []*tenancy.Binding        { return nil }
func (*keyLog) Tenant(cluster logicalcluster.Name) logicalcluster.Name { return cluster }

func (l *keyLog) Take(changes []*storage.Change) {
	for _, change := range changes {
		l.taken = append(l.taken, change.Record().Key)
	}
}

// overtaken is a backend that is written to once a load has read its first range.
type overtaken struct {
	backend.Backend
	write func()
}

func (o overtaken) Range(ctx context.Context, query backend.Query) (backend.Page, error) {
	if query.Start == storage.SystemPrefix+"d/" {
		defer o.write()
	}
	return o.Backend.Range(ctx, query)
}

func TestALoadGivesTheIndexEachKeyOfOneRevisionOnceAndSomeFirst(t *testing.T) {
	t.Parallel()
	etcd := testetcd.Start(t)
	writer := open(t, etcd)
	others := writer.Scan(storage.Range{Prefix: storage.AllKeys})
	var want []string
	for _, name := range []string{"d/1", "b/1", "b/2", "a", "b", "b.", "b0", "c/1", "d0"} {
		want = append(want, storage.SystemPrefix+name)
		put(t, writer, storage.SystemPrefix+name, []byte(name))
	}
	for _, record := range others {
		want = append(want, record.Key)
	}
	slices.Sort(want[3:])
	must(t, writer.Compact(t.Context(), writer.Revision()))

	log := &keyLog{first: []string{storage.SystemPrefix + "d/", storage.SystemPrefix + "b/"}}
	database := overtaken{etcd, func() { put(t, writer, storage.SystemPrefix+"c/late", []byte("late")) }}
	openWith(t, &link{Backend: database, late: make(chan struct{})}, storage.Options{Index: log}).Close()
	if !slices.Equal(log.taken, want) {
		t.Errorf("the index got\n%q, want\n%q", log.taken, want)
	}
}

// spoiling is a backend whose replay is followed at once by a batch that fails halfway.
type spoiling struct {
	backend.Backend
	through int64
	once    sync.Once
	refusal error
}

func (s *spoiling) Follow(ctx context.Context, after int64, apply func([]backend.Revision) error) error {
	return s.Backend.Follow(ctx, after, func(revisions []backend.Revision) error {
		reached := revisions[len(revisions)-1].Number >= s.through
		err := apply(revisions)
		if next := s.through + 1; err == nil && reached {
			s.once.Do(func() {
				s.refusal = apply([]backend.Revision{{Number: next, Entries: []backend.Entry{
					{Key: secretKey("kept"), Revision: next, Deleted: true},
					{Key: secretKey("locked"), Revision: next, Value: []byte("k8s:enc:unknown")},
				}}})
			})
		}
		return err
	})
}

func TestABatchThatFailsJustAfterTheReplayLeavesNoTrace(t *testing.T) {
	t.Parallel()
	etcd := testetcd.Start(t)
	database := &spoiling{Backend: etcd, through: put(t, open(t, etcd), secretKey("kept"), []byte("value"))}
	data := open(t, database)
	if database.refusal == nil {
		t.Fatal("the batch was not refused")
	}
	if data.Get(secretKey("kept")) == nil || data.Revision() != database.through {
		t.Errorf("at revision %d, want %d, the store has %v", data.Revision(), database.through, data.Get(secretKey("kept")))
	}
}

func TestOnlyAWorkspaceWithAMountHasThatHint(t *testing.T) {
	t.Parallel()
	for _, mount := range []*tenancyv1alpha1.Mount{nil, {}} {
		value, err := runtime.Encode(storage.Codec{}, &tenancyv1alpha1.Workspace{Spec: tenancyv1alpha1.WorkspaceSpec{Mount: mount}})
		must(t, err)
		record, err := storage.RecordOf(storage.Workspaces.Key("home", "", "child"), value)
		must(t, err)
		if record.MayHold(storage.Mount) != (mount != nil) {
			t.Errorf("the hint is %t for %s", record.MayHold(storage.Mount), value)
		}
	}
}
