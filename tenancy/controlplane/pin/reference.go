package pin

import (
	"fmt"
	"strings"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"

	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
)

// Use says what a reference is for. Its values are stored.
type Use string

// The uses. Each has its own pin, because each is authorized in its own way.
const (
	OwnType        Use = "type"
	Extends        Use = "extend"
	AllowedParent  Use = "parent"
	AllowedChild   Use = "child"
	DefaultChild   Use = "default-child"
	DefaultBinding Use = "default-binding"
	Export         Use = "export"
)

// Reference names a WorkspaceType or APIExport. No path means the workspace of the object that holds it.
type Reference struct {
	Use        Use
	Path, Name string
}

// MarshalText joins the parts with slashes, which none of them can hold.
func (r Reference) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%s/%s/%s", r.Use, r.Path, r.Name), nil
}

// UnmarshalText is the reverse of [Reference.MarshalText].
func (r *Reference) UnmarshalText(text []byte) error {
	use, rest, _ := strings.Cut(string(text), "/")
	r.Use = Use(use)
	r.Path, r.Name, _ = strings.Cut(rest, "/")
	return nil
}

// ToType returns a reference to a WorkspaceType.
func ToType(use Use, to tenancyv1alpha1.WorkspaceTypeReference) Reference {
	return Reference{Use: use, Path: to.Path, Name: string(to.Name)}
}

// ToDefaultBinding returns a type's reference to an export.
func ToDefaultBinding(to tenancyv1alpha1.APIExportReference) Reference {
	return Reference{Use: DefaultBinding, Path: to.Path, Name: to.Export}
}

// OfWorkspace returns the reference to a workspace's own type.
func OfWorkspace(cluster *directory.Cluster) Reference {
	path, name := cluster.Type.Split()
	return Reference{Use: OwnType, Path: path.String(), Name: name}
}

// OfSlice returns the reference to an endpoint slice's export.
func OfSlice(slice *apisv1alpha1.APIExportEndpointSlice) Reference {
	return Reference{Use: Export, Path: slice.Spec.APIExport.Path, Name: slice.Spec.APIExport.Name}
}

// OfType returns every reference of a WorkspaceType, which may be nil.
func OfType(t *tenancyv1alpha1.WorkspaceType) []Reference {
	if t == nil {
		return nil
	}
	var all []Reference
	add := func(use Use, types ...tenancyv1alpha1.WorkspaceTypeReference) {
		for _, to := range types {
			all = append(all, ToType(use, to))
		}
	}
	add(Extends, t.Spec.Extend.With...)
	if limit := t.Spec.LimitAllowedParents; limit != nil {
		add(AllowedParent, limit.Types...)
	}
	if limit := t.Spec.LimitAllowedChildren; limit != nil {
		add(AllowedChild, limit.Types...)
	}
	if child := t.Spec.DefaultChildWorkspaceType; child != nil {
		add(DefaultChild, *child)
	}
	for _, to := range t.Spec.DefaultAPIBindings {
		all = append(all, ToDefaultBinding(to))
	}
	return all
}
