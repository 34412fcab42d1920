package admission

import (
	"context"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// stamp names the workspace on the object, over whatever the client put there,
// and adds the labels that keep it in a virtual workspace.
func stamp(ctx context.Context, request admission.Attributes) {
	object, ok := request.GetObject().(metav1.Object)
	if !ok {
		return
	}
	tenancy.Annotate(object, logicalcluster.AnnotationKey, tenancy.ClusterFrom(ctx).String())
	if needed := objectstore.SubsetFrom(ctx).Labels; len(needed) > 0 {
		object.SetLabels(labels.Merge(needed, object.GetLabels()))
	}
}

// checkSubset gives the refusals that storage would give a write. A dry run never
// gets that far, and no rule should be asked about a write that cannot happen.
func (c Chain) checkSubset(ctx context.Context, request admission.Attributes) error {
	if request.GetObject() == nil || request.GetSubresource() != "" {
		return nil
	}
	if err := objectstore.SubsetFrom(ctx).CheckWrite(c.Store.Snapshot().Index().Bindings(tenancy.ClusterFrom(ctx)), request.GetObject()); err != nil {
		return err
	}
	return c.checkPlace(ctx, request)
}

// stores is false of a subresource, and of a kind that is only answered.
func (c Chain) stores(request admission.Attributes) bool {
	builtin := c.Rules.Directory.Builtin().Find(request.GetResource())
	return request.GetSubresource() == "" && (builtin == nil || !builtin.StoredKind.Empty())
}

// checkPlace is the part of checkSubset that no mutation can put right.
func (c Chain) checkPlace(ctx context.Context, request admission.Attributes) error {
	object, ok := request.GetObject().(metav1.Object)
	if !ok || request.GetOperation() != admission.Create || !c.stores(request) {
		return nil
	}
	return c.GuardCreate(c.Store.Begin(), storage.Place{
		Collection: objectstore.SubsetFrom(ctx).Collection, Cluster: tenancy.ClusterFrom(ctx), Namespace: object.GetNamespace(), Name: object.GetName(),
	})
}

// checkRoom tells a dry run whether its object would fit in its tree, by about the size that it would be stored in.
func (c Chain) checkRoom(ctx context.Context, request admission.Attributes) error {
	object, ok := request.GetObject().(metav1.Object)
	if !ok || request.GetOperation() != admission.Create || !c.stores(request) || object.GetName() == "" {
		return nil
	}
	value, err := runtime.Encode(storage.Codec{}, request.GetObject().DeepCopyObject())
	txn := c.Store.Begin()
	if err != nil || txn.Put(objectstore.SubsetFrom(ctx).Collection.Key(tenancy.ClusterFrom(ctx), object.GetNamespace(), object.GetName()), value, 0) != nil {
		return nil // that is no matter of room in the tree
	}
	return c.CheckRoom(txn)
}
