package workspace

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

const (
	ownerAnnotation = tenancyv1alpha1.ExperimentalWorkspaceOwnerAnnotationKey
	// typeHomeAnnotation carries the ID of the type's workspace from the step of a
	// create that chooses the type to those that act on it. It is never stored.
	typeHomeAnnotation = "tenancy.warren.dev/type-cluster"
)

// requiredGroupsField is how a refusal names the annotation.
const requiredGroupsField = "the annotation " + tenancy.RequiredGroupsAnnotation

// Workspaces describes Workspaces.
func (m *Manager) Workspaces() *registry.Kind[*tenancyv1alpha1.Workspace] {
	kind := kcpapi.NewKind[*tenancyv1alpha1.Workspace](tenancyv1alpha1.SchemeGroupVersion, "workspaces", &tenancyv1alpha1.WorkspaceList{})
	kind.ShortNames, kind.ValidName = []string{"ws"}, apivalidation.NameIsDNSLabel
	kind.Validate = func(_ context.Context, workspace, old *tenancyv1alpha1.Workspace) field.ErrorList {
		spec := field.NewPath("spec")
		errs := append(validateTypeReference(spec.Child("type"), workspace.Spec.Type), validateControls(workspace)...)
		if location := workspace.Spec.Location; location != nil {
			errs = append(errs, metavalidation.ValidateLabelSelector(location.Selector, metavalidation.LabelSelectorValidationOptions{}, spec.Child("location", "selector"))...)
		}
		if old == nil {
			return errs
		}
		return slices.Concat(errs, apivalidation.ValidateImmutableField(workspace.Spec.Type, old.Spec.Type, spec.Child("type")),
			apivalidation.ValidateImmutableField(workspace.Spec.Mount, old.Spec.Mount, spec.Child("mount")))
	}
	kind.Columns = []registry.Column[*tenancyv1alpha1.Workspace]{
		{Name: "Type", Text: func(w *tenancyv1alpha1.Workspace) string {
			if w.Spec.Type == nil {
				return ""
			}
			return string(w.Spec.Type.Name)
		}},
		{Name: "Region", Text: func(w *tenancyv1alpha1.Workspace) string { return w.Labels["region"] }},
		{Name: "Phase", Text: func(w *tenancyv1alpha1.Workspace) string { return string(w.Status.Phase) }},
		{Name: "URL", Text: func(w *tenancyv1alpha1.Workspace) string { return w.Spec.URL }},
		{Name: "Suspended", Wide: true, Text: func(w *tenancyv1alpha1.Workspace) string { return w.Annotations[treeapi.SuspendedAnnotation] }},
	}
	kind.Container = true
	kind.Subresources = []registry.Subresource[*tenancyv1alpha1.Workspace]{registry.ServerStatus[*tenancyv1alpha1.Workspace]()}
	kind.Resolve = m.resolve
	kind.Prepare, kind.Warn, kind.Releases = warnOfForce, warnOfLocation, onlyControls
	kind.Check = m.checkCreate
	kind.Computed = map[string]func(context.Context) (*tenancyv1alpha1.Workspace, error){"~": m.home}
	kind.Commit = func(ctx context.Context, txn *storage.Txn, workspace, old *tenancyv1alpha1.Workspace) error {
		defer tenancy.Annotate(workspace, typeHomeAnnotation, "")
		if old == nil && workspace.Spec.Mount == nil {
			return m.create(ctx, txn, tenancy.ClusterFrom(ctx), workspace)
		}
		parent := tenancy.ClusterFrom(ctx)
		if workspace.DeletionTimestamp != nil && m.Retention > 0 { // so that the tree is closed when the delete returns
			txn.Then(func(ctx context.Context) error {
				return m.advanceAt(ctx, storage.Workspaces.Key(parent, "", workspace.Name))
			})
		}
		self, err := m.readSelf(txn, parent, workspace)
		return cmp.Or(err, m.reconcile(txn, parent, workspace, self, controller.Never))
	}
	kind.Controllers = []controller.Controller{controller.For(m.Store, storage.Workspaces, m.advanceAndPopulate), m.relocationController()}
	kind.Authorized = func(_ context.Context, w *tenancyv1alpha1.Workspace) registry.Values {
		return registry.Values{"spec.type": w.Spec.Type, "spec.mount": w.Spec.Mount, requiredGroupsField: w.Annotations[tenancy.RequiredGroupsAnnotation]}
	}
	return kind
}

func (m *Manager) resolve(ctx context.Context, workspace, old *tenancyv1alpha1.Workspace) error {
	if old != nil {
		setAddress(ctx, workspace, old.Spec.Cluster, old.Spec.URL)
		if wanted := workspace.Spec.Type; wanted == nil || wanted.Name == old.Spec.Type.Name && wanted.Path == "" {
			workspace.Spec.Type = old.Spec.Type
		}
		keepAnnotations(workspace, old, ownerAnnotation, tenancy.PathAnnotation, shardAnnotation)
		keepAndWarn(ctx, workspace, old, "it is read only when the workspace is made, and a server admin can change it on the LogicalCluster", tenancy.RequiredGroupsAnnotation)
		metav1.SetMetaDataLabel(&workspace.ObjectMeta, tenancyv1alpha1.WorkspacePhaseLabel, string(old.Status.Phase))
		return nil
	}
	parent := m.Directory.Cluster(tenancy.ClusterFrom(ctx))
	if parent == nil {
		return nil // checkCreate refuses
	}
	var id string
	if workspace.Spec.Mount == nil {
		id = newID()
	}
	setAddress(ctx, workspace, id, m.url(m.Directory.Path(parent.ID).Join(workspace.Name)))
	tenancy.Annotate(workspace, shardAnnotation, rootShardHash)
	tenancy.Annotate(workspace, tenancy.PathAnnotation, "")
	caller, _ := request.UserFrom(ctx)
	owner, _ := json.Marshal(authz.Describe(authz.Global(authz.KnownIn(parent.ID, caller)))) // strings always encode
	tenancy.Annotate(workspace, ownerAnnotation, string(owner))
	if wanted := workspace.Annotations[tenancy.RequiredGroupsAnnotation]; wanted == "" || !authz.IsServerAdmin(caller) {
		if wanted != "" && wanted != parent.RequiredGroups {
			warnOfNoEffect(ctx, requiredGroupsField, onlyServerAdmins)
		}
		tenancy.Annotate(workspace, tenancy.RequiredGroupsAnnotation, parent.RequiredGroups)
	}
	chosen, home, err := m.completeType(caller, parent, workspace.Spec.Type)
	if err != nil {
		return err
	}
	workspace.Spec.Type = chosen
	types, err := m.usableLineage(caller, home, *chosen)
	if storage.IsUnavailable(err) {
		return err
	}
	if err != nil && !errors.Is(err, errLongLineage) && !storage.IsUnreadable(err) {
		home = "" // checkCreate must refuse even if that has changed by then, as the labels would be missing
	}
	tenancy.Annotate(workspace, typeHomeAnnotation, home.String())
	for _, t := range types {
		workspace.Labels = labels.Merge(t.Spec.AdditionalWorkspaceLabels, workspace.Labels)
	}
	delete(workspace.Labels, tenancyv1alpha1.WorkspacePhaseLabel) // it has no phase until it is stored
	return nil
}

func setAddress(ctx context.Context, workspace *tenancyv1alpha1.Workspace, id, url string) {
	spec := &workspace.Spec
	if cmp.Or(spec.Cluster, id) != id || cmp.Or(spec.URL, url) != url {
		warnOfNoEffect(ctx, "what is given for spec.cluster and spec.URL", "the server sets them")
	}
	spec.Cluster, spec.URL = id, url
}
