package directory_test

import (
	"strings"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/storage"
)

var ownHens, boundCows = storage.Custom(hens, storage.LocalIdentity), storage.Custom(cows, "key")

// furnished is a workspace with one container of each kind.
func furnished(id logicalcluster.Name) change {
	return all(workspace(id, id.String()), put(storage.Namespaces, id, storage.NewNamespace("open")),
		put(storage.CRDs, id, hensCRD("True", "Hen", "Hen")), put(storage.Bindings, id, cowsBinding("cows")))
}

func TestOnlyLiveContainersTakeNewObjects(t *testing.T) {
	t.Parallel()
	d := start(t, workspace("farm", "farm"), cowsSchema("farm"), furnished("shop"), furnished("closing"), furnished("emptying"))
	d.write(t, put(storage.LogicalClusters, "closing", deleting(self("closing"))), put(storage.Namespaces, "shop", deleting(storage.NewNamespace("closing"))),
		put(storage.CRDs, "emptying", deleting(hensCRD("True", "Hen", "Hen"))), put(storage.Bindings, "emptying", deleting(cowsBinding("cows"))))
	const forbidden, definition = metav1.StatusReasonForbidden, "its CustomResourceDefinition or APIBinding"
	secrets := storage.Secrets.Collection
	for _, tc := range []struct {
		name       string
		collection storage.Collection
		in         logicalcluster.Name
		namespace  string
		reason     metav1.StatusReason
		says       string
	}{
		{"a built-in object", secrets, "shop", "open", "", ""},
		{"a custom object", ownHens, "shop", "", "", ""},
		{"a bound object", boundCows, "shop", "open", "", ""},
		{"no workspace", secrets, "gone", "open", forbidden, "its workspace"},
		{"a workspace being deleted", secrets, "closing", "open", forbidden, "its workspace"},
		{"no namespace", secrets, "shop", "gone", metav1.StatusReasonNotFound, `namespaces "gone"`},
		{"a namespace being deleted", boundCows, "shop", "closing", forbidden, "namespace closing"},
		{"no CRD", ownHens, "farm", "", forbidden, definition},
		{"a CRD being deleted", ownHens, "emptying", "", forbidden, definition},
		{"a binding being deleted", boundCows, "emptying", "open", forbidden, definition},
		{"another identity than is bound", storage.Custom(cows, "other"), "shop", "open", forbidden, definition},
	} {
		t.Run(tc.name, func(t *testing.T) {
			err := d.GuardCreate(d.store.Begin(), storage.Place{Collection: tc.collection, Cluster: tc.in, Namespace: tc.namespace, Name: "new"})
			if (err == nil) != (tc.reason == "") || err != nil && (apierrors.ReasonForError(err) != tc.reason || !strings.Contains(err.Error(), tc.says)) {
				t.Errorf("got %v, want the reason %q and the words %q", err, tc.reason, tc.says)
			}
			if got, want := apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause), tc.namespace == "closing"; got != want {
				t.Errorf("it has the cause that controllers look for: %v, want %v", got, want)
			}
		})
	}
}

func TestACreateLosesARaceWithItsContainersDeletion(t *testing.T) {
	t.Parallel()
	d := start(t, workspace("farm", "farm"), cowsSchema("farm"))
	for _, tc := range []struct {
		id         logicalcluster.Name
		collection storage.Collection
		mark       change
	}{
		{"workspace", ownHens, put(storage.LogicalClusters, "workspace", deleting(self("workspace")))},
		{"namespace", ownHens, put(storage.Namespaces, "namespace", deleting(storage.NewNamespace("open")))},
		{"crd", ownHens, put(storage.CRDs, "crd", deleting(hensCRD("True", "Hen", "Hen")))},
		{"binding", boundCows, put(storage.Bindings, "binding", deleting(cowsBinding("cows")))},
	} {
		t.Run(tc.id.String(), func(t *testing.T) {
			d.write(t, furnished(tc.id))
			key, passed := tc.collection.Key(tc.id, "open", "new"), 0
			_, err := d.store.Do(t.Context(), func(txn *storage.Txn) error {
				if err := d.GuardCreate(txn, storage.PlaceOf(key)); err != nil {
					return err
				}
				if passed++; passed == 1 {
					d.write(t, tc.mark)
				}
				return txn.Put(key, []byte("{}"), 0)
			})
			if stored := d.store.Get(key) != nil; passed != 1 || stored || !apierrors.IsForbidden(err) {
				t.Errorf("the guard passed %d times, stored: %v, error: %v; want one pass, and then a refusal", passed, stored, err)
			}
		})
	}
}
