package directory

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// draft is the next entry of a workspace, while one revision is applied to it.
type draft struct {
	Cluster
	exists bool
	// ownsSources and ownsExports say which parts are copies that may be changed, and must be derived again.
	ownsSources, ownsExports bool
	index                    *index
}

// readers take in one changed object each. A nil record is a deletion.
var readers = map[storage.Collection]func(d *draft, name string, record *storage.Record) error{
	storage.LogicalClusters.Collection: (*draft).readLogicalCluster,
	storage.CRDs.Collection:            (*draft).readCRD,
	storage.Bindings.Collection:        (*draft).readBinding,
	kcpapi.Schemas.Collection:          (*draft).readSchema,
	storage.Exports.Collection:         (*draft).readExport,
	storage.CachedResources.Collection: (*draft).readCachedResource,
	storage.CachedSlices.Collection:    (*draft).readCachedSlice,

	storage.Roles.Collection:               (*draft).readPolicy,
	storage.RoleBindings.Collection:        (*draft).readPolicy,
	storage.ClusterRoles.Collection:        (*draft).readPolicy,
	storage.ClusterRoleBindings.Collection: (*draft).readClusterRoleBinding,

	storage.PolicyBindings.Collection: (*draft).readPolicyBinding,
	treeapi.Quotas.Collection:         (*draft).readQuota,
}

// First has what other objects are indexed into, or refer to.
func (*index) First() []string {
	return []string{kcpapi.SchemaCopies, string(storage.LogicalClusters.Collection)}
}

func (x *index) Take(changes []*storage.Change) {
	for _, change := range changes {
		// A copy never changes, though it can be encrypted anew.
		if uid, ok := strings.CutPrefix(change.Record().Key, kcpapi.SchemaCopies); ok && (change.New == nil || x.schema(types.UID(uid)) == nil) {
			x.schemas.Delete(types.UID(uid))
			x.changed()
			contain(change, func() error {
				copied, err := readCopy(types.UID(uid), change.New)
				if copied != nil {
					x.schemas.Set(copied.UID, copied)
				}
				return err
			})
		}
	}
	for id, changed := range x.draftsAfter(changes) {
		x.replace(x.cluster(id), changed.finish(x.server.apis))
		x.changed()
	}
	for _, change := range changes {
		record := change.Record()
		x.addUp(record.Cluster, treeapi.Growth(record.Key, change.Old.Size(), change.New.Size()))
	}
}

// draftsAfter gives each change to its reader. Decoding LogicalClusters is most of
// a start's work, and each changes nothing but its own draft, so many are read side by side.
func (x *index) draftsAfter(changes []*storage.Change) (drafts map[logicalcluster.Name]*draft) {
	const many = 128
	var apart []func()
	for _, change := range changes {
		place := storage.PlaceOf(change.Record().Key)
		read := readers[place.Collection]
		if read == nil {
			continue
		}
		next := drafts[place.Cluster]
		if next == nil {
			next = x.draft(place.Cluster)
			set(&drafts, place.Cluster, next)
		}
		take := func() { contain(change, func() error { return read(next, place.Name, change.New) }) }
		if len(changes) >= many && place.Collection == storage.LogicalClusters.Collection && place.Name == corev1alpha1.LogicalClusterName {
			apart = append(apart, take)
		} else {
			take()
		}
	}
	workqueue.ParallelizeUntil(context.Background(), runtime.GOMAXPROCS(0), len(apart), func(i int) { apart[i]() })
	return drafts
}

// changed gives the index a version that no other has had, and returns it.
func (x *index) changed() int {
	x.server.version++
	x.version = x.server.version
	return x.version
}

// contain keeps one stored value from stopping the index, which would stop the server at every start.
func contain(change *storage.Change, read func() error) {
	report := func(err error) {
		klog.ErrorS(err, "Cannot index a stored object, so it is not served", "key", change.Record().Key)
	}
	defer func() {
		if cause := recover(); cause != nil {
			report(fmt.Errorf("panic: %v", cause))
		}
	}()
	if err := read(); err != nil {
		report(err)
	}
}

// set makes a map on first use, as most workspaces never need theirs.
func set[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

// draft starts a workspace's next entry.
func (x *index) draft(id logicalcluster.Name) *draft {
	next := &draft{Cluster: Cluster{ID: id}, index: x}
	if old := x.cluster(id); old != nil {
		next.Cluster, next.exists = *old, true
	}
	return next
}

func (d *draft) ownSources() {
	if !d.ownsSources {
		d.Bindings, d.crds, d.ownsSources = slices.Clone(d.Bindings), maps.Clone(d.crds), true
	}
}

func (d *draft) ownExports() {
	if !d.ownsExports {
		d.schemas, d.exports, d.ownsExports = maps.Clone(d.schemas), maps.Clone(d.exports), true
	}
}

func (d *draft) readLogicalCluster(_ string, record *storage.Record) error {
	object, err := storage.LogicalClusters.Decode(record)
	if d.exists = record != nil; object == nil {
		// A damaged one is made anew. Until then its content stays indexed, and closed.
		d.Parent, d.Name, d.damaged, d.RequiredGroups = "", d.ID.String(), true, user.SystemPrivilegedGroup
		return err
	}
	d.Parent, d.Name, d.damaged, d.Suspended, d.Retained = "", object.Annotations[tenancy.PathAnnotation], false, "", false
	if owner := object.Spec.Owner; owner != nil {
		d.Parent, d.Name = logicalcluster.Name(owner.Cluster), owner.Name
		d.Suspended, d.Retained = object.Annotations[treeapi.SuspendedAnnotation], object.Annotations[treeapi.RetainedAnnotation] != ""
	}
	d.Type = logicalcluster.NewPath(object.Annotations[tenancyv1alpha1.LogicalClusterTypeAnnotationKey])
	d.Phase, d.Deleting = object.Status.Phase, object.DeletionTimestamp != nil
	d.RequiredGroups = object.Annotations[tenancy.RequiredGroupsAnnotation]
	d.MaxObjects, _ = strconv.ParseInt(object.Annotations[tenancy.MaxObjectsInForce], 10, 64) // none is zero
	return nil
}

func (d *draft) readPolicy(string, *storage.Record) error {
	d.PolicyVersion = d.index.changed()
	return nil
}

func (d *draft) readCRD(name string, record *storage.Record) error {
	d.ownSources()
	delete(d.crds, name)
	if record == nil {
		return nil
	}
	crd, content, err := outlineCRD(record)
	if err != nil || !apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
		return err
	}
	crd.Spec.Names = crd.Status.AcceptedNames
	definition, err := apiset.Define(d.ID, &crd.Spec, content, servedSpec(record))
	if err == nil {
		set(&d.crds, name, Source{Definition: definition, Identity: storage.LocalIdentity, Deleting: crd.DeletionTimestamp != nil, Mixed: len(crd.Status.StoredVersions) > 1})
	}
	return err
}

func (d *draft) readBinding(name string, record *storage.Record) error {
	d.ownSources()
	inRoles := func(binding *tenancy.Binding) bool { return binding.Name == name && binding.InRoles }
	wasInRoles := slices.ContainsFunc(d.Bindings, inRoles)
	d.Bindings = slices.DeleteFunc(d.Bindings, func(binding *tenancy.Binding) bool { return binding.Name == name })
	binding, err := storage.BindingIn(record)
	if binding != nil {
		d.Bindings = append(d.Bindings, binding)
	}
	if wasInRoles || binding != nil && binding.InRoles {
		return d.readPolicy(name, record)
	}
	return err
}

func (d *draft) readSchema(name string, record *storage.Record) error {
	d.ownExports()
	if delete(d.schemas, name); record == nil {
		return nil
	}
	metadata, err := record.Metadata()
	if err == nil {
		set(&d.schemas, name, d.index.schema(metadata.UID))
	}
	return err
}

// finish derives what follows from the objects. It returns nil if the workspace is gone.
func (d *draft) finish(builtin func() *apiset.Set) *Cluster {
	if !d.exists {
		return nil
	}
	cluster := d.Cluster
	if d.ownsSources || cluster.APIs == nil {
		d.deriveSources(&cluster, builtin)
	}
	if d.ownsExports {
		d.deriveExports()
	}
	return &cluster
}

func (d *draft) deriveSources(cluster *Cluster, builtin func() *apiset.Set) {
	cluster.Sources = slices.Collect(maps.Values(d.crds))
	var actions map[schema.GroupResource][]apiset.Subresource
	for _, binding := range d.Bindings {
		for _, action := range binding.Actions {
			if copied := d.index.schema(action.SchemaUID); copied != nil {
				kind := schema.GroupVersionKind{Group: action.Of.Group, Version: copied.Definition.StorageVersion, Kind: copied.Definition.Names.Kind}
				set(&actions, action.Of, append(actions[action.Of], apiset.Subresource{Name: action.Name, Kind: kind, Verbs: apiset.ActionVerbs, Proxied: true}))
			}
		}
		for _, bound := range binding.Resources {
			if copied := d.index.schema(bound.SchemaUID); copied != nil {
				cluster.Sources = append(cluster.Sources, Source{
					Definition: copied.Definition, Binding: binding, Identity: bound.Identity, Deleting: binding.Deleting, Catalogue: bound.Catalogue, Mixed: bound.Mixed,
				})
			}
		}
	}
	if cluster.APIs = builtin; len(cluster.Sources) == 0 {
		return
	}
	sources := cluster.Sources
	cluster.APIs = sync.OnceValue(func() *apiset.Set {
		var resources []*apiset.Resource
		for _, source := range sources {
			for _, resource := range source.Definition.Resources {
				if source.Catalogue {
					resource = resource.Limited(apiset.ReadVerbs...)
				}
				resources = append(resources, resource.WithSubresources(actions[resource.Stored]...))
			}
		}
		return builtin().With(resources...)
	})
}
