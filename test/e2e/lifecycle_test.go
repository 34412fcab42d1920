package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/warren-gateway/warren/test/testserver"
)

// lifeKind is a kind at one URL, for the tests of deletion, garbage collection and quotas.
type lifeKind struct {
	apiVersion, kind, path string
	// rest is the YAML of an object without its type and metadata.
	rest string
}

var (
	lifeConfigMaps = lifeKind{"v1", "ConfigMap", testserver.ConfigMapsPath, ""}
	lifeSecrets    = lifeKind{"v1", "Secret", "/api/v1/namespaces/default/secrets", ""}
	lifeNamespaces = lifeKind{"v1", "Namespace", "/api/v1/namespaces", ""}
	lifeWorkspaces = lifeKind{"tenancy.kcp.io/v1alpha1", "Workspace", testserver.WorkspacesPath, ""}
	lifeRoles      = lifeKind{"rbac.authorization.k8s.io/v1", "ClusterRole", "/apis/rbac.authorization.k8s.io/v1/clusterroles", ""}
	lifeWidgets    = lifeKind{"example.org/v1", "Widget", "/apis/example.org/v1/namespaces/default/widgets", ""}
	lifeDatabases  = lifeKind{"example.com/v1", "Database", "/apis/example.com/v1/namespaces/default/databases", "spec: {engine: mysql}"}
	lifeCRDs       = lifeKind{"apiextensions.k8s.io/v1", "CustomResourceDefinition", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", `spec:
  group: example.org
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`}
)

const (
	lifeWidgetCRD = "widgets.example.org"
	lifeFinalizer = "example.com/hold"
	lifeExport    = "/apis/apis.kcp.io/v1alpha2/apiexports/databases"
	lifeSelf      = "/apis/core.kcp.io/v1alpha1/logicalclusters/cluster"
)

// lifeBindings makes bindings to the export of [lifeProvider].
func lifeBindings(provider *testserver.Workspace) lifeKind {
	return lifeKind{"apis.kcp.io/v1alpha2", "APIBinding", "/apis/apis.kcp.io/v1alpha2/apibindings",
		fmt.Sprintf("spec: {reference: {export: {path: %q, name: databases}}}", provider.Path)}
}

// lifeProvider creates a workspace that exports databases.
func lifeProvider(t *testing.T, client *testserver.Client) *testserver.Workspace {
	t.Helper()
	provider := client.NewTenant(t)
	for _, example := range [][2]string{{"schema", "v1alpha1/apiresourceschemas"}, {"export", "v1alpha2/apiexports"}} {
		manifest, err := os.ReadFile(testserver.RepositoryPath(t, "config/examples/"+example[0]+".yaml"))
		if err != nil {
			t.Fatal(err)
		}
		provider.Create(t, "/apis/apis.kcp.io/"+example[1], testserver.YAML(manifest))
	}
	return provider
}

// lifeView is a consumer as its provider reaches it.
func lifeView(provider, consumer *testserver.Workspace) *testserver.Client {
	return provider.At("/services/apiexport/" + provider.ID + "/databases/clusters/" + consumer.ID)
}

func (k lifeKind) in(namespace string) lifeKind {
	k.path = strings.Replace(k.path, "/default/", "/"+namespace+"/", 1)
	return k
}

func (k lifeKind) with(rest string) lifeKind {
	k.rest = rest
	return k
}

// manifest takes further entries of the metadata, as YAML.
func (k lifeKind) manifest(name string, metadata ...string) testserver.YAML {
	return testserver.YAML(fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {%s}\n%s",
		k.apiVersion, k.kind, strings.Join(append([]string{"name: " + name}, metadata...), ", "), k.rest))
}

func (k lifeKind) create(t *testing.T, at *testserver.Client, name string, metadata ...string) lifeObject {
	t.Helper()
	uid := at.Create(t, k.path, k.manifest(name, metadata...)).Field(t, "metadata", "uid")
	return lifeObject{at: at, path: k.path + "/" + name, kind: k, name: name, uid: uid}
}

// refuse checks that a create and its dry run are forbidden, for a reason.
func (k lifeKind) refuse(t *testing.T, at *testserver.Client, reason string) {
	t.Helper()
	for _, query := range []string{"", "?dryRun=All"} {
		answer := at.Do(t, http.MethodPost, k.path+query, k.manifest("refused")).Expect(t, http.StatusForbidden)
		if !strings.Contains(answer.Status(t).Message, reason) {
			t.Errorf("want the reason %q, but %v", reason, answer)
		}
	}
}

// lifeHeld is the metadata of an object with a finalizer.
const lifeHeld = "finalizers: [" + lifeFinalizer + "]"

// lifeOwnedBy is the metadata of an object that blocks the deletion of its owners.
func lifeOwnedBy(owners ...lifeObject) string {
	var references []string
	for _, owner := range owners {
		references = append(references, fmt.Sprintf("{apiVersion: %s, kind: %s, name: %s, uid: %q, blockOwnerDeletion: true}",
			owner.kind.apiVersion, owner.kind.kind, owner.name, owner.uid))
	}
	return "ownerReferences: [" + strings.Join(references, ", ") + "]"
}

type lifeObject struct {
	at              *testserver.Client
	kind            lifeKind
	path, name, uid string
}

func (o lifeObject) via(other *testserver.Client) lifeObject {
	o.at = other
	return o
}

func (o lifeObject) get(t *testing.T) *unstructured.Unstructured {
	t.Helper()
	return o.at.Get(t, o.path).Expect(t, http.StatusOK).Object(t)
}

func (o lifeObject) delete(t *testing.T) {
	t.Helper()
	o.deleteWith(t, metav1.DeletePropagationBackground)
}

func (o lifeObject) deleteWith(t *testing.T, policy metav1.DeletionPropagation) {
	t.Helper()
	o.at.Do(t, http.MethodDelete, o.path+"?propagationPolicy="+string(policy), nil).Expect(t, http.StatusOK, http.StatusAccepted)
}

// patch merges entries, as YAML, into the metadata.
func (o lifeObject) patch(t *testing.T, metadata string) {
	t.Helper()
	patch, err := yaml.YAMLToJSON([]byte("metadata: {" + metadata + "}"))
	if err != nil {
		t.Fatal(err)
	}
	o.at.Do(t, http.MethodPatch, o.path, patch).Expect(t, http.StatusOK)
}

func (o lifeObject) release(t *testing.T) {
	t.Helper()
	o.patch(t, "finalizers: null")
}

func (o lifeObject) awaitGone(t *testing.T) {
	t.Helper()
	o.at.Await(t, o.path, http.StatusNotFound)
}

func (o lifeObject) await(t *testing.T, what string, holds func(*unstructured.Unstructured) bool) {
	t.Helper()
	testserver.Eventually(t, o.path+" "+what, func() error {
		if current := o.get(t); !holds(current) {
			return fmt.Errorf("it is %v", current.Object)
		}
		return nil
	})
}

func (o lifeObject) awaitMarked(t *testing.T) {
	t.Helper()
	o.await(t, "is marked", func(current *unstructured.Unstructured) bool { return current.GetDeletionTimestamp() != nil })
}

// awaitOwners waits for the object to have just so many owners, and checks that it is not being deleted.
func (o lifeObject) awaitOwners(t *testing.T, count int) {
	t.Helper()
	o.await(t, fmt.Sprint("has ", count, " owners"), func(current *unstructured.Unstructured) bool { return len(current.GetOwnerReferences()) == count })
	if o.get(t).GetDeletionTimestamp() != nil {
		t.Errorf("%s is being deleted", o.path)
	}
}
