package main

import (
	"context"

	"github.com/kcp-dev/sdk/apis/core"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	"github.com/kcp-dev/sdk/apis/tenancy/initialization"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"
)

// reconciler furnishes one waiting workspace, which its LogicalCluster stands for.
type reconciler struct {
	manager mcmanager.Manager
	entry   corev1alpha1.LogicalClusterInitializer
}

func newReconciler(manager mcmanager.Manager, workspaceType *tenancyv1alpha1.WorkspaceType) reconciler {
	return reconciler{manager: manager, entry: initialization.InitializerForType(workspaceType)}
}

func (r reconciler) Reconcile(ctx context.Context, request mcreconcile.Request) (ctrl.Result, error) {
	workspace, err := r.manager.GetCluster(ctx, request.ClusterName)
	if err != nil {
		return ctrl.Result{}, err
	}
	objects, waiting := workspace.GetClient(), &corev1alpha1.LogicalCluster{}
	if err := workspace.GetCache().Get(ctx, request.NamespacedName, waiting); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}

	welcome := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "welcome"},
		Data:       map[string]string{"workspace": waiting.Annotations[core.LogicalClusterPathAnnotationKey]},
	}
	if err := objects.Create(ctx, welcome); client.IgnoreAlreadyExists(err) != nil {
		return ctrl.Result{}, err
	}

	// This comes last, because it ends the controller's access. The lock keeps it from undoing another initializer's patch.
	patch := client.MergeFromWithOptions(waiting.DeepCopy(), client.MergeFromWithOptimisticLock{})
	waiting.Status.Initializers = initialization.EnsureInitializerAbsent(r.entry, waiting.Status.Initializers)
	return ctrl.Result{}, objects.Status().Patch(ctx, waiting, patch)
}
