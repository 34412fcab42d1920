package cleanup

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/export"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// remainder counts what a sweep had to leave.
type remainder struct {
	resources, finalizers map[string]int
}

func (r remainder) empty() bool { return len(r.resources) == 0 }

func (r remainder) String() string {
	if len(r.finalizers) == 0 {
		return "waiting for " + describe(r.resources)
	}
	return fmt.Sprintf("waiting for %s, held by the finalizers %s", describe(r.resources), describe(r.finalizers))
}

func describe(counts map[string]int) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s (%d)", name, counts[name]))
	}
	return status.List(parts)
}

// content is one object in a container that is being emptied.
type content struct {
	*storage.Record
	resource   schema.GroupResource
	finalizers []string
	marked     bool
	// forced is set if no finalizer counts. A child workspace is then marked to be deleted in the same way.
	forced bool
	// supporting content is what people need in order to clear finalizers on the rest.
	supporting bool
}

// held content must be removed by somebody else: a finalizer's owner, or the
// controller that empties a child workspace.
func (c content) held() bool {
	return len(c.finalizers) > 0 || c.resource == storage.Workspaces.Resource() || c.resource == treeapi.Deleted.Resource()
}

var supportingResources = []schema.GroupResource{
	storage.Namespaces.Resource(), storage.CRDs.Resource(), storage.Bindings.Resource(), storage.Exports.Resource(), kcpapi.Schemas.Resource(),
	{Resource: "serviceaccounts"},
	// Controllers find their virtual workspaces and elect their leaders by these, and could not make them again.
	storage.ExportSlices.Resource(), storage.WorkspaceTypes.Resource(), {Group: "coordination.k8s.io", Resource: "leases"},
	// Conversion webhooks are reached through these.
	{Resource: "services"}, {Group: "discovery.k8s.io", Resource: "endpointslices"},
}

// inspect gives a damaged object no finalizers, because their owners can neither see nor remove them.
func inspect(record *storage.Record, forced bool) (content, error) {
	c := content{Record: record, forced: forced, resource: storage.PlaceOf(record.Key).Collection.Resource()}
	metadata, err := record.Metadata()
	if err != nil || record.Unreadable() {
		return c, unlessUnreadable(err)
	}
	if c.marked = metadata.DeletionTimestamp != nil; forced {
		c.marked = c.marked && treeapi.IsForced(metadata) && len(metadata.Finalizers) == 0
		return c, nil
	}
	c.finalizers = slices.DeleteFunc(metadata.Finalizers, func(name string) bool {
		return name == export.BindingFinalizer && c.resource == storage.Bindings.Resource()
	})
	c.supporting = c.resource.Group == rbacv1.GroupName || c.resource.Group == storage.PrivateGroup || slices.Contains(supportingResources, c.resource)
	switch c.resource {
	case storage.Secrets.Resource():
		c.supporting = metadata.Annotations[corev1.ServiceAccountNameKey] != ""
	case storage.Namespaces.Resource():
		namespace, err := storage.Namespaces.Decode(record)
		if err != nil {
			return content{Record: record, resource: c.resource}, unlessUnreadable(err)
		}
		for _, name := range namespace.Spec.Finalizers {
			if name != corev1.FinalizerKubernetes {
				c.finalizers = append(c.finalizers, string(name))
			}
		}
	}
	return c, nil
}

// effort is how far a sweep goes.
type effort struct{ thorough, forced bool }

// sweep deletes what it can of a container's content, and marks the rest.
// Supporting content stays until nothing else is held, and none of it goes
// while some of it is held, nor at all unless thorough.
func (c *Cleaner) sweep(ctx context.Context, records []*storage.Record, how effort) (remainder, error) {
	var ordinary, supporting []content
	for record := range storage.Prefetched(records) {
		item, err := inspect(record, how.forced)
		if err != nil {
			return remainder{}, err
		}
		if item.supporting {
			supporting = append(supporting, item)
		} else {
			ordinary = append(ordinary, item)
		}
	}
	if left, err := c.release(ctx, ordinary); err != nil || !left.empty() {
		return left, err
	}
	if held := slices.DeleteFunc(slices.Clone(supporting), func(item content) bool { return !item.held() }); len(held) > 0 || !how.thorough {
		supporting = held
	}
	return c.release(ctx, supporting)
}

// release deletes the items that nothing holds and marks the others. One that
// has changed since it was inspected is left for the sweep that its change causes.
func (c *Cleaner) release(ctx context.Context, items []content) (remainder, error) {
	left := remainder{resources: map[string]int{}, finalizers: map[string]int{}}
	var batches [][]content // with one item of a resource each, as a transaction must
	depth := map[schema.GroupResource]int{}
	for _, item := range items {
		if item.held() {
			left.resources[item.resource.String()]++
			for _, name := range item.finalizers {
				left.finalizers[name]++
			}
			if item.marked {
				continue
			}
		}
		n := depth[item.resource]
		if depth[item.resource]++; n == len(batches) {
			batches = append(batches, nil)
		}
		batches[n] = append(batches[n], item)
	}
	for _, batch := range batches {
		for _, part := range split(batch) {
			var changed []content
			_, err := c.store.Do(ctx, func(txn *storage.Txn) (err error) {
				changed, err = c.releaseBatch(txn, part)
				return err
			})
			if err == nil {
				err = controller.Wrote(ctx)
			}
			if err != nil {
				return left, err
			}
			for _, item := range changed {
				left.resources[item.resource.String()]++
			}
		}
	}
	return left, nil
}

// split keeps transactions within etcd's default limits: marking rewrites a
// whole object, so that is done alone.
func split(batch []content) [][]content {
	const deletionsPerTxn = 64
	var parts [][]content
	for _, item := range batch {
		if item.held() {
			parts = append(parts, []content{item})
		}
	}
	return slices.AppendSeq(parts, slices.Chunk(slices.DeleteFunc(batch, content.held), deletionsPerTxn))
}

func (c *Cleaner) releaseBatch(txn *storage.Txn, batch []content) (changed []content, err error) {
	for _, item := range batch {
		switch current := txn.Get(item.Key); {
		case current == nil:
		case current != item.Record:
			if !item.held() {
				changed = append(changed, item)
			}
		case item.held() && item.Unreadable() && item.resource == storage.Workspaces.Resource():
			if err := markStandIn(c, txn, storage.Workspaces, item); err != nil {
				return nil, err
			}
		case item.held() && item.Unreadable() && item.resource == treeapi.Deleted.Resource():
			if err := markStandIn(c, txn, treeapi.Deleted, item); err != nil {
				return nil, err
			}
		case item.held():
			metadata, err := item.Metadata()
			if err != nil {
				return nil, err
			}
			if storage.MarkDeleted(metadata); item.forced {
				metadata.Finalizers = nil
				tenancy.Annotate(metadata, treeapi.ForceDeleteAnnotation, "true")
			}
			if err := txn.PutMetadata(item.Record, *metadata); err != nil {
				return nil, err
			}
		default:
			txn.Delete(item.Key)
		}
	}
	return changed, nil
}

// markStandIn replaces the damaged record of a child workspace with one that can be emptied.
func markStandIn[T storage.Object](c *Cleaner, txn *storage.Txn, table storage.Table[T], item content) error {
	standIn := storage.New[T]()
	c.directory.StandIn(item.Record, standIn)
	storage.MarkDeleted(standIn)
	return table.Put(txn, item.Cluster, standIn)
}
