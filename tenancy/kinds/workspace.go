package kinds

import (
	"cmp"
	"context"
	"slices"

	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy/registry"
)

// Workspace describes Workspaces.
func Workspace() *registry.Kind[*tenancyv1alpha1.Workspace] {
	kind := kcpKind[*tenancyv1alpha1.Workspace](tenancyv1alpha1.SchemeGroupVersion, "workspaces", &tenancyv1alpha1.WorkspaceList{})
	kind.ShortNames, kind.ValidName = []string{"ws"}, apivalidation.NameIsDNSLabel
	kind.Validate = func(_ context.Context, workspace, old *tenancyv1alpha1.Workspace) field.ErrorList {
		spec := field.NewPath("spec")
		errs := validateTypeReference(spec.Child("type"), workspace.Spec.Type)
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
	}
	return kind
}

func validateTypeReference(at *field.Path, reference *tenancyv1alpha1.WorkspaceTypeReference) field.ErrorList {
	if reference == nil {
		return nil
	}
	return validateReference(at, reference.Path, "name", string(reference.Name))
}

// LogicalCluster describes LogicalClusters.
func LogicalCluster() *registry.Kind[*corev1alpha1.LogicalCluster] {
	kind := kcpKind[*corev1alpha1.LogicalCluster](corev1alpha1.SchemeGroupVersion, "logicalclusters", &corev1alpha1.LogicalClusterList{})
	kind.Columns = []registry.Column[*corev1alpha1.LogicalCluster]{
		{Name: "Phase", Text: func(c *corev1alpha1.LogicalCluster) string { return string(c.Status.Phase) }},
		{Name: "URL", Text: func(c *corev1alpha1.LogicalCluster) string { return c.Status.URL }},
	}
	return kind
}

// WorkspaceType describes WorkspaceTypes.
func WorkspaceType() *registry.Kind[*tenancyv1alpha1.WorkspaceType] {
	kind := kcpKind[*tenancyv1alpha1.WorkspaceType](tenancyv1alpha1.SchemeGroupVersion, "workspacetypes", &tenancyv1alpha1.WorkspaceTypeList{})
	kind.ValidName = func(name string, prefix bool) []string {
		if !prefix && slices.Contains(tenancyv1alpha1.WorkspaceTypeReservedNames(), name) {
			return []string{"this name is reserved"}
		}
		return apivalidation.NameIsDNSLabel(name, prefix)
	}
	kind.Default = func(t *tenancyv1alpha1.WorkspaceType) {
		if t.Spec.DefaultChildWorkspaceType == nil {
			t.Spec.DefaultChildWorkspaceType = &tenancyv1alpha1.WorkspaceTypeReference{Path: "root", Name: "universal"}
		}
	}
	kind.Validate = func(_ context.Context, t, old *tenancyv1alpha1.WorkspaceType) field.ErrorList {
		if errs := limitType(field.NewPath("spec"), t.Spec, cmp.Or(old, &tenancyv1alpha1.WorkspaceType{}).Spec); len(errs) > 0 {
			return errs
		}
		return validateTypeSpec(field.NewPath("spec"), t.Spec)
	}
	return kind
}

func validateTypeSpec(at *field.Path, spec tenancyv1alpha1.WorkspaceTypeSpec) field.ErrorList {
	errs := slices.Concat(
		validateTypeReference(at.Child("defaultChildWorkspaceType"), spec.DefaultChildWorkspaceType),
		validateTypeReferences(at.Child("extend", "with"), spec.Extend.With),
		validateTypeSelector(at.Child("limitAllowedChildren"), spec.LimitAllowedChildren),
		validateTypeSelector(at.Child("limitAllowedParents"), spec.LimitAllowedParents),
		metavalidation.ValidateLabels(spec.AdditionalWorkspaceLabels, at.Child("additionalWorkspaceLabels")),
		ValidateRules(at.Child("initializerPermissions"), spec.InitializerPermissions, false),
		ValidateRules(at.Child("terminatorPermissions"), spec.TerminatorPermissions, false),
		check(len(spec.AuthenticationConfigurations) == 0,
			field.Forbidden(at.Child("authenticationConfigurations"), "operation not supported: authentication is set for the whole server")),
	)
	for i, binding := range spec.DefaultAPIBindings {
		errs = append(errs, validateReference(at.Child("defaultAPIBindings").Index(i), binding.Path, "export", binding.Export)...)
	}
	modes := []tenancyv1alpha1.APIBindingLifecycleMode{tenancyv1alpha1.APIBindingLifecycleModeInitializeOnly, tenancyv1alpha1.APIBindingLifecycleModeMaintain}
	if mode := spec.DefaultAPIBindingLifecycle; mode != nil && !slices.Contains(modes, *mode) {
		errs = append(errs, field.NotSupported(at.Child("defaultAPIBindingLifecycle"), *mode, modes))
	}
	return errs
}

func validateTypeReferences(at *field.Path, references []tenancyv1alpha1.WorkspaceTypeReference) field.ErrorList {
	var errs field.ErrorList
	for i, reference := range references {
		errs = append(errs, validateTypeReference(at.Index(i), &reference)...)
	}
	return errs
}

func validateTypeSelector(at *field.Path, selector *tenancyv1alpha1.WorkspaceTypeSelector) field.ErrorList {
	if selector == nil {
		return nil
	}
	return append(check(!selector.None || len(selector.Types) == 0, field.Invalid(at, selector, "set either none or types")),
		validateTypeReferences(at.Child("types"), selector.Types)...)
}
