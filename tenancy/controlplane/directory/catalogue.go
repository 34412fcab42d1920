package directory

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	cachev1alpha1 "github.com/kcp-dev/sdk/apis/cache/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// cachedResource is a CachedResource, as it has been since a revision.
type cachedResource struct {
	object *cachev1alpha1.CachedResource
	since  int64
}

// cachedSlice is a CachedResourceEndpointSlice, which only names a CachedResource.
type cachedSlice struct {
	of    string
	since int64
}

func (c *Cluster) cachedResource(name string) *cachedResource {
	if c == nil {
		return nil
	}
	return c.cached[name]
}

func (d *draft) readCachedResource(name string, record *storage.Record) error {
	object, err := storage.CachedResources.Decode(record)
	if old := d.cached[name]; object != nil && old != nil && sameButForStatus(object, old.object, object.Spec, old.object.Spec) &&
		object.Status.IdentityHash == old.object.Status.IdentityHash {
		return nil
	}
	d.cached = maps.Clone(d.cached)
	if delete(d.cached, name); object != nil {
		object.ManagedFields = nil
		set(&d.cached, name, &cachedResource{object, record.Revision})
	}
	return err
}

func (d *draft) readCachedSlice(name string, record *storage.Record) error {
	object, err := storage.CachedSlices.Decode(record)
	d.cachedSlices = maps.Clone(d.cachedSlices)
	if delete(d.cachedSlices, name); object != nil {
		set(&d.cachedSlices, name, cachedSlice{object.Spec.CachedResource.Name, record.Revision})
	}
	return err
}

// ErrNamespaced is why a namespaced kind cannot be a catalogue.
var ErrNamespaced = errors.New("its objects are in namespaces, and only a cluster-scoped kind can be a catalogue")

// Publishable returns the source of the objects that a CachedResource of the workspace names. c may be nil.
func (c *Cluster) Publishable(named cachev1alpha1.GroupVersionResource) (Source, error) {
	resource := schema.GroupResource{Group: named.Group, Resource: named.Resource}
	source, served := c.Source(resource)
	switch {
	case !served || source.Catalogue || named.Version != "" && !slices.Contains(source.Definition.Versions, named.Version):
		return source, fmt.Errorf("no CRD or APIBinding in the workspace stores %s in version %q", resource, named.Version)
	case source.Definition.Namespaced:
		return source, fmt.Errorf("%s: %w", resource, ErrNamespaced)
	}
	return source, nil
}

// Selector returns that of a CachedResource. One that is malformed selects nothing.
func Selector(cached *cachev1alpha1.CachedResource) labels.Selector {
	selector, err := metav1.LabelSelectorAsSelector(cmp.Or(cached.Spec.LabelSelector, &metav1.LabelSelector{}))
	if err != nil {
		return labels.Nothing()
	}
	return selector
}

// Catalogue returns the provider's objects that an export shows its consumers under a schema, where they
// lie and with no copy. Its Causes are set even if it fails. export may be nil.
func (d *Directory) Catalogue(export *Export, definition *apiset.Definition) (objectstore.Subset, error) {
	virtual := export.Virtual(definition.GroupResource)
	if virtual == nil {
		return objectstore.Subset{}, errors.New("the export no longer has it")
	}
	id := export.ID.Cluster
	provider := d.Cluster(id)
	if provider == nil {
		return objectstore.Subset{}, errors.New("its provider has been deleted")
	}
	subset := objectstore.Subset{Holder: id, Causes: []string{storage.Exports.Key(id, "", export.ID.Name), storage.CachedSlices.Key(id, "", virtual.Reference.Name)}}
	slice, found := provider.cachedSlices[virtual.Reference.Name]
	if !found {
		return subset, fmt.Errorf("there is no CachedResourceEndpointSlice %s", virtual.Reference.Name)
	}
	subset.Causes = append(subset.Causes, storage.CachedResources.Key(id, "", slice.of), storage.CRDs.Key(id, "", apiset.CRDName(definition.GroupResource)), storage.Bindings.Prefix(id, ""))
	cached := provider.cached[slice.of]
	if cached == nil || cached.object.DeletionTimestamp != nil {
		return subset, fmt.Errorf("there is no CachedResource %s", slice.of)
	}
	if identity := cached.object.Status.IdentityHash; identity == "" || identity != virtual.IdentityHash {
		return subset, fmt.Errorf("the export's identityHash is not that of CachedResource %s", slice.of)
	}
	source, err := provider.Publishable(cached.object.Spec.GroupVersionResource)
	if err != nil {
		return subset, err
	}
	if own := source.Definition; !Shows(definition, own, source.Mixed) {
		return subset, fmt.Errorf("the export's schema must have the group, names, scope and stored versions of %s, which CachedResource %s names", own.GroupResource, slice.of)
	}
	subset.Collection, subset.Since = source.Collection(), max(export.Since, slice.since, cached.since)
	if selector := Selector(cached.object); !selector.Empty() {
		subset.Filter = objectstore.Selected{Selector: selector}
	}
	return subset, nil
}

// Shows reports whether a catalogue's schema reads the objects of the provider's own kind. mixed says that those may be in any of its versions.
func Shows(catalogue, own *apiset.Definition, mixed bool) bool {
	lacks := func(version string) bool { return !slices.Contains(catalogue.Versions, version) }
	return own.GroupResource == catalogue.GroupResource && catalogue.Reads(own) == nil && (!mixed || !slices.ContainsFunc(own.Versions, lacks))
}

// Objects returns where the objects of one of a workspace's custom or bound resources lie.
func (d *Directory) Objects(id logicalcluster.Name, source Source) (objectstore.Subset, error) {
	if !source.Catalogue {
		return objectstore.Subset{Collection: source.Collection(), Causes: []string{source.Key(id)}}, nil
	}
	subset, err := d.ServedCatalogue(d.ExportOf(source), source.Definition) // if that fails, the binding is about to drop it
	subset.Causes = append(subset.Causes, source.Key(id))
	return subset, err
}

// ServedCatalogue is [Directory.Catalogue] for a request, whose error is a status.
func (d *Directory) ServedCatalogue(export *Export, definition *apiset.Definition) (objectstore.Subset, error) {
	subset, err := d.Catalogue(export, definition)
	if err != nil {
		err = apierrors.NewServiceUnavailable(fmt.Sprintf("the catalogue %s is not available: %v", definition.GroupResource, err))
	}
	return subset, err
}

// ExportOf returns the export that a resource was bound from, or nil. One that has taken its name with another identity is not it.
func (d *Directory) ExportOf(source Source) *Export {
	if source.Binding == nil {
		return nil
	}
	if export := d.Export(source.Binding.Export); export != nil && export.Identity == source.Identity {
		return export
	}
	return nil
}
