package workspace

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/export"
	"github.com/warren-gateway/warren/tenancy/controlplane/pin"
	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/test/testetcd"
)

type typeSpec = tenancyv1alpha1.WorkspaceTypeSpec

var (
	admin = &user.DefaultInfo{Name: "admin", Groups: []string{authz.AdminGroup}}
	ann   = &user.DefaultInfo{Name: "ann", Groups: []string{user.AllAuthenticated}}
	ben   = &user.DefaultInfo{Name: "ben", Groups: []string{user.AllAuthenticated}}
)

// newManager has root and the built-in types.
func newManager(t *testing.T) *Manager {
	t.Helper()
	index := directory.New()
	index.Serve(apiset.New())
	data, err := storage.Open(t.Context(), testetcd.Start(t), storage.Options{Index: index.Index()})
	must(t, err)
	t.Cleanup(data.Close)
	index.Follow(data)
	m := &Manager{Store: data, Directory: index, Authorizer: authz.New(index), Pins: &pin.Pins{Store: data, Directory: index}}
	m.Exports = &export.Manager{Store: data, Directory: index, Authorizer: m.Authorizer, Pins: m.Pins}
	must(t, m.Bootstrap(t.Context()))
	return m
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// refusedWith reports whether an error has the words, or is nil if there are none.
func refusedWith(err error, words string) bool {
	return (err == nil) == (words == "") && strings.Contains(fmt.Sprint(err), words)
}

func write(t *testing.T, m *Manager, build func(*storage.Txn) error) {
	t.Helper()
	_, err := m.Store.Do(t.Context(), build)
	must(t, err)
}

func as(t *testing.T, caller user.Info, id logicalcluster.Name) context.Context {
	return tenancy.WithAddress(request.WithUser(tenancy.WithCluster(t.Context(), id), caller), tenancy.Address{Service: tenancy.WorkspaceService})
}

// to reads a reference such as root:team, or team.
func to(text string) typeReference {
	path, name := logicalcluster.NewPath(text).Split()
	return typeReference{Path: path.String(), Name: tenancyv1alpha1.WorkspaceTypeName(name)}
}

func extending(types ...string) (spec typeSpec) {
	for _, text := range types {
		spec.Extend.With = append(spec.Extend.With, to(text))
	}
	return spec
}

// addType stores a type as the last step of a request does.
func addType(t *testing.T, m *Manager, caller user.Info, id logicalcluster.Name, name string, spec typeSpec) {
	t.Helper()
	object := &tenancyv1alpha1.WorkspaceType{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
	write(t, m, func(txn *storage.Txn) error {
		must(t, m.WorkspaceTypes().Commit(as(t, caller, id), txn, object, nil))
		return storage.WorkspaceTypes.Put(txn, id, object)
	})
}

// propose takes a new Workspace through the steps of a request that come before it is stored.
func propose(t *testing.T, m *Manager, caller user.Info, parent logicalcluster.Name, name, typeName string) (*tenancyv1alpha1.Workspace, error) {
	object := &tenancyv1alpha1.Workspace{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: tenancyv1alpha1.WorkspaceSpec{Type: new(to(typeName))}}
	must(t, m.Workspaces().Resolve(as(t, caller, parent), object, nil))
	return object, m.Workspaces().Check(as(t, caller, parent), object, nil)
}

func addWorkspace(t *testing.T, m *Manager, caller user.Info, parent logicalcluster.Name, name, typeName string) logicalcluster.Name {
	t.Helper()
	object, err := propose(t, m, caller, parent, name, typeName)
	must(t, err)
	write(t, m, func(txn *storage.Txn) error {
		stored := object.DeepCopy()
		must(t, m.Workspaces().Commit(as(t, caller, parent), txn, stored, nil))
		return storage.Workspaces.Put(txn, parent, stored)
	})
	return logicalcluster.Name(object.Spec.Cluster)
}

func letUse(t *testing.T, m *Manager, caller user.Info, id logicalcluster.Name, types ...string) {
	t.Helper()
	meta := metav1.ObjectMeta{Name: caller.GetName()}
	write(t, m, func(txn *storage.Txn) error {
		must(t, storage.ClusterRoles.Put(txn, id, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
			{Verbs: []string{"use"}, APIGroups: []string{"tenancy.kcp.io"}, Resources: []string{"workspacetypes"}, ResourceNames: types},
		}}))
		return storage.ClusterRoleBindings.Put(txn, id, &rbacv1.ClusterRoleBinding{
			ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: meta.Name}},
		})
	})
}
