package admit

import (
	"context"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/admission"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/scoped"
	"github.com/warren-gateway/warren/tenancy/store"
)

// stamp names the workspace on the object, over whatever the client put there,
// and adds the labels that keep it in a view.
func stamp(ctx context.Context, request admission.Attributes) {
	object, ok := request.GetObject().(metav1.Object)
	if !ok {
		return
	}
	tenancy.Annotate(object, logicalcluster.AnnotationKey, tenancy.ClusterFrom(ctx).String())
	if needed := scoped.ScopeFrom(ctx).Labels; len(needed) > 0 {
		object.SetLabels(labels.Merge(needed, object.GetLabels()))
	}
}

// checkDryRun gives a dry run the refusals that storage gives a real write.
func (c Chain) checkDryRun(ctx context.Context, request admission.Attributes) error {
	object, ok := request.GetObject().(metav1.Object)
	if !ok || !request.IsDryRun() || request.GetSubresource() != "" {
		return nil
	}
	scope, cluster := scoped.ScopeFrom(ctx), tenancy.ClusterFrom(ctx)
	if err := scope.CheckWrite(c.Store.Bindings(cluster), request.GetObject()); err != nil || request.GetOperation() != admission.Create {
		return err
	}
	return scope.GuardCreate(c.Store.Begin(), store.Place{Collection: scope.Collection, Cluster: cluster, Namespace: object.GetNamespace(), Name: object.GetName()})
}
