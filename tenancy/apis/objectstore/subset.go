// Package objectstore is the storage.Interface under every stock registry. It puts
// the request's workspace into each key, and shows only the request's [Subset]
// of the objects. One Storage serves all tenants.
//
// It is not for use outside warren.
package objectstore

import (
	"cmp"
	"context"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Subset is the objects that one request acts on, within its workspace. The request's destination makes it.
type Subset struct {
	// Collection is where the resource's objects lie.
	Collection storage.Collection
	// Holder, if set, is the workspace that they lie in, in place of the request's. They are shown as the request's workspace's own.
	Holder logicalcluster.Name
	// Since is the revision from which the Subset has been these objects. It cannot be read as it was before.
	Since int64
	// Below, if set, gives the Filter for the objects on which an action may be called.
	Below func(action string) Filter
	// Filter narrows what the request sees and may write.
	Filter Filter
	// Export is set if the Filter shows nothing but in that export's consumers.
	Export tenancy.ExportID
	// Labels are added to each object written that lacks them, so that it stays in the Filter.
	Labels map[string]string
	// Picks, if set, replaces all the above. It names objects that lie outside the workspace and
	// never change. Their keys are sorted, and each ends in its object's UID.
	Picks func(bindings []*tenancy.Binding) (keys []string)
	// Causes are keys or prefixes whose change may end a watch.
	Causes []string
}

// Filter decides which objects a virtual workspace sees, from their workspace's bindings.
type Filter interface {
	// Enters is false if nothing in the workspace can be seen, which saves decoding it.
	Enters(bindings []*tenancy.Binding) bool
	// Shows reports whether one object of a workspace that it enters can be seen.
	Shows(bindings []*tenancy.Binding, candidate Candidate) bool
	// Shifts reports whether a change of bindings may show or hide objects that
	// did not change. A watch then sends them as added or deleted.
	Shifts(before, after []*tenancy.Binding) bool
}

// Selected is the [Filter] of a label selector.
type Selected struct{ labels.Selector }

// Enters is as in [Filter].
func (Selected) Enters([]*tenancy.Binding) bool { return true }

// Shows is as in [Filter].
func (s Selected) Shows(_ []*tenancy.Binding, candidate Candidate) bool {
	return s.Matches(candidate.Labels)
}

// Shifts is as in [Filter].
func (Selected) Shifts(_, _ []*tenancy.Binding) bool { return false }

// Candidate is an object that a [Filter] judges.
type Candidate struct {
	Labels labels.Set
	// Object decodes it, which most filters can do without.
	Object func() runtime.Object
}

func candidateOf(object runtime.Object) Candidate {
	return Candidate{Labels: object.(metav1.Object).GetLabels(), Object: func() runtime.Object { return object }}
}

type subsetKey struct{}

// WithSubset sets the subset of the storage calls made with a context.
func WithSubset(ctx context.Context, subset Subset) context.Context {
	return context.WithValue(ctx, subsetKey{}, subset)
}

// SubsetFrom returns a request's subset.
func SubsetFrom(ctx context.Context) Subset {
	subset, _ := ctx.Value(subsetKey{}).(Subset)
	return subset
}

func (s Subset) enters(bindings []*tenancy.Binding) bool {
	return s.Filter == nil || s.Filter.Enters(bindings)
}

func (s Subset) shows(bindings []*tenancy.Binding, object runtime.Object) bool {
	return s.Filter == nil || s.Filter.Enters(bindings) && s.Filter.Shows(bindings, candidateOf(object))
}

// Metadata returns that of one of the Subset's custom objects, or nil.
func (s Subset) Metadata(snapshot *storage.Snapshot, cluster logicalcluster.Name, namespace, name string) (*metav1.ObjectMeta, error) {
	record := snapshot.Get(s.Collection.Key(cmp.Or(s.Holder, cluster), namespace, name))
	if record == nil {
		return nil, nil
	}
	metadata, err := record.Metadata()
	if err != nil || !s.shows(snapshot.Index().Bindings(cluster), &metav1.PartialObjectMetadata{ObjectMeta: *metadata}) {
		return nil, err
	}
	return metadata, nil
}

// checkSince refuses a revision, unless it is zero, from before the Subset was what it is.
func (s Subset) checkSince(revision int64) error {
	if revision > 0 && revision < s.Since {
		return apierrors.NewResourceExpired("the provider has changed what its catalogue shows; list again")
	}
	return nil
}

// adopt gives an object of a Holder the ID of the request's workspace, by which clients tell whose it is.
func (s Subset) adopt(ctx context.Context, object runtime.Object) runtime.Object {
	if cluster := tenancy.ClusterFrom(ctx); s.Holder != "" && cluster != tenancy.Wildcard {
		tenancy.Annotate(object.(metav1.Object), logicalcluster.AnnotationKey, cluster.String())
	}
	return object
}

// CheckWrite refuses an object that the request could not see once it is written.
func (s Subset) CheckWrite(bindings []*tenancy.Binding, object runtime.Object) error {
	if s.shows(bindings, object) {
		return nil
	}
	return status.Forbidden("the object would lie outside the selector that the consumer accepted for %s", s.Collection.Resource())
}

type recheckKey struct{}

// WithRecheck sets what says whether a watch may go on. It is asked before events are sent,
// when the workspace or one of the Subset's Causes changes, and every few seconds. A 410
// ends the watch at once; any other error after the events that came first.
func WithRecheck(ctx context.Context, recheck func() error) context.Context {
	return context.WithValue(ctx, recheckKey{}, recheck)
}
