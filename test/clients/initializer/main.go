// Initializer is the controller of a WorkspaceType, to be copied. It puts a
// ConfigMap into each new workspace of the type, and then lets it become Ready.
//
// Apply type.yaml and rbac.yaml in one workspace, and run it as the service account:
//
//	initializer --kubeconfig=FILE
package main

import (
	"context"
	"flag"
	"log"

	"github.com/kcp-dev/multicluster-provider/initializingworkspaces"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	mcbuilder "sigs.k8s.io/multicluster-runtime/pkg/builder"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
)

const typeName = "project"

func main() {
	flag.Parse() // controller-runtime defines --kubeconfig
	ctrl.SetLogger(zap.New())
	if err := run(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	// The kubeconfig points at the workspace that holds the type.
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	scheme, kinds := runtime.NewScheme(), runtime.NewSchemeBuilder(corev1.AddToScheme, corev1alpha1.AddToScheme, tenancyv1alpha1.AddToScheme)
	if err := kinds.AddToScheme(scheme); err != nil {
		return err
	}

	// The provider makes a cluster of each workspace for as long as it waits for this type's initializer.
	provider, err := initializingworkspaces.New(config, typeName, initializingworkspaces.Options{Scheme: scheme})
	if err != nil {
		return err
	}
	manager, err := mcmanager.New(config, provider, ctrl.Options{Scheme: scheme, Metrics: metrics.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	var workspaceType tenancyv1alpha1.WorkspaceType
	if err := manager.GetLocalManager().GetAPIReader().Get(ctx, client.ObjectKey{Name: typeName}, &workspaceType); err != nil {
		return err
	}
	if err := mcbuilder.ControllerManagedBy(manager).For(&corev1alpha1.LogicalCluster{}).Complete(newReconciler(manager, &workspaceType)); err != nil {
		return err
	}
	return manager.Start(ctx)
}
