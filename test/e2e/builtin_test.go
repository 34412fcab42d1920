package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	builtinNamespaces          = "/api/v1/namespaces"
	builtinSecrets             = "/api/v1/namespaces/default/secrets"
	builtinAccounts            = "/api/v1/namespaces/default/serviceaccounts"
	builtinCoreEvents          = "/api/v1/namespaces/default/events"
	builtinEvents              = "/apis/events.k8s.io/v1/namespaces/default/events"
	builtinLeases              = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
	builtinRoles               = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles"
	builtinRoleBindings        = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings"
	builtinClusterRoles        = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
	builtinClusterRoleBindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"

	builtinTime    = `"2026-01-02T03:04:05.000006Z"`
	builtinEvent   = `eventTime: ` + builtinTime + `, type: Normal, reason: Tried, action: Try, reportingController: example.com/tester, reportingInstance: one`
	builtinRoleRef = `roleRef: {kind: ClusterRole, name: reader}`
)

// builtinCase creates an object, which gets a name unless it has one, and then
// sends the merge patch if there is one. Both are YAML without the outer braces.
type builtinCase struct {
	create, patch string
	// invalid lists, in order, the fields for which the last write is refused.
	invalid string
	// field is a dotted path that must hold want, if the writes succeed.
	field, want string
}

func builtinRun(t *testing.T, home *testserver.Workspace, collection string, cases []builtinCase) {
	t.Helper()
	for i, tc := range cases {
		t.Run(fmt.Sprintf("%.70s", tc.create+" "+tc.patch), func(t *testing.T) {
			object := apiObject(t, "{%s}", tc.create)
			if object.GetName() == "" {
				object.SetName(fmt.Sprint("case-", i))
			}
			if collection == customGizmos { // a built-in kind is known from the URL
				object.SetAPIVersion("example.com/v1")
				object.SetKind("Gizmo")
			}
			answer := home.Do(t, http.MethodPost, collection, object)
			if tc.patch != "" {
				answer.Expect(t, http.StatusCreated)
				answer = home.Do(t, http.MethodPatch, collection+"/"+object.GetName(), apiObject(t, "{%s}", tc.patch))
			}
			if tc.invalid != "" {
				builtinInvalid(t, answer, tc.invalid)
				return
			}
			answer.Expect(t, http.StatusOK, http.StatusCreated)
			if tc.field != "" {
				apiHolds(t, home.Get(t, collection+"/"+object.GetName()), tc.field, tc.want)
			}
		})
	}
}

func builtinInvalid(t *testing.T, answer *testserver.Response, want string) {
	t.Helper()
	var fields []string
	for _, cause := range answer.Expect(t, http.StatusUnprocessableEntity).Status(t).Details.Causes {
		fields = append(fields, cause.Field)
	}
	if slices.Sort(fields); strings.Join(slices.Compact(fields), " ") != want {
		t.Errorf("invalid fields = %v, want %s: %v", fields, want, answer)
	}
}

func TestBuiltinKindsAreValidatedAndDefaulted(t *testing.T) {
	t.Parallel()
	half := strings.Repeat("x", 1<<19+1)
	halfEncoded := base64.StdEncoding.EncodeToString([]byte(half))
	for collection, cases := range map[string][]builtinCase{
		builtinNamespaces: {
			{create: `metadata: {name: a.b}`, invalid: "metadata.name"},
			{create: `metadata: {name: forged, labels: {kubernetes.io/metadata.name: other}}`, field: "metadata.labels", want: `{kubernetes.io/metadata.name: forged}`},
			{create: `metadata: {name: bare}`, patch: `metadata: {labels: null}`, field: "metadata.labels", want: `{kubernetes.io/metadata.name: bare}`},
			{create: `status: {phase: Terminating}`, field: "status.phase", want: "Active"},
			{patch: `status: {phase: Terminating}`, field: "status.phase", want: "Active"},
			{create: `spec: {finalizers: [example.com/a]}`, field: "spec.finalizers", want: "[example.com/a, kubernetes]"},
			{patch: `spec: {finalizers: null}`, field: "spec.finalizers", want: "[kubernetes]"},
			{create: `spec: {finalizers: [bare]}`, invalid: "spec.finalizers[0]"},
		},
		testserver.ConfigMapsPath: {
			{create: `metadata: {name: a.b}, data: {.a_B-1: ""}, binaryData: {b: /w==}`, field: "binaryData.b", want: "/w=="},
			{create: `data: {a/b: x, "..": x}, binaryData: {"": ""}`, invalid: "binaryData[] data[..] data[a/b]"},
			{create: `data: {a: x}, binaryData: {a: eA==}`, invalid: "data[a]"},
			{create: `data: {a: ` + half + `}, binaryData: {b: ` + halfEncoded + `}`, invalid: "data"},
			{create: `immutable: true`, patch: `immutable: false, data: {a: x}, binaryData: {b: eA==}`, invalid: "binaryData data immutable"},
			{create: `immutable: true, data: {}`, patch: `metadata: {labels: {a: b}}`, field: "metadata.labels.a", want: "b"},
			{create: `immutable: false`, patch: `immutable: true, data: {a: x}`, field: "data.a", want: "x"},
		},
		builtinSecrets: {
			{field: "type", want: "Opaque"},
			{create: `data: {a: eA==, b: eA==}, stringData: {b: z}`, field: "data", want: "{a: eA==, b: eg==}"},
			{patch: `stringData: {a: x}`, field: "stringData", want: "null"},
			{create: `stringData: {a b: x}`, invalid: "data[a b]"},
			{create: `stringData: {a: ` + half + `, b: ` + half + `}`, invalid: "data"},
			{patch: `type: example.com/other`, invalid: "type"},
			{create: `immutable: true`, patch: `immutable: null, stringData: {a: x}`, invalid: "data immutable"},
			{create: `type: kubernetes.io/tls`, invalid: "data[tls.crt] data[tls.key]"},
			{create: `type: kubernetes.io/tls, data: {tls.crt: "", tls.key: ""}`},
			{create: `type: kubernetes.io/basic-auth`, invalid: "data[password] data[username]"},
			{create: `type: kubernetes.io/basic-auth, stringData: {password: ""}`},
			{create: `type: kubernetes.io/ssh-auth, stringData: {ssh-privatekey: ""}`, invalid: "data[ssh-privatekey]"},
			{create: `type: kubernetes.io/dockercfg`, invalid: "data[.dockercfg]"},
			{create: `type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: "[]"}`, invalid: "data[.dockerconfigjson]"},
			{create: `type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: "{}"}`},
			{create: `type: kubernetes.io/service-account-token`, invalid: "metadata.annotations[kubernetes.io/service-account.name]"},
		},
		builtinAccounts: {
			{create: `metadata: {name: "a:b"}`, invalid: "metadata.name"},
			{create: `secrets: [{name: a, namespace: other, uid: x}]`, field: "secrets", want: "[{name: a}]"},
		},
		builtinCoreEvents: {
			{create: `metadata: {name: "system:reader.1"}, involvedObject: {kind: ClusterRole}, type: Odd`},
			{create: `involvedObject: {namespace: other}`, invalid: "involvedObject.namespace"},
			{create: `count: 1`, patch: `count: 2, message: again`, field: "count", want: "2"},
			{create: `eventTime: ` + builtinTime, invalid: "action reason reportingComponent reportingInstance"},
		},
		builtinEvents: {
			{invalid: "eventTime type"},
			{create: builtinEvent + `, regarding: {namespace: other}`},
			{create: builtinEvent + `, metadata: {name: "a:b"}`, invalid: "metadata.name"},
			{create: builtinEvent + `, note: ` + strings.Repeat("x", 1025), invalid: "message"},
			{create: builtinEvent + `, series: {count: 1}`, invalid: "series.count series.lastObservedTime"},
			{create: builtinEvent + `, deprecatedSource: {host: a}, deprecatedCount: 1`, invalid: "deprecatedCount deprecatedSource"},
			{create: builtinEvent, patch: `series: {count: 2, lastObservedTime: ` + builtinTime + `}`, field: "series.count", want: "2"},
			{create: builtinEvent, patch: `note: other, reason: Other, regarding: {name: other}`, invalid: "note reason regarding"},
			{create: builtinEvent, patch: `deprecatedCount: 2, deprecatedLastTimestamp: "2026-01-02T03:04:05Z"`, invalid: "deprecatedCount deprecatedLastTimestamp"},
		},
		builtinLeases: {
			{create: `spec: {leaseDurationSeconds: 0, leaseTransitions: -1}`, invalid: "spec.leaseDurationSeconds spec.leaseTransitions"},
			{create: `spec: {renewTime: ` + builtinTime + `}`, field: "spec.renewTime", want: builtinTime},
		},
		builtinRoles: {
			{create: `metadata: {name: "Team:Reader"}, rules: [{verbs: [get], apiGroups: [""], resources: [secrets]}]`},
			{create: `metadata: {name: "a%b"}`, invalid: "metadata.name"},
			{create: `rules: [{}]`, invalid: "rules[0].apiGroups rules[0].resources rules[0].verbs"},
			{create: `rules: [{verbs: [get], nonResourceURLs: [/]}]`, invalid: "rules[0].nonResourceURLs"},
		},
		builtinClusterRoles: {
			{create: `rules: [{verbs: [get], nonResourceURLs: [/]}]`},
			{create: `rules: [{verbs: [get], nonResourceURLs: [/], resources: [secrets]}]`, invalid: "rules[0].nonResourceURLs"},
			{create: `aggregationRule: {}`, invalid: "aggregationRule.clusterRoleSelectors"},
			{
				create:  `aggregationRule: {clusterRoleSelectors: [{matchExpressions: [{key: a, operator: Near}]}]}`,
				invalid: "aggregationRule.clusterRoleSelectors[0].matchExpressions[0].operator",
			},
		},
		builtinRoleBindings: {
			{invalid: "roleRef.kind roleRef.name"},
			{create: `roleRef: {kind: Role, name: a}`, field: "roleRef.apiGroup", want: "rbac.authorization.k8s.io"},
			{create: `roleRef: {apiGroup: example.com, kind: Role, name: a/b}`, invalid: "roleRef.apiGroup roleRef.name"},
			{create: builtinRoleRef, patch: `roleRef: {name: other}`, invalid: "roleRef"},
			{
				create: builtinRoleRef + `, subjects: [{kind: User, name: a}, {kind: ServiceAccount, name: b}]`,
				field:  "subjects", want: "[{apiGroup: rbac.authorization.k8s.io, kind: User, name: a}, {kind: ServiceAccount, name: b}]",
			},
			{
				create:  builtinRoleRef + `, subjects: [{kind: Robot, name: a}, {kind: Group}, {kind: User, name: a, apiGroup: x}, {kind: ServiceAccount, name: "a:b"}]`,
				invalid: "subjects[0].kind subjects[1].name subjects[2].apiGroup subjects[3].name",
			},
		},
		builtinClusterRoleBindings: {
			{create: `roleRef: {kind: Role, name: a}`, invalid: "roleRef.kind"},
			{create: builtinRoleRef + `, subjects: [{kind: ServiceAccount, name: a}]`, invalid: "subjects[0].namespace"},
		},
	} {
		if collection != builtinCoreEvents && collection != builtinEvents && collection != builtinLeases {
			valid := ""
			if strings.HasSuffix(collection, "bindings") {
				valid = ", " + builtinRoleRef
			}
			cases = append(cases,
				builtinCase{create: `metadata: {finalizers: [bare]}` + valid, invalid: "metadata.finalizers[0]"},
				builtinCase{create: `metadata: {finalizers: [orphan]}` + valid, patch: `metadata: {finalizers: [example.com/a, bare]}`, invalid: "metadata.finalizers[1]"})
		}
		t.Run(strings.ReplaceAll(collection[1:], "/", " "), func(t *testing.T) {
			t.Parallel()
			builtinRun(t, shared.Server(t).NewTenant(t), collection, cases)
		})
	}
}

func TestSecretStringDataUnderApply(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	apply := func(stringData string) *testserver.Response {
		return home.Do(t, http.MethodPatch, builtinSecrets+"/one?fieldManager=ann",
			testserver.YAML(`{apiVersion: v1, kind: Secret, metadata: {name: one}, stringData: `+stringData+`}`))
	}
	created := apply("{a: x}")
	apiHolds(t, created, "data", "{a: eA==}")
	apiHolds(t, created, "stringData", "null")
	apiHolds(t, created, "type", "Opaque")
	apiEqual(t, "resourceVersion after the same apply", apiVersionOf(t, apply("{a: x}")), apiVersionOf(t, created))
	apiHolds(t, apply("{a: z, b: x}"), "data", "{a: eg==, b: eA==}")
}

func TestRefusalsDoNotRepeatASecret(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	const value = "swordfish"
	home.Create(t, builtinSecrets, apiObject(t, `{metadata: {name: one}, immutable: true, stringData: {a: %s}}`, value))
	for _, answer := range []*testserver.Response{
		home.Do(t, http.MethodPatch, builtinSecrets+"/one", apiObject(t, `stringData: {b: %s}`, value)),
		home.Do(t, http.MethodPost, builtinSecrets, apiObject(t, `{metadata: {name: two}, type: kubernetes.io/dockercfg, stringData: {.dockercfg: %s}}`, value)),
	} {
		text := string(answer.Expect(t, http.StatusUnprocessableEntity).Body)
		if strings.Contains(text, value) || strings.Contains(text, base64.StdEncoding.EncodeToString([]byte(value))) {
			t.Errorf("the value is in %v", answer)
		}
	}
}

func TestBothGroupsServeTheSameEvents(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	changes := home.Watch(t, builtinEvents+"?watch=true")
	home.Create(t, builtinCoreEvents, apiObject(t,
		`{metadata: {name: old}, involvedObject: {name: a}, message: hello, count: 3, source: {component: tester}, series: {count: 1}}`))
	home.Do(t, http.MethodPatch, builtinEvents+"/new?fieldManager=ann",
		testserver.YAML(`{apiVersion: events.k8s.io/v1, kind: Event, metadata: {name: new}, regarding: {name: b}, note: hi, `+builtinEvent+`}`)).Expect(t, http.StatusCreated)
	apiEqual(t, "apiVersion in a watch", apiEvents(t, changes, "ADDED old", "ADDED new")[0].GetAPIVersion(), "events.k8s.io/v1")

	// What only the newer group forbids does not keep an older event from being labelled there.
	older := home.Do(t, http.MethodPatch, builtinEvents+"/old", apiObject(t, `metadata: {labels: {a: b}}`))
	apiHolds(t, older, "note", "hello")
	apiHolds(t, older, "deprecatedCount", "3")
	apiHolds(t, home.Get(t, builtinCoreEvents+"/new"), "reportingComponent", "example.com/tester")
	apiRefused(t, home.Do(t, http.MethodPatch, builtinCoreEvents+"/new?fieldManager=ben",
		testserver.YAML(`{apiVersion: v1, kind: Event, metadata: {name: new}, message: other}`)), http.StatusConflict, `"ann"`, ".note")

	for list, want := range map[string]string{
		builtinCoreEvents + "?fieldSelector=involvedObject.name=b":              "new",
		builtinCoreEvents + "?fieldSelector=source=tester":                      "old",
		builtinEvents + "?fieldSelector=regarding.name=a":                       "old",
		builtinEvents + "?fieldSelector=reportingController=example.com/tester": "new",
	} {
		apiEqual(t, list, apiNames(t, home.Get(t, list)), want)
	}
	apiRefused(t, home.Get(t, builtinEvents+"?fieldSelector=involvedObject.name=b"), http.StatusBadRequest, "regarding.name")
	typed, err := home.Typed(t).EventsV1().Events("default").List(t.Context(), metav1.ListOptions{})
	if err != nil || len(typed.Items) != 2 || typed.Items[0].Note != "hi" {
		t.Errorf("client-go listed %v: %v", typed, err)
	}
}

func TestWhichBuiltinKindsAPutCreates(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	for collection, codes := range map[string][2]int{
		builtinSecrets:    {http.StatusNotFound, http.StatusNotFound},
		builtinAccounts:   {http.StatusNotFound, http.StatusNotFound},
		builtinNamespaces: {http.StatusNotFound, http.StatusNotFound},
		builtinRoles:      {http.StatusCreated, http.StatusOK},
		builtinCoreEvents: {http.StatusCreated, http.StatusOK},
		// Leader election depends on an update naming the version that it replaces.
		builtinLeases: {http.StatusCreated, http.StatusUnprocessableEntity},
	} {
		for _, code := range codes {
			home.Do(t, http.MethodPut, collection+"/one", apiObject(t, `metadata: {name: one}`)).Expect(t, code)
		}
	}
}

func TestNamespaceSubresources(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	const path = builtinNamespaces + "/one"
	home.Create(t, builtinNamespaces, apiObject(t, `metadata: {name: one}`))
	finalized := home.Do(t, http.MethodPut, path+"/finalize", apiObject(t, `{metadata: {name: one}, spec: {finalizers: [kubernetes, example.com/a]}}`))
	apiHolds(t, finalized, "spec.finalizers", "[kubernetes, example.com/a]")
	builtinInvalid(t, home.Do(t, http.MethodPatch, path+"/status", apiObject(t, `status: {phase: Terminating}`)), "status.phase")

	apiHolds(t, home.Do(t, http.MethodDelete, path+"?dryRun=All", nil), "kind", "Namespace")
	apiHolds(t, home.Get(t, path), "status.phase", "Active")
	apiHolds(t, home.Do(t, http.MethodDelete, path, nil), "status.phase", "Terminating")
	apiEqual(t, "terminating namespaces", apiNames(t, home.Get(t, builtinNamespaces+"?fieldSelector=status.phase=Terminating")), "one")
	apiRefused(t, home.Do(t, http.MethodPost, path+"/configmaps", apiObject(t, `metadata: {name: late}`)), http.StatusForbidden, "being terminated")
	apiRefused(t, home.Do(t, http.MethodDelete, builtinNamespaces+"/default", nil), http.StatusForbidden, "may not be deleted")
}
