package cleanup

import (
	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/warren-gateway/warren/tenancy/storage"
)

// reference is an owner as its dependents in one namespace name it.
type reference struct {
	namespace string // the dependents'
	kind      schema.GroupKind
	name      string
	uid       types.UID
}

func referenceTo(owner metav1.OwnerReference, from storage.Place) reference {
	kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
	return reference{namespace: from.Namespace, kind: kind, name: owner.Name, uid: owner.UID}
}

// naming returns the keys with a reference that matches, to an owner of one name or, if that is empty, of any.
func (c *collector) naming(cluster logicalcluster.Name, name string, matches func(reference) bool) (keys []string) {
	verdicts := map[reference]bool{} // many dependents have one owner
	for found := range c.store.Snapshot().Dependencies(cluster, name) {
		owner := reference{namespace: storage.PlaceOf(found.Key).Namespace, kind: found.Kind, name: found.Name, uid: found.UID}
		if _, known := verdicts[owner]; !known {
			verdicts[owner] = matches(owner)
		}
		if verdicts[owner] {
			keys = append(keys, found.Key)
		}
	}
	return keys
}

// locate returns where an owner would be, which is always in its dependent's
// workspace. It fails for a kind that is not stored there, and for a namespaced
// owner of a dependent without a namespace. Such an owner never counts as gone.
func (c *collector) locate(cluster logicalcluster.Name, owner reference) (storage.Place, bool) {
	at := func(collection storage.Collection, namespaced bool) (storage.Place, bool) {
		place := storage.Place{Collection: collection, Cluster: cluster, Name: owner.name}
		if namespaced {
			place.Namespace = owner.namespace
		}
		return place, !namespaced || owner.namespace != ""
	}
	if resource := c.builtin[owner.kind]; resource != nil {
		return at(storage.Builtin(resource.Stored), resource.Namespaced)
	}
	if workspace := c.directory.Cluster(cluster); workspace != nil {
		for _, source := range workspace.Sources {
			if defined := source.Definition; defined.Group == owner.kind.Group && defined.Names.Kind == owner.kind.Kind && !source.Catalogue {
				return at(source.Collection(), defined.Namespaced)
			}
		}
	}
	return storage.Place{}, false
}
