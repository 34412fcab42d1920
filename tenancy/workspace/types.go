package workspace

import (
	"context"
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controller"
	"github.com/warren-gateway/warren/tenancy/kinds"
	"github.com/warren-gateway/warren/tenancy/pin"
	"github.com/warren-gateway/warren/tenancy/registry"
	"github.com/warren-gateway/warren/tenancy/store"
)

type typeReference = tenancyv1alpha1.WorkspaceTypeReference

func (m *Manager) typeKind() registry.API {
	kind := kinds.WorkspaceType()
	kind.Subresources = []registry.Subresource[*tenancyv1alpha1.WorkspaceType]{registry.ServerStatus[*tenancyv1alpha1.WorkspaceType]()}
	kind.Prepare = func(ctx context.Context, workspaceType, _ *tenancyv1alpha1.WorkspaceType) {
		m.Directory.AnnotatePath(tenancy.ClusterFrom(ctx), workspaceType)
	}
	kind.Admit = func(ctx context.Context, workspaceType, old *tenancyv1alpha1.WorkspaceType) error {
		return m.pinType(ctx, m.Store.Begin(), workspaceType, old) // so that a dry run is refused too
	}
	kind.Commit = func(ctx context.Context, txn *store.Txn, workspaceType, old *tenancyv1alpha1.WorkspaceType) error {
		m.publishViews(tenancy.ClusterFrom(ctx), workspaceType)
		return m.pinType(ctx, txn, workspaceType, old)
	}
	return kind
}

// pinType authorizes and pins the references that a write adds to a type.
func (m *Manager) pinType(ctx context.Context, txn *store.Txn, workspaceType, old *tenancyv1alpha1.WorkspaceType) error {
	here := tenancy.ClusterFrom(ctx)
	caller, _ := request.UserFrom(ctx)
	_, err := pin.Types.Write(txn, here, workspaceType.Name, pin.OfType(old), pin.OfType(workspaceType), func(added pin.Reference) (pin.Pin, error) {
		if added.Use == pin.DefaultBinding { // the server makes these bindings, so whoever lists one must be able to
			provider, err := m.Authorizer.CheckBind(ctx, added.Path, added.Name)
			return m.Pins.To(ctx, here, added.Path, provider), err
		}
		home := m.homeAt(here, added.Path)
		made := m.Pins.To(ctx, here, added.Path, home)
		made.Unauthorized = added.Use == pin.Extends && home != here && !m.mayUse(caller, home, added.Name)
		return made, nil
	})
	return err
}

func (m *Manager) settleType(txn *store.Txn, cluster logicalcluster.Name, workspaceType *tenancyv1alpha1.WorkspaceType, await controller.Await) error {
	m.publishViews(cluster, workspaceType)
	_, err := m.Pins.Settle(txn, pin.Types, cluster, workspaceType.Name, await)
	return err
}

func (m *Manager) publishViews(cluster logicalcluster.Name, workspaceType *tenancyv1alpha1.WorkspaceType) {
	url := func(service tenancy.Service) string {
		return fmt.Sprintf("%s/services/%s/%s:%s", m.ExternalURL, service, cluster, workspaceType.Name)
	}
	workspaceType.Status.VirtualWorkspaces = []tenancyv1alpha1.VirtualWorkspace{
		{Type: tenancyv1alpha1.VirtualWorkspaceTypeInitializing, URL: url(tenancy.InitializingService)},
		{Type: tenancyv1alpha1.VirtualWorkspaceTypeTerminating, URL: url(tenancy.TerminatingService)},
	}
	conditions.MarkTrue(workspaceType, tenancyv1alpha1.WorkspaceTypeVirtualWorkspaceURLsReady)
}

func builtinType(name tenancyv1alpha1.WorkspaceTypeName) typeReference {
	return typeReference{Path: tenancy.Root.String(), Name: name}
}

func builtinTypes() []*tenancyv1alpha1.WorkspaceType {
	universal := builtinType("universal")
	only := func(types ...typeReference) *tenancyv1alpha1.WorkspaceTypeSelector {
		return &tenancyv1alpha1.WorkspaceTypeSelector{Types: types, None: len(types) == 0}
	}
	specs := map[string]tenancyv1alpha1.WorkspaceTypeSpec{
		"universal":    {},
		"root":         {DefaultChildWorkspaceType: new(builtinType("organization")), LimitAllowedParents: only()},
		"organization": {LimitAllowedParents: only(builtinType("root")), LimitAllowedChildren: only(universal)},
		"team":         {LimitAllowedParents: only(builtinType("organization"), builtinType("team"))},
		"home":         {LimitAllowedParents: only()},
	}
	var types []*tenancyv1alpha1.WorkspaceType
	for name, spec := range specs {
		if spec.DefaultChildWorkspaceType == nil {
			spec.DefaultChildWorkspaceType = &universal
		}
		if name != string(universal.Name) {
			spec.Extend.With = []typeReference{universal}
		}
		types = append(types, &tenancyv1alpha1.WorkspaceType{Spec: spec, ObjectMeta: metav1.ObjectMeta{
			Name: name, Generation: 1, Annotations: map[string]string{tenancy.PathAnnotation: tenancy.Root.String()},
		}})
	}
	return types
}
