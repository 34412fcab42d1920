package export

import (
	"fmt"
	"maps"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// The rest of a binding's room is its consumer's, who must always be able to write it.
const (
	maxFollowedBytes       = storage.MaxValueBytes / 2
	maxFollowedAnnotations = apivalidation.TotalAnnotationSizeLimitB - 32<<10

	tooLargeReason     = "TooLarge"
	incompatibleReason = "IncompatibleSchema"
)

// obstacle is why a binding is not all that its export offers.
type obstacle struct {
	condition conditionsv1alpha1.ConditionType
	reason    string
	error
}

func invalid(reason string, err error) obstacle {
	return obstacle{apisv1alpha2.APIExportValid, reason, err}
}

// checkExport says why a binding can take nothing from its export, which may be nil.
func checkExport(binding *apisv1alpha2.APIBinding, export *directory.Export) obstacle {
	reference := binding.Spec.Reference.Export
	switch {
	case export == nil:
		return invalid(apisv1alpha2.APIExportNotFoundReason, missingExport(reference.Path, reference.Name))
	case export.Identity == "":
		return invalid(apisv1alpha2.APIExportInvalidReferenceReason, fmt.Errorf("APIExport %s has no identity yet", reference.Name))
	case slices.ContainsFunc(binding.Status.BoundResources, func(bound apisv1alpha2.BoundAPIResource) bool { return bound.Schema.IdentityHash != export.Identity }):
		return invalid(apisv1alpha2.APIExportInvalidReferenceReason, fmt.Errorf("APIExport %s has another identity than the one that was bound", reference.Name))
	}
	return obstacle{}
}

// withinRoom lets follow copy from an export into a binding, and undoes all of it if that fills the binding.
func withinRoom(binding *apisv1alpha2.APIBinding, follow func() obstacle) obstacle {
	size := func(binding *apisv1alpha2.APIBinding) int {
		encoded, _ := runtime.Encode(storage.Codec{}, binding) // storing it reports any error
		return len(encoded)
	}
	before := binding.DeepCopy()
	blocked := follow()
	if now := size(binding); now <= maxFollowedBytes || now <= size(before) {
		return blocked
	}
	*binding = *before
	return obstacle{apisv1alpha2.BindingUpToDate, tooLargeReason, fmt.Errorf("following the export would make this binding larger than %d bytes", maxFollowedBytes)}
}

// followExport binds every resource that it can, and returns the first obstacle.
func (m *Manager) followExport(txn *storage.Txn, cluster logicalcluster.Name, binding *apisv1alpha2.APIBinding, export *directory.Export, await controller.Await) obstacle {
	binding.Status.ExportPermissionClaims = export.Object.Spec.PermissionClaims
	first := copyExtraAnnotations(binding, export.Object)

	await(kcpapi.Schemas.Prefix(export.ID.Cluster, ""))
	provider := m.Directory.Cluster(export.ID.Cluster)
	b := binder{Manager: m, txn: txn, await: await, cluster: cluster, identity: export.Identity, status: &binding.Status, at: map[schema.GroupResource]int{}, siblings: takenNames{}}
	b.rivals = m.rivalNames(txn, cluster, storage.Bindings.Key(cluster, "", binding.Name), await)
	dropVirtual(b.status)
	for i, bound := range binding.Status.BoundResources {
		b.at[schema.GroupResource{Group: bound.Group, Resource: bound.Resource}] = i
	}
	// An action needs its resource, and the status keeps one order.
	rank := func(resource apisv1alpha2.ResourceSchema) int {
		return slices.Index([]bool{resource.Storage.Virtual == nil, isCatalogue(resource), true}, true)
	}
	for _, resource := range slices.SortedStableFunc(slices.Values(export.Object.Spec.Resources), func(a, b apisv1alpha2.ResourceSchema) int { return rank(a) - rank(b) }) {
		var blocked obstacle
		name := export.Canary.SchemaFor(cluster, resource)
		defined := provider.Schema(name)
		switch {
		case !defined.Defines(resource):
			blocked = invalid(apisv1alpha2.APIResourceSchemaInvalidReason, fmt.Errorf("APIExport %s has no APIResourceSchema %s that defines %s", export.ID.Name, name, resource.Name))
		case isAction(resource):
			blocked = b.bindAction(directory.NameOf(resource), defined)
		case isCatalogue(resource):
			blocked = b.bindCatalogue(export, defined)
		default:
			blocked = b.bind(defined)
		}
		if blocked.error == nil && !isAction(resource) {
			b.siblings.add(defined.Definition, export.ID.Name)
		}
		if first.error == nil {
			first = blocked
		}
	}
	return first
}

// binder adds the resources of one export to one binding's status.
type binder struct {
	*Manager
	txn      *storage.Txn
	await    controller.Await
	cluster  logicalcluster.Name
	identity string
	status   *apisv1alpha2.APIBindingStatus
	// at finds what is bound in the status.
	at       map[schema.GroupResource]int
	siblings takenNames
	rivals   claimNames
}

func (b binder) find(name schema.GroupResource) int {
	if i, known := b.at[name]; known {
		return i
	}
	return -1
}

func (b binder) bind(defined *directory.Schema) obstacle {
	definition := defined.Definition
	if i := b.find(definition.GroupResource); i >= 0 {
		if b.status.BoundResources[i].Schema.UID == string(defined.UID) {
			return obstacle{}
		}
		b.await(storage.Custom(definition.GroupResource, b.identity).Prefix(b.cluster, "")) // writing the objects again can make them readable
	}
	if err := b.checkReadable(b.Directory.Cluster(b.cluster), b.identity, definition); err != nil {
		return obstacle{apisv1alpha2.BindingUpToDate, incompatibleReason, err}
	}
	bound, blocked := b.add(definition.GroupResource, defined)
	if bound != nil && !slices.Contains(bound.StorageVersions, definition.StorageVersion) {
		bound.StorageVersions = append(bound.StorageVersions, definition.StorageVersion)
	}
	return blocked
}

// add records a resource if its names are free, and returns its entry.
func (b binder) add(name schema.GroupResource, defined *directory.Schema) (*apisv1alpha2.BoundAPIResource, obstacle) {
	definition := defined.Definition
	conflict := b.rivals(definition.Group, definition.Names)
	if name, _ := b.siblings.find(definition.Group, definition.Names); conflict == nil && name != "" {
		conflict = fmt.Errorf("the export uses the name %q twice in group %s", name, definition.Group)
	}
	if conflict != nil {
		return nil, obstacle{apisv1alpha2.BindingUpToDate, apisv1alpha2.NamingConflictsReason, conflict}
	}
	return b.record(name, defined)
}

func (b binder) record(name schema.GroupResource, defined *directory.Schema) (*apisv1alpha2.BoundAPIResource, obstacle) {
	// While the schema exists its copy does, so the binding depends on it.
	b.txn.Get(kcpapi.Schemas.Key(defined.Cluster, "", defined.Name))
	if b.Directory.Cluster(defined.Cluster).Schema(defined.Name) != defined {
		return nil, invalid(apisv1alpha2.APIResourceSchemaInvalidReason, fmt.Errorf("APIResourceSchema %s has been deleted", defined.Name))
	}
	all := &b.status.BoundResources
	if b.find(name) < 0 {
		b.at[name], *all = len(*all), append(*all, apisv1alpha2.BoundAPIResource{Group: name.Group, Resource: name.Resource})
	}
	bound := &(*all)[b.at[name]]
	bound.Schema = apisv1alpha2.BoundAPIResourceSchema{Name: defined.Name, UID: string(defined.UID), IdentityHash: b.identity}
	return bound, obstacle{}
}

func copyExtraAnnotations(binding *apisv1alpha2.APIBinding, export *apisv1alpha2.APIExport) obstacle {
	dropExtraAnnotations(binding)
	for key, value := range export.Annotations {
		if isExtraAnnotation(key) {
			metav1.SetMetaDataAnnotation(&binding.ObjectMeta, key, value)
		}
	}
	if !shedAnnotations(binding) {
		return obstacle{}
	}
	return obstacle{apisv1alpha2.BindingUpToDate, tooLargeReason,
		fmt.Errorf("the export's extra annotations would make this binding's annotations larger than %d bytes", maxFollowedAnnotations)}
}

// shedAnnotations drops the provider's annotations if they leave the consumer no room, and reports that.
func shedAnnotations(binding *apisv1alpha2.APIBinding) bool {
	var size int
	for key, value := range binding.Annotations {
		size += len(key) + len(value)
	}
	return size > maxFollowedAnnotations && dropExtraAnnotations(binding)
}

func dropExtraAnnotations(binding *apisv1alpha2.APIBinding) (dropped bool) {
	before := len(binding.Annotations)
	maps.DeleteFunc(binding.Annotations, func(key, _ string) bool { return isExtraAnnotation(key) })
	return len(binding.Annotations) < before
}
