package directory_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/test/testetcd"
)

const group = "farm.dev"

var cows, hens = schema.GroupResource{Group: group, Resource: "cows"}, schema.GroupResource{Group: group, Resource: "hens"}

type change = func(*storage.Txn) error

// indexed is a Directory with the store that it follows.
type indexed struct {
	*directory.Directory
	store *storage.Store
}

func start(t *testing.T, changes ...change) indexed {
	t.Helper()
	d := openOn(t, testetcd.Start(t))
	d.write(t, changes...)
	return d
}

func openOn(t *testing.T, database backend.Backend) indexed {
	t.Helper()
	index := directory.New()
	index.Serve(apiset.New(&apiset.Resource{GroupVersionResource: schema.GroupVersionResource{Version: "v1", Resource: "secrets"}}))
	data, err := storage.Open(t.Context(), database, storage.Options{Index: index.Index()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(data.Close)
	index.Follow(data)
	return indexed{index, data}
}

// write makes a revision of each change.
func (d indexed) write(t *testing.T, changes ...change) {
	t.Helper()
	for _, next := range changes {
		if _, err := d.store.Do(t.Context(), next); err != nil {
			t.Fatal(err)
		}
	}
}

func all(changes ...change) change {
	return func(txn *storage.Txn) (err error) {
		for _, next := range changes {
			err = errors.Join(err, next(txn))
		}
		return err
	}
}

func put[T storage.Object](table storage.Table[T], id logicalcluster.Name, object T) change {
	return func(txn *storage.Txn) error { return table.Put(txn, id, object) }
}

func remove(key string) change {
	return func(txn *storage.Txn) error {
		txn.Delete(key)
		return nil
	}
}

func damage(key string) change {
	return func(txn *storage.Txn) error { return txn.Put(key, []byte("\xff"), 0) }
}

func deleting[T storage.Object](object T) T {
	storage.MarkDeleted(object)
	return object
}

func self(path string) *corev1alpha1.LogicalCluster {
	return &corev1alpha1.LogicalCluster{ObjectMeta: metav1.ObjectMeta{Name: corev1alpha1.LogicalClusterName, Annotations: map[string]string{tenancy.PathAnnotation: path}}}
}

func selfKey(id logicalcluster.Name) string {
	return storage.LogicalClusters.Key(id, "", corev1alpha1.LogicalClusterName)
}

func workspace(id logicalcluster.Name, path string) change {
	return put(storage.LogicalClusters, id, self(path))
}

func child(id, parent logicalcluster.Name, name string) change {
	object := self("")
	object.Spec.Owner = &corev1alpha1.LogicalClusterOwner{Cluster: parent.String(), Name: name}
	return put(storage.LogicalClusters, id, object)
}

func hensCRD(established apiextensionsv1.ConditionStatus, kind, acceptedKind string) *apiextensionsv1.CustomResourceDefinition {
	crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: hens.String()}}
	crd.Spec.Group, crd.Spec.Names = group, apiextensionsv1.CustomResourceDefinitionNames{Plural: "hens", Kind: kind}
	crd.Spec.Versions = []apiextensionsv1.CustomResourceDefinitionVersion{{Name: "v1", Served: true, Storage: true}, {Name: "v0"}}
	crd.Status.AcceptedNames = apiextensionsv1.CustomResourceDefinitionNames{Plural: "hens", Kind: acceptedKind}
	crd.Status.Conditions = []apiextensionsv1.CustomResourceDefinitionCondition{{Type: apiextensionsv1.Established, Status: established}}
	return crd
}

// cowsSchema writes a schema and its copy. Its UID is its workspace's ID.
func cowsSchema(id logicalcluster.Name) change {
	object := &kcpapi.APIResourceSchema{ObjectMeta: metav1.ObjectMeta{Name: "v1." + cows.String(), UID: types.UID(id)}}
	object.Spec.Group, object.Spec.Names = group, apiextensionsv1.CustomResourceDefinitionNames{Plural: "cows", Kind: "Cow"}
	object.Spec.Versions = []kcpapi.APIResourceVersion{{Name: "v1", Storage: true}}
	return all(put(kcpapi.Schemas, id, object), func(txn *storage.Txn) error {
		value, err := runtime.Encode(storage.Codec{}, object)
		return errors.Join(err, txn.Put(kcpapi.SchemaCopies+id.String(), value, 0))
	})
}

// cowsBinding has bound the schema of the workspace farm, under the identity "key".
func cowsBinding(name string) *apisv1alpha2.APIBinding {
	binding := &apisv1alpha2.APIBinding{ObjectMeta: metav1.ObjectMeta{Name: name}}
	binding.Spec.Reference.Export, binding.Status.APIExportClusterName = &apisv1alpha2.ExportBindingReference{Name: "cows"}, "farm"
	binding.Status.BoundResources = []apisv1alpha2.BoundAPIResource{
		{Group: group, Resource: "cows", Schema: apisv1alpha2.BoundAPIResourceSchema{UID: "farm", IdentityHash: "key"}, StorageVersions: []string{"v1"}},
	}
	return binding
}

func idOf(cluster *directory.Cluster) logicalcluster.Name {
	if cluster == nil {
		return ""
	}
	return cluster.ID
}

func TestWherePathsLead(t *testing.T) {
	t.Parallel()
	d := start(t, workspace("root", "root"), child("id2", "id1", "web"), child("id1", "root", "acme"), workspace("id3", "user:ann"),
		child("deleted", "root", "gone"), child("first", "root", "reused"), child("damaged", "root", "broken"))
	d.write(t, remove(selfKey("deleted")), child("second", "root", "reused"), damage(selfKey("damaged")), put(storage.CRDs, "bare", hensCRD("True", "Hen", "Hen")))
	d.write(t, remove(selfKey("first")))
	for _, tc := range []struct {
		name, path string
		want       logicalcluster.Name
	}{
		{"no path", "", "id1"},
		{"root", "root", "root"},
		{"a path", "root:acme:web", "id2"},
		{"an ID", "id2", "id2"},
		{"below an ID", "id1:web", "id2"},
		{"nothing below an ID", "id1:shop", ""},
		{"below no ID", "id9:web", ""},
		{"a name alone", "web", ""},
		{"an ID as a name", "root:id1", ""},
		{"a home", "user:ann", "id3"},
		{"above the homes", "user", ""},
		{"a deleted path", "root:gone", ""},
		{"a deleted ID", "deleted", ""},
		{"a path that outlives its first holder", "root:reused", "second"},
		{"content without a workspace", "bare", ""},
		{"a damaged workspace by its path", "root:broken", ""},
		{"a damaged workspace by its ID", "damaged", "damaged"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if got := idOf(d.ResolveFrom("id1", tc.path)); got != tc.want {
				t.Errorf("%q leads to %q, want %q", tc.path, got, tc.want)
			}
		})
	}
	if got := d.Cluster("damaged").RequiredGroups; got != "system:masters" {
		t.Errorf("a damaged workspace requires the groups %q, want it closed to all but system:masters", got)
	}
}

func TestALoadOfManyWorkspacesAgreesWithTheirWrites(t *testing.T) {
	t.Parallel()
	database := testetcd.Start(t)
	written := openOn(t, database)
	written.write(t, workspace(tenancy.Root, "root"))
	ids := []logicalcluster.Name{tenancy.Root}
	for i := range 400 { // so that a page is long enough to be read side by side
		id := logicalcluster.Name(fmt.Sprint("w", i))
		written.write(t, child(id, ids[i/4], fmt.Sprint("name", i)))
		ids = append(ids, id)
	}
	written.write(t, damage(selfKey("w399")))
	if err := written.store.Compact(t.Context(), written.store.Revision()); err != nil {
		t.Fatal(err)
	}
	loaded := openOn(t, database)
	for _, id := range ids {
		describe := func(d indexed) string { return fmt.Sprint(d.Path(id), d.Used(id), d.Lineage(id).Broken()) }
		if got, want := describe(loaded), describe(written); got != want {
			t.Errorf("%s is loaded as %s, want %s", id, got, want)
		}
	}
}

// The IDs are in stored keys, so they may never change.
func TestOnlyHomesHaveAnIDInAdvance(t *testing.T) {
	for path, want := range map[string]logicalcluster.Name{"user:ann": "w6yvuojgjhvplhex", "user": "", "user:ann:web": "", "root:ann": "", "root:user:ann": ""} {
		t.Run(path, func(t *testing.T) {
			if got := directory.HomeID(logicalcluster.NewPath(path)); got != want {
				t.Errorf("HomeID(%s) = %q, want %q", path, got, want)
			}
		})
	}
}
