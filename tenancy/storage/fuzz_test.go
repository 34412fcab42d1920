package storage_test

import (
	"reflect"
	"slices"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// FuzzKeys checks that a key gives back what it was made of, and lies in no other workspace's range.
func FuzzKeys(f *testing.F) {
	f.Add("example.com", "things", "local", "root", "default", "a")
	f.Add("", "secrets", "", "roo", "", "system:a b")
	f.Add("a", "b", "c", "d", "e", "/warren/builtin/")
	f.Fuzz(func(t *testing.T, group, resource, identity, cluster, namespace, name string) {
		if stray := storage.PlaceOf(name); stray.Collection != "" {
			stray.Collection.Resource() // a key that warren did not write must not stop it
		}
		optional := func(part string) bool { return part == "" || tenancy.IsSegment(part) }
		if !tenancy.IsSegment(resource) || !tenancy.IsSegment(cluster) || !tenancy.IsSegment(name) || cluster == "*" || group == "core" ||
			!optional(group) || !optional(identity) || !optional(namespace) {
			return
		}
		kind := schema.GroupResource{Group: group, Resource: resource}
		want := storage.Place{Collection: storage.Builtin(kind), Cluster: logicalcluster.Name(cluster), Namespace: namespace, Name: name}
		if identity != "" {
			want.Collection = storage.Custom(kind, identity)
		}
		key := want.Collection.Key(want.Cluster, namespace, name)
		if got := storage.PlaceOf(key); got != want || got.Collection.Resource() != kind {
			t.Errorf("%s is taken apart as %+v", key, got)
		}
		own := want.Collection.Prefix(want.Cluster, "")
		if !(storage.Range{Prefix: own}).Holds(key) || !slices.Contains(slices.Collect(storage.Prefixes(key)), own) {
			t.Errorf("%s is not below %s", key, own)
		}
		for _, other := range []logicalcluster.Name{want.Cluster + "x", want.Cluster[:len(cluster)-1]} {
			if other != tenancy.Wildcard && (storage.Range{Prefix: want.Collection.Prefix(other, "")}).Holds(key) {
				t.Errorf("%s is in workspace %q too", key, other)
			}
		}
	})
}

// FuzzValues checks that any stored value is readable or is called unreadable,
// and that the short cuts through one find what a full decoding does.
func FuzzValues(f *testing.F) {
	owned, _ := (&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a", OwnerReferences: []metav1.OwnerReference{{Name: "b"}}}}).Marshal()
	for _, seed := range []string{
		string(owned), string(owned[:len(owned)-3]), "", `{"metadata":{"ownerReferences":[{"name":"b"}]},"spec":{"ownerReferences":[{"name":"c"}]}}`,
		`{"metadata":{"name":"a","managedFields":[{"time":"10000-01-01T00:00:00Z"}]}}`, `{"metadata":7}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		record, err := storage.RecordOf(storage.Secrets.Key("home", "default", "a"), value)
		if err != nil {
			return // it passes for encrypted
		}
		owners := storage.OwnersIn(value)
		secret, err := storage.Secrets.Decode(record)
		if err != nil {
			if !storage.IsUnreadable(err) || !record.Unreadable() {
				t.Fatalf("the failure is not that of an unreadable value: %v", err)
			}
			return
		}
		metadata, err := record.Metadata()
		if err != nil || !reflect.DeepEqual(*metadata, secret.ObjectMeta) {
			t.Fatalf("the metadata alone is %+v, and in the object %+v: %v", metadata, secret.ObjectMeta, err)
		}
		// An owner that the index lacked would never have its dependent collected.
		if written, _ := secret.Marshal(); slices.Equal(written, value) && !reflect.DeepEqual(owners, secret.OwnerReferences) {
			t.Errorf("the owners alone are %v, and in the object %v", owners, secret.OwnerReferences)
		}
	})
}
