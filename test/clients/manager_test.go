package clients

import (
	"context"
	"net/http"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	metav1apply "k8s.io/client-go/applyconfigurations/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/warren-gateway/warren/test/testserver"
)

// mirror keeps a Secret with the data of each ConfigMap. Between them, its
// calls use protobuf, a metadata-only watch, server-side apply and events.
type mirror struct{ manager ctrl.Manager }

func (m mirror) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var source corev1.ConfigMap
	if err := m.manager.GetClient().Get(ctx, request.NamespacedName, &source); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	owner := metav1apply.OwnerReference().WithAPIVersion("v1").WithKind("ConfigMap").WithName(source.Name).WithUID(source.UID).WithController(true)
	secret := corev1apply.Secret(source.Name, source.Namespace).WithOwnerReferences(owner).WithData(source.BinaryData)
	if err := m.manager.GetClient().Apply(ctx, secret, client.FieldOwner("mirror"), client.ForceOwnership); err != nil {
		return ctrl.Result{}, err
	}
	m.manager.GetEventRecorder("mirror").Eventf(&source, nil, corev1.EventTypeNormal, "Mirrored", "Mirror", "Applied the Secret")
	return ctrl.Result{}, nil
}

func startMirror(t *testing.T, workspace *testserver.Workspace) {
	t.Helper()
	ctrl.SetLogger(logr.Discard())
	manager, err := ctrl.NewManager(workspace.RESTConfig(), ctrl.Options{
		Metrics:                 metrics.Options{BindAddress: "0"},
		Controller:              config.Controller{SkipNameValidation: new(true)}, // for go test -count
		LeaderElection:          true,
		LeaderElectionID:        "mirror",
		LeaderElectionNamespace: "kube-system",
	})
	must(t, err)
	must(t, ctrl.NewControllerManagedBy(manager).For(&corev1.ConfigMap{}).Owns(&corev1.Secret{}, builder.OnlyMetadata).Complete(mirror{manager}))
	stopped := make(chan error, 1)
	go func() { stopped <- manager.Start(t.Context()) }()
	t.Cleanup(func() { must(t, <-stopped) })
}

func TestAPlainManagerWorksInOneWorkspace(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	home, neighbour := server.NewTenant(t), server.NewTenant(t)
	neighbour.CreateConfigMap(t, "foreign")
	startMirror(t, home)

	const source, secrets = testserver.ConfigMapsPath + "/plans", "/api/v1/namespaces/default/secrets"
	created := home.Create(t, testserver.ConfigMapsPath, corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "plans"}, BinaryData: map[string][]byte{"step": []byte("one")},
	})
	awaitField(t, home.Client, secrets+"/plans", created.Field(t, "binaryData", "step"), "data", "step")
	awaitEvent(t, home.Client, "plans", "Mirrored")
	if found := home.Get(t, secrets).Items(t); len(found) != 1 {
		t.Errorf("want the one Secret of this workspace's ConfigMap, got %v", found)
	}

	const two = "dHdv"
	home.Do(t, http.MethodPatch, source, `{"binaryData": {"step": "`+two+`"}}`).Expect(t, http.StatusOK)
	awaitField(t, home.Client, secrets+"/plans", two, "data", "step")
	home.Do(t, http.MethodDelete, secrets+"/plans", nil).Expect(t, http.StatusOK)
	awaitField(t, home.Client, secrets+"/plans", two, "data", "step")

	home.Do(t, http.MethodDelete, source, nil).Expect(t, http.StatusOK)
	home.Await(t, secrets+"/plans", http.StatusNotFound)
}
