package export

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/controlplane/pin"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// BindingFinalizer shows that deleting a binding deletes its objects. They go
// even if a client removes it.
const BindingFinalizer = "apis.kcp.io/apibinding-finalizer"

// APIBindings describes APIBindings.
func (m *Manager) APIBindings() *registry.Kind[*apisv1alpha2.APIBinding] {
	kind := kcpapi.NewKind[*apisv1alpha2.APIBinding](apisv1alpha2.SchemeGroupVersion, "apibindings", &apisv1alpha2.APIBindingList{})
	older := registry.Converted(apisv1alpha1.SchemeGroupVersion, &apisv1alpha1.APIBindingList{}, bindingFromV1alpha1, bindingToV1alpha1)
	older.Categories = kind.Categories
	kind.Equivalents = []registry.Equivalent{older, registry.Converted(kcpDev, &kcpapi.APIBindingList{}, bindingFromKcpDev, bindingToKcpDev)}
	kind.Default = forgetOutdatedClaims
	kind.Validate = validateBinding
	kind.Warn = func(ctx context.Context, binding, old *apisv1alpha2.APIBinding) []string {
		if export := binding.Spec.Reference.Export; old == nil {
			return append(m.WarnOfStandIn(tenancy.ClusterFrom(ctx), export.Path, export.Name), tenancy.WarnOfFlag(binding, tenancy.RolesAnnotation)...)
		}
		return tenancy.WarnOfFlag(binding, tenancy.RolesAnnotation)
	}
	kind.Releases = withdrawsWithoutGrowing
	kind.Columns = []registry.Column[*apisv1alpha2.APIBinding]{
		{Name: "Export", Text: func(b *apisv1alpha2.APIBinding) string {
			if export := b.Spec.Reference.Export; export != nil {
				return strings.TrimPrefix(export.Path+":"+export.Name, ":")
			}
			return ""
		}},
		{Name: "Ready", Text: func(b *apisv1alpha2.APIBinding) string {
			if ready := conditions.Get(b, conditionsv1alpha1.ReadyCondition); ready != nil {
				return string(ready.Status)
			}
			return ""
		}},
		{Name: "Unanswered", Text: func(b *apisv1alpha2.APIBinding) string {
			return cmp.Or(strings.Join(unanswered(b, b.Status.ExportPermissionClaims), ","), "<none>")
		}},
	}
	kind.Container = true
	kind.Subresources = []registry.Subresource[*apisv1alpha2.APIBinding]{registry.ServerStatus[*apisv1alpha2.APIBinding]()}
	kind.Prepare = func(ctx context.Context, binding, old *apisv1alpha2.APIBinding) {
		m.Directory.AnnotatePath(tenancy.ClusterFrom(ctx), binding)
		m.keepShown(ctx, binding, old)
	}
	kind.Check = m.checkBinding
	kind.Commit = func(ctx context.Context, txn *storage.Txn, binding, old *apisv1alpha2.APIBinding) error {
		if old != nil {
			return m.updateBinding(txn, tenancy.ClusterFrom(ctx), binding, old)
		}
		// Again, as the path may have changed hands during admission.
		provider, err := m.Authorizer.CheckBind(ctx, binding.Spec.Reference.Export.Path, binding.Spec.Reference.Export.Name)
		if err != nil {
			return err
		}
		binding.Status.APIExportClusterName = provider.String()
		return m.reconcileBinding(txn, tenancy.ClusterFrom(ctx), binding, controller.Never)
	}
	kind.Controllers = []controller.Controller{controller.For(m.Store, storage.Bindings, m.reconcileBinding)}
	kind.Authorized = func(_ context.Context, binding *apisv1alpha2.APIBinding) registry.Values {
		return registry.Values{"spec.reference": binding.Spec.Reference, "the annotation " + tenancy.RolesAnnotation: binding.Annotations[tenancy.RolesAnnotation]}
	}
	return kind
}

func (m *Manager) checkBinding(ctx context.Context, binding, old *apisv1alpha2.APIBinding) error {
	claims := binding.Status.ExportPermissionClaims
	if reference := binding.Spec.Reference.Export; old == nil { // it is immutable
		provider, err := m.Authorizer.CheckBind(ctx, reference.Path, reference.Name)
		if err != nil {
			return err
		}
		if export := m.Directory.Cluster(provider).Export(reference.Name); export != nil {
			claims = export.Object.Spec.PermissionClaims
		}
	}
	// Only now, as one who may not bind an export must not learn its claims.
	if open := unanswered(binding, claims); len(open) > 0 && binding.DeletionTimestamp == nil {
		warning.AddWarning(ctx, "", describeUnanswered(open))
	}
	if binding.Annotations[tenancy.RolesAnnotation] != "true" || old != nil && old.Annotations[tenancy.RolesAnnotation] == "true" {
		return nil
	}
	// It widens roles by whatever the provider exports, now or later, so no list of rights that are held would do.
	caller, _ := request.UserFrom(ctx)
	may, err := m.Authorizer.May(tenancy.ClusterFrom(ctx), caller, "escalate", storage.ClusterRoles.Resource(), "")
	if !may || tenancy.AddressFrom(ctx).Service == tenancy.ExportService {
		return cmp.Or(err, status.Forbidden("the annotation %s adds to the roles view, edit and admin, so it needs the verb escalate on clusterroles, and cannot be set through a claim", tenancy.RolesAnnotation))
	}
	return nil
}

// keepShown lets no consumer hide objects that its provider has seen, which the provider would take for their deletion.
func (m *Manager) keepShown(ctx context.Context, binding, old *apisv1alpha2.APIBinding) {
	const key = tenancy.ImportingAnnotation
	if old == nil || binding.Annotations[key] == "" || old.Annotations[key] == "true" {
		return
	}
	for _, bound := range old.Status.BoundResources {
		if IsStored(bound) && m.hasObjects(tenancy.ClusterFrom(ctx), schema.GroupResource{Group: bound.Group, Resource: bound.Resource}, bound.Schema.IdentityHash) {
			tenancy.Annotate(binding, key, "")
			warning.AddWarning(ctx, "", "the annotation "+key+" has no effect: the binding already has objects")
		}
	}
}

// WarnOfStandIn says that a reference from a workspace to one of kcp's own exports brings no kinds, if they are missing otherwise too.
func (m *Manager) WarnOfStandIn(here logicalcluster.Name, path, name string) []string {
	if name == storage.Workspaces.Resource().Group || !m.Directory.ResolveFrom(here, path).StandsIn(name) {
		return nil
	}
	return []string{fmt.Sprintf("binding root's export %s has no effect: there are no partitions, no cache server, and only one shard", name)}
}

// updateBinding puts a consumer's answers in force, and leaves the rest to the
// controller. It depends on no object of the provider's, who so cannot fail or stall it.
func (m *Manager) updateBinding(txn *storage.Txn, cluster logicalcluster.Name, binding, old *apisv1alpha2.APIBinding) error {
	if export := m.Directory.Export(exportOf(binding)); keepFinalizer(binding) && !Withdraws(binding, old) && checkExport(binding, export).error == nil {
		_ = withinRoom(binding, func() obstacle { // the controller reports an obstacle
			binding.Status.ExportPermissionClaims = export.Object.Spec.PermissionClaims
			return copyExtraAnnotations(binding, export.Object)
		})
	}
	m.applyClaims(cluster, binding, controller.Never)
	if !m.Directory.Takes(txn, storage.Place{Collection: storage.Bindings.Collection, Cluster: cluster}) {
		return nil
	}
	return m.recordWithdrawals(txn, cluster, binding, old)
}

// readExport returns an export, or nil, and makes the transaction depend on it.
func (m *Manager) readExport(txn *storage.Txn, id tenancy.ExportID, await controller.Await) *directory.Export {
	if id.Cluster == "" {
		return nil
	}
	key := storage.Exports.Key(id.Cluster, "", id.Name)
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

// keepFinalizer reports whether a binding still follows its export.
func keepFinalizer(binding *apisv1alpha2.APIBinding) bool {
	if binding.DeletionTimestamp == nil && !slices.Contains(binding.Finalizers, BindingFinalizer) {
		binding.Finalizers = append(binding.Finalizers, BindingFinalizer)
	}
	return binding.DeletionTimestamp == nil
}

func exportOf(binding *apisv1alpha2.APIBinding) tenancy.ExportID {
	return tenancy.ExportID{Cluster: logicalcluster.Name(binding.Status.APIExportClusterName), Name: binding.Spec.Reference.Export.Name}
}

// reconcileBinding follows the export as far as it can. What is bound stays bound,
// with its last schema, whatever becomes of the export: the objects are the consumer's.
func (m *Manager) reconcileBinding(txn *storage.Txn, cluster logicalcluster.Name, binding *apisv1alpha2.APIBinding, await controller.Await) error {
	defer m.applyClaims(cluster, binding, await)
	if shedAnnotations(binding); !keepFinalizer(binding) {
		return nil
	}
	// The status is the binding's pin. Only a server admin can have named a path that was free.
	if binding.Status.APIExportClusterName == "" {
		reference := pin.Reference{Path: binding.Spec.Reference.Export.Path}
		provider, err := m.Pins.Follow(cluster, reference, pin.Pin{Maker: pin.ServerAdmins}, await)
		if err != nil {
			return err
		}
		binding.Status.APIExportClusterName = provider.String()
	}

	export := m.readExport(txn, exportOf(binding), await)
	blocked := checkExport(binding, export)
	if id := exportOf(binding); m.Directory.Cluster(id.Cluster).StandsIn(id.Name) && len(binding.Status.BoundResources) == 0 {
		blocked = obstacle{}
	} else if blocked.error == nil {
		blocked = withinRoom(binding, func() obstacle { return m.followExport(txn, cluster, binding, export, await) })
	} else {
		dropVirtual(&binding.Status)
	}
	if storage.IsUnavailable(blocked.error) {
		return blocked.error
	}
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

func validateBinding(ctx context.Context, binding, old *apisv1alpha2.APIBinding) field.ErrorList {
	at, export := field.NewPath("spec", "reference"), binding.Spec.Reference.Export
	exportAt, nameField := at.Child("export"), "name"
	if info, ok := request.RequestInfoFrom(ctx); ok && info.APIGroup == kcpDev.Group {
		exportAt, nameField = at.Child("workspace"), "exportName"
	}
	if export == nil {
		return field.ErrorList{field.Required(exportAt, "")}
	}
	var errs field.ErrorList
	if old == nil {
		errs, old = validate.Reference(exportAt, export.Path, nameField, export.Name), &apisv1alpha2.APIBinding{}
	} else {
		errs = apivalidation.ValidateImmutableField(binding.Spec.Reference, old.Spec.Reference, at)
	}
	return slices.Concat(errs, validateKept(binding, old), validateConsent(binding), validateAnswers(binding.Spec.PermissionClaims, old.Spec.PermissionClaims))
}
