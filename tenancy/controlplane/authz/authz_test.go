package authz

import (
	"errors"
	"strings"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

type change = func(*storage.Txn) error

func newAuthorizer(t *testing.T, changes ...change) *Authorizer {
	t.Helper()
	data, index := storeWith(t, changes...), directory.New()
	index.Follow(data)
	return New(index)
}

func workspace(id logicalcluster.Name, requiredGroups string, deleted *metav1.Time) change {
	return func(txn *storage.Txn) error {
		return storage.LogicalClusters.Put(txn, id, &corev1alpha1.LogicalCluster{ObjectMeta: metav1.ObjectMeta{
			Name: corev1alpha1.LogicalClusterName, DeletionTimestamp: deleted,
			Annotations: map[string]string{tenancy.PathAnnotation: id.String(), tenancy.RequiredGroupsAnnotation: requiredGroups},
		}})
	}
}

// give binds a ClusterRole in a namespace, or everywhere if that is empty. It defines the role if there are rules.
func give(id logicalcluster.Name, namespace, kind, name, roleName string, rules ...rbacv1.PolicyRule) change {
	return func(txn *storage.Txn) (err error) {
		if len(rules) > 0 {
			err = storage.ClusterRoles.Put(txn, id, role(roleName, "", rules...))
		}
		meta, reference := metav1.ObjectMeta{Namespace: namespace, Name: name}, rbacv1.RoleRef{Kind: "ClusterRole", Name: roleName}
		subjects := []rbacv1.Subject{{Kind: kind, Name: name}}
		if namespace != "" {
			return errors.Join(err, storage.RoleBindings.Put(txn, id, &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: reference, Subjects: subjects}))
		}
		return errors.Join(err, storage.ClusterRoleBindings.Put(txn, id, &rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: reference, Subjects: subjects}))
	}
}

func TestWhomBindingsLetIn(t *testing.T) {
	a := newAuthorizer(t, workspace(tenancy.Root, "", nil), workspace("farm", "", nil), workspace("shop", "", nil), workspace("club", "members", nil),
		give("farm", "", rbacv1.UserKind, "ann", "cluster-admin"), give("club", "", rbacv1.UserKind, "ann", "cluster-admin"),
		give("farm", "", rbacv1.GroupKind, "staff", "system:kcp:workspace:access"),
		give("farm", "default", rbacv1.UserKind, "ben", "admin"), give("farm", "other", rbacv1.UserKind, "cat", "cluster-admin"),
		give("farm", "default", rbacv1.UserKind, "dan", "view"),
		give("farm", "default", rbacv1.ServiceAccountKind, "robot", "edit"),
		give("shop", "", rbacv1.UserKind, robotGlobal, "cluster-admin"))
	for _, tc := range []struct {
		name          string
		caller        user.Info
		in            logicalcluster.Name
		enters, reads bool
	}{
		{"a stranger", person("eve"), "farm", false, false},
		{"a stranger in root", person("eve"), tenancy.Root, true, false},
		{"a server admin", person("eve", AdminGroup), "club", true, true},
		{"its admin", person("ann"), "farm", true, true},
		{"another's admin", person("ann"), "shop", false, false},
		{"no workspace", person("ann"), "gone", false, false},
		{"its admin, confined to it", confined(person("ann"), "farm"), "farm", true, true},
		{"its admin, confined to another", confined(person("ann"), "shop"), "farm", false, false},
		{"without the required group", person("ann"), "club", false, true},
		{"with the required group", person("ann", "members"), "club", true, true},
		{"with only the required group", person("eve", "members"), "club", false, false},
		{"by a group", person("eve", "staff"), "farm", true, false},
		{"a user named as a group", person("staff"), "farm", false, false},
		{"a group named as a user", person("eve", "ann"), "farm", false, false},
		{"by a role that aggregates twice", person("ben"), "farm", false, true},
		{"in another namespace", person("cat"), "farm", false, false},
		{"by a lesser role", person("dan"), "farm", false, false},
		{"its account", robot("farm"), "farm", true, true},
		{"its account, without the required group", robot("club"), "club", true, false},
		{"a namesake of its account", robot("shop"), "farm", false, false},
		{"an account by its global name", robot("farm"), "shop", true, true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			enters := decided(t)(a.CanAccess(a.directory.Cluster(tc.in), tc.caller))
			reads := decided(t)(a.Allows(tc.in, authorizer.AttributesRecord{User: tc.caller, Verb: "get", Namespace: "default", Resource: "secrets", ResourceRequest: true}))
			if enters != tc.enters || reads != tc.reads {
				t.Errorf("may enter: %v, has the right to Secrets: %v; want %v and %v", enters, reads, tc.enters, tc.reads)
			}
		})
	}
	t.Run("a revoked grant", func(t *testing.T) {
		data, index := storeWith(t, workspace("farm", "", nil), give("farm", "", rbacv1.UserKind, "ann", "cluster-admin")), directory.New()
		index.Follow(data)
		a := New(index)
		before := decided(t)(a.CanAccess(a.directory.Cluster("farm"), person("ann")))
		if _, err := data.Do(t.Context(), give("farm", "", rbacv1.UserKind, "ann", "view")); err != nil {
			t.Fatal(err)
		}
		if after := decided(t)(a.CanAccess(a.directory.Cluster("farm"), person("ann"))); !before || after {
			t.Errorf("may enter before: %v, and after: %v", before, after)
		}
	})
}

// decided returns a function that takes a decision, and ends the test if there is none.
func decided(t *testing.T) func(bool, error) bool {
	return func(answer bool, err error) bool {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return answer
	}
}

// exportCows offers cows in the workspace farm, under a maximal permission policy.
func exportCows(txn *storage.Txn) error {
	export := &apisv1alpha2.APIExport{ObjectMeta: metav1.ObjectMeta{Name: "cows"}}
	export.Spec.MaximalPermissionPolicy = &apisv1alpha2.MaximalPermissionPolicy{Local: &apisv1alpha2.LocalAPIExportPolicy{}}
	return errors.Join(storage.Exports.Put(txn, "farm", export),
		txn.Put(kcpapi.SchemaCopies+"cows", []byte(`{"metadata": {"name": "cows"}, "spec": {"group": "farm.dev", "names": {"plural": "cows"}}}`), 0))
}

func consumer(id logicalcluster.Name, export string, workspaceDeleted, bindingDeleted *metav1.Time) change {
	return func(txn *storage.Txn) error {
		binding := &apisv1alpha2.APIBinding{ObjectMeta: metav1.ObjectMeta{Name: "cows", DeletionTimestamp: bindingDeleted}}
		binding.Spec.Reference.Export, binding.Status.APIExportClusterName = &apisv1alpha2.ExportBindingReference{Name: export}, "farm"
		binding.Status.BoundResources = []apisv1alpha2.BoundAPIResource{{Group: "farm.dev", Resource: "cows", Schema: apisv1alpha2.BoundAPIResourceSchema{UID: "cows"}}}
		closing := storage.NewNamespace("closing")
		storage.MarkDeleted(closing)
		return errors.Join(workspace(id, "", workspaceDeleted)(txn), storage.Bindings.Put(txn, id, binding), give(id, "", rbacv1.UserKind, "ann", "cluster-admin")(txn),
			storage.Namespaces.Put(txn, id, closing))
	}
}

func TestAProvidersMaximumHoldsUntilItsConsumerLeaves(t *testing.T) {
	now := new(metav1.Now())
	a := newAuthorizer(t, workspace("farm", "", nil), exportCows,
		give("farm", "", rbacv1.GroupKind, bindingPrefix+signedIn, "watcher", rule("watch", "farm.dev", "cows")),
		give("farm", "", rbacv1.UserKind, bindingPrefix+"ann", "breeder", rule("create", "farm.dev", "cows")),
		give("farm", "", rbacv1.UserKind, "ann", "cluster-admin"),
		consumer("staying", "cows", nil, nil), consumer("deleted", "cows", now, nil), consumer("unbinding", "cows", nil, now), consumer("orphan", "gone", nil, nil),
		func(txn *storage.Txn) error {
			return storage.Namespaces.Put(txn, "staying", storage.NewNamespace("open"))
		})
	const maximum, own = `maximal permission policy of APIExport "cows"`, `User "eve" cannot watch`
	ann := person("ann")
	for _, tc := range []struct {
		name                      string
		caller                    user.Info
		in                        logicalcluster.Name
		verb, resource, namespace string
		providersHold             bool
		refusal                   string
	}{
		{"granted to a group", ann, "staying", "watch", "cows", "open", false, ""},
		{"granted to a user", ann, "staying", "create", "cows", "open", false, ""},
		{"granted to a user whom a tenant impersonates", confined(person("ann"), "staying"), "staying", "create", "cows", "open", false, maximum},
		{"granted by the provider alone", person("eve"), "staying", "watch", "cows", "open", false, own},
		{"granted without the prefix", ann, "staying", "patch", "cows", "open", false, maximum},
		{"a server admin", person("eve", AdminGroup), "staying", "patch", "cows", "open", false, ""},
		{"a resource that is not bound", ann, "staying", "patch", "hens", "open", false, ""},
		{"an export that is gone", ann, "orphan", "patch", "cows", "open", false, ""},
		{"leaving with the workspace", ann, "deleted", "patch", "cows", "open", false, ""},
		{"leaving with the binding", ann, "unbinding", "list", "cows", "", false, ""},
		{"leaving with the namespace", ann, "staying", "update", "cows", "closing", false, ""},
		{"all namespaces while one leaves", ann, "staying", "list", "cows", "", false, maximum},
		{"a verb that leaving does not need", ann, "unbinding", "delete", "cows", "open", false, maximum},
		{"a subresource while leaving", ann, "unbinding", "patch", "cows/status", "open", false, maximum},
		{"leaving where providers hold", ann, "deleted", "patch", "cows", "open", true, maximum},
	} {
		t.Run(tc.name, func(t *testing.T) {
			a.ProvidersHold = tc.providersHold
			resource, subresource, _ := strings.Cut(tc.resource, "/")
			err := a.Authorize(a.directory.Cluster(tc.in), authorizer.AttributesRecord{
				User: tc.caller, Verb: tc.verb, APIGroup: "farm.dev", Resource: resource, Subresource: subresource, Namespace: tc.namespace, ResourceRequest: true,
			})
			if tc.refusal == "" && err != nil || tc.refusal != "" && (!apierrors.IsForbidden(err) || !strings.Contains(err.Error(), tc.refusal)) {
				t.Errorf("got %v, want the refusal %q", err, tc.refusal)
			}
		})
	}
}

func TestWhoMayBindAnExport(t *testing.T) {
	a := newAuthorizer(t, workspace("farm", "", nil), workspace("shop", "", nil), exportCows,
		give("farm", "", rbacv1.UserKind, "ann", "binder", rule("bind", "apis.kcp.io", "apiexports")))
	for _, tc := range []struct {
		name         string
		caller       user.Info
		from         logicalcluster.Name
		path, export string
		want         logicalcluster.Name
		refused      bool
	}{
		{"with the verb", person("ann"), "shop", "farm", "cows", "farm", false},
		{"without the verb", person("eve"), "shop", "farm", "cows", "", true},
		{"a missing export elsewhere", person("ann"), "shop", "farm", "hens", "", true},
		{"a missing export here", person("ann"), "farm", "", "hens", "farm", false},
		{"a missing workspace", person("ann"), "shop", "gone", "cows", "", true},
		{"a missing export, as a server admin", person("eve", AdminGroup), "shop", "farm", "hens", "farm", false},
		{"a missing workspace, as a server admin", person("eve", AdminGroup), "shop", "gone", "cows", "", false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got, err := a.CheckBind(request.WithUser(tenancy.WithCluster(t.Context(), tc.from), tc.caller), tc.path, tc.export)
			if got != tc.want || (err != nil) != tc.refused || apierrors.IsForbidden(err) != tc.refused {
				t.Errorf("got %q and %v, want %q and refused: %v", got, err, tc.want, tc.refused)
			}
		})
	}
}
