package workspace

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controller"
	"github.com/warren-gateway/warren/tenancy/directory"
	"github.com/warren-gateway/warren/tenancy/kinds"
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
		// The server makes these bindings, so whoever lists one must be able to.
		for _, wanted := range workspaceType.Spec.DefaultAPIBindings {
			if old != nil && slices.Contains(old.Spec.DefaultAPIBindings, wanted) {
				continue
			}
			if err := m.Authorizer.CheckBind(ctx, wanted.Path, wanted.Export); err != nil {
				return err
			}
		}
		return nil
	}
	kind.Commit = controller.OnCommit(m.settleType)
	return kind
}

func (m *Manager) settleType(_ *store.Txn, cluster logicalcluster.Name, workspaceType *tenancyv1alpha1.WorkspaceType, _ controller.Await) error {
	url := func(service tenancy.Service) string {
		return fmt.Sprintf("%s/services/%s/%s:%s", m.ExternalURL, service, cluster, workspaceType.Name)
	}
	workspaceType.Status.VirtualWorkspaces = []tenancyv1alpha1.VirtualWorkspace{
		{Type: tenancyv1alpha1.VirtualWorkspaceTypeInitializing, URL: url(tenancy.InitializingService)},
		{Type: tenancyv1alpha1.VirtualWorkspaceTypeTerminating, URL: url(tenancy.TerminatingService)},
	}
	conditions.MarkTrue(workspaceType, tenancyv1alpha1.WorkspaceTypeVirtualWorkspaceURLsReady)
	return nil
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

// typeOf returns the reference to a workspace's own type.
func typeOf(cluster *directory.Cluster) typeReference {
	path, name := cluster.Type.Split()
	return typeReference{Path: path.String(), Name: tenancyv1alpha1.WorkspaceTypeName(name)}
}

// typeKey returns the key of the type that a reference names, or nothing. In a
// type, a reference without a path is to that type's workspace, here.
func (m *Manager) typeKey(here logicalcluster.Name, reference typeReference) string {
	if home := m.Directory.ResolveFrom(here, reference.Path); home != nil {
		return store.WorkspaceTypes.Key(home.ID, "", string(reference.Name))
	}
	return ""
}

// lineage returns a type and, once each, all that it extends. If one is missing
// it returns the others too.
func (m *Manager) lineage(reference typeReference, await controller.Await) (types []*tenancyv1alpha1.WorkspaceType, err error) {
	seen := map[string]bool{}
	var visit func(here logicalcluster.Name, reference typeReference)
	visit = func(here logicalcluster.Name, reference typeReference) {
		key := m.typeKey(here, reference)
		if seen[key] {
			return
		}
		seen[key] = true
		found, decodeErr := store.WorkspaceTypes.Decode(m.Store.Get(key))
		// Most workspaces are of a built-in type, and none of those is to cost memory here.
		if key != "" && (found == nil || len(found.Spec.DefaultAPIBindings) > 0 || reference != builtinType(reference.Name)) {
			await(key)
		}
		if found == nil {
			err = cmp.Or(decodeErr, fmt.Errorf("WorkspaceType %q does not exist", reference))
			return
		}
		types = append(types, found)
		for _, extended := range found.Spec.Extend.With {
			visit(logicalcluster.From(found), extended)
		}
	}
	visit("", reference)
	return types, err
}

func (m *Manager) mayUse(caller user.Info, t *tenancyv1alpha1.WorkspaceType) bool {
	return m.Authorizer.May(logicalcluster.From(t), caller, "use", store.WorkspaceTypes.Resource(), t.Name)
}

// checkType says why a caller may not make a child of a type in parent. A
// missing type and a forbidden one get the same answer.
func (m *Manager) checkType(caller user.Info, parent *directory.Cluster, reference typeReference) error {
	types, err := m.lineage(reference, controller.Never)
	if err != nil || slices.ContainsFunc(types, func(t *tenancyv1alpha1.WorkspaceType) bool { return !m.mayUse(caller, t) }) {
		return fmt.Errorf("WorkspaceType %q, or one that it extends, does not exist, or user %q lacks the verb use on it", reference, caller.GetName())
	}
	parentTypes, _ := m.lineage(typeOf(parent), controller.Never) // a type that is gone limits nothing
	for _, t := range types {
		if !m.selects(t, t.Spec.LimitAllowedParents, parentTypes) {
			return fmt.Errorf("WorkspaceType %q allows only parents of the types %v, and this workspace is of type %q", t.Name, t.Spec.LimitAllowedParents.Types, parent.Type)
		}
	}
	for _, t := range parentTypes {
		if !m.selects(t, t.Spec.LimitAllowedChildren, types) {
			return fmt.Errorf("WorkspaceType %q allows only children of the types %v, which %q neither is nor extends", t.Name, t.Spec.LimitAllowedChildren.Types, reference)
		}
	}
	return nil
}

// selects reports whether one of holder's limits admits a type with the given lineage.
func (m *Manager) selects(holder *tenancyv1alpha1.WorkspaceType, limit *tenancyv1alpha1.WorkspaceTypeSelector, lineage []*tenancyv1alpha1.WorkspaceType) bool {
	if limit == nil || !limit.None && len(limit.Types) == 0 {
		return true
	}
	return slices.ContainsFunc(limit.Types, func(allowed typeReference) bool {
		key := m.typeKey(logicalcluster.From(holder), allowed)
		return slices.ContainsFunc(lineage, func(t *tenancyv1alpha1.WorkspaceType) bool {
			return store.WorkspaceTypes.Key(logicalcluster.From(t), "", t.Name) == key
		})
	})
}

// completeType fills in what a new child of parent left out of its type. A
// name that is found nowhere keeps its empty path.
func (m *Manager) completeType(parent *directory.Cluster, wanted *typeReference) *typeReference {
	if wanted == nil || wanted.Name == "" {
		parentType, _ := store.WorkspaceTypes.Decode(m.Store.Get(m.typeKey("", typeOf(parent))))
		if parentType == nil || parentType.Spec.DefaultChildWorkspaceType == nil {
			return new(builtinType("universal"))
		}
		wanted = parentType.Spec.DefaultChildWorkspaceType
	}
	if wanted.Path != "" {
		return wanted
	}
	for path := parent.Path; ; {
		candidate := &typeReference{Path: path.String(), Name: wanted.Name}
		if m.Store.Get(m.typeKey("", *candidate)) != nil {
			return candidate
		}
		if path == tenancy.Root.Path() {
			return wanted
		}
		if path, _ = path.Parent(); path.Empty() {
			path = tenancy.Root.Path() // for a tree that does not start at root
		}
	}
}
