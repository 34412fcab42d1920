package export

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/controlplane/pin"
	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/test/testetcd"
)

const group = "farm.dev"

var (
	admin = &user.DefaultInfo{Name: "admin", Groups: []string{authz.AdminGroup}}
	cows  = schema.GroupResource{Group: group, Resource: "cows"}
)

// newManager has only the core group built in.
func newManager(t *testing.T) *Manager {
	t.Helper()
	index := directory.New()
	builtin := func(group, resource string) *apiset.Resource {
		return &apiset.Resource{GroupVersionResource: schema.GroupVersionResource{Group: group, Version: "v1", Resource: resource}}
	}
	index.Serve(apiset.New(builtin("", "secrets"), builtin("", "events"), builtin("events.k8s.io", "events")))
	data, err := storage.Open(t.Context(), testetcd.Start(t), storage.Options{Index: index.Index()})
	must(t, err)
	t.Cleanup(data.Close)
	index.Follow(data)
	return &Manager{Store: data, Directory: index, Authorizer: authz.New(index), Pins: &pin.Pins{Store: data, Directory: index}}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// says reports whether a text has the words, or is empty if they are.
func says(text, words string) bool {
	return (text == "") == (words == "") && strings.Contains(text, words)
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func write(t *testing.T, m *Manager, build func(*storage.Txn) error) {
	t.Helper()
	_, err := m.Store.Do(t.Context(), build)
	must(t, err)
}

func as(t *testing.T, caller user.Info, id logicalcluster.Name) context.Context {
	return request.WithUser(tenancy.WithCluster(t.Context(), id), caller)
}

// commit stores an object as the last step of a server admin's request does.
func commit[T storage.Object](t *testing.T, m *Manager, kind *registry.Kind[T], id logicalcluster.Name, object T) T {
	t.Helper()
	table := storage.TableOf[T](kind.Resource.Group, kind.Resource.Resource)
	write(t, m, func(txn *storage.Txn) error {
		old, err := table.Get(txn, id, "", object.GetName())
		must(t, err)
		must(t, kind.Commit(as(t, admin, id), txn, object, old))
		return table.Put(txn, id, object)
	})
	return object
}

func newWorkspace(t *testing.T, m *Manager) logicalcluster.Name {
	t.Helper()
	id := logicalcluster.Name(fmt.Sprint("id", m.Directory.Len()))
	write(t, m, func(txn *storage.Txn) error {
		return storage.LogicalClusters.Put(txn, id, &corev1alpha1.LogicalCluster{ObjectMeta: metav1.ObjectMeta{
			Name: corev1alpha1.LogicalClusterName, Annotations: map[string]string{tenancy.PathAnnotation: id.String()},
		}})
	})
	return id
}

// schemaOf defines a resource whose first version is stored.
func schemaOf(prefix, plural, kind string, versions ...string) *kcpapi.APIResourceSchema {
	object := &kcpapi.APIResourceSchema{ObjectMeta: metav1.ObjectMeta{Name: prefix + "." + plural + "." + group, UID: uuid.NewUUID()}}
	object.Spec = kcpapi.APIResourceSchemaSpec{Group: group, Scope: apiextensionsv1.ClusterScoped, Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: plural, Kind: kind}}
	for i, version := range versions {
		object.Spec.Versions = append(object.Spec.Versions, kcpapi.APIResourceVersion{Name: version, Storage: i == 0})
	}
	return object
}

// offering stores schemas, and returns an export of them that is not stored yet.
func offering(t *testing.T, m *Manager, id logicalcluster.Name, schemas ...*kcpapi.APIResourceSchema) *apisv1alpha2.APIExport {
	t.Helper()
	export := &apisv1alpha2.APIExport{ObjectMeta: metav1.ObjectMeta{Name: "farm"}}
	for _, object := range schemas {
		commit(t, m, m.APIResourceSchemas(), id, object)
		export.Spec.Resources = append(export.Spec.Resources, apisv1alpha2.ResourceSchema{Group: object.Spec.Group, Name: object.Spec.Names.Plural, Schema: object.Name})
	}
	return export
}

// newProvider makes a workspace that exports schemas.
func newProvider(t *testing.T, m *Manager, schemas ...*kcpapi.APIResourceSchema) (logicalcluster.Name, *apisv1alpha2.APIExport) {
	t.Helper()
	id := newWorkspace(t, m)
	return id, commit(t, m, m.APIExports(), id, offering(t, m, id, schemas...))
}

func bind(t *testing.T, m *Manager, consumer, provider logicalcluster.Name) *apisv1alpha2.APIBinding {
	t.Helper()
	binding := &apisv1alpha2.APIBinding{ObjectMeta: metav1.ObjectMeta{Name: "to-" + provider.String()}}
	binding.Spec.Reference.Export = &apisv1alpha2.ExportBindingReference{Path: provider.String(), Name: "farm"}
	return commit(t, m, m.APIBindings(), consumer, binding)
}
