// Package apiset describes what one URL serves.
//
// A [Set] is immutable and named by a hash of its content. Routing, discovery
// and both OpenAPI versions read the same Set, so they cannot disagree, and
// whatever is built from one can be shared by every URL with the same hash.
//
// It is not for use outside warren.
package apiset

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
)

// The usual verbs of a resource and of a subresource.
var (
	AllVerbs         = []string{"create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"}
	ReadVerbs        = []string{"get", "list", "watch"}
	SubresourceVerbs = []string{"get", "patch", "update"}
	// ActionVerbs are those of the methods that a provider's server is sent.
	ActionVerbs = []string{"create", "delete", "get", "patch", "update"}
)

// Resource is one resource in one version. It never changes once it is in a Set.
type Resource struct {
	schema.GroupVersionResource
	Kind, Singular         string
	ShortNames, Categories []string
	Namespaced             bool
	Verbs                  []string
	Subresources           []Subresource

	// Stored names the objects themselves, which differs from the resource's
	// own name when it is an equivalent of their own resource.
	Stored schema.GroupResource
	// StoredKind is the form in which they are written, and empty for a resource that is only answered.
	StoredKind schema.GroupVersionKind
	// Model and ListModel name a built-in resource's OpenAPI definitions.
	// ListModel is empty if the resource cannot be listed.
	Model, ListModel string
	// Protobuf says whether the resource speaks protobuf as well as JSON and YAML.
	Protobuf bool
	// Confidential says that the bodies of its requests and answers hold secrets.
	Confidential bool
	// Computed says that its objects are made for each request, which only a workspace's own URL does.
	Computed bool
	// Definition is the schema of a custom or exported resource, and nil for a built-in one.
	Definition *Definition
}

// Subresource is one subresource of a [Resource].
type Subresource struct {
	Name string
	// Kind is what the subresource sends and takes, and Model its OpenAPI
	// definition if the resource is built in.
	Kind  schema.GroupVersionKind
	Model string
	Verbs []string
	// Proxied says that another server answers, so there is no object for OpenAPI to describe or a virtual workspace to filter.
	Proxied bool
	// Confidential is for a subresource that holds secrets although its resource does not.
	Confidential bool
}

// Limited returns the resource with only those of its verbs that are listed, and nothing proxied or computed.
func (r *Resource) Limited(verbs ...string) *Resource {
	keep := func(offered []string) []string {
		return slices.DeleteFunc(slices.Clone(offered), func(verb string) bool { return r.Computed || !slices.Contains(verbs, verb) })
	}
	limited := *r
	limited.Verbs, limited.Subresources = keep(r.Verbs), nil
	for _, sub := range r.Subresources {
		if sub.Verbs = keep(sub.Verbs); len(sub.Verbs) > 0 && !sub.Proxied {
			limited.Subresources = append(limited.Subresources, sub)
		}
	}
	return &limited
}

// WithSubresources returns the resource with some more.
func (r *Resource) WithSubresources(more ...Subresource) *Resource {
	if len(more) == 0 {
		return r
	}
	extended := *r
	extended.Subresources = slices.Concat(r.Subresources, more)
	return &extended
}

// IsAction reports whether a subresource is one that a provider's own server answers.
func (r *Resource) IsAction(name string) bool {
	return r.Definition != nil && slices.ContainsFunc(r.Subresources, func(sub Subresource) bool { return sub.Name == name && sub.Proxied })
}

// Set is the resources that one URL serves.
type Set struct {
	hash string
	base *Set // shared, so that a workspace pays only for its own resources
	own  []*Resource
}

// New returns the Set of these resources.
func New(resources ...*Resource) *Set {
	return newSet(nil, resources)
}

// With returns a Set of s and more resources, none of which s may hold.
func (s *Set) With(resources ...*Resource) *Set {
	if len(resources) == 0 {
		return s
	}
	return newSet(s, resources)
}

func newSet(base *Set, resources []*Resource) *Set {
	set := &Set{base: base, own: slices.Clone(resources)}
	slices.SortFunc(set.own, func(a, b *Resource) int { return compareNames(a, b.GroupVersionResource) })
	var content []byte
	if base != nil {
		content = []byte(base.hash)
	}
	for _, r := range set.own {
		content = fmt.Appendln(content, r.GroupVersionResource, r.Verbs, r.Subresources)
		if r.Definition != nil {
			content = append(content, r.Definition.Hash...)
		}
	}
	set.hash = hash(content)
	return set
}

func hash(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

func compareNames(r *Resource, name schema.GroupVersionResource) int {
	return cmp.Or(cmp.Compare(r.Resource, name.Resource), cmp.Compare(r.Group, name.Group), cmp.Compare(r.Version, name.Version))
}

// Hash is equal for two Sets only if they serve the same.
func (s *Set) Hash() string { return s.hash }

// Find returns a resource, or nil if it is not served.
func (s *Set) Find(name schema.GroupVersionResource) *Resource {
	for ; s != nil; s = s.base {
		if i, ok := slices.BinarySearchFunc(s.own, name, compareNames); ok {
			return s.own[i]
		}
	}
	return nil
}

// Resources returns every resource, in no promised order.
func (s *Set) Resources() []*Resource {
	if s == nil {
		return nil
	}
	return append(s.base.Resources(), s.own...)
}

// Group is one API group of a Set. The core group has no name.
type Group struct {
	Name string
	// Versions has the preferred one first.
	Versions []Version
}

// Version is one version of a [Group], with its resources sorted by name.
type Version struct {
	Name      string
	Resources []*Resource
}

// Groups arranges the resources in order of preference. A client that is given
// an ambiguous name takes the first match, so built-in groups come first, then
// their equivalents, then tenants' groups.
func (s *Set) Groups() []Group {
	resources := s.Resources()
	slices.SortFunc(resources, func(a, b *Resource) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.Group, b.Group),
			version.CompareKubeAwareVersionStrings(b.Version, a.Version), cmp.Compare(a.Resource, b.Resource))
	})
	var groups []Group
	for _, r := range resources {
		if len(groups) == 0 || groups[len(groups)-1].Name != r.Group {
			groups = append(groups, Group{Name: r.Group})
		}
		group := &groups[len(groups)-1]
		if len(group.Versions) == 0 || group.Versions[len(group.Versions)-1].Name != r.Version {
			group.Versions = append(group.Versions, Version{Name: r.Version})
		}
		last := &group.Versions[len(group.Versions)-1]
		last.Resources = append(last.Resources, r)
	}
	return groups
}

func (r *Resource) rank() int {
	switch {
	case r.Group == "": // which tenants can add to
		return 0
	case r.Definition != nil:
		return 2
	case r.Stored.Group != r.Group:
		return 1
	}
	return 0
}

// HasGroup reports whether any resource is in a group.
func (s *Set) HasGroup(group string) bool {
	return s != nil && (slices.ContainsFunc(s.own, func(r *Resource) bool { return r.Group == group }) || s.base.HasGroup(group))
}

// IsConfidential reports whether the bodies of requests for a resource or subresource, in any version, hold secrets.
func (s *Set) IsConfidential(group, resource, subresource string) bool {
	return slices.ContainsFunc(s.Resources(), func(r *Resource) bool {
		return r.Group == group && r.Resource == resource &&
			(r.Confidential || slices.ContainsFunc(r.Subresources, func(sub Subresource) bool { return sub.Name == subresource && sub.Confidential }))
	})
}
