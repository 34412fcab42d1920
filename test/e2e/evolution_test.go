package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	evolutionBinding = accessBindings + "/wildwest"
	evolutionV2      = "/apis/wildwest.dev/v2/namespaces/default/cowboys"
)

// evolutionSchema defines a resource whose spec has an intent and a hat. The first version is the stored one.
func evolutionSchema(prefix, plural, kind, scope string, versions ...string) testserver.YAML {
	for i, name := range versions {
		versions[i] = fmt.Sprintf(`{name: %s, served: true, storage: %t, schema: {type: object, properties: {spec: {type: object,
      properties: {intent: {type: string}, hat: {type: string, description: Keeps the sun off.}}}}}}`, name, i == 0)
	}
	return accessObject("apis.kcp.io/v1alpha1", "APIResourceSchema", prefix+"."+plural+".wildwest.dev", fmt.Sprintf(`spec:
  group: wildwest.dev
  scope: %s
  names: {kind: %s, listKind: %[2]sList, plural: %s, singular: %s}
  conversion: {strategy: None}
  versions: [%s]`, scope, kind, plural, strings.ToLower(kind), strings.Join(versions, ",")))
}

// evolve points the export at schemas, each given as <prefix>.<plural>.
func (r ranch) evolve(t *testing.T, query string, schemas ...string) *testserver.Response {
	t.Helper()
	for i, schema := range schemas {
		_, plural, _ := strings.Cut(schema, ".")
		schemas[i] = fmt.Sprintf("{name: %s, group: wildwest.dev, schema: %s.wildwest.dev}", plural, schema)
	}
	return accessPatch(t, r.provider.Client, accessExports+"/wildwest"+query, "spec: {resources: ["+strings.Join(schemas, ",")+"]}")
}

func TestEvolutionReachesEveryConsumerAndKeepsItsObjects(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	consumers := []*testserver.Workspace{r.consumer, accessConsumer(t, r.provider)}
	var watches []*testserver.Watch
	for _, consumer := range consumers {
		consumer.Create(t, ranchCowboys, ranchCowboy("joe", "intent: good"))
		consumer.Get(t, "/openapi/v2").Expect(t, http.StatusOK) // so that there is a stale document to serve
	}
	for _, c := range []*testserver.Client{consumers[0].Client, consumers[1].Client, r.view("*"), r.view(r.consumer.ID)} {
		watches = append(watches, accessWatch(t, c, ranchCowboys))
	}
	unrelated := accessWatch(t, r.consumer.Client, accessMaps)

	r.provider.Create(t, accessSchemas, evolutionSchema("next", "cowboys", "Cowboy", "Namespaced", "v2", "v1"))
	r.provider.Create(t, accessSchemas, evolutionSchema("next", "saloons", "Saloon", "Cluster", "v2"))
	r.evolve(t, "", "next.cowboys", "next.saloons").Expect(t, http.StatusOK)
	for _, watch := range watches {
		accessExpired(t, "replacing the schema", watch)
	}
	for _, c := range []*testserver.Client{consumers[0].Client, consumers[1].Client, r.view(r.consumer.ID)} {
		c.Await(t, "/apis/wildwest.dev/v2/saloons", http.StatusOK)
		apiHolds(t, c.Get(t, evolutionV2+"/joe"), "spec.intent", "good")
		apiHolds(t, accessPatch(t, c, ranchCowboys+"/joe", "spec: {hat: white}"), "spec", "{intent: good, hat: white}")
		for path, want := range map[string]string{
			"/apis": "wildwest.dev/v2", "/apis/wildwest.dev/v2": "saloons", "/openapi/v3": "apis/wildwest.dev/v2",
			"/openapi/v2": "Keeps the sun off.", "/openapi/v3/apis/wildwest.dev/v1": "Keeps the sun off.",
		} {
			if got := c.Get(t, path); !strings.Contains(string(got.Body), want) {
				t.Errorf("no %q in %v", want, got)
			}
		}
	}
	r.consumer.CreateConfigMap(t, "still-watched")
	apiEvents(t, unrelated, "ADDED still-watched")
}

func TestEvolutionThatWouldStrandObjectsIsRefused(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	r.consumer.Create(t, ranchCowboys, ranchCowboy("joe", "intent: good"))
	r.provider.Create(t, accessSchemas, evolutionSchema("kind", "cowboys", "Gaucho", "Namespaced", "v1"))
	r.provider.Create(t, accessSchemas, evolutionSchema("scope", "cowboys", "Cowboy", "Cluster", "v1"))
	r.provider.Create(t, accessSchemas, evolutionSchema("both", "cowboys", "Cowboy", "Namespaced", "v2", "v1"))
	r.provider.Create(t, accessSchemas, evolutionSchema("only", "cowboys", "Cowboy", "Namespaced", "v2"))
	refused := func(schema, cause string) {
		t.Helper()
		for _, query := range []string{"?dryRun=All", ""} {
			apiRefused(t, r.evolve(t, query, schema), http.StatusUnprocessableEntity, "unreadable", cause)
		}
	}
	refused("kind.cowboys", "from Cowboy to Gaucho")
	refused("scope.cowboys", "scope would change")
	refused("only.cowboys", "stored version v1")

	// Nor does it help to take the resource out first, which leaves consumers all that they have.
	r.evolve(t, "").Expect(t, http.StatusOK)
	r.view(r.consumer.ID).Get(t, ranchCowboys).Expect(t, http.StatusNotFound)
	accessDelete(t, r.provider.Client, accessSchemas+"/today.cowboys.wildwest.dev")
	apiHolds(t, r.consumer.Get(t, ranchCowboys+"/joe"), "spec.intent", "good")
	refused("kind.cowboys", "from Cowboy to Gaucho")

	// A version can go once every object has been written in another.
	r.evolve(t, "", "both.cowboys").Expect(t, http.StatusOK)
	r.consumer.Await(t, evolutionV2+"/joe", http.StatusOK)
	refused("only.cowboys", "to have every object written again")
	accessPatch(t, r.view(r.consumer.ID), evolutionV2+"/joe", "{}").Expect(t, http.StatusOK)
	r.evolve(t, "", "only.cowboys").Expect(t, http.StatusOK)
	r.consumer.Await(t, ranchCowboys, http.StatusNotFound)
	apiHolds(t, r.consumer.Get(t, evolutionV2+"/joe"), "spec.intent", "good")
}

func TestEvolutionToASchemaThatComesLateWaitsForTheObjects(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	r.consumer.Create(t, ranchCowboys, ranchCowboy("joe", "intent: good"))
	r.provider.Create(t, accessSchemas, evolutionSchema("both", "cowboys", "Cowboy", "Namespaced", "v2", "v1"))
	r.evolve(t, "", "both.cowboys").Expect(t, http.StatusOK)
	r.consumer.Await(t, evolutionV2+"/joe", http.StatusOK)

	r.evolve(t, "", "only.cowboys").Expect(t, http.StatusOK)
	accessCondition(t, r.consumer.Client, evolutionBinding, "APIExportValid", "False/APIResourceSchemaInvalid")
	r.provider.Create(t, accessSchemas, evolutionSchema("only", "cowboys", "Cowboy", "Namespaced", "v2"))
	accessCondition(t, r.consumer.Client, evolutionBinding, "BindingUpToDate", "False/IncompatibleSchema")
	accessCondition(t, r.consumer.Client, evolutionBinding, "APIExportValid", "True")
	apiHolds(t, accessPatch(t, r.consumer.Client, ranchCowboys+"/joe", "{}"), "spec.intent", "good")
	accessCondition(t, r.consumer.Client, evolutionBinding, "BindingUpToDate", "True")
	apiHolds(t, r.view(r.consumer.ID).Get(t, evolutionV2+"/joe"), "spec.intent", "good")
}

func TestEvolutionConditionsFollowTheirCauses(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	r.consumer.Create(t, ranchCowboys, ranchCowboy("joe", ""))
	expect := func(condition, want string) {
		t.Helper()
		accessCondition(t, r.consumer.Client, evolutionBinding, condition, want)
		r.consumer.Get(t, ranchCowboys+"/joe").Expect(t, http.StatusOK)
	}
	accessDelete(t, r.provider.Client, accessExports+"/wildwest")
	expect("APIExportValid", "False/APIExportNotFound")
	r.provider.Create(t, accessExports, ranchExport)
	expect("APIExportValid", "True")
	accessDelete(t, r.provider.Client, accessSchemas+"/today.cowboys.wildwest.dev")
	expect("APIExportValid", "False/APIResourceSchemaInvalid")
	r.provider.Create(t, accessSchemas, ranchSchema)
	expect("APIExportValid", "True")

	r.consumer.Create(t, ranchCRDs, strings.ReplaceAll(string(authnMust(apiObject(t, "%s", ranchHorses("legs")).MarshalJSON())), "stable.dev", "wildwest.dev"))
	r.provider.Create(t, accessSchemas, evolutionSchema("next", "horses", "Horse", "Cluster", "v7"))
	r.evolve(t, "", "today.cowboys", "next.horses").Expect(t, http.StatusOK)
	expect("BindingUpToDate", "False/NamingConflicts")
	expect("Ready", "True")
	accessDelete(t, r.consumer.Client, ranchCRDs+"/horses.wildwest.dev")
	expect("BindingUpToDate", "True")
	r.consumer.Get(t, "/apis/wildwest.dev/v7/horses").Expect(t, http.StatusOK)
}

func TestEvolutionOfACRDEndsItsWatches(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	const horses = "/apis/stable.dev/v1/horses"
	home.Create(t, ranchCRDs, ranchHorses("legs"))
	watch := accessWatch(t, home.Client, horses)
	accessPatch(t, home.Client, ranchCRDs+"/horses.stable.dev", "metadata: {labels: {schema: same}}").Expect(t, http.StatusOK)
	home.Create(t, horses, accessObject("stable.dev/v1", "Horse", "jolly", ""))
	apiEvents(t, watch, "ADDED jolly")
	home.Do(t, http.MethodPatch, ranchCRDs+"/horses.stable.dev?fieldManager=test&force=true", ranchHorses("hooves")).Expect(t, http.StatusOK)
	accessExpired(t, "changing the CRD", watch)
}

func TestAProviderCannotStopServingWhatIsBound(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	unserved := strings.Replace(string(evolutionSchema("off", "cowboys", "Cowboy", "Namespaced", "v1")), "served: true", "served: false", 1)
	r.provider.Create(t, accessSchemas, testserver.YAML(unserved))
	apiRefused(t, r.evolve(t, "", "off.cowboys"), http.StatusUnprocessableEntity, "no version would be served")
}
