package storage

import (
	"cmp"
	"iter"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// The key layout is a stored format:
//
//	/warren/builtin/<group>/<resource>/<cluster ID>/[<namespace>/]<name>
//	/warren/custom/<group>/<resource>/<identity>/<cluster ID>/[<namespace>/]<name>
//	/warren/system/<anything that belongs to no workspace>
const (
	// AllKeys starts every key.
	AllKeys       = backend.Prefix
	builtinPrefix = AllKeys + "builtin/"
	customPrefix  = AllKeys + "custom/"
	// SystemPrefix starts the keys that belong to no workspace.
	SystemPrefix = AllKeys + "system/"
	// SystemSecrets starts those of them that are as confidential as Secrets.
	SystemSecrets = SystemPrefix + "secrets/"

	// LocalIdentity takes the place of an export's identity hash for a workspace's own CRDs.
	LocalIdentity = "local"
	coreGroup     = "core"

	// PrivateGroup is that of the collections that nothing serves. Their records go with their workspace, but
	// do not count as its bytes: that number is shown to its tenant, and would tell what they hold.
	PrivateGroup  = "internal.warren.dev"
	privatePrefix = builtinPrefix + PrivateGroup + "/"
)

// IsPrivate reports whether a key is in the [PrivateGroup].
func IsPrivate(key string) bool { return strings.HasPrefix(key, privatePrefix) }

// Collection is the key prefix of one resource's objects in all workspaces.
type Collection string

// Builtin returns the collection of a built-in resource.
func Builtin(resource schema.GroupResource) Collection {
	return Collection(builtinPrefix + cmp.Or(resource.Group, coreGroup) + "/" + resource.Resource + "/")
}

// Custom returns the collection of a custom or exported resource.
func Custom(resource schema.GroupResource, identity string) Collection {
	return Collection(customPrefix + cmp.Or(resource.Group, coreGroup) + "/" + resource.Resource + "/" + identity + "/")
}

// Resource returns the resource whose objects the collection holds.
func (c Collection) Resource() schema.GroupResource {
	parts := strings.Split(string(c), "/")
	if parts[3] == coreGroup {
		parts[3] = ""
	}
	return schema.GroupResource{Group: parts[3], Resource: parts[4]}
}

// Prefix returns the prefix of a workspace's objects, or of those in one of
// its namespaces. For the wildcard it covers all workspaces and namespaces.
func (c Collection) Prefix(cluster logicalcluster.Name, namespace string) string {
	switch {
	case cluster == tenancy.Wildcard:
		return string(c)
	case namespace == "":
		return string(c) + string(cluster) + "/"
	}
	return string(c) + string(cluster) + "/" + namespace + "/"
}

// Key returns the key of one object.
func (c Collection) Key(cluster logicalcluster.Name, namespace, name string) string {
	return c.Prefix(cluster, namespace) + name
}

// Place is a key taken apart. It is zero for a system key.
type Place struct {
	Collection      Collection
	Cluster         logicalcluster.Name
	Namespace, Name string
}

// PlaceOf takes a key apart without allocating.
func PlaceOf(key string) Place {
	rest, levels := "", 0
	if after, ok := strings.CutPrefix(key, builtinPrefix); ok {
		rest, levels = after, 2
	} else if after, ok := strings.CutPrefix(key, customPrefix); ok {
		rest, levels = after, 3
	} else {
		return Place{}
	}
	for range levels {
		var whole bool
		if _, rest, whole = strings.Cut(rest, "/"); !whole {
			return Place{}
		}
	}
	place := Place{Collection: Collection(key[:len(key)-len(rest)])}
	cluster, rest, _ := strings.Cut(rest, "/")
	place.Cluster, place.Name = logicalcluster.Name(cluster), rest
	if namespace, name, ok := strings.Cut(rest, "/"); ok {
		place.Namespace, place.Name = namespace, name
	}
	return place
}

// Prefixes yields every prefix by which a [Range] can match a key, the key itself last.
func Prefixes(key string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := range len(key) {
			if (key[i] == '/' || i == len(key)-1) && !yield(key[:i+1]) {
				return
			}
		}
	}
}

// Range is the keys that start with Prefix, or just that key if Prefix does
// not end with a slash, from the key From onwards.
type Range struct {
	Prefix, From string
}

func (r Range) bounds() (start, end string) {
	if strings.HasSuffix(r.Prefix, "/") {
		return max(r.Prefix, r.From), backend.PrefixEnd(r.Prefix)
	}
	return max(r.Prefix, r.From), r.Prefix + "\x00"
}

// Holds reports whether a key is in the range.
func (r Range) Holds(key string) bool {
	return key >= r.From && (key == r.Prefix || strings.HasSuffix(r.Prefix, "/") && strings.HasPrefix(key, r.Prefix))
}
