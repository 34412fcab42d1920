package cleanup

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/storage"
)

func secretOwnedBy(t *testing.T, names ...string) *storage.Record {
	t.Helper()
	secret := &corev1.Secret{}
	for _, name := range names {
		secret.OwnerReferences = append(secret.OwnerReferences, metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: name})
	}
	value, err := secret.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	return &storage.Record{Key: storage.Secrets.Key("home", "default", "secret"), Cluster: "home", Value: value}
}

func TestIndexHoldsOnlyObjectsWithOwners(t *testing.T) {
	t.Parallel()
	index := newOwnerIndex()
	for _, last := range []*storage.Change{{New: secretOwnedBy(t)}, {Old: secretOwnedBy(t, "b")}} {
		index.index([]*storage.Change{{New: secretOwnedBy(t, "a", "a", "b")}})()
		index.index([]*storage.Change{{New: secretOwnedBy(t, "b", "b")}})()
		all := func(reference) bool { return true }
		if a, b := index.naming("home", "a", all), index.naming("home", "b", all); a != nil || !slices.Equal(b, []string{last.Record().Key}) {
			t.Errorf("the former owner has the dependents %v, and the present one %v", a, b)
		}
		index.index([]*storage.Change{last})()
		if len(index.byDependent)+len(index.byOwnerName) > 0 {
			t.Errorf("with no dependents, the index holds %v and %v", index.byDependent, index.byOwnerName)
		}
	}
}
