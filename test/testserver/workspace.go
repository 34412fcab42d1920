package testserver

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Collections that most tests need, relative to a workspace.
const (
	WorkspacesPath = "/apis/tenancy.kcp.io/v1alpha1/workspaces"
	ConfigMapsPath = "/api/v1/namespaces/default/configmaps"
)

// Workspace is a client at a workspace's URL.
type Workspace struct {
	*Client
	// Path is like root:acme, and ID is the name of the logical cluster.
	Path, ID string
}

// Root returns the caller in the root workspace.
func (c *Client) Root() *Workspace { return c.workspace("root", "root") }

// NewTenant creates a workspace in root with a name that no other test uses.
func (c *Client) NewTenant(t testing.TB) *Workspace {
	t.Helper()
	return c.Root().NewWorkspace(t, UniqueName("test"))
}

func (c *Client) workspace(path, id string) *Workspace {
	return &Workspace{Client: c.At("/clusters/" + path), Path: path, ID: id}
}

// NewWorkspace creates a child of the default type.
func (w *Workspace) NewWorkspace(t testing.TB, name string) *Workspace {
	t.Helper()
	child := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "tenancy.kcp.io/v1alpha1", "kind": "Workspace"}}
	child.SetName(name)
	created := w.Create(t, WorkspacesPath, child)
	return w.workspace(w.Path+":"+name, created.Field(t, "spec", "cluster"))
}

// CreateConfigMap creates a ConfigMap in the default namespace and returns its
// path. Its key "workspace" holds the workspace's path.
func (w *Workspace) CreateConfigMap(t testing.TB, name string) string {
	t.Helper()
	w.Create(t, ConfigMapsPath, corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Data:       map[string]string{"workspace": w.Path},
	})
	return ConfigMapsPath + "/" + name
}
