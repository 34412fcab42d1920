package apiset

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy/status"
)

// Missing explains why a name is not in the Set: it finds the first of group,
// version and resource that is not served, and lists what is served in its place.
func (s *Set) Missing(name schema.GroupVersionResource) error {
	groups := s.Groups()
	g := slices.IndexFunc(groups, func(group Group) bool { return group.Name == name.Group })
	if g < 0 {
		return status.Unsupported("API group %s is not served here; served groups: %s", status.Quote(groupName(name.Group)),
			list(groups, func(group Group) string { return groupName(group.Name) }))
	}
	versions := groups[g].Versions
	v := slices.IndexFunc(versions, func(version Version) bool { return version.Name == name.Version })
	if v < 0 {
		return status.Unsupported("version %s of API group %s is not served here; served versions: %s", status.Quote(name.Version),
			groupName(name.Group), list(versions, func(version Version) string { return version.Name }))
	}
	return status.Unsupported("resource %s is not served in %s here; served resources: %s", status.Quote(name.Resource),
		name.GroupVersion(), list(versions[v].Resources, func(r *Resource) string { return r.Resource }))
}

// Subresource returns the named subresource, or an error that lists those there are.
func (r *Resource) Subresource(name string) (Subresource, error) {
	for _, sub := range r.Subresources {
		if sub.Name == name {
			return sub, nil
		}
	}
	return Subresource{}, status.Unsupported("subresource %s of %s is not served here; served subresources: %s",
		status.Quote(name), r.GroupResource(), list(r.Subresources, func(sub Subresource) string { return sub.Name }))
}

func groupName(group string) string { return cmp.Or(group, "core") }

func list[T any](items []T, name func(T) string) string {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = name(item)
	}
	return status.List(names)
}
