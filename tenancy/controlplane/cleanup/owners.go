package cleanup

import (
	"slices"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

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

// ownerIndex finds an object's possible dependents from its key, which is all
// that is left of a deleted one. It holds nothing for an object without an owner.
type ownerIndex struct {
	mu          sync.RWMutex
	byDependent map[string][]reference
	byOwnerName map[logicalcluster.Name]map[string]dependents
}

// dependents are keys, by the owner that they name.
type dependents map[reference]sets.Set[string]

func newOwnerIndex() *ownerIndex {
	return &ownerIndex{byDependent: map[string][]reference{}, byOwnerName: map[logicalcluster.Name]map[string]dependents{}}
}

// index is the only writer, so it needs no lock to read.
func (x *ownerIndex) index(changes []*storage.Change) (publish func()) {
	changed := map[*storage.Record][]reference{}
	for _, change := range changes {
		record := change.Record()
		var references []reference
		if change.New != nil && record.Cluster != "" {
			for _, owner := range record.Owners() {
				references = append(references, referenceTo(owner, storage.PlaceOf(record.Key)))
			}
		}
		if !slices.Equal(references, x.byDependent[record.Key]) {
			changed[record] = references
		}
	}
	return func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		for record, references := range changed {
			x.remove(record)
			x.add(record, references)
		}
	}
}

func (x *ownerIndex) add(dependent *storage.Record, references []reference) {
	for _, owner := range references {
		if x.byOwnerName[dependent.Cluster] == nil {
			x.byOwnerName[dependent.Cluster] = map[string]dependents{}
		}
		names := x.byOwnerName[dependent.Cluster]
		if names[owner.name] == nil {
			names[owner.name] = dependents{}
		}
		if names[owner.name][owner] == nil {
			names[owner.name][owner] = sets.New[string]()
		}
		names[owner.name][owner].Insert(dependent.Key)
		x.byDependent[dependent.Key] = references
	}
}

func (x *ownerIndex) remove(dependent *storage.Record) {
	names := x.byOwnerName[dependent.Cluster]
	for _, owner := range x.byDependent[dependent.Key] {
		if names[owner.name][owner].Delete(dependent.Key).Len() == 0 {
			delete(names[owner.name], owner)
		}
		if len(names[owner.name]) == 0 {
			delete(names, owner.name)
		}
	}
	if len(names) == 0 {
		delete(x.byOwnerName, dependent.Cluster)
	}
	delete(x.byDependent, dependent.Key)
}

// involves reports whether the object at a key may have an owner or a dependent.
func (x *ownerIndex) involves(key string) bool {
	place := storage.PlaceOf(key)
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.byDependent[key] != nil || x.byOwnerName[place.Cluster][place.Name] != nil
}

// naming returns the keys, in no order, with a reference to one name that matches.
func (x *ownerIndex) naming(cluster logicalcluster.Name, name string, matches func(reference) bool) []string {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.byOwnerName[cluster][name].appendMatching(nil, matches)
}

// inCluster is naming for every name in a workspace.
func (x *ownerIndex) inCluster(cluster logicalcluster.Name, matches func(reference) bool) []string {
	x.mu.RLock()
	defer x.mu.RUnlock()
	var keys []string
	for _, named := range x.byOwnerName[cluster] {
		keys = named.appendMatching(keys, matches)
	}
	return keys
}

func (d dependents) appendMatching(keys []string, matches func(reference) bool) []string {
	for owner, owned := range d {
		if matches(owner) {
			keys = append(keys, owned.UnsortedList()...)
		}
	}
	return keys
}
