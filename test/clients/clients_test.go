// Package clients tests warren with controllers built on controller-runtime and
// kcp's multicluster-provider. It is a module of its own so that the server does
// not depend on them. `make test-compat` runs it.
package clients

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

// apply applies files of the checkout one by one, as a later one may be of a kind that an earlier one binds.
func apply(t *testing.T, workspace *testserver.Workspace, files ...string) {
	t.Helper()
	for _, file := range files {
		workspace.Kubectl().Run(t, "apply", "-f", testserver.RepositoryPath(t, file))
	}
}

// serviceAccount returns a client for an account of the namespace default.
func serviceAccount(t *testing.T, workspace *testserver.Workspace, name string) *testserver.Client {
	t.Helper()
	request := workspace.Create(t, "/api/v1/namespaces/default/serviceaccounts/"+name+"/token", "{}")
	return workspace.WithToken(request.Field(t, "status", "token"))
}

// launch runs a controller as caller. Its log is shown if the test fails.
func launch(t *testing.T, controller testserver.Program, caller *testserver.Client) *testserver.Process {
	t.Helper()
	process := controller.Launch(t, t.TempDir(), "--kubeconfig="+caller.Kubeconfig(t))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the log of %v:\n%s", controller, process.Output(t))
		}
	})
	return process
}

// awaitField waits until the object at path has a value in a field.
func awaitField(t *testing.T, client *testserver.Client, path, want string, field ...string) {
	t.Helper()
	testserver.Eventually(t, fmt.Sprintf("%s is %q", strings.Join(field, "."), want), func() error {
		if answer := client.Get(t, path); answer.Code != http.StatusOK || answer.Field(t, field...) != want {
			return fmt.Errorf("%v", answer)
		}
		return nil
	})
}

// awaitEvent waits for an event about an object of the namespace default.
func awaitEvent(t *testing.T, client *testserver.Client, object, reason string) {
	t.Helper()
	testserver.Eventually(t, object+" has the event "+reason, func() error {
		answer := client.Get(t, "/api/v1/namespaces/default/events?fieldSelector=involvedObject.name="+object+",reason="+reason)
		if len(answer.Items(t)) == 0 {
			return fmt.Errorf("%v", answer)
		}
		return nil
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
