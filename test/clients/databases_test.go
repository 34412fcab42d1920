package clients

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	databasesPath  = "/apis/example.com/v1/namespaces/default/databases"
	ordersPath     = databasesPath + "/orders"
	connectionPath = testserver.ConfigMapsPath + "/orders-connection"
	leasePath      = "/apis/coordination.k8s.io/v1/namespaces/default/leases/databases"

	// working is what controller-runtime logs once it leads and its controller runs.
	working = "Starting workers"
)

// startProvider sets up root:provider on a new server, and returns it with the controller's account.
func startProvider(t *testing.T) (server *testserver.Server, provider *testserver.Workspace, account *testserver.Client) {
	t.Helper()
	server = testserver.Start(t)
	provider = server.Root().NewWorkspace(t, "provider")
	apply(t, provider, "config/examples/schema.yaml", "test/clients/databases/export.yaml", "test/clients/databases/rbac.yaml")
	return server, provider, serviceAccount(t, provider, "databases")
}

// newConsumer makes a workspace that binds the export and asks for the Database orders.
func newConsumer(t *testing.T, server *testserver.Server) *testserver.Workspace {
	t.Helper()
	consumer := server.NewTenant(t)
	apply(t, consumer, "test/clients/databases/binding.yaml", "config/examples/database.yaml")
	return consumer
}

func awaitConnection(t *testing.T, consumer *testserver.Workspace, engine string) {
	t.Helper()
	awaitField(t, consumer.Client, connectionPath, engine+"://orders.default."+consumer.ID+".example.com", "data", "url")
}

func awaitProvisioned(t *testing.T, consumers ...*testserver.Workspace) {
	t.Helper()
	for _, consumer := range consumers {
		awaitField(t, consumer.Client, ordersPath, "Ready", "status", "phase")
		awaitConnection(t, consumer, "postgres")
		awaitEvent(t, consumer.Client, "orders", "Provisioned")
	}
}

func switchToMySQL(t *testing.T, consumer *testserver.Workspace) {
	t.Helper()
	consumer.Do(t, http.MethodPatch, ordersPath, `{"spec": {"engine": "mysql"}}`).Expect(t, http.StatusOK)
	awaitConnection(t, consumer, "mysql")
}

func TestAProviderServesConsumersThatBindAfterItStarts(t *testing.T) {
	t.Parallel()
	server, _, account := startProvider(t)
	controller := launch(t, testserver.Databases, account)
	controller.AwaitOutput(t, working)

	// All three Databases have one name, so a mix-up would show.
	changed, repaired, emptied := newConsumer(t, server), newConsumer(t, server), newConsumer(t, server)
	awaitProvisioned(t, changed, repaired, emptied)
	switchToMySQL(t, changed)
	repaired.Do(t, http.MethodDelete, connectionPath, nil).Expect(t, http.StatusOK)
	// Orphaning keeps garbage collection away, so only the controller can have removed the ConfigMap.
	emptied.Do(t, http.MethodDelete, ordersPath+"?propagationPolicy=Orphan", nil).Expect(t, http.StatusOK)
	emptied.Await(t, ordersPath, http.StatusNotFound)
	emptied.Get(t, connectionPath).Expect(t, http.StatusNotFound)
	awaitConnection(t, repaired, "postgres")

	if log := controller.Output(t); strings.Contains(log, "forbidden") {
		t.Error("the controller lacks a right")
	}
}

func TestAProvidersAccountReachesNothingElse(t *testing.T) {
	t.Parallel()
	server, provider, account := startProvider(t)
	consumer := newConsumer(t, server)
	private := consumer.CreateConfigMap(t, "private")
	view := account.At("/services/apiexport/" + provider.ID + "/databases/clusters/" + consumer.ID)

	view.Get(t, ordersPath).Expect(t, http.StatusOK)
	view.Get(t, private).Expect(t, http.StatusNotFound)
	view.Get(t, "/api/v1/secrets").Expect(t, http.StatusForbidden, http.StatusNotFound)
	account.At(consumer.URL()).Get(t, ordersPath).Expect(t, http.StatusForbidden)
	account.Get(t, "/api/v1/namespaces/kcp-system/secrets/databases").Expect(t, http.StatusForbidden)
}

func TestAProviderClearsItsFinalizersWhenAConsumerLeaves(t *testing.T) {
	t.Parallel()
	server, _, account := startProvider(t)
	launch(t, testserver.Databases, account)
	unbound, deleted := newConsumer(t, server), newConsumer(t, server)
	awaitProvisioned(t, unbound, deleted)

	const binding = "/apis/apis.kcp.io/v1alpha2/apibindings/databases"
	unbound.Do(t, http.MethodDelete, binding, nil).Expect(t, http.StatusOK)
	unbound.Await(t, binding, http.StatusNotFound)
	unbound.Get(t, connectionPath).Expect(t, http.StatusNotFound)

	workspace := testserver.WorkspacesPath + "/" + strings.TrimPrefix(deleted.Path, "root:")
	server.Root().Do(t, http.MethodDelete, workspace, nil).Expect(t, http.StatusOK)
	server.Root().Await(t, workspace, http.StatusNotFound)

	apply(t, unbound, "test/clients/databases/binding.yaml", "config/examples/database.yaml")
	awaitProvisioned(t, unbound)
}

func TestAProvidersStandbyTakesOver(t *testing.T) {
	t.Parallel()
	server, provider, account := startProvider(t)
	leader := launch(t, testserver.Databases, account)
	leader.AwaitOutput(t, working)
	first := provider.Get(t, leasePath).Field(t, "spec", "holderIdentity")
	standby := launch(t, testserver.Databases, account)
	standby.AwaitOutput(t, "to acquire leader lease")
	consumer := newConsumer(t, server)
	awaitProvisioned(t, consumer)
	if strings.Contains(standby.Output(t), working) {
		t.Fatal("both copies work at once")
	}

	if code := leader.Stop(t, os.Interrupt); code != 0 {
		t.Errorf("the leader exited with %d", code)
	}
	switchToMySQL(t, consumer)
	if second := provider.Get(t, leasePath).Field(t, "spec", "holderIdentity"); second == "" || second == first {
		t.Errorf("the Lease went from %q to %q", first, second)
	}
}

func TestAFinalizerHoldsADatabaseUntilItsProviderIsBack(t *testing.T) {
	t.Parallel()
	server, _, account := startProvider(t)
	controller, consumer := launch(t, testserver.Databases, account), newConsumer(t, server)
	awaitProvisioned(t, consumer)
	controller.Stop(t, os.Interrupt)

	consumer.Do(t, http.MethodDelete, ordersPath, nil).Expect(t, http.StatusOK)
	held := consumer.Get(t, ordersPath).Expect(t, http.StatusOK).Object(t)
	if got := fmt.Sprint(held.GetFinalizers()); held.GetDeletionTimestamp() == nil || got != "[example.com/drop-database]" {
		t.Fatalf("the Database is not held: %v", held)
	}
	launch(t, testserver.Databases, account)
	consumer.Await(t, ordersPath, http.StatusNotFound)
	consumer.Get(t, connectionPath).Expect(t, http.StatusNotFound)
}

func TestAProviderCarriesOnAcrossARestart(t *testing.T) {
	t.Parallel()
	server, _, account := startProvider(t)
	launch(t, testserver.Databases, account)
	changed, emptied, untouched := newConsumer(t, server), newConsumer(t, server), newConsumer(t, server)
	awaitProvisioned(t, changed, emptied, untouched)

	server.Restart(t)
	switchToMySQL(t, changed)
	emptied.Do(t, http.MethodDelete, ordersPath, nil).Expect(t, http.StatusOK)
	emptied.Await(t, ordersPath, http.StatusNotFound)
	awaitProvisioned(t, newConsumer(t, server))
	// The controller's cache still holds each of the Databases that share a name.
	switchToMySQL(t, untouched)
}
