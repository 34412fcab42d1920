package objectstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// freshnessTimeout is how long a read waits for a resource version that is still to come.
const freshnessTimeout = 3 * time.Second

// Shared is what all Storages of one server have in common.
type Shared struct {
	Store *storage.Store
	// GuardCreate, if set, may refuse a new object, and adds to the transaction
	// whatever must still hold when it is written.
	GuardCreate func(txn *storage.Txn, place storage.Place) error
	// CheckRoom, if set, gives the refusal that the limits on a tree have for a transaction.
	CheckRoom func(txn *storage.Txn) error
	// StandIn, if set, fills an empty object with what is known of an unreadable record.
	StandIn func(record *storage.Record, object metav1.Object)
	// PathOf returns a workspace's path, for tables that show several.
	PathOf func(logicalcluster.Name) logicalcluster.Path
	// Logger names the object at a key. Only a Storage that CallsWebhook needs it.
	Logger func(key string) klog.Logger
}

// Storage stores one resource for all workspaces.
type Storage struct {
	Shared
	// Prefix is what the registry starts its keys with, in place of a collection and workspace.
	Prefix string
	// Collection is empty for a custom resource, which takes it from the [Subset].
	Collection storage.Collection
	Codec      runtime.Codec
	New        func() runtime.Object
	// CallsWebhook says that Codec converts by a tenant's webhook, which can rewrite annotations.
	CallsWebhook bool

	// WithPaths annotates each object with its workspace's path.
	WithPaths bool

	// CheckValue, if set, refuses a value that Codec could not safely decode.
	CheckValue func(value []byte) error
	// Defaults are those that Codec adds to what is stored.
	Defaults bounds.Defaults
	// Releases, if set, reports whether an update does nothing but take back what its object granted.
	Releases func(object, old runtime.Object) bool
	// Commit may complete an object that is about to be written, and add to the
	// transaction. old is nil for a new object. It runs again after a conflict.
	Commit func(ctx context.Context, txn *storage.Txn, object, old runtime.Object) error
	// Container makes a delete only mark the object. A controller removes it
	// once it is empty, so no request can orphan what it holds.
	Container bool

	// Maker is the same for Storages that decode a value alike. They share what is derived from it.
	Maker string
	// Ages finds the cells of an object's row that count time. Without it no row is kept.
	Ages func(object runtime.Object) []Age
	// Shortcut, if set, decodes most values as Codec would, with less work. It returns nil for the others.
	Shortcut func(value []byte) runtime.Object

	flights flights
}

func (s *Storage) form(name string) storage.Form { return storage.Form{Maker: s.Maker, Name: name} }

var (
	_         apistorage.Interface = (*Storage)(nil)
	versioner                      = revisionVersioner{}
)

// revisionVersioner makes a malformed resource version the client's fault. The library's would give a 500.
type revisionVersioner struct{ apistorage.APIObjectVersioner }

func (v revisionVersioner) ObjectResourceVersion(object runtime.Object) (uint64, error) {
	version, err := v.APIObjectVersioner.ObjectResourceVersion(object)
	if errors.As(err, new(*strconv.NumError)) {
		err = apierrors.NewBadRequest("metadata.resourceVersion is malformed: " + err.Error())
	}
	return version, err
}

// location is a registry's key, translated for one request.
type location struct {
	Subset
	cluster logicalcluster.Name
	// key is a prefix if it ends with a slash.
	key string
	// namespace and name narrow a wildcard, whose prefix cannot hold them.
	namespace, name string
}

func (s *Storage) locate(ctx context.Context, key string, recursive bool) (location, error) {
	key, err := apistorage.PrepareKey(s.Prefix+"/", key, recursive)
	if err != nil {
		return location{}, err
	}
	t := location{Subset: SubsetFrom(ctx), cluster: tenancy.ClusterFrom(ctx)}
	t.Collection, t.cluster = cmp.Or(s.Collection, t.Collection), cmp.Or(t.Holder, t.cluster)
	if t.cluster == "" || t.Collection == "" {
		return location{}, apierrors.NewInternalError(errors.New("a request reached storage without a workspace"))
	}
	if !recursive && strings.HasSuffix(key, "/") {
		key += "\x00" // it names one object, which cannot exist, and must not pass for a prefix
	}
	within := key[len(s.Prefix)+1:]
	if t.key = t.Collection.Prefix(t.cluster, ""); t.cluster != tenancy.Wildcard {
		t.key += within
	} else if namespace, name, ok := strings.Cut(within, "/"); ok {
		t.namespace, t.name = namespace, name
	} else {
		t.name = within
	}
	return t, nil
}

// locateOne is for the calls that need a single object, and so a single workspace.
func (s *Storage) locateOne(ctx context.Context, key string) (location, error) {
	t, err := s.locate(ctx, key, false)
	if err == nil && t.cluster == tenancy.Wildcard {
		err = apierrors.NewInternalError(errors.New("a request for one object reached storage without one workspace"))
	}
	return t, err
}

func (t location) interest() storage.Interest {
	return storage.Interest{Collection: t.Collection, Cluster: t.cluster, Export: t.Export}
}

func (t location) covers(key string) bool {
	if t.namespace == "" && t.name == "" {
		return true
	}
	place := storage.PlaceOf(key)
	return (t.namespace == "" || t.namespace == place.Namespace) && (t.name == "" || t.name == place.Name)
}

func assign(to, from runtime.Object) {
	reflect.ValueOf(to).Elem().Set(reflect.ValueOf(from).Elem())
}

// snapshotFor returns the request's snapshot, or a later one that is at least as new as a resource version.
// It ends the request's pin, so another call gets the latest.
func (s *Storage) snapshotFor(ctx context.Context, resourceVersion string) (*storage.Snapshot, error) {
	minimum, err := parseVersion(resourceVersion)
	if err != nil {
		return nil, err
	}
	snapshot := s.Store.For(ctx).Snapshot()
	if storage.Unpin(ctx); minimum <= uint64(snapshot.Revision()) {
		return snapshot, nil
	}
	err = s.await(ctx, minimum)
	return s.Store.Snapshot(), err
}

// parseVersion accepts only what could be a revision.
func parseVersion(resourceVersion string) (uint64, error) {
	version, err := versioner.ParseResourceVersion(resourceVersion)
	if err != nil || int64(version) < 0 {
		return 0, apierrors.NewBadRequest(fmt.Sprintf("resource version %s is malformed; use one that this server gave", status.Quote(resourceVersion)))
	}
	return version, nil
}

func (s *Storage) await(ctx context.Context, revision uint64) error {
	if revision == 0 || revision <= uint64(s.Store.Revision()) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, freshnessTimeout)
	defer cancel()
	if s.Store.Wait(ctx, int64(revision)) != nil {
		return apistorage.NewTooLargeResourceVersionError(revision, uint64(s.Store.Revision()), 1)
	}
	return nil
}

// Get reads one object.
func (s *Storage) Get(ctx context.Context, key string, options apistorage.GetOptions, out runtime.Object) error {
	t, err := s.locateOne(ctx, key)
	if err != nil {
		return err
	}
	snapshot, err := s.snapshotFor(ctx, options.ResourceVersion)
	if err != nil {
		return err
	}
	if t.Picks != nil {
		return s.getPicked(ctx, snapshot, t, out)
	}
	record := snapshot.Get(t.key)
	if encoded := answerFrom(ctx); encoded.wantsJSON() && record != nil && t.Filter == nil {
		if err := hold(ctx, s.sizeOf(record)*growthOfJSON); err != nil {
			return err
		}
		encoded.first = []listed{{record: record}}
		encoded.first[0].item, err = s.encode(record, nil)
		if errors.Is(err, storage.ErrReplaced) && s.Store.Get(t.key) != record {
			return s.Get(ctx, key, options, out)
		}
		encoded.storage = s
		return err
	}
	object, err := s.visible(ctx, t, snapshot.Index(), record)
	if errors.Is(err, storage.ErrReplaced) && s.Store.Get(t.key) != record {
		return s.Get(ctx, key, options, out)
	}
	switch {
	case err != nil:
		return err
	case object != nil:
		assign(out, t.adopt(ctx, object))
		return nil
	case options.IgnoreNotFound:
		return runtime.SetZeroValue(out)
	}
	return apistorage.NewKeyNotFoundError(key, 0)
}

// Versioner keeps revisions in resourceVersion.
func (s *Storage) Versioner() apistorage.Versioner { return versioner }

// GetCurrentResourceVersion returns the latest revision that reads can see.
func (s *Storage) GetCurrentResourceVersion(context.Context) (uint64, error) {
	return uint64(s.Store.Revision()), nil
}

// The rest of storage.Interface serves the stock watch cache and its metrics,
// which warren does not run.

// Stats is not offered.
func (s *Storage) Stats(context.Context) (apistorage.Stats, error) {
	return apistorage.Stats{}, errors.ErrUnsupported
}

// RequestWatchProgress is not offered.
func (s *Storage) RequestWatchProgress(context.Context) error { return errors.ErrUnsupported }

// EnableResourceSizeEstimation is not offered.
func (s *Storage) EnableResourceSizeEstimation(apistorage.KeysFunc) error {
	return errors.ErrUnsupported
}

// CompactRevision is zero, which means unknown.
func (s *Storage) CompactRevision() int64 { return 0 }

// ReadinessCheck passes, because the store is loaded before it is handed out.
func (s *Storage) ReadinessCheck() error { return nil }
