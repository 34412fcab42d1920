package authz

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/test/testetcd"
)

// storeWith holds, in root, what no client could write.
func storeWith(t *testing.T, writes ...func(*storage.Txn) error) *storage.Store {
	t.Helper()
	index := directory.New()
	index.Serve(apiset.New())
	data, err := storage.Open(t.Context(), testetcd.Start(t), storage.Options{Index: index.Index()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(data.Close)
	for _, write := range writes {
		if _, err := data.Do(t.Context(), write); err != nil {
			t.Fatal(err)
		}
	}
	return data
}

func bindingOf(role, user string) func(*storage.Txn) error {
	return func(txn *storage.Txn) error {
		return storage.ClusterRoleBindings.Put(txn, tenancy.Root, &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: user}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
		})
	}
}

func expectAdmins(t *testing.T, data *storage.Store, want map[string]bool) {
	t.Helper()
	compiled, _, err := compile(data.Snapshot(), tenancy.Root)
	if err != nil {
		t.Fatal(err)
	}
	for user, want := range want {
		if got := compiled.allows(identity{names: []string{user}}, authorizer.AttributesRecord{Verb: "get", Resource: "secrets", ResourceRequest: true}); got != want {
			t.Errorf("%s may read Secrets: %v, want %v", user, got, want)
		}
	}
}

func TestAnUnreadableObjectVoidsNoOtherGrant(t *testing.T) {
	writes := []func(*storage.Txn) error{bindingOf("cluster-admin", "alice"), bindingOf("broken", "bob")}
	for _, key := range []string{
		storage.ClusterRoles.Key(tenancy.Root, "", "broken"), storage.ClusterRoleBindings.Key(tenancy.Root, "", "broken"), storage.RoleBindings.Key(tenancy.Root, "default", "broken"),
	} {
		writes = append(writes, func(txn *storage.Txn) error { return txn.Put(key, []byte("\xff"), 0) })
	}
	expectAdmins(t, storeWith(t, writes...), map[string]bool{"alice": true, "bob": false})
}

func TestAggregationEndsAfterItsSteps(t *testing.T) {
	slow := metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "a", Operator: metav1.LabelSelectorOpIn, Values: make([]string, 600_000)}}}
	greedy := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "greedy"}, AggregationRule: &rbacv1.AggregationRule{ClusterRoleSelectors: []metav1.LabelSelector{slow, {}}}}
	var writes []func(*storage.Txn) error
	for i := range 30 {
		writes = append(writes, func(txn *storage.Txn) error {
			return storage.ClusterRoles.Put(txn, tenancy.Root, role(fmt.Sprint(i), ""))
		})
	}
	data := storeWith(t, slices.Concat(writes, []func(*storage.Txn) error{
		func(txn *storage.Txn) error { return storage.ClusterRoles.Put(txn, tenancy.Root, greedy) }, bindingOf("greedy", "alice"), bindingOf("cluster-admin", "bob"),
	})...)
	expectAdmins(t, data, map[string]bool{"alice": false, "bob": true})
	index := directory.New()
	index.Follow(data)
	if _, _, err := New(index).RoleRules(tenancy.Root, "", rbacv1.RoleRef{Kind: "ClusterRole", Name: "greedy"}); !errors.Is(err, errTooManySteps) {
		t.Errorf("a check of escalation gets %v, and would see too few rules", err)
	}
}
