package export

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apiset"
	"github.com/warren-gateway/warren/tenancy/controller"
	"github.com/warren-gateway/warren/tenancy/directory"
	"github.com/warren-gateway/warren/tenancy/kinds"
	"github.com/warren-gateway/warren/tenancy/registry"
	"github.com/warren-gateway/warren/tenancy/store"
)

// BindingFinalizer shows that deleting a binding deletes its objects. They go
// even if a client removes it.
const BindingFinalizer = "apis.kcp.io/apibinding-finalizer"

func (m *Manager) bindingKind() registry.API {
	kind := kinds.APIBinding()
	kind.Container = true
	kind.Subresources = []registry.Subresource[*apisv1alpha2.APIBinding]{registry.ServerStatus[*apisv1alpha2.APIBinding]()}
	kind.Prepare = func(ctx context.Context, binding, _ *apisv1alpha2.APIBinding) {
		m.Directory.AnnotatePath(tenancy.ClusterFrom(ctx), binding)
	}
	kind.Admit = func(ctx context.Context, binding, old *apisv1alpha2.APIBinding) error {
		if old != nil {
			return nil // the reference is immutable
		}
		return m.Authorizer.CheckBind(ctx, binding.Spec.Reference.Export.Path, binding.Spec.Reference.Export.Name)
	}
	kind.Commit = controller.OnCommit(m.SettleBinding)
	return kind
}

// providerOf returns the workspace that a reference leads to, or nothing.
func (m *Manager) providerOf(here logicalcluster.Name, path string, await controller.Await) logicalcluster.Name {
	provider := m.Directory.ResolveFrom(here, path)
	if provider == nil {
		await(string(store.LogicalClusters.Collection))
		if provider = m.Directory.ResolveFrom(here, path); provider == nil {
			return ""
		}
	}
	await(store.LogicalClusters.Prefix(provider.ID, ""))
	return provider.ID
}

// readExport returns an export, or nil, and makes the transaction depend on it.
func (m *Manager) readExport(txn *store.Txn, id tenancy.ExportID, await controller.Await) *directory.Export {
	if id.Cluster == "" {
		return nil
	}
	key := store.Exports.Key(id.Cluster, "", id.Name)
	await(key)
	txn.Get(key)
	return m.Directory.Export(id)
}

func missingExport(path, name string) error {
	if path == "" {
		return fmt.Errorf("there is no APIExport %s in this workspace", name)
	}
	return fmt.Errorf("there is no APIExport %s in workspace %s", name, path)
}

// obstacle is why a binding is not all that its export offers.
type obstacle struct {
	condition conditionsv1alpha1.ConditionType
	reason    string
	error
}

// SettleBinding follows the export as far as it can. What is bound stays bound,
// with its last schema, whatever becomes of the export: the objects are the consumer's.
func (m *Manager) SettleBinding(txn *store.Txn, cluster logicalcluster.Name, binding *apisv1alpha2.APIBinding, await controller.Await) error {
	defer applyClaims(binding)
	if binding.DeletionTimestamp != nil {
		return nil
	}
	if !slices.Contains(binding.Finalizers, BindingFinalizer) {
		binding.Finalizers = append(binding.Finalizers, BindingFinalizer)
	}
	// The provider is fixed once found: permission to bind was given there, and
	// not by whoever takes its path later.
	if binding.Status.APIExportClusterName == "" {
		binding.Status.APIExportClusterName = m.providerOf(cluster, binding.Spec.Reference.Export.Path, await).String()
	}

	blocked := m.bindExport(txn, cluster, binding, await)
	if blocked.condition == apisv1alpha2.APIExportValid {
		report(binding, apisv1alpha2.APIExportValid, blocked.reason, blocked.error)
	} else {
		report(binding, apisv1alpha2.APIExportValid, "", nil)
	}
	report(binding, apisv1alpha2.BindingUpToDate, blocked.reason, blocked.error)
	if blocked.error == nil || binding.Status.Phase == apisv1alpha2.APIBindingPhaseBound {
		binding.Status.Phase, blocked = apisv1alpha2.APIBindingPhaseBound, obstacle{}
	} else {
		binding.Status.Phase = apisv1alpha2.APIBindingPhaseBinding
	}
	report(binding, apisv1alpha2.InitialBindingCompleted, blocked.reason, blocked.error)
	report(binding, conditionsv1alpha1.ReadyCondition, blocked.reason, blocked.error)
	return nil
}

// bindExport binds every resource that it can, and returns the first obstacle.
func (m *Manager) bindExport(txn *store.Txn, cluster logicalcluster.Name, binding *apisv1alpha2.APIBinding, await controller.Await) obstacle {
	reference := binding.Spec.Reference.Export
	export := m.readExport(txn, tenancy.ExportID{Cluster: logicalcluster.Name(binding.Status.APIExportClusterName), Name: reference.Name}, await)
	invalid := func(reason string, err error) obstacle { return obstacle{apisv1alpha2.APIExportValid, reason, err} }
	switch {
	case export == nil:
		return invalid(apisv1alpha2.APIExportNotFoundReason, missingExport(reference.Path, reference.Name))
	case export.Identity == "":
		return invalid(apisv1alpha2.APIExportInvalidReferenceReason, fmt.Errorf("APIExport %s has no identity yet", reference.Name))
	case slices.ContainsFunc(binding.Status.BoundResources, func(bound apisv1alpha2.BoundAPIResource) bool { return bound.Schema.IdentityHash != export.Identity }):
		return invalid(apisv1alpha2.APIExportInvalidReferenceReason, fmt.Errorf("APIExport %s has another identity than the one that was bound", reference.Name))
	}
	binding.Status.ExportPermissionClaims = export.Object.Spec.PermissionClaims
	copyExtraAnnotations(binding, export.Object)

	await(store.Schemas.Prefix(export.ID.Cluster, ""))
	var first obstacle
	var taken []*apiset.Definition
	for _, resource := range export.Object.Spec.Resources {
		defined := m.Directory.Cluster(export.ID.Cluster).Schema(resource.Schema)
		var blocked obstacle
		if !defined.Defines(resource) {
			blocked = invalid(apisv1alpha2.APIResourceSchemaInvalidReason,
				fmt.Errorf("APIExport %s has no APIResourceSchema %s that defines %s", reference.Name, resource.Schema, resource.Name))
		} else if blocked = m.bindResource(txn, cluster, binding, export.Identity, defined, taken, await); blocked.error == nil {
			taken = append(taken, defined.Definition)
		}
		if first.error == nil {
			first = blocked
		}
	}
	return first
}

func (m *Manager) bindResource(txn *store.Txn, cluster logicalcluster.Name, binding *apisv1alpha2.APIBinding,
	identity string, defined *directory.Schema, siblings []*apiset.Definition, await controller.Await,
) obstacle {
	definition, all := defined.Definition, &binding.Status.BoundResources
	i := slices.IndexFunc(*all, func(bound apisv1alpha2.BoundAPIResource) bool {
		return bound.Group == definition.Group && bound.Resource == definition.Resource
	})
	if i >= 0 && (*all)[i].Schema.UID == string(defined.UID) {
		return obstacle{}
	}

	if i >= 0 { // writing the objects again can make them readable
		await(store.Custom(definition.GroupResource, identity).Prefix(cluster, ""))
	}
	if err := m.checkReadable(m.Directory.Cluster(cluster), identity, definition); err != nil {
		return obstacle{apisv1alpha2.BindingUpToDate, "IncompatibleSchema", err}
	}
	conflict := m.claimNames(txn, cluster, store.Bindings.Key(cluster, "", binding.Name), definition.Group, definition.Names, await)
	for _, sibling := range siblings {
		if name := sharedName(definition.Names, sibling.Names); name != "" && sibling.Group == definition.Group {
			conflict = cmp.Or(conflict, fmt.Errorf("the export uses the name %q twice in group %s", name, definition.Group))
		}
	}
	if conflict != nil {
		return obstacle{apisv1alpha2.BindingUpToDate, apisv1alpha2.NamingConflictsReason, conflict}
	}

	// While the schema exists its pinned copy does, so the binding depends on it.
	txn.Get(store.Schemas.Key(defined.Cluster, "", defined.Name))
	if m.Directory.Cluster(defined.Cluster).Schema(defined.Name) != defined {
		return obstacle{apisv1alpha2.APIExportValid, apisv1alpha2.APIResourceSchemaInvalidReason, fmt.Errorf("APIResourceSchema %s has been deleted", defined.Name)}
	}
	if i < 0 {
		i, *all = len(*all), append(*all, apisv1alpha2.BoundAPIResource{Group: definition.Group, Resource: definition.Resource})
	}
	bound := &(*all)[i]
	bound.Schema = apisv1alpha2.BoundAPIResourceSchema{Name: defined.Name, UID: string(defined.UID), IdentityHash: identity}
	if !slices.Contains(bound.StorageVersions, definition.StorageVersion) {
		bound.StorageVersions = append(bound.StorageVersions, definition.StorageVersion)
	}
	return obstacle{}
}

func copyExtraAnnotations(binding *apisv1alpha2.APIBinding, export *apisv1alpha2.APIExport) {
	isExtra := func(key, _ string) bool {
		return strings.HasPrefix(key, apisv1alpha1.AnnotationAPIExportExtraKeyPrefix)
	}
	maps.DeleteFunc(binding.Annotations, isExtra)
	for key, value := range export.Annotations {
		if isExtra(key, value) {
			metav1.SetMetaDataAnnotation(&binding.ObjectMeta, key, value)
		}
	}
}
