package cleanup

import (
	"cmp"
	"context"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// collector deletes the objects whose owners are gone, and clears the
// finalizers that a foreground or orphaning delete puts on an owner.
type collector struct {
	store     *storage.Store
	directory *directory.Directory
	admission Admission
	builtin   map[schema.GroupKind]*apiset.Resource
}

func newCollector(data *storage.Store, workspaces *directory.Directory, admission Admission) *collector {
	c := &collector{store: data, directory: workspaces, admission: admission, builtin: map[schema.GroupKind]*apiset.Resource{}}
	for _, resource := range workspaces.Builtin().Resources() {
		if slices.Contains(resource.Verbs, "get") { // reviews are never stored
			c.builtin[schema.GroupKind{Group: resource.Group, Kind: resource.Kind}] = resource
		}
	}
	return c
}

func (c *collector) controller() controller.Controller {
	return controller.Controller{Name: "garbage collection", Prefix: storage.AllKeys, Wants: c.wants, Workers: 64, PerTree: 4, Reconcile: c.reconcile}
}

// wants decodes nothing, and so lets through some objects that need no work.
func (c *collector) wants(change *storage.Change) bool {
	record, snapshot := change.Record(), c.store.Snapshot()
	if record.Cluster == "" {
		return false
	}
	for range snapshot.Dependencies(record.Cluster, storage.PlaceOf(record.Key).Name) {
		return true
	}
	return snapshot.HasOwner(record.Key) || record.MayHold(storage.CollectorFinalizer)
}

// reconcile takes a key first as a dependent and then as an owner.
func (c *collector) reconcile(ctx context.Context, key string, await controller.Await) error {
	// wants may pass over this key's last change, which must still end its waiting.
	awaitWithKey := func(cause string) {
		await(key)
		await(cause)
	}
	garbage, err := c.collect(ctx, awaitWithKey, key)
	if err != nil {
		return err
	}
	var refusal error
	for _, itself := range garbage {
		refusal = c.deleteGuarded(ctx, itself, awaitWithKey)
	}
	return cmp.Or(c.reconcileOwner(ctx, key, awaitWithKey), refusal)
}

func (c *collector) reconcileOwner(ctx context.Context, key string, await controller.Await) error {
	owner, err := read(c.store, key)
	if err != nil {
		return unlessUnreadable(err)
	}
	ofEarlierOwners := c.dependentsAt(storage.PlaceOf(key), func(uid types.UID) bool { return owner == nil || uid != owner.UID })
	garbage, err := c.collect(ctx, controller.Never, ofEarlierOwners...)
	if handOver(ctx, garbage); err != nil {
		return err
	}
	switch {
	case owner.finalizing(metav1.FinalizerOrphanDependents):
		return c.orphanDependents(ctx, owner)
	case owner.finalizing(metav1.FinalizerDeleteDependents):
		return c.deleteDependents(ctx, owner, await)
	}
	return nil
}

// ownerOf returns the object that a reference names, or nil if it is gone or cannot be located or read.
func (c *collector) ownerOf(dependent *object, named metav1.OwnerReference) (owner *object, located bool, err error) {
	place, located := c.locate(dependent.place.Cluster, referenceTo(named, dependent.place))
	if !located {
		return nil, false, nil
	}
	if owner, err = read(c.store, place.Collection.Key(place.Cluster, place.Namespace, place.Name)); owner == nil || owner.UID != named.UID {
		return nil, !storage.IsUnreadable(err), unlessUnreadable(err)
	}
	return owner, true, nil
}

// dependentsAt returns the possible dependents of those objects, past or present, at a place whose UID matches.
func (c *collector) dependentsAt(place storage.Place, matches func(types.UID) bool) []string {
	return c.naming(place.Cluster, place.Name, func(owner reference) bool {
		if !matches(owner.uid) || place.Namespace != "" && place.Namespace != owner.namespace {
			return false
		}
		located, ok := c.locate(place.Cluster, owner)
		return ok && located == place
	})
}

func (c *collector) dependentsOf(owner *object) []string {
	return c.dependentsAt(owner.place, func(uid types.UID) bool { return uid == owner.UID })
}

// collectAfter collects the dependents of collections that have been emptied.
// It must run while their kinds are still served.
func (c *collector) collectAfter(ctx context.Context, cluster logicalcluster.Name, emptied []storage.Collection) ([]guarded, error) {
	return c.collect(ctx, controller.Never, c.naming(cluster, "", func(owner reference) bool {
		place, ok := c.locate(cluster, owner)
		return ok && slices.Contains(emptied, place.Collection)
	})...)
}

// collect deletes each object that no owner keeps. One that is kept loses its
// references to the owners that are gone or are waiting for it to go.
// It leaves those that admission has a say in, and returns them.
func (c *collector) collect(ctx context.Context, await controller.Await, keys ...string) (left []guarded, err error) {
	err = edit(ctx, c.store, keys, func(txn *storage.Txn, dependent *object) error {
		if dependent.DeletionTimestamp != nil {
			return nil
		}
		kept, awaited, err := c.keepers(dependent, await)
		switch {
		case err != nil || len(kept) == len(dependent.OwnerReferences):
			return err
		case len(kept) > 0 || dependent.permanent():
			dependent.OwnerReferences = kept
			return dependent.save(txn)
		}
		foreground := awaited && len(c.dependentsOf(dependent)) > 0
		if len(c.rulesOver(dependent.place)) > 0 {
			left = append(left, guarded{dependent, foreground})
			return nil
		}
		if foreground {
			dependent.dropFinalizer(metav1.FinalizerOrphanDependents)
			dependent.dropFinalizer(metav1.FinalizerDeleteDependents)
			dependent.Finalizers = append(dependent.Finalizers, metav1.FinalizerDeleteDependents)
		}
		storage.MarkDeleted(dependent)
		return dependent.save(txn)
	})
	return left, err
}

// keepers returns the references that keep a dependent, and whether some other owner waits for it to go.
func (c *collector) keepers(dependent *object, await controller.Await) (kept []metav1.OwnerReference, awaited bool, err error) {
	for _, named := range dependent.OwnerReferences {
		if _, located := c.locate(dependent.place.Cluster, referenceTo(named, dependent.place)); !located {
			await(storage.CRDs.Prefix(dependent.place.Cluster, ""))
			await(storage.Bindings.Prefix(dependent.place.Cluster, ""))
		}
		// The owners are no part of the transaction, which etcd would refuse if they
		// were many. None comes back, and one that orphans must change the dependent first.
		switch owner, located, err := c.ownerOf(dependent, named); {
		case err != nil:
			return nil, false, err
		case owner.waitsForDependents():
			awaited = true
		case owner != nil || !located:
			kept = append(kept, named)
		}
	}
	return kept, awaited, nil
}

func (c *collector) orphanDependents(ctx context.Context, owner *object) error {
	err := edit(ctx, c.store, c.dependentsOf(owner), func(txn *storage.Txn, dependent *object) error {
		dependent.OwnerReferences = slices.DeleteFunc(dependent.OwnerReferences, func(named metav1.OwnerReference) bool { return named.UID == owner.UID })
		return dependent.save(txn)
	})
	if err != nil {
		return err
	}
	return c.finalize(ctx, owner, metav1.FinalizerOrphanDependents)
}

func (c *collector) deleteDependents(ctx context.Context, owner *object, await controller.Await) error {
	keys := c.dependentsOf(owner)
	garbage, err := c.collect(ctx, controller.Never, keys...)
	if handOver(ctx, garbage); err != nil {
		return err
	}
	// In a cycle, a dependent that blocks the owner is itself waiting for the owner.
	waiting := sets.New[types.UID]()
	if err := c.addWaiting(waiting, owner); err != nil {
		return err
	}
	for _, key := range keys {
		await(key)
		dependent, err := read(c.store, key)
		if unlessUnreadable(err) != nil {
			return err
		}
		if dependent != nil && !waiting.Has(dependent.UID) && slices.ContainsFunc(dependent.OwnerReferences, func(named metav1.OwnerReference) bool {
			return named.UID == owner.UID && blocks(named)
		}) {
			return nil
		}
	}
	return c.finalize(ctx, owner, metav1.FinalizerDeleteDependents)
}

func blocks(named metav1.OwnerReference) bool { return ptr.Deref(named.BlockOwnerDeletion, false) }

// addWaiting adds an object, and every owner whose foreground deletion it holds up at any remove.
func (c *collector) addWaiting(waiting sets.Set[types.UID], first *object) error {
	waiting.Insert(first.UID)
	for pending := []*object{first}; len(pending) > 0; pending = pending[1:] {
		for _, named := range pending[0].OwnerReferences {
			if !blocks(named) || waiting.Has(named.UID) {
				continue
			}
			owner, _, err := c.ownerOf(pending[0], named)
			if err != nil {
				return err
			}
			if owner.waitsForDependents() {
				waiting.Insert(owner.UID)
				pending = append(pending, owner)
			}
		}
	}
	return nil
}

func (c *collector) finalize(ctx context.Context, owner *object, finalizer string) error {
	return edit(ctx, c.store, []string{owner.record.Key}, func(txn *storage.Txn, current *object) error {
		if current.UID != owner.UID {
			return nil
		}
		current.dropFinalizer(finalizer)
		return current.save(txn)
	})
}
