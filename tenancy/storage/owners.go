package storage

import (
	"bytes"
	"cmp"
	"iter"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/tidwall/btree"
	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// Dependency is one owner reference of the object at Key.
type Dependency struct {
	Cluster logicalcluster.Name
	Key     string
	Kind    schema.GroupKind
	Name    string
	UID     types.UID
}

// ownerIndex finds an object's possible dependents from its name, which is all
// that is left of a deleted one. It holds nothing for an object without an owner.
type ownerIndex struct {
	byOwner     *btree.BTreeG[*Dependency]
	byDependent *btree.Map[string, []Dependency]
}

func newOwnerIndex() ownerIndex {
	return ownerIndex{byDependent: btree.NewMap[string, []Dependency](degree), byOwner: newTree(func(a, b *Dependency) bool {
		return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Key, b.Key),
			cmp.Compare(a.UID, b.UID), cmp.Compare(a.Kind.Group, b.Kind.Group), cmp.Compare(a.Kind.Kind, b.Kind.Kind)) < 0
	})}
}

func (x ownerIndex) fork() ownerIndex { return ownerIndex{x.byOwner.Copy(), x.byDependent.Copy()} }

func (x ownerIndex) take(change *Change) {
	record := change.Record()
	var now []Dependency
	if change.New != nil && record.Cluster != "" {
		for _, owner := range ownersIn(record.cached.Load().value) {
			now = append(now, Dependency{record.Cluster, record.Key, schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind(), owner.Name, owner.UID})
		}
	}
	before, _ := x.byDependent.Get(record.Key)
	if slices.Equal(before, now) {
		return
	}
	for i := range before {
		x.byOwner.Delete(&before[i])
	}
	for i := range now {
		x.byOwner.Set(&now[i])
	}
	if len(now) == 0 {
		x.byDependent.Delete(record.Key)
	} else {
		x.byDependent.Set(record.Key, now)
	}
}

// HasOwner reports whether the object at a key names one.
func (s *Snapshot) HasOwner(key string) bool {
	_, named := s.owners.byDependent.Get(key)
	return named
}

// Dependencies yields a workspace's references to owners of a name, or to all owners if that is empty.
func (s *Snapshot) Dependencies(cluster logicalcluster.Name, name string) iter.Seq[Dependency] {
	return func(yield func(Dependency) bool) {
		s.owners.byOwner.Ascend(&Dependency{Cluster: cluster, Name: name}, func(found *Dependency) bool {
			return found.Cluster == cluster && (name == "" || found.Name == name) && yield(*found)
		})
	}
}

// The numbers of the protobuf fields of any object's metadata, and of two within that.
const metadataField, deletionField, ownersField = 1, 9, 13

func hasDeletionTimestamp(message []byte) (has bool) {
	eachMessage(message, metadataField, func(metadata []byte) { eachMessage(metadata, deletionField, func([]byte) { has = true }) })
	return has
}

// ownersIn returns the owner references of a stored object of any kind. It is
// quick for the many that have none, and finds none in a value that is damaged.
func ownersIn(value []byte) []metav1.OwnerReference {
	if isJSON(value) {
		return ownersInJSON(value)
	}
	var owners []metav1.OwnerReference
	eachMessage(value, metadataField, func(metadata []byte) {
		eachMessage(metadata, ownersField, func(encoded []byte) {
			var owner metav1.OwnerReference
			if owner.Unmarshal(encoded) == nil {
				owners = append(owners, owner)
			}
		})
	})
	return owners
}

func ownersInJSON(value []byte) []metav1.OwnerReference {
	var object struct {
		Metadata struct {
			Owners []metav1.OwnerReference `json:"ownerReferences"`
		} `json:"metadata"`
	}
	if !bytes.Contains(value, []byte(`"ownerReferences"`)) || utiljson.Unmarshal(value, &object) != nil {
		return nil
	}
	return object.Metadata.Owners
}

// eachMessage visits every value of one field of a protobuf message.
func eachMessage(message []byte, field protowire.Number, visit func([]byte)) {
	for len(message) > 0 {
		number, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			return
		}
		if number == field && kind == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(message[protowire.SizeTag(number):])
			visit(value)
		}
		message = message[length:]
	}
}
