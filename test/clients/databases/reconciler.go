package main

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"
)

const finalizer = "example.com/drop-database"

// reconciler gives each Database a ConfigMap that says how to reach it.
type reconciler struct{ manager mcmanager.Manager }

func (r reconciler) Reconcile(ctx context.Context, request mcreconcile.Request) (ctrl.Result, error) {
	// The consumer's client reads from one cache for all consumers, and writes through the export's URL.
	consumer, err := r.manager.GetCluster(ctx, request.ClusterName)
	if err != nil {
		return ctrl.Result{}, err
	}
	database := &Database{}
	if err := consumer.GetClient().Get(ctx, request.NamespacedName, database); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if database.DeletionTimestamp != nil {
		return ctrl.Result{}, drop(ctx, consumer.GetClient(), database)
	}
	// Names repeat between workspaces, so whatever lives outside them needs the workspace's ID too.
	host := fmt.Sprintf("%s.%s.%s.example.com", database.Name, database.Namespace, request.ClusterName)
	return ctrl.Result{}, provision(ctx, consumer, database, host)
}

func provision(ctx context.Context, consumer cluster.Cluster, database *Database, host string) error {
	objects := consumer.GetClient()
	// The finalizer comes first, so that nothing is made that a deletion could miss.
	if controllerutil.AddFinalizer(database, finalizer) {
		if err := objects.Update(ctx, database); err != nil {
			return err
		}
	}

	// A real provider would create its database here. The claim's selector labels the ConfigMap.
	connection := connectionOf(database)
	if _, err := controllerutil.CreateOrUpdate(ctx, objects, connection, func() error {
		connection.Data = map[string]string{"url": database.Spec.Engine + "://" + host}
		return controllerutil.SetControllerReference(database, connection, objects.Scheme())
	}); err != nil {
		return err
	}

	if database.Status.Phase == "Ready" {
		return nil
	}
	database.Status.Phase = "Ready"
	if err := objects.Status().Update(ctx, database); err != nil {
		return err
	}
	consumer.GetEventRecorder(name).Eventf(database, nil, corev1.EventTypeNormal, "Provisioned", "Provision", "Reachable at %s", host)
	return nil
}

// drop undoes provision. It also runs when the consumer deletes its binding or its whole workspace.
func drop(ctx context.Context, objects client.Client, database *Database) error {
	if !controllerutil.RemoveFinalizer(database, finalizer) {
		return nil
	}
	if err := objects.Delete(ctx, connectionOf(database)); client.IgnoreNotFound(err) != nil {
		return err
	}
	return client.IgnoreNotFound(objects.Update(ctx, database))
}

func connectionOf(database *Database) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: database.Namespace, Name: database.Name + "-connection"}}
}
