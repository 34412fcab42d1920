package export

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/utils/ptr"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Virtual storage: the catalogues and actions of an export, of which a consumer stores nothing.

const cachedSliceKind = "CachedResourceEndpointSlice"

// IsStored is false of a binding's catalogues and actions.
func IsStored(bound apisv1alpha2.BoundAPIResource) bool { return len(bound.StorageVersions) > 0 }

func isAction(resource apisv1alpha2.ResourceSchema) bool { return strings.Contains(resource.Name, "/") }

func isCatalogue(resource apisv1alpha2.ResourceSchema) bool {
	return resource.Storage.Virtual != nil && !isAction(resource)
}

func (m *Manager) validateStorage(at *field.Path, resource apisv1alpha2.ResourceSchema, all []apisv1alpha2.ResourceSchema) field.ErrorList {
	of, action := tenancy.SplitAction(directory.NameOf(resource))
	virtual, here := resource.Storage.Virtual, at.Child("storage", "virtual")
	if virtual == nil {
		return validate.That(!isAction(resource), field.Required(here, "a subresource is answered by the server that this names"))
	}
	reference := virtual.Reference
	errs := slices.Concat(
		validate.That(resource.Storage.CRD == nil, field.Forbidden(at.Child("storage", "crd"), "set either crd or virtual")),
		validate.Required(here.Child("reference", "kind"), reference.Kind),
		validate.That(tenancy.IsSegment(reference.Name), field.Invalid(here.Child("reference", "name"), reference.Name, "must name an object of this workspace")))
	if !isAction(resource) {
		return slices.Concat(errs, validate.Required(here.Child("identityHash"), virtual.IdentityHash),
			validate.That(ptr.Deref(reference.APIGroup, "") == storage.CachedSlices.Resource().Group && reference.Kind == cachedSliceKind,
				field.Forbidden(here.Child("reference"), "operation not supported: the virtual storage of a whole resource must be a "+cachedSliceKind+" of cache.kcp.io")))
	}
	taken := []string{"status", "scale"}
	if of.Group == "" { // the gate reads these as warren's own
		taken = append(taken, "finalize", "token")
	}
	return slices.Concat(errs,
		validate.That(len(validation.IsDNS1035Label(action)) == 0 && !slices.Contains(taken, action),
			field.Invalid(at.Child("name"), resource.Name, "the subresource must be a lower-case name, and none of "+strings.Join(taken, ", "))),
		validate.That(slices.ContainsFunc(all, func(other apisv1alpha2.ResourceSchema) bool { return directory.NameOf(other) == of }),
			field.Invalid(at.Child("name"), resource.Name, "the export must also have the resource "+of.Resource)),
		validate.That(!m.Directory.Builtin().HasGroup(ptr.Deref(reference.APIGroup, "")) || ptr.Deref(reference.APIGroup, "") == "",
			field.Forbidden(here.Child("reference", "apiGroup"), "operation not supported: the object with the server's URL must be of a custom kind")))
}

func (m *Manager) checkCatalogue(export *directory.Export, definition *apiset.Definition, await controller.Await) error {
	// What is awaited must be read afterwards, and only a reading tells what that is.
	for awaited := 0; ; {
		subset, err := m.Directory.Catalogue(export, definition)
		if len(subset.Causes) > awaited {
			for _, cause := range subset.Causes {
				await(cause)
			}
			awaited = len(subset.Causes)
		} else if err != nil {
			return fmt.Errorf("the catalogue %s cannot be served: %w", definition.GroupResource, err)
		} else {
			return nil
		}
	}
}

// warnOfLosing warns of each catalogue that a write in its provider's workspace takes from the consumers.
func (m *Manager) warnOfLosing(ctx context.Context, loses func(resource apisv1alpha2.ResourceSchema, defined *apiset.Definition) bool) {
	provider := m.Directory.Cluster(tenancy.ClusterFrom(ctx))
	if provider == nil {
		return
	}
	for _, export := range provider.Exports() {
		for _, resource := range export.Object.Spec.Resources {
			if defined := provider.Schema(resource.Schema); isCatalogue(resource) && defined != nil && loses(resource, defined.Definition) {
				warning.AddWarning(ctx, "", fmt.Sprintf("the consumers of APIExport %s lose the catalogue %s by this, and their policies that have it as params then refuse writes",
					export.ID.Name, directory.NameOf(resource)))
			}
		}
	}
}

// warnOfCatalogues is for a CRD that is about to store its objects in versions that a catalogue's schema lacks.
func (m *Manager) warnOfCatalogues(ctx context.Context, crd *crdObject) {
	own := &apiset.Definition{GroupResource: resourceOf(crd), Names: crd.Spec.Names, Namespaced: crd.Spec.Scope == apiextensionsv1.NamespaceScoped}
	for _, version := range crd.Spec.Versions {
		if own.Versions = append(own.Versions, version.Name); version.Storage {
			own.StorageVersion = version.Name
		}
	}
	m.warnOfLosing(ctx, func(_ apisv1alpha2.ResourceSchema, defined *apiset.Definition) bool {
		return defined.GroupResource == own.GroupResource && !directory.Shows(defined, own, len(crd.Status.StoredVersions) > 1)
	})
}

// dropVirtual leaves what has objects of the consumer's. The rest is bound only for as long as the provider serves it.
func dropVirtual(status *apisv1alpha2.APIBindingStatus) {
	status.BoundResources = slices.DeleteFunc(slices.Clone(status.BoundResources), func(bound apisv1alpha2.BoundAPIResource) bool { return !IsStored(bound) })
}

func (b binder) bindCatalogue(export *directory.Export, defined *directory.Schema) obstacle {
	if err := b.checkCatalogue(export, defined.Definition, b.await); err != nil {
		return invalid(apisv1alpha2.APIResourceSchemaInvalidReason, err)
	}
	resource := defined.Definition.GroupResource
	if b.find(resource) >= 0 { // it has been stored so far
		objects := storage.Custom(resource, b.identity).Prefix(b.cluster, "")
		b.await(objects)
		if err := b.checkEmpty(b.cluster, resource, b.identity); err != nil {
			return obstacle{apisv1alpha2.BindingUpToDate, incompatibleReason, err}
		}
		b.txn.Unchanged(objects)
	}
	bound, blocked := b.add(resource, defined)
	if bound != nil {
		bound.StorageVersions = nil
	}
	return blocked
}

func (m *Manager) hasObjects(cluster logicalcluster.Name, resource schema.GroupResource, identity string) bool {
	return m.Store.Snapshot().Count(storage.Range{Prefix: storage.Custom(resource, identity).Prefix(cluster, "")}) > 0
}

// checkEmpty refuses to make a catalogue of a resource while a consumer has objects of it.
func (m *Manager) checkEmpty(consumer logicalcluster.Name, resource schema.GroupResource, identity string) error {
	if m.hasObjects(consumer, resource, identity) {
		return fmt.Errorf("consumers' stored %s would become unreadable: a catalogue would take their place", resource)
	}
	return nil
}

func (b binder) bindAction(name schema.GroupResource, defined *directory.Schema) (blocked obstacle) {
	if of, _ := tenancy.SplitAction(name); b.find(of) >= 0 { // or else that has an obstacle of its own
		_, blocked = b.record(name, defined)
	}
	return blocked
}
