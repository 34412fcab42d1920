package workspace

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/utils/ptr"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/controlplane/pin"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

type typeReference = tenancyv1alpha1.WorkspaceTypeReference

// WorkspaceTypes describes WorkspaceTypes.
func (m *Manager) WorkspaceTypes() *registry.Kind[*tenancyv1alpha1.WorkspaceType] {
	kind := kcpapi.NewKind[*tenancyv1alpha1.WorkspaceType](tenancyv1alpha1.SchemeGroupVersion, "workspacetypes", &tenancyv1alpha1.WorkspaceTypeList{})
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
	kind.Warn = func(ctx context.Context, t, _ *tenancyv1alpha1.WorkspaceType) (warnings []string) {
		for _, binding := range t.Spec.DefaultAPIBindings {
			warnings = append(warnings, m.Exports.WarnOfStandIn(tenancy.ClusterFrom(ctx), binding.Path, binding.Export)...)
		}
		return append(warnings, m.warnOfAuthentication(tenancy.ClusterFrom(ctx), t)...)
	}
	kind.Subresources = []registry.Subresource[*tenancyv1alpha1.WorkspaceType]{registry.ServerStatus[*tenancyv1alpha1.WorkspaceType]()}
	kind.Prepare = func(ctx context.Context, workspaceType, _ *tenancyv1alpha1.WorkspaceType) {
		m.Directory.AnnotatePath(tenancy.ClusterFrom(ctx), workspaceType)
	}
	kind.Check = func(ctx context.Context, workspaceType, old *tenancyv1alpha1.WorkspaceType) error {
		if err := checkAuthentication(ctx, workspaceType, old); err != nil {
			return err
		}
		return m.pinType(ctx, m.Store.Begin(), workspaceType, old) // so that a dry run is refused too
	}
	kind.Commit = func(ctx context.Context, txn *storage.Txn, workspaceType, old *tenancyv1alpha1.WorkspaceType) error {
		m.publishVirtualWorkspaces(tenancy.ClusterFrom(ctx), workspaceType)
		return m.pinType(ctx, txn, workspaceType, old)
	}
	kind.Controllers = []controller.Controller{controller.For(m.Store, storage.WorkspaceTypes, m.reconcileType)}
	kind.Authorized = func(_ context.Context, t *tenancyv1alpha1.WorkspaceType) registry.Values {
		return registry.Values{
			"spec.defaultAPIBindings": t.Spec.DefaultAPIBindings, "spec.extend": t.Spec.Extend, "spec.defaultChildWorkspaceType": t.Spec.DefaultChildWorkspaceType,
			"spec.authenticationConfigurations": t.Spec.AuthenticationConfigurations,
		}
	}
	return kind
}

// checkAuthentication keeps root's admins out of the workspaces of built-in types, whose author nobody has chosen to trust.
func checkAuthentication(ctx context.Context, t, old *tenancyv1alpha1.WorkspaceType) error {
	caller, _ := request.UserFrom(ctx)
	named := t.Spec.AuthenticationConfigurations
	if tenancy.ClusterFrom(ctx) != tenancy.Root || authz.IsServerAdmin(caller) || len(named) == 0 || old != nil && slices.Equal(named, old.Spec.AuthenticationConfigurations) ||
		!slices.ContainsFunc(builtinTypes(), func(builtin *tenancyv1alpha1.WorkspaceType) bool { return builtin.Name == t.Name }) {
		return nil
	}
	return status.Forbidden("only a server admin can give the built-in type %s authenticationConfigurations", t.Name)
}

func (m *Manager) warnOfAuthentication(here logicalcluster.Name, t *tenancyv1alpha1.WorkspaceType) (warnings []string) {
	if here == tenancy.Root && (t.Name == "root" || t.Name == "home") && len(t.Spec.AuthenticationConfigurations) > 0 {
		return []string{"spec.authenticationConfigurations has no effect: only the server's own users sign in to root and to homes"}
	}
	for _, named := range t.Spec.AuthenticationConfigurations {
		if m.Store.Get(storage.AuthenticationConfigurations.Key(here, "", named.Name)) == nil {
			warnings = append(warnings, fmt.Sprintf("WorkspaceAuthenticationConfiguration %q does not exist in this workspace, and signs no one in until it does", named.Name))
		}
	}
	return warnings
}

// pinType authorizes and pins the references that a write adds to a type.
func (m *Manager) pinType(ctx context.Context, txn *storage.Txn, workspaceType, old *tenancyv1alpha1.WorkspaceType) error {
	here := tenancy.ClusterFrom(ctx)
	caller, _ := request.UserFrom(ctx)
	_, err := pin.Types.Write(txn, here, workspaceType.Name, pin.OfType(old), pin.OfType(workspaceType), func(added pin.Reference) (pin.Pin, error) {
		if added.Use == pin.DefaultBinding { // the server makes these bindings, so whoever lists one must be able to
			provider, err := m.Authorizer.CheckBind(ctx, added.Path, added.Name)
			return pin.To(ctx, added.Path, provider), err
		}
		home := m.homeAt(here, added.Path)
		made := pin.To(ctx, added.Path, home)
		if added.Use != pin.Extends || home == here {
			return made, nil
		}
		may, err := m.mayUse(caller, home, added.Name)
		made.Unauthorized = !may
		return made, err
	})
	return err
}

func (m *Manager) reconcileType(txn *storage.Txn, cluster logicalcluster.Name, workspaceType *tenancyv1alpha1.WorkspaceType, await controller.Await) error {
	m.publishVirtualWorkspaces(cluster, workspaceType)
	_, err := m.Pins.Reconcile(txn, pin.Types, cluster, workspaceType.Name, await)
	return err
}

func (m *Manager) publishVirtualWorkspaces(cluster logicalcluster.Name, workspaceType *tenancyv1alpha1.WorkspaceType) {
	url := func(service tenancy.Service) string {
		return fmt.Sprintf("%s/services/%s/%s:%s", m.ExternalURL, service, cluster, workspaceType.Name)
	}
	workspaceType.Status.VirtualWorkspaces = []tenancyv1alpha1.VirtualWorkspace{
		{Type: tenancyv1alpha1.VirtualWorkspaceTypeInitializing, URL: url(tenancy.InitializingService)},
		{Type: tenancyv1alpha1.VirtualWorkspaceTypeTerminating, URL: url(tenancy.TerminatingService)},
	}
	conditions.MarkTrue(workspaceType, tenancyv1alpha1.WorkspaceTypeVirtualWorkspaceURLsReady)
}

func validateTypeReference(at *field.Path, reference *tenancyv1alpha1.WorkspaceTypeReference) field.ErrorList {
	if reference == nil {
		return nil
	}
	return validate.Reference(at, reference.Path, "name", string(reference.Name))
}

func validateTypeSpec(at *field.Path, spec tenancyv1alpha1.WorkspaceTypeSpec) field.ErrorList {
	errs := slices.Concat(
		validateTypeReference(at.Child("defaultChildWorkspaceType"), spec.DefaultChildWorkspaceType),
		validateTypeReferences(at.Child("extend", "with"), spec.Extend.With),
		validateTypeSelector(at.Child("limitAllowedChildren"), spec.LimitAllowedChildren),
		validateTypeSelector(at.Child("limitAllowedParents"), spec.LimitAllowedParents),
		metavalidation.ValidateLabels(spec.AdditionalWorkspaceLabels, at.Child("additionalWorkspaceLabels")),
		validate.Rules(at.Child("initializerPermissions"), spec.InitializerPermissions, false),
		validate.Rules(at.Child("terminatorPermissions"), spec.TerminatorPermissions, false),
		validate.Count(at.Child("authenticationConfigurations"), len(spec.AuthenticationConfigurations), 0, maxAuthenticationConfigurations),
	)
	for i, named := range spec.AuthenticationConfigurations {
		errs = append(errs, validate.Complaints(at.Child("authenticationConfigurations").Index(i).Child("name"), named.Name, apivalidation.NameIsDNSSubdomain(named.Name, false))...)
	}
	for i, binding := range spec.DefaultAPIBindings {
		errs = append(errs, validate.Reference(at.Child("defaultAPIBindings").Index(i), binding.Path, "export", binding.Export)...)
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
	return append(validate.That(!selector.None || len(selector.Types) == 0, field.Invalid(at, selector, "set either none or types")),
		validateTypeReferences(at.Child("types"), selector.Types)...)
}

// maxAuthenticationConfigurations bounds what is looked through before a caller is known.
const maxAuthenticationConfigurations = 10

// maxTypeEntries bounds each of a type's lists, which are worked through for every workspace of the type.
const maxTypeEntries = 100

func limitType(at *field.Path, spec, old tenancyv1alpha1.WorkspaceTypeSpec) field.ErrorList {
	listed := func(limit *tenancyv1alpha1.WorkspaceTypeSelector) int {
		return len(ptr.Deref(limit, tenancyv1alpha1.WorkspaceTypeSelector{}).Types)
	}
	var errs field.ErrorList
	for _, list := range []struct {
		at          *field.Path
		now, before int
	}{
		{at.Child("extend", "with"), len(spec.Extend.With), len(old.Extend.With)},
		{at.Child("defaultAPIBindings"), len(spec.DefaultAPIBindings), len(old.DefaultAPIBindings)},
		{at.Child("additionalWorkspaceLabels"), len(spec.AdditionalWorkspaceLabels), len(old.AdditionalWorkspaceLabels)},
		{at.Child("limitAllowedChildren", "types"), listed(spec.LimitAllowedChildren), listed(old.LimitAllowedChildren)},
		{at.Child("limitAllowedParents", "types"), listed(spec.LimitAllowedParents), listed(old.LimitAllowedParents)},
	} {
		errs = append(errs, validate.Count(list.at, list.now, list.before, maxTypeEntries)...)
	}
	return errs
}
