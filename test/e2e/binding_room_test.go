package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"

	"github.com/warren-gateway/warren/test/testserver"
)

// roomList numbers copies of a format, and joins them with commas.
func roomList(count int, format string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(items, ",")
}

func TestWhatIsCopiedIntoOtherWorkspacesHasLimits(t *testing.T) {
	t.Parallel()
	org := shared.Server(t).NewTenant(t)
	export := func(metadata, spec string) testserver.YAML {
		return marketObject("apis.kcp.io/v1alpha2", "APIExport", "big"+metadata, spec)
	}
	claims := func(count int) string {
		return "permissionClaims: [" + roomList(count, "{resource: r%d, verbs: [get]}") + "]"
	}
	resources := func(count int) string {
		return "resources: [" + roomList(count, "{name: r%d, group: a.dev, schema: v1.r%[1]d.a.dev}") + "]"
	}
	typed := func(format, item string) func(int) testserver.YAML {
		return func(n int) testserver.YAML {
			return marketObject("tenancy.kcp.io/v1alpha1", "WorkspaceType", "big", fmt.Sprintf(format, roomList(n, item)))
		}
	}
	for _, tc := range []struct {
		field, collection string
		most              int
		object            func(int) testserver.YAML
	}{
		{"spec.resources", accessExports, 1000, func(n int) testserver.YAML { return export("", resources(n)) }},
		{"spec.permissionClaims", accessExports, 200, func(n int) testserver.YAML { return export("", claims(n)) }},
		{"verbs", accessExports, 32, func(n int) testserver.YAML {
			return export("", "permissionClaims: [{resource: secrets, verbs: ["+roomList(n, "v%d")+"]}]")
		}},
		{"65536 bytes", accessExports, 63, func(n int) testserver.YAML {
			return export("", "permissionClaims: [{resource: secrets, verbs: ["+strings.Repeat("v", n<<10)+"]}]")
		}},
		{"defaultSelector", accessExports, 256, func(n int) testserver.YAML {
			return export("", "permissionClaims: [{resource: secrets, verbs: [get], defaultSelector: {matchLabels: {"+roomList(n, "l%d: v")+"}}}]")
		}},
		{"extra.apis.kcp.io", accessExports, 31, func(n int) testserver.YAML {
			return export(", annotations: {extra.apis.kcp.io/a: "+strings.Repeat("x", n<<10)+"}", "")
		}},
		{"spec.permissionClaims", accessBindings, 400, func(n int) testserver.YAML {
			return accessBinding(org.Path, "big", roomList(n, claimAnswer("resource: r%d", claimAll)))
		}},
		{"spec.extend.with", accessTypes, 100, typed("extend: {with: [%s]}", "{name: t%d}")},
		{"spec.defaultAPIBindings", accessTypes, 100, typed("defaultAPIBindings: [%s]", "{export: e%d}")},
		{"spec.additionalWorkspaceLabels", accessTypes, 100, typed("additionalWorkspaceLabels: {%s}", "l%d: v")},
		{"spec.limitAllowedChildren", accessTypes, 100, typed("limitAllowedChildren: {types: [%s]}", "{name: t%d}")},
		{"spec.limitAllowedParents", accessTypes, 100, typed("limitAllowedParents: {types: [%s]}", "{name: t%d}")},
	} {
		org.Create(t, tc.collection+"?dryRun=All", tc.object(tc.most))
		apiRefused(t, org.Do(t, http.MethodPost, tc.collection+"?dryRun=All", tc.object(tc.most+1)), http.StatusUnprocessableEntity, tc.field)
	}

	typesDefine(t, org.Client, "t0", "extend: {with: [{path: root, name: universal}]}")
	for i := 1; i < 100; i++ {
		typesDefine(t, org.Client, fmt.Sprint("t", i), fmt.Sprintf("extend: {with: [{name: t%d}]}", i-1))
	}
	reuseTry(t, org.Client, "type: {name: t98}").Expect(t, http.StatusCreated)
	apiRefused(t, reuseTry(t, org.Client, "type: {name: t99}"), http.StatusForbidden, "at most 100 types")
}

func TestAProviderLeavesAConsumerRoomToWriteItsBinding(t *testing.T) {
	t.Parallel()
	const binding = accessBindings + "/wildwest"
	r, view := newClaimRanch(t, claimAll, "resource: secrets")
	accessPatch(t, r.consumer.Client, binding, "metadata: {annotations: {own: "+strings.Repeat("x", 240<<10)+"}}").Expect(t, http.StatusOK)
	accessPatch(t, r.provider.Client, accessExports+"/wildwest", "metadata: {annotations: {extra.apis.kcp.io/a: "+strings.Repeat("x", 30<<10)+"}}").Expect(t, http.StatusOK)
	accessPatch(t, r.consumer.Client, binding, "metadata: {labels: {after: it}}").Expect(t, http.StatusOK)
	claimReplace(t, r.consumer, accessBindings)
	view.Get(t, accessSecrets).Expect(t, http.StatusForbidden)
	accessCondition(t, r.consumer.Client, binding, "BindingUpToDate", "False/TooLarge")

	// Nor does the binding as a whole grow past half of what can be stored.
	finalizers := roomList(2500, strings.Repeat("long.", 30)+"dev/f%d")
	accessPatch(t, r.consumer.Client, binding, "metadata: {annotations: {own: null}, finalizers: ["+finalizers+"]}").Expect(t, http.StatusOK)
	claimReplace(t, r.provider, accessExports, roomList(200, "{resource: r%d, verbs: [get]}"))
	var after apisv1alpha2.APIBinding
	accessPatch(t, r.consumer.Client, binding, "metadata: {labels: {after: all}}").Expect(t, http.StatusOK).Into(t, &after)
	apiEqual(t, "the number of the export's claims in the binding", len(after.Status.ExportPermissionClaims), 1)
}

func TestATypeNeverAcceptsAWithdrawnClaimAgain(t *testing.T) {
	t.Parallel()
	const secrets, maps, events = "{resource: secrets, verbs: [list]}", "{resource: configmaps, verbs: [list]}", "{resource: events, verbs: [list]}"
	org := accessProvider(t, shared.Server(t), "permissionClaims: ["+secrets+","+maps+","+events+"]")
	typesDefine(t, org.Client, "kept", "extend: {with: [{name: universal, path: root}]}, defaultAPIBindings: [{export: wildwest}], defaultAPIBindingLifecycle: Maintain")
	typesMake(t, org.Client, "kept", "kept").Expect(t, http.StatusCreated)
	child, view := typesChild(org.Client, "kept"), ranch{provider: org}.view(org.Path+":kept")
	binding := accessBindings + "/" + typesAwaitBindings(t, child, "wildwest-.{5}")
	accessPatch(t, child, binding, "spec: {permissionClaims: [{resource: configmaps, verbs: [list], state: Rejected, selector: {matchAll: true}}]}").Expect(t, http.StatusOK)

	// Once a new claim is accepted, the type has had its say on the others.
	check := func(marker string) {
		t.Helper()
		claimReplace(t, org, accessExports, secrets, "{resource: configmaps, identityHash: other, verbs: [list]}",
			"{group: events.k8s.io, resource: events, verbs: [list]}", "{resource: "+marker+", verbs: [list]}")
		view.Await(t, "/api/v1/"+marker, http.StatusOK)
		for _, resource := range []string{"secrets", "configmaps", "events"} {
			view.Get(t, "/api/v1/"+resource).Expect(t, http.StatusForbidden)
		}
	}
	check("services")
	accessDelete(t, child, binding)
	check("serviceaccounts")
	accessPatch(t, child, binding, "spec: {permissionClaims: ["+claimAnswer("resource: secrets", claimAll)+"]}").Expect(t, http.StatusOK)
	view.Get(t, accessSecrets).Expect(t, http.StatusOK)
}

func TestAConsumerOfAnEarlierIdentityHoldsNoSchema(t *testing.T) {
	t.Parallel()
	m := newWidgetMarket(t)
	m.consumer(t, "consumer")
	accessDelete(t, m.Client, marketExports+"/widgets")
	m.Create(t, marketSecrets, marketSecret("identity", testserver.UniqueName("key")))
	m.Create(t, marketExports, marketObject("apis.kcp.io/v1alpha2", "APIExport", "widgets", exportGivenIdentity))
	other := marketKind{plural: "widgets", kind: "Gadget", scope: "Cluster"}
	m.Create(t, marketSchemas, testserver.YAML(strings.Replace(string(other.schema("apis.kcp.io/v1alpha1")), "v1.widgets", "v2.widgets", 1)))
	accessPatch(t, m.Client, marketExports+"/widgets", "spec: {resources: [{group: market.dev, name: widgets, schema: v2.widgets.market.dev}]}").Expect(t, http.StatusOK)
}
