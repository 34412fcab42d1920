package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	quotaWholeWorkspace = `annotations: {experimental.quota.kcp.io/cluster-scoped: "true"}`
	quotaExceeded       = "exceeded quota: "
)

func quotaOf(hard string) lifeKind {
	return lifeKind{"v1", "ResourceQuota", "/api/v1/namespaces/default/resourcequotas", "spec: {hard: {" + hard + "}}"}
}

func quotaAwaitUsed(t *testing.T, quota lifeObject, name, want string) {
	t.Helper()
	quota.await(t, "has used "+want, func(current *unstructured.Unstructured) bool {
		used, _, _ := unstructured.NestedString(current.Object, "status", "used", name)
		return used == want
	})
}

func TestQuotaCountsEveryKindByEveryName(t *testing.T) {
	t.Parallel()
	server := shared.Server(t)
	provider := lifeProvider(t, server.Client)
	events := lifeKind{"v1", "Event", "/api/v1/namespaces/default/events", "involvedObject: {kind: Secret, namespace: default, name: some}"}
	for name, kind := range map[string]lifeKind{
		"configmaps":                  lifeConfigMaps,
		"secrets":                     lifeSecrets,
		"count/secrets":               lifeSecrets,
		"services":                    {"v1", "Service", "/api/v1/namespaces/default/services", "spec: {ports: [{port: 80}]}"},
		"count/events.events.k8s.io":  events,
		"count/widgets.example.org":   lifeWidgets,
		"count/databases.example.com": lifeDatabases,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			home := server.NewTenant(t).Client
			quota := quotaOf(name+": 2").create(t, home, "few")
			lifeCRDs.create(t, home, lifeWidgetCRD) // after the quota that names it
			lifeBindings(provider).create(t, home, "databases")

			first := kind.create(t, home, "first")
			home.Create(t, kind.path+"?dryRun=All", kind.manifest("tried"))
			kind.create(t, home, "second")
			kind.refuse(t, home, quotaExceeded+"few")
			home.Do(t, http.MethodPatch, kind.path+"/applied?fieldManager=test", kind.manifest("applied")).Expect(t, http.StatusForbidden)
			first.patch(t, "labels: {still: editable}")
			quotaAwaitUsed(t, quota, name, "2")

			first.delete(t)
			kind.create(t, home, "third").delete(t) // the room is there at once
			quotaAwaitUsed(t, quota, name, "1")
		})
	}
}

func TestQuotaBindsOnlyItsNamespaceAndOnlyWhileItLasts(t *testing.T) {
	t.Parallel()
	server := shared.Server(t)
	home := server.NewTenant(t).Client
	lifeNamespaces.create(t, home, "other")
	lifeConfigMaps.create(t, home, "first")
	lifeConfigMaps.create(t, home, "second")
	quota := quotaOf("configmaps: 1").create(t, home, "few")
	if table := home.WithHeader("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").Get(t, quota.path); !strings.Contains(string(table.Body), "configmaps: 2/1") {
		t.Errorf("want the earlier objects counted at once, but %v", table)
	}
	home.Do(t, http.MethodPatch, quota.path+"/status", `{"status": {"used": {"configmaps": "0"}, "hard": {"configmaps": "9"}}}`).Expect(t, http.StatusOK)
	lifeConfigMaps.refuse(t, home, quotaExceeded)
	quotaAwaitUsed(t, quota, "configmaps", "2")

	lifeSecrets.create(t, home, "free")
	lifeConfigMaps.in("other").create(t, home, "free")
	lifeConfigMaps.create(t, server.NewTenant(t).Client, "free")

	home.Do(t, http.MethodPatch, quota.path, `{"spec": {"hard": {"configmaps": "3"}}}`).Expect(t, http.StatusOK)
	lifeConfigMaps.create(t, home, "third")
	lifeConfigMaps.refuse(t, home, quotaExceeded)
	quota.delete(t)
	lifeConfigMaps.create(t, home, "fourth")
}

func TestQuotaIsExactUnderConcurrentCreates(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t).Client
	lifeNamespaces.create(t, home, "other")
	whole := quotaOf("configmaps: 17").create(t, home, "whole", quotaWholeWorkspace)
	quotaOf("count/configmaps: 5").in("other").create(t, home, "part")

	typed := home.Typed(t)
	created := map[string]*atomic.Int32{"default": {}, "other": {}}
	var creators sync.WaitGroup
	for namespace, count := range created {
		for i := range 30 {
			creators.Go(func() {
				_, err := typed.CoreV1().ConfigMaps(namespace).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(i)}}, metav1.CreateOptions{})
				if err == nil {
					count.Add(1)
				} else if !apierrors.IsForbidden(err) {
					t.Error(err)
				}
			})
		}
	}
	creators.Wait()
	if here, there := created["default"].Load(), created["other"].Load(); here+there != 17 || there > 5 {
		t.Errorf("created %d and %d, want 17 in all and at most 5 of the latter", here, there)
	}
	quotaAwaitUsed(t, whole, "configmaps", "17")
}

func TestQuotaLimitsClusterScopedKinds(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	lifeNamespaces.create(t, home.Client, "admin")
	const name = "count/workspaces.tenancy.kcp.io"
	quotaOf(name+": 0").create(t, home.Client, "unannotated")
	quota := quotaOf(name+": 1, count/apiexports.apis.kcp.io: 0").in("admin").create(t, home.Client, "children", quotaWholeWorkspace)

	child := home.NewWorkspace(t, "only")
	lifeWorkspaces.refuse(t, home.Client, quotaExceeded+"children")
	quotaAwaitUsed(t, quota, name, "1")
	child.NewWorkspace(t, "grandchild")

	for _, version := range []string{"apis.kcp.io/v1alpha2", "apis.kcp.io/v1alpha1", "apis.kcp.dev/v1alpha1"} {
		lifeKind{version, "APIExport", "/apis/" + version + "/apiexports", ""}.refuse(t, home.Client, quotaExceeded)
	}
}

func TestQuotaBindsAProvider(t *testing.T) {
	t.Parallel()
	server := shared.Server(t)
	provider, home := lifeProvider(t, server.Client), server.NewTenant(t)
	lifeBindings(provider).create(t, home.Client, "databases")
	quotaOf("count/databases.example.com: 1").create(t, home.Client, "few")
	lifeDatabases.create(t, lifeView(provider, home), "first")
	lifeDatabases.refuse(t, lifeView(provider, home), quotaExceeded)
	lifeDatabases.refuse(t, home.Client, quotaExceeded)
}

func TestQuotaOnServiceAccountsLeavesTheirTokensAlone(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t).Client
	account := lifeKind{"v1", "ServiceAccount", "/api/v1/namespaces/default/serviceaccounts", ""}.create(t, home, "robot")
	quotaOf("count/serviceaccounts: 0").create(t, home, "none")
	for _, query := range []string{"", "?dryRun=All"} {
		home.Create(t, account.path+"/token"+query, `{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest"}`)
	}
}

func TestQuotaIsValidated(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t).Client
	quotas := quotaOf("")
	for spec, complaint := range map[string]string{
		"hard: {secrets: -1}":  "negative",
		"hard: {secrets: 1.5}": "integer",
		"hard: {widgets: 1}":   "count/<resource>.<group>",
		"hard: {count/a/b: 1}": "spec.hard[count/a/b]",
		"scopes: [Everything]": "spec.scopes[0]",
		"scopeSelector: {matchExpressions: [{scopeName: Some, operator: Exists}]}": "scopeName",
	} {
		answer := home.Do(t, http.MethodPost, quotas.path, quotas.with("spec: {"+spec+"}").manifest("bad")).Expect(t, http.StatusUnprocessableEntity)
		if !strings.Contains(answer.Status(t).Message, complaint) {
			t.Errorf("want a complaint about %q, but %v", complaint, answer)
		}
	}
	for spec, warning := range map[string]string{
		"hard: {secrets: 1k}":                   "",
		"hard: {requests.cpu: 500m}":            "only counts",
		"hard: {count/widgets: 1}":              "serves no widgets",
		"hard: {count/namespaces: 1}":           "cluster-scoped",
		"hard: {pods: 1}, scopes: [BestEffort]": "scopes",
	} {
		answer := home.Create(t, quotas.path, quotas.with("spec: {"+spec+"}").manifest(testserver.UniqueName("odd")))
		if got := answer.Header.Get("Warning"); !strings.Contains(got, warning) || warning == "" && got != "" {
			t.Errorf("%s: the warning is %q, want %q", spec, got, warning)
		}
	}
}
