// Package cleanup empties and removes the containers that a delete has marked:
// workspaces, namespaces, CRDs and bindings. It also collects garbage: the
// objects whose owners are gone.
//
// Emptying works on stored metadata alone, without schemas, conversion or admission,
// so no provider or webhook can hold it up. Only finalizers do, and the
// container's status names them. A marked container takes no new content, so
// once a sweep finds it empty it stays so. Garbage does pass admission.
//
// It is not for use outside warren.
package cleanup

import (
	"context"
	"slices"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/export"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

const contentRemains = "SomeResourcesRemain"

// namespacePause is how long a marked namespace keeps its content. kubectl deletes
// a manifest from the top, namespace first, and fails on an object that is already gone.
const namespacePause = 3 * time.Second

// guardedPause is how long a CRD or binding waits for admission to let its objects' dependents go. Those that are left then stay.
const guardedPause = 30 * time.Second

// Cleaner runs the deletions of one server.
type Cleaner struct {
	store     *storage.Store
	directory *directory.Directory
	garbage   *collector
}

// New returns the Cleaner of a store.
func New(data *storage.Store, workspaces *directory.Directory, admission Admission) *Cleaner {
	return &Cleaner{store: data, directory: workspaces, garbage: newCollector(data, workspaces, admission)}
}

// Controllers returns one loop for each kind of container, and one for garbage.
func (c *Cleaner) Controllers() []controller.Controller {
	return []controller.Controller{
		emptying(c, storage.Workspaces, c.emptyWorkspace, finishWorkspace),
		emptying(c, treeapi.Deleted, c.emptyDeleted, finishDeleted),
		c.homeController(),
		emptying(c, storage.Namespaces, c.emptyNamespace, finishNamespace),
		emptying(c, storage.CRDs, c.emptyCRD, finishCRD),
		emptying(c, storage.Bindings, c.emptyBinding, finishBinding),
		c.garbage.controller(),
	}
}

// emptying builds the controller of one kind. finish records what is left in
// the container's status, and says whether it may go as far as its kind cares.
func emptying[T storage.Object](c *Cleaner, table storage.Table[T],
	empty func(context.Context, logicalcluster.Name, T, controller.Await) (remainder, error),
	finish func(*storage.Txn, T, remainder) (done bool),
) controller.Controller {
	reconcile := func(ctx context.Context, key string, await controller.Await) error {
		var none T
		container, err := table.Decode(c.store.Get(key))
		if container == none || container.GetDeletionTimestamp() == nil {
			return unlessUnreadable(err)
		}
		left, err := empty(ctx, storage.PlaceOf(key).Cluster, container, await)
		if err != nil {
			return err
		}
		return table.Update(ctx, c.store, key, func(txn *storage.Txn, current T) error {
			// One that has been undeleted has its UID still.
			if current.GetUID() == container.GetUID() && current.GetDeletionTimestamp() != nil && finish(txn, current, left) && len(current.GetFinalizers()) == 0 {
				txn.Delete(key)
			}
			return nil
		})
	}
	return controller.Controller{
		Name: "deleting " + table.Resource().String(), Prefix: string(table.Collection), Workers: 8, Reconcile: reconcile,
		Wants: func(change *storage.Change) bool {
			return change.New.MayHold(storage.Deletion) || change.Old.MayHold(storage.Deletion)
		},
	}
}

func reportContent(container conditions.Setter, condition conditionsv1alpha1.ConditionType, left remainder) {
	if left.empty() {
		conditions.MarkTrue(container, condition)
	} else {
		conditions.MarkFalse(container, condition, contentRemains, conditionsv1alpha1.ConditionSeverityInfo, "%s", left)
	}
}

func (c *Cleaner) emptyNamespace(ctx context.Context, cluster logicalcluster.Name, namespace *corev1.Namespace, await controller.Await) (remainder, error) {
	await(controller.AnythingIn(cluster))
	records := slices.DeleteFunc(c.store.Snapshot().InCluster(cluster), func(record *storage.Record) bool {
		return storage.PlaceOf(record.Key).Namespace != namespace.Name
	})
	if waited := time.Since(namespace.DeletionTimestamp.Time); len(records) > 0 && waited.Abs() < namespacePause {
		return remainder{}, controller.Again(namespacePause - waited)
	}
	return c.sweep(ctx, records, effort{thorough: true})
}

func finishNamespace(_ *storage.Txn, namespace *corev1.Namespace, left remainder) bool {
	namespace.Status.Phase = corev1.NamespaceTerminating
	setNamespaceCondition(namespace, corev1.NamespaceContentRemaining, contentRemains, left.resources)
	setNamespaceCondition(namespace, corev1.NamespaceFinalizersRemaining, "SomeFinalizersRemain", left.finalizers)
	if left.empty() {
		namespace.Spec.Finalizers = slices.DeleteFunc(namespace.Spec.Finalizers, func(name corev1.FinalizerName) bool { return name == corev1.FinalizerKubernetes })
	}
	return left.empty() && len(namespace.Spec.Finalizers) == 0
}

func setNamespaceCondition(namespace *corev1.Namespace, kind corev1.NamespaceConditionType, reason string, counts map[string]int) {
	next := corev1.NamespaceCondition{Type: kind, Status: corev1.ConditionFalse, Reason: "NoneRemain", LastTransitionTime: metav1.Now()}
	if len(counts) > 0 {
		next.Status, next.Reason, next.Message = corev1.ConditionTrue, reason, "waiting for "+describe(counts)
	}
	all := namespace.Status.Conditions
	i := slices.IndexFunc(all, func(condition corev1.NamespaceCondition) bool { return condition.Type == kind })
	if i < 0 {
		namespace.Status.Conditions = append(all, next)
		return
	}
	if all[i].Status == next.Status {
		next.LastTransitionTime = all[i].LastTransitionTime
	}
	all[i] = next
}

func (c *Cleaner) emptyCollections(ctx context.Context, cluster logicalcluster.Name, since *metav1.Time, await controller.Await, collections ...storage.Collection) (remainder, error) {
	var records []*storage.Record
	for _, collection := range collections {
		prefix := collection.Prefix(cluster, "")
		await(prefix)
		found := c.store.Scan(storage.Range{Prefix: prefix})
		records = append(records, found...)
	}
	left, err := c.sweep(ctx, records, effort{thorough: true})
	if err != nil || !left.empty() {
		return left, err
	}
	// The collector is at work on those that pass admission, and knows their owners only while the kinds are served.
	guarded, err := c.garbage.collectAfter(ctx, cluster, collections)
	if err == nil && len(guarded) > 0 && time.Since(since.Time).Abs() < guardedPause {
		err = controller.Again(time.Second)
	}
	return left, err
}

func (c *Cleaner) emptyCRD(ctx context.Context, cluster logicalcluster.Name, crd *apiextensionsv1.CustomResourceDefinition, await controller.Await) (remainder, error) {
	resource := schema.GroupResource{Group: crd.Spec.Group, Resource: crd.Spec.Names.Plural}
	return c.emptyCollections(ctx, cluster, crd.DeletionTimestamp, await, storage.Custom(resource, storage.LocalIdentity))
}

func finishCRD(_ *storage.Txn, crd *apiextensionsv1.CustomResourceDefinition, left remainder) bool {
	condition := apiextensionsv1.CustomResourceDefinitionCondition{
		Type: apiextensionsv1.Terminating, Status: apiextensionsv1.ConditionTrue, Reason: "InstanceDeletionInProgress", Message: left.String(),
	}
	if left.empty() {
		condition.Status, condition.Reason, condition.Message = apiextensionsv1.ConditionFalse, "InstanceDeletionCompleted", "no objects are left"
		// A manifest saved from Kubernetes can carry this finalizer.
		apihelpers.CRDRemoveFinalizer(crd, apiextensionsv1.CustomResourceCleanupFinalizer)
	}
	apihelpers.SetCRDCondition(crd, condition)
	return left.empty()
}

func (c *Cleaner) emptyBinding(ctx context.Context, cluster logicalcluster.Name, binding *apisv1alpha2.APIBinding, await controller.Await) (remainder, error) {
	var collections []storage.Collection
	for _, bound := range binding.Status.BoundResources {
		if export.IsStored(bound) {
			collections = append(collections, storage.Custom(schema.GroupResource{Group: bound.Group, Resource: bound.Resource}, bound.Schema.IdentityHash))
		}
	}
	return c.emptyCollections(ctx, cluster, binding.DeletionTimestamp, await, collections...)
}

func finishBinding(_ *storage.Txn, binding *apisv1alpha2.APIBinding, left remainder) bool {
	reportContent(binding, apisv1alpha2.BindingResourceDeleteSuccess, left)
	if left.empty() {
		binding.Finalizers = slices.DeleteFunc(binding.Finalizers, func(name string) bool { return name == export.BindingFinalizer })
	}
	return left.empty()
}
