package faults

import (
	"context"
	"math/rand/v2"
	"net/http"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/warren-gateway/warren/test/testserver"
)

// mostKept bounds the workspaces that are left on purpose, so that a start costs as much late in a run as early.
const mostKept = 50

var workspaceResource = schema.GroupVersionResource{Group: "tenancy.kcp.io", Version: "v1alpha1", Resource: "workspaces"}
var deletedResource = schema.GroupVersionResource{Group: "tenancy.warren.dev", Version: "v1alpha1", Resource: "deletedworkspaces"}

// churn creates workspaces, and deletes most of them again. It alone writes the history's workspaces.
type churn struct {
	*workload
	clients []*dynamic.DynamicClient
	kept    int
}

func startChurn(t *testing.T, w *workload) *churn {
	t.Helper()
	w.root().NewWorkspace(t, "churn")
	c := &churn{workload: w, clients: w.dynamic(t, "/clusters/root:churn")}
	w.repeat(20*pace, c.step)
	return c
}

func (c *churn) step(ctx context.Context, random *rand.Rand) {
	name, record := c.next("w"), &workspaceRecord{}
	c.workspaces[name] = record
	child := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "tenancy.kcp.io/v1alpha1", "kind": "Workspace"}}
	child.SetName(name)
	if _, err := pick(random, c.clients).Resource(workspaceResource).Create(ctx, child, metav1.CreateOptions{}); err != nil {
		return
	}
	if record.created = true; c.kept < mostKept && random.IntN(4) == 0 {
		c.kept++
		return
	}
	record.deleteSent = true
	record.deleted = pick(random, c.clients).Resource(workspaceResource).Delete(ctx, name, metav1.DeleteOptions{}) == nil
	_ = pick(random, c.clients).Resource(deletedResource).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}) // or else the next does
}

// finish gives the controllers time for what a crash interrupted.
func (c *churn) finish(t *testing.T) {
	server := c.replicas[0]
	list := func(cluster, path string) []unstructured.Unstructured {
		return server.At("/clusters/"+cluster).Await(t, path, http.StatusOK).Items(t)
	}
	testserver.Eventually(t, "no workspace is half made", func() error {
		for _, record := range c.workspaces {
			record.listed = false
		}
		server.At("/clusters/root:churn").Do(t, http.MethodDelete, treesAPI+"deletedworkspaces", nil)
		children := list("root:churn", testserver.WorkspacesPath)
		for _, child := range children {
			record, inside := c.workspaces[child.GetName()], server.At("/clusters/root:churn:"+child.GetName())
			record.listed = true
			record.whole = child.GetDeletionTimestamp() == nil &&
				inside.Get(t, "/api/v1/namespaces/default").Code == http.StatusOK && inside.Get(t, "/api/v1/namespaces/kube-system").Code == http.StatusOK
		}
		// A Namespace that outlives its workspace counts as much as a LogicalCluster does.
		clusters := map[string]bool{}
		for _, item := range append(list("*", "/apis/core.kcp.io/v1alpha1/logicalclusters"), list("*", "/api/v1/namespaces")...) {
			clusters[clusterOf(&item)] = true
		}
		const root, ofTrees = 1, 5
		c.strays = len(clusters) - root - ofTrees - len(list("root", testserver.WorkspacesPath)) - len(children)
		return c.checkWorkspaces()
	})
}
