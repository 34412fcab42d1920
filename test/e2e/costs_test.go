package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

func TestAWebhooksAnswerIsCheckedWhateverItsContentType(t *testing.T) {
	t.Parallel()
	const spec, versions, schema, openAPI, not = 2, 7, 4, 1, 28
	deep := append([]protowire.Number{spec, versions, schema, openAPI}, slices.Repeat([]protowire.Number{not}, 1_400_000)...)
	for name, body := range map[string]string{
		"a deep CRD as protobuf": string(inputProtobuf(t, "apiextensions.k8s.io/v1", "CustomResourceDefinition", "", deep...)),
		"deep JSON":              inputNested(9_000),
		"YAML with aliases":      "x: &x " + strings.Repeat("x", 1<<20) + "\ny: [" + strings.Repeat("*x,", 200) + "]",
	} {
		t.Run(name, func(t *testing.T) {
			home := shared.Server(t).NewTenant(t)
			backend := webhookServe(t, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "text/plain")
				fmt.Fprint(w, body)
			})
			home.Create(t, ranchCRDs, conversionCRD(backend.byURL("/")))
			apiRefused(t, home.Do(t, http.MethodPost, conversionV2, conversionShoe("v2", "new", "iron")), http.StatusInternalServerError, "its answer cannot be used")
			webhookRegister(t, home, webhookMutating, "rule", rewriteAnything, backend.byURL("/"))
			apiRefused(t, webhookPost(t, home, "plans"), http.StatusInternalServerError, "its answer cannot be used")
		})
	}
}

func TestExpressionsWhoseTypesDoubleAreRefused(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	doubling := func(n int) string { return "[1]" + strings.Repeat(".map(x,{x:x})", n) + ".size()>0" }
	withRule := func(rule string) string {
		return inputCRD(`{"type": "object", "x-kubernetes-validations": [{"rule": "`+rule+`"}]}`, "")
	}
	policy := func(spec string) *testserver.Response {
		return admissionPost(t, home.Client, "ValidatingAdmissionPolicy", testserver.UniqueName("p"), "spec: {matchConstraints: {resourceRules: ["+rewriteAnything+"]}, "+spec+"}")
	}
	chain := "{name: v0x, expression: '1'}"
	for i := range 30 {
		chain += fmt.Sprintf(", {name: v%dx, expression: '{variables.v%[2]dx: variables.v%[2]dx}'}", i+1, i)
	}
	for _, answer := range []*testserver.Response{
		home.Do(t, http.MethodPost, ranchCRDs, withRule(doubling(22))),
		policy("validations: [{expression: '" + doubling(22) + "'}]"),
		policy("variables: [" + chain + "], validations: [{expression: 'true'}]"),
	} {
		apiRefused(t, answer, http.StatusUnprocessableEntity, "too large to check")
	}
	home.Create(t, ranchCRDs, withRule(doubling(2)))
	policy("validations: ["+numbered(50, `{expression: 'object.?data.orValue({}).size() + object.metadata.?labels.orValue({}).size() < #'}`)+"]").Expect(t, http.StatusCreated)
}

func TestARefusalListsOnlySomeErrors(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	home.Create(t, ranchCRDs, inputCRD(inputAnything, ""))
	bad := numbered(20_000, `"!#": ""`)
	for path, body := range map[string]string{
		accessMaps:                 `{"metadata": {"name": "a"}, "data": {` + bad + `}}`,
		accessMaps + "?dryRun=All": `{"metadata": {"name": "a", "annotations": {` + bad + `}}}`,
		inputThings:                `{"apiVersion": "input.dev/v1", "kind": "Thing", "metadata": {"name": "a", "labels": {` + bad + `}}}`,
	} {
		refusal := home.Do(t, http.MethodPost, path, body).Expect(t, http.StatusUnprocessableEntity).Status(t)
		if causes := refusal.Details.Causes; len(causes) != 101 || !strings.Contains(causes[100].Message, "19899 more errors") {
			t.Errorf("%s: %d causes, the last %v", path, len(causes), causes[len(causes)-1])
		}
	}
}

func TestMoreWorkspacesGetATenantNoMoreOfATotal(t *testing.T) {
	t.Parallel()
	running := testserver.Start(t, testserver.WithOptions(func(o *server.Options) { o.MaxLongRunningRequestsInflight = 16 }))
	greedy, modest := running.NewTenant(t), running.NewTenant(t)
	var opened int
	for i := range 6 {
		child := greedy.NewWorkspace(t, fmt.Sprint("child-", i))
		for range 9 {
			if child.Open(t, http.MethodGet, accessMaps+"?watch=true", nil).StatusCode == http.StatusOK {
				opened++
			}
		}
	}
	if opened != 8 {
		t.Errorf("one tree has %d of 16 watches, want half", opened)
	}
	accessWatch(t, modest.Client, accessMaps)
}

func TestAnObjectThatTheYAMLParserRefusesStillLists(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	home.Create(t, accessMaps, `{"metadata": {"name": "odd"}, "data": {"a": "\u007f"}}`)
	for accept, start := range map[string]string{"text/html, application/yaml": "apiVersion:", "application/yaml;q=0.1, application/json": "{"} {
		if got := home.WithHeader("Accept", accept).Get(t, accessMaps).Expect(t, http.StatusOK); !strings.HasPrefix(string(got.Body), start) {
			t.Errorf("%s: %v", accept, got)
		}
	}
}
