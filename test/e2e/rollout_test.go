package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	rolloutExport  = accessExports + "/wildwest"
	rolloutSchemas = "apis.warren.dev/canary-schemas"
	rolloutChosen  = "apis.warren.dev/canary-consumers"
	asTable        = "application/json;as=Table;v=v1;g=meta.k8s.io"
)

// rolloutSchema is the ranch's with other properties in the spec.
func rolloutSchema(prefix, spec string) testserver.YAML {
	return testserver.YAML(strings.NewReplacer("today.", prefix+".", "properties: {intent: {type: string, description: What he is up to.}}", spec).Replace(string(ranchSchema)))
}

func rolloutUnwarned(t *testing.T, answer *testserver.Response) {
	t.Helper()
	if warnings := answer.Expect(t, http.StatusOK, http.StatusCreated).Header.Values("Warning"); len(warnings) > 0 {
		t.Errorf("warned of %q", warnings)
	}
}

// rolloutSays waits until the message of a condition has some words.
func rolloutSays(t *testing.T, c *testserver.Client, path, condition, words string) {
	t.Helper()
	testserver.Eventually(t, condition+" says "+words, func() error {
		var object struct {
			Status struct{ Conditions []metav1.Condition }
		}
		if err := json.Unmarshal(c.Get(t, path).Body, &object); err != nil {
			return err
		}
		for _, found := range object.Status.Conditions {
			if found.Type == condition && strings.Contains(found.Message, words) {
				return nil
			}
		}
		return fmt.Errorf("%+v", object.Status.Conditions)
	})
}

// rolloutAwaitSchema waits until a consumer has taken up a schema.
func rolloutAwaitSchema(t *testing.T, consumer *testserver.Workspace, name string) {
	t.Helper()
	testserver.Eventually(t, "the consumer binds "+name, func() error {
		if answer := consumer.Get(t, accessBindings); !strings.Contains(string(answer.Body), `"name":"`+name) {
			return fmt.Errorf("%v", answer)
		}
		return nil
	})
}

func TestASchemaThatWouldLoseDataIsWarnedOf(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	rolloutUnwarned(t, r.provider.Create(t, accessSchemas, rolloutSchema("lossy", "required: [hat], properties: {hat: {type: string}}")))
	r.provider.Create(t, accessSchemas, rolloutSchema("wider", "properties: {intent: {type: string}, hat: {type: string}}"))
	for _, words := range []string{"spec.intent would be pruned", "spec.hat would become required"} {
		kcpWarned(t, r.evolve(t, "?dryRun=All", "lossy.cowboys"), words)
	}
	rolloutUnwarned(t, r.evolve(t, "?dryRun=All", "wider.cowboys"))

	// The export can also be changed first, when there is nothing to compare yet.
	kcpWarned(t, r.evolve(t, "", "later.cowboys"), "there is no APIResourceSchema later.cowboys.wildwest.dev")
	accessCondition(t, r.provider.Client, rolloutExport, "ResourcesValid", "False")
	kcpWarned(t, r.provider.Create(t, accessSchemas, rolloutSchema("later", "properties: {intent: {type: integer}}")), "spec.intent would change its type from string to integer")
	accessCondition(t, r.provider.Client, rolloutExport, "ResourcesValid", "True")
}

func TestACRDThatWouldLoseDataIsWarnedOf(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	home.Create(t, ranchCRDs, ranchHorses("legs"))
	rolloutUnwarned(t, accessPatch(t, home.Client, ranchCRDs+"/horses.stable.dev?dryRun=All", string(ranchHorses("hooves"))))
	home.Create(t, "/apis/stable.dev/v1/horses", accessObject("stable.dev/v1", "Horse", "bay", "spec: {legs: 4}"))
	kcpWarned(t, accessPatch(t, home.Client, ranchCRDs+"/horses.stable.dev?dryRun=All", string(ranchHorses("hooves"))), "spec.legs would be pruned")
}

func TestCheckListsWhatASchemaWouldBreak(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	other := accessConsumer(t, r.provider)
	r.consumer.Create(t, ranchCowboys, ranchCowboy("joe", "intent: good"))
	other.Create(t, ranchCowboys, ranchCowboy("joe", "intent: bad"))
	other.Create(t, ranchCowboys, ranchCowboy("idle", ""))
	accessGrant(t, r.provider, "alice", accessEntry, accessRule("get, list", "apis.kcp.io", "apiexports/content"))
	check := func(code int, by *testserver.Client, spec string, more ...string) string {
		// As an editor on Windows saves it, and beside another object.
		file := authnFile(t, "\ufeff"+strings.ReplaceAll(string(ranchExport+"\n---"+rolloutSchema("next", spec)), "\n", "\r\n"))
		return runWarren(t, code, append([]string{"api", "check", "-f", file, "--kubeconfig", by.Kubeconfig(t)}, more...)...)
	}
	wantText(t, check(0, r.provider.Client, "properties: {intent: {type: string}}"), "Objects checked: 3.")
	wantText(t, check(1, r.provider.Client, "properties: {hat: {type: string}}"), r.consumer.Path, other.Path, "default/joe", "would lose spec.intent", "problems found: 2")
	const strict = `properties: {intent: {type: string, x-kubernetes-validations: [{rule: "self != 'bad'", message: be good}]}}`
	output := check(1, r.provider.As("alice"), strict, "--export=wildwest", "-o", "json")
	if wantText(t, output, other.ID, "be good"); strings.Contains(output, r.consumer.ID) {
		t.Errorf("a valid object is listed: %s", output)
	}
	wantText(t, check(1, r.provider.As("alice"), strict), "with --export")
	wantText(t, check(1, r.provider.As("bob"), strict, "--export=wildwest"), "no access")
	wantText(t, check(1, r.consumer.Client, strict), "--workspace")
	wantText(t, runWarren(t, 1, "api", "check", "-f", authnFile(t, string(ranchExport))), "holds no APIResourceSchema")
	wantText(t, check(1, r.provider.Client, "properties: {hat: {type: string}}", "-f", authnFile(t, string(catalogueSchema("Log")))), "would lose spec.intent", "Skipped: today.logs")
}

func TestACanaryGetsASchemaFirst(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	other := accessConsumer(t, r.provider)
	r.provider.Create(t, accessSchemas, rolloutSchema("next", "properties: {intent: {type: string}, hat: {type: string}}"))
	choose := func(schemas, consumers string) *testserver.Response {
		return accessPatch(t, r.provider.Client, rolloutExport, fmt.Sprintf("metadata: {annotations: {%s: %q, %s: %q}}", rolloutSchemas, schemas, rolloutChosen, consumers))
	}
	apiRefused(t, choose("next.horses.wildwest.dev", r.consumer.ID), http.StatusUnprocessableEntity, "one of the export's resources")
	apiRefused(t, choose("next.cowboys.wildwest.dev", r.consumer.Path), http.StatusUnprocessableEntity, "workspace's ID")
	kcpWarned(t, choose("next.cowboys.wildwest.dev", r.consumer.ID+", "+r.provider.ID), "do not bind the export: "+r.provider.ID)
	rolloutAwaitSchema(t, r.consumer, "next.")
	rolloutSays(t, r.provider.Client, rolloutExport, "ConsumersCounted", "consumers: 2; in the canary: 1; not on their schemas yet: 0")
	apiHolds(t, r.consumer.Create(t, ranchCowboys, ranchCowboy("joe", "intent: good, hat: white")), "spec", "{intent: good, hat: white}")
	apiHolds(t, other.Create(t, ranchCowboys, ranchCowboy("jim", "intent: good, hat: black")), "spec", "{intent: good}")

	// A controller writes back what it has read across all consumers.
	seen := r.view("*").Get(t, ranchCowboys+"?fieldSelector=metadata.name=joe").Items(t)
	apiHolds(t, r.view(r.consumer.ID).Do(t, http.MethodPut, ranchCowboys+"/joe", &seen[0]), "spec", "{intent: good, hat: white}")
	apiHolds(t, accessPatch(t, r.view(other.ID), ranchCowboys+"/jim", "spec: {hat: black}"), "spec", "{intent: good}")
	r.view("*").Get(t, "/openapi/v3/apis/wildwest.dev/v1").Expect(t, http.StatusOK)

	r.evolve(t, "", "next.cowboys").Expect(t, http.StatusOK)
	rolloutUnwarned(t, choose("", ""))
	rolloutAwaitSchema(t, other, "next.")
	kcpWarned(t, r.evolve(t, "", "today.cowboys"), "spec.hat would be pruned")
	rolloutAwaitSchema(t, r.consumer, "today.")
}

func TestACanaryCannotLeaveWhatItCouldNotRead(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	r.provider.Create(t, accessSchemas, evolutionSchema("next", "cowboys", "Cowboy", "Namespaced", "v2", "v1"))
	kcpAnnotate(t, r.provider.Client, rolloutExport, rolloutSchemas, `"next.cowboys.wildwest.dev"`).Expect(t, http.StatusOK)
	kcpAnnotate(t, r.provider.Client, rolloutExport, rolloutChosen, `"`+r.consumer.ID+`"`).Expect(t, http.StatusOK)
	r.consumer.Await(t, evolutionV2, http.StatusOK)
	r.consumer.Create(t, ranchCowboys, ranchCowboy("joe", "hat: white"))
	accessConsumer(t, r.provider).Create(t, ranchCowboys, ranchCowboy("jim", ""))
	for _, version := range []string{ranchCowboys, evolutionV2} {
		apiEqual(t, "how many objects all consumers have", len(r.view("*").Get(t, version).Items(t)), 2)
	}
	apiRefused(t, kcpAnnotate(t, r.provider.Client, rolloutExport, rolloutChosen, "null"), http.StatusUnprocessableEntity, "the stored version v2 would be dropped", r.consumer.Path)
}

func TestACanaryLeavesTheDefaultsThatBothSchemasHave(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	r.consumer.Create(t, ranchCowboys, ranchCowboy("joe", "intent: good"))
	const both = "intent: {type: string}, tier: {type: string, default: gold}"
	r.provider.Create(t, accessSchemas, rolloutSchema("usual", "properties: {"+both+"}"))
	r.provider.Create(t, accessSchemas, rolloutSchema("next", "properties: {"+both+", hat: {type: string, default: white}}"))
	r.evolve(t, "", "usual.cowboys").Expect(t, http.StatusOK)
	kcpAnnotate(t, r.provider.Client, rolloutExport, rolloutSchemas, `"next.cowboys.wildwest.dev"`).Expect(t, http.StatusOK)
	apiEqual(t, "the spec at *", fmt.Sprint(r.view("*").Get(t, ranchCowboys).Items(t)[0].Object["spec"]), "map[intent:good tier:gold]")
}

func TestCountingConsumersDisturbsNone(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	rolloutSays(t, r.provider.Client, rolloutExport, "ConsumersCounted", "consumers: 1;")
	events := accessWatch(t, r.view("*"), ranchCowboys)
	other := accessConsumer(t, r.provider)
	rolloutSays(t, r.provider.Client, rolloutExport, "ConsumersCounted", "consumers: 2;")
	accessDelete(t, other.Client, accessBindings+"/wildwest")
	rolloutSays(t, r.provider.Client, rolloutExport, "ConsumersCounted", "consumers: 1;")
	wantText(t, r.provider.Kubectl().Run(t, "get", "apiexports"), "CONSUMERS")
	r.consumer.Create(t, ranchCowboys, ranchCowboy("joe", ""))
	apiEvents(t, events, "ADDED joe")
}

func TestAnUnansweredClaimShows(t *testing.T) {
	t.Parallel()
	s := shared.Server(t)
	provider, consumer := accessProvider(t, s, "permissionClaims: [{resource: secrets, verbs: [get]}]"), s.NewTenant(t)
	accessBindRole(t, consumer, "bob", "cluster-admin")
	if refused := consumer.As("bob").Do(t, http.MethodPost, accessBindings, accessBinding(provider.Path, "wildwest")).Expect(t, http.StatusForbidden); strings.Contains(fmt.Sprint(refused.Header), "secrets") {
		t.Errorf("one who may not bind is told the claims: %v", refused.Header)
	}
	for _, query := range []string{"?dryRun=All", ""} {
		kcpWarned(t, consumer.Create(t, accessBindings+query, accessBinding(provider.Path, "wildwest")), "neither accepts nor rejects: secrets")
	}
	const binding = accessBindings + "/wildwest"
	accessCondition(t, consumer.Client, binding, "PermissionClaimsAnswered", "False/UnansweredClaims")
	accessCondition(t, consumer.Client, binding, "Ready", "True")
	wantText(t, consumer.Kubectl().Run(t, "get", "apibindings"), "UNANSWERED", "secrets")
	rolloutUnwarned(t, accessPatch(t, consumer.Client, binding, "spec: {permissionClaims: [{resource: secrets, verbs: [get], state: Rejected, selector: {matchAll: true}}]}"))
	accessCondition(t, consumer.Client, binding, "PermissionClaimsAnswered", "True")
}

func TestATableAcrossWorkspacesNamesEach(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	r.consumer.Create(t, ranchCowboys, ranchCowboy("joe", ""))
	own := r.consumer.CreateConfigMap(t, testserver.UniqueName("own"))
	for c, path := range map[*testserver.Client]string{
		r.view("*"): ranchCowboys + "?", r.view("*"): accessBindings + "?", r.provider.At("/clusters/*"): accessMaps + "?fieldSelector=metadata.name=" + filepath.Base(own) + "&",
	} {
		wantText(t, string(c.WithHeader("Accept", asTable).Get(t, path+"includeObject=None").Body), `"Workspace"`, `"Age"`, r.consumer.Path, r.consumer.ID)
		wantText(t, fmt.Sprint(c.WithHeader("Accept", asTable).Watch(t, path+"watch=true&includeObject=None").Next(t).Object), r.consumer.Path)
	}
	if table := r.consumer.WithHeader("Accept", asTable).Get(t, ranchCowboys); strings.Contains(string(table.Body), "Workspace") {
		t.Errorf("one workspace's table has the column: %v", table)
	}
}

func TestABindingCanAddItsKindsToTheRoles(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	const binding, key = accessBindings + "/wildwest", "apis.warren.dev/aggregate-to-roles"
	accessGrant(t, r.consumer, "alice", accessEntry, accessRule("patch", "apis.kcp.io", "apibindings"))
	accessGrant(t, r.consumer, "bob", accessEntry)
	accessBindRole(t, r.consumer, "alice", "view")
	accessBindRole(t, r.consumer, "bob", "admin")
	alice, bob := r.consumer.As("alice"), r.consumer.As("bob")
	alice.Get(t, ranchCowboys).Expect(t, http.StatusForbidden)
	apiRefused(t, kcpAnnotate(t, alice, binding, key, `"true"`), http.StatusForbidden, "escalate")

	kcpAnnotate(t, r.consumer.Client, binding, key, `"true"`).Expect(t, http.StatusOK)
	bob.Create(t, ranchCowboys, ranchCowboy("joe", ""))
	alice.Get(t, ranchCowboys+"/joe").Expect(t, http.StatusOK)
	alice.Do(t, http.MethodDelete, ranchCowboys+"/joe", nil).Expect(t, http.StatusForbidden)
	accessPatch(t, bob, ranchCowboys+"/joe/status", "status: {result: forged}").Expect(t, http.StatusForbidden)

	kcpAnnotate(t, alice, binding, key, "null").Expect(t, http.StatusOK)
	bob.Get(t, ranchCowboys).Expect(t, http.StatusForbidden)
}
