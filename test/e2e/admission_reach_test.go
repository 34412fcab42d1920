package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

// Where rules apply beyond a client's writes in their own workspace, and the flags that end that.

const (
	reachDeny    = "validationActions: [Deny]"
	reachDeletes = `{operations: [DELETE], apiGroups: [""], apiVersions: [v1], resources: [configmaps]}`
	reachConnect = `{operations: [CONNECT], apiGroups: [""], apiVersions: [v1], resources: [services/proxy], resourceNames: [web]}`
	reachProtect = `validations: [{expression: "oldObject.metadata.name != 'precious'"}]`
	reachNoRed   = `validations: [{expression: "object.?spec.?colour.orValue('') != 'red'", message: "the provider has no red"}]`
)

// reachOrphans deletes the owner of the ConfigMaps precious and plain, and waits for the second to go.
func reachOrphans(t *testing.T, at *testserver.Workspace) {
	t.Helper()
	owner := at.CreateConfigMap(t, "owner")
	reference := fmt.Sprintf("ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: owner, uid: %s}]", at.Get(t, owner).Field(t, "metadata", "uid"))
	for _, name := range []string{"precious", "plain"} {
		at.Create(t, testserver.ConfigMapsPath, admissionConfigMap("name: "+name+", "+reference, ""))
	}
	at.Do(t, http.MethodDelete, owner, nil).Expect(t, http.StatusOK)
	at.Await(t, testserver.ConfigMapsPath+"/plain", http.StatusNotFound)
}

func TestAProvidersPoliciesApplyToItsKindsInConsumers(t *testing.T) {
	t.Parallel()
	m := newWidgetMarket(t)
	consumer, stranger := m.consumer(t, "consumer"), m.NewWorkspace(t, "stranger")
	stranger.Create(t, marketCRDs, marketWidget.crd())
	admissionPolicy(t, m.Workspace, "colours", admissionRule("market.dev", "v1", "widgets"), reachNoRed, reachDeny)
	admissionPolicy(t, m.Workspace, "no-maps", admissionConfigMaps, `validations: [{expression: "false"}]`, reachDeny)

	for _, client := range []*testserver.Client{consumer.Client, m.view(consumer.ID)} {
		apiRefused(t, client.Do(t, http.MethodPost, marketWidgets, marketWidget.object("a", "red")), http.StatusUnprocessableEntity, "the provider has no red")
	}
	admissionPolicy(t, m.Workspace, "curious", admissionRule("market.dev", "v1", "widgets"),
		`validations: [{expression: "!has(namespaceObject.metadata.annotations) && size(namespaceObject.metadata.labels) == 1"}]`, reachDeny)
	consumer.Create(t, marketWidgets, marketWidget.object("a", "blue"))
	consumer.CreateConfigMap(t, "its-own")
	stranger.Create(t, marketWidgets, marketWidget.object("a", "red"))
}

func TestAProvidersPolicyDoesNotHoldAConsumerThatLeaves(t *testing.T) {
	t.Parallel()
	m := newWidgetMarket(t)
	consumer := m.consumer(t, "consumer")
	consumer.Create(t, marketWidgets, marketObject("market.dev/v1", "Widget", "held, finalizers: [market.dev/hold]", "colour: blue"))
	admissionPolicy(t, m.Workspace, "frozen", `{operations: ["*"], apiGroups: [market.dev], apiVersions: ["*"], resources: ["*"]}`, `validations: [{expression: "false"}]`, reachDeny)
	const release = `{"metadata":{"finalizers":null}}`
	consumer.Do(t, http.MethodPatch, marketWidgets+"/held", release).Expect(t, http.StatusUnprocessableEntity)

	consumer.Do(t, http.MethodDelete, marketBindings+"/widgets", nil).Expect(t, http.StatusOK)
	consumer.Do(t, http.MethodPatch, marketWidgets+"/held", release).Expect(t, http.StatusOK)
	consumer.Await(t, marketBindings+"/widgets", http.StatusNotFound)
}

func TestAPolicyProtectsAnObjectFromTheCollector(t *testing.T) {
	t.Parallel()
	const precious = testserver.ConfigMapsPath + "/precious"
	parent := shared.Server(t).NewTenant(t)
	kept, doomed := parent.NewWorkspace(t, "kept"), parent.NewWorkspace(t, "doomed")
	for _, at := range []*testserver.Workspace{kept, doomed} {
		admissionPolicy(t, at, "protect", reachDeletes, reachProtect, reachDeny)
		reachOrphans(t, at)
	}
	const workspace = "/apis/tenancy.kcp.io/v1alpha1/workspaces/doomed"
	parent.Do(t, http.MethodDelete, workspace, nil).Expect(t, http.StatusOK)
	parent.Await(t, workspace, http.StatusNotFound)

	kept.Get(t, precious).Expect(t, http.StatusOK)
	kept.Do(t, http.MethodDelete, admissionPath("ValidatingAdmissionPolicyBinding")+"/protect", nil).Expect(t, http.StatusOK)
	kept.Await(t, precious, http.StatusNotFound)
}

func TestAPolicyOnConnectSeesEverySpellingOfAPath(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	proxyBackend(t, home, proxyEcho)
	admissionPolicy(t, home, "no-admin", reachConnect, `validations: [{expression: "!object.?path.orValue('').startsWith('/admin')", reason: Forbidden}]`, reachDeny)
	proxySaw(t, home.Get(t, proxyURL+"/public"))
	for _, path := range []string{proxyURL + "/admin", proxyURL + "/%61dmin", proxyURL + "//admin", proxyOlderURL + "/admin/x", proxyServicesPath + "/http:web:main/proxy/admin"} {
		apiRefused(t, home.Get(t, path), http.StatusForbidden, "no-admin")
	}
}

func TestFlagsKeepRulesWhereTheyAppliedBefore(t *testing.T) {
	t.Parallel()
	running := testserver.Start(t, testserver.WithOptions(func(o *server.Options) {
		o.AdmissionSkipProviderPolicies, o.AdmissionSkipCollector, o.AdmissionSkipProxy, o.EgressAllow = true, true, true, []string{"127.0.0.1/32"}
	}))
	m := newMarket(t, running.NewTenant(t), "widgets", marketWidget)
	admissionPolicy(t, m.Workspace, "colours", admissionRule("market.dev", "v1", "widgets"), reachNoRed, reachDeny)
	home := m.consumer(t, "consumer")
	home.Create(t, marketWidgets, marketWidget.object("a", "red"))

	admissionPolicy(t, home, "protect", reachDeletes, reachProtect, reachDeny)
	reachOrphans(t, home)
	home.Await(t, testserver.ConfigMapsPath+"/precious", http.StatusNotFound)

	admissionPolicy(t, home, "closed", reachConnect, `validations: [{expression: "false"}]`, reachDeny)
	proxyBackend(t, home, proxyEcho)
	proxySaw(t, home.Get(t, proxyURL+"/"))
}

func TestRulesSeeDefaults(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	admissionPolicy(t, home, "named", admissionRule("", "v1", "namespaces"),
		`validations: [{expression: "object.metadata.labels['kubernetes.io/metadata.name'] == object.metadata.name"}]`, reachDeny)
	admissionPolicy(t, home, "short", admissionRule("", "v1", "serviceaccounts/token"), `validations: [{expression: "object.spec.expirationSeconds <= 3600"}]`, reachDeny)
	admissionNamespace(t, home, "plain", "")
	saCreateRobot(t, home)
	saToken(t, home, "")
	home.Do(t, http.MethodPost, saAccounts+"/robot/token", `{"spec":{"expirationSeconds":7200}}`).Expect(t, http.StatusUnprocessableEntity)
}
