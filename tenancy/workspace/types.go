package workspace

import (
	"context"
	"errors"
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy"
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
	return kind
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

// typeAt returns the type that a complete reference names.
func (m *Manager) typeAt(reference *typeReference) (*tenancyv1alpha1.WorkspaceType, error) {
	if reference.Path == "" {
		return nil, fmt.Errorf("there is no WorkspaceType %q here or in any workspace above", reference.Name)
	}
	var found *tenancyv1alpha1.WorkspaceType
	var err error
	if home := m.Directory.Resolve(logicalcluster.NewPath(reference.Path)); home != nil {
		found, err = store.WorkspaceTypes.Get(m.Store, home.ID, "", string(reference.Name))
	}
	if found == nil {
		return nil, errors.Join(fmt.Errorf("there is no WorkspaceType %q", reference), err)
	}
	return found, nil
}

// completeType fills in what a new child of parent left out of its type. A
// name that is found nowhere keeps its empty path.
func (m *Manager) completeType(parent *directory.Cluster, wanted *typeReference) *typeReference {
	if wanted == nil || wanted.Name == "" {
		path, name := parent.Type.Split()
		parentType, err := m.typeAt(&typeReference{Path: path.String(), Name: tenancyv1alpha1.WorkspaceTypeName(name)})
		if err != nil || parentType.Spec.DefaultChildWorkspaceType == nil {
			return new(builtinType("universal"))
		}
		wanted = parentType.Spec.DefaultChildWorkspaceType
	}
	if wanted.Path != "" {
		return wanted
	}
	for path := parent.Path; ; {
		candidate := &typeReference{Path: path.String(), Name: wanted.Name}
		if _, err := m.typeAt(candidate); err == nil {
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
