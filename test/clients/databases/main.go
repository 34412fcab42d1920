// Databases is a provider's controller, to be copied. It serves the Databases
// of every workspace that binds its export.
//
// In the provider's workspace, apply config/examples/schema.yaml, export.yaml
// and rbac.yaml. Then run any number of copies as the service account:
//
//	databases --kubeconfig=FILE
//
// A consumer applies binding.yaml. With --listen, a copy is instead the server for the
// export's logs and its conversion webhook, as docs/guides/run-a-service.md shows.
package main

import (
	"context"
	"flag"
	"log"
	"time"

	"github.com/kcp-dev/multicluster-provider/apiexport"
	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	mcbuilder "sigs.k8s.io/multicluster-runtime/pkg/builder"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
)

// name is that of the export, its endpoint slice and the leader's Lease.
const name = "databases"

var (
	listen   = flag.String("listen", "", "`address` at which to answer calls from warren, in place of running the controller")
	certFile = flag.String("tls-cert-file", "", "`file` of the certificate for --listen")
	keyFile  = flag.String("tls-private-key-file", "", "`file` of its key")
)

func main() {
	flag.Parse() // controller-runtime defines --kubeconfig
	ctrl.SetLogger(zap.New())
	if err := run(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	// The kubeconfig points at the provider's own workspace.
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	if *listen != "" {
		return serve(ctx, config, *listen, *certFile, *keyFile)
	}
	scheme, kinds := runtime.NewScheme(), runtime.NewSchemeBuilder(corev1.AddToScheme, apisv1alpha1.AddToScheme, addDatabases)
	if err := kinds.AddToScheme(scheme); err != nil {
		return err
	}

	// The provider reads the export's URL from the slice, and makes a cluster of each consumer that it sees there.
	provider, err := apiexport.New(config, name, apiexport.Options{Scheme: scheme})
	if err != nil {
		return err
	}
	manager, err := mcmanager.New(config, provider, ctrl.Options{
		Scheme:                        scheme,
		Metrics:                       metrics.Options{BindAddress: "0"},
		LeaderElection:                true,
		LeaderElectionID:              name,
		LeaderElectionNamespace:       "default",
		LeaderElectionReleaseOnCancel: true,
		// A leader that cannot renew in time exits. These let it sit out a restart of the server.
		LeaseDuration: new(90 * time.Second),
		RenewDeadline: new(time.Minute),
	})
	if err != nil {
		return err
	}
	if err := mcbuilder.ControllerManagedBy(manager).For(&Database{}).Owns(&corev1.ConfigMap{}).Complete(reconciler{manager}); err != nil {
		return err
	}
	return manager.Start(ctx)
}
