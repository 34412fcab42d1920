package clients

import (
	"net/http"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

func TestAnInitializerFurnishesEachNewWorkspace(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	org := server.NewTenant(t)
	apply(t, org, "test/clients/initializer/type.yaml", "test/clients/initializer/rbac.yaml")
	account := serviceAccount(t, org, "initializer")

	create := func(name string) {
		t.Helper()
		created := org.Create(t, testserver.WorkspacesPath, testserver.YAML(
			"{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: "+name+"}, spec: {type: {name: project}}}"))
		if phase := created.Field(t, "status", "phase"); phase != "Initializing" {
			t.Fatalf("%s starts as %q", name, phase)
		}
	}
	awaitFurnished := func(name string) {
		t.Helper()
		awaitField(t, org.Client, testserver.WorkspacesPath+"/"+name, "Ready", "status", "phase")
		path, welcome := org.Path+":"+name, testserver.ConfigMapsPath+"/welcome"
		if got := server.At("/clusters/"+path).Get(t, welcome).Field(t, "data", "workspace"); got != path {
			t.Errorf("%s welcomes to %q", path, got)
		}
		view := account.At("/services/initializingworkspaces/" + org.ID + ":project/clusters/" + path)
		view.Do(t, http.MethodPost, testserver.ConfigMapsPath, `{"metadata": {"name": "late"}}`).Expect(t, http.StatusForbidden)
	}

	create("early")
	controller := launch(t, testserver.Initializer, account)
	awaitFurnished("early")
	create("second")
	create("third")
	awaitFurnished("second")
	awaitFurnished("third")
	if strings.Contains(controller.Output(t), "cannot create") {
		t.Error("the controller lacks a right")
	}

	server.Restart(t)
	create("restarted")
	awaitFurnished("restarted")
}
