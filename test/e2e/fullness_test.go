package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/test/testserver"
)

// fullnessPad grows an object until not one more byte fits, with an owner that is never looked for.
func fullnessPad(t *testing.T, at *testserver.Client, path string) {
	t.Helper()
	pad := func(n int) *testserver.Response {
		return at.Do(t, http.MethodPatch, path, `{"metadata": {"managedFields": [{}], "ownerReferences": [
{"apiVersion": "pad.dev/v1", "kind": "Pad", "uid": "1", "name": "`+strings.Repeat("x", n)+`"}]}}`)
	}
	refusal := pad(storage.MaxValueBytes).Expect(t, http.StatusRequestEntityTooLarge).Status(t).Message
	fits := 2*storage.MaxValueBytes - authnMust(strconv.Atoi(regexp.MustCompile(`takes (\d+) bytes`).FindStringSubmatch(refusal)[1]))
	pad(fits).Expect(t, http.StatusOK)
	pad(fits+1).Expect(t, http.StatusRequestEntityTooLarge)
}

func TestTheLargestObjectsCanBeDeleted(t *testing.T) {
	t.Parallel()
	server := shared.Server(t)
	provider, home := lifeProvider(t, server.Client), server.NewTenant(t)
	for _, kind := range []lifeKind{lifeConfigMaps, lifeNamespaces, lifeWorkspaces, lifeBindings(provider)} {
		object := kind.create(t, home.Client, "large", "finalizers: [example.com/one, example.com/two]")
		fullnessPad(t, home.Client, object.path)
		object.deleteWith(t, "Foreground")
		object.await(t, "has lost the collector's finalizer", func(current *unstructured.Unstructured) bool {
			return !slices.Contains(current.GetFinalizers(), "foregroundDeletion")
		})
		object.patch(t, "finalizers: [example.com/two]")
		object.release(t)
		object.awaitGone(t)
	}
}

func TestATenantCannotPadItsWorkspaceAgainstDeletion(t *testing.T) {
	t.Parallel()
	server := shared.Server(t)
	home := server.NewTenant(t)
	home.NewWorkspace(t, "child")
	held := lifeSecrets.create(t, home.Client, "held", lifeHeld)
	for _, path := range []string{lifeSelf, testserver.WorkspacesPath + "/child", held.path} {
		fullnessPad(t, home.Client, path)
	}
	fullnessPad(t, server.Root().Client, deletionOf(server, home).path)
	deletionOf(server, home).delete(t)
	held.awaitMarked(t)
	deletionAwaitStatus(t, deletionOf(server, home), lifeFinalizer)
	held.release(t)
	deletionOf(server, home).awaitGone(t)
}

func TestAClaimCanBeWithdrawnWhenThereIsNoRoom(t *testing.T) {
	t.Parallel()
	running := testserver.Start(t)
	provider := accessProvider(t, running, `permissionClaims: [{resource: configmaps, verbs: ["*"]}]`)
	answer := claimAnswer("resource: configmaps", claimAll)
	padded, full := accessConsumer(t, provider, answer), accessConsumer(t, provider, answer)
	fullnessPad(t, padded.Client, accessBindings+"/wildwest")
	running.Restart(t, testserver.WithOptions(func(o *server.Options) { o.MaxStoredBytesPerWorkspace = 1 }))
	for _, consumer := range []*testserver.Workspace{padded, full} {
		view := ranch{provider: provider}.view(consumer.ID)
		view.Get(t, accessMaps).Expect(t, http.StatusOK)
		consumer.Do(t, http.MethodPatch, accessBindings+"/wildwest?fieldManager="+strings.Repeat("m", 128),
			apiObject(t, "spec: {permissionClaims: [%s]}", strings.Replace(answer, "Accepted", "Rejected", 1)).Object).Expect(t, http.StatusOK)
		view.Get(t, accessMaps).Expect(t, http.StatusForbidden)
		apiRefused(t, accessPatch(t, consumer.Client, accessBindings+"/wildwest", fmt.Sprintf("spec: {permissionClaims: [%s]}", answer)),
			http.StatusForbidden, "--max-stored-bytes-per-workspace")
	}
}
