package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warren-gateway/warren/test/testserver"
)

const migrateKey = "apis.warren.dev/migrate"

// migrationSpec is conversionSpec with v2 as the storage version.
func migrationSpec(spec string) string {
	return strings.NewReplacer("storage: true", "storage: false", "storage: false", "storage: true").Replace(spec)
}

func TestAMigrationRetiresAVersionPastATenantsPolicy(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	stubborn := accessConsumer(t, r.provider)
	apply := func(c *testserver.Client, path, version, manager, spec string) *testserver.Response {
		object := strings.Replace(string(ranchCowboy("joe", spec)), "/v1", "/"+version, 1)
		return c.WithHeader("Content-Type", "application/apply-patch+yaml").Do(t, http.MethodPatch, path+"/joe?fieldManager="+manager, object)
	}
	for _, consumer := range []*testserver.Workspace{r.consumer, stubborn} {
		apply(consumer.Client, ranchCowboys, "v1", "first", "intent: good").Expect(t, http.StatusCreated)
	}
	admissionPolicy(t, stubborn, "frozen", admissionRule("wildwest.dev", "*", "cowboys"), `validations: [{expression: "false"}]`, "validationActions: [Deny]")
	r.provider.Create(t, accessSchemas, evolutionSchema("both", "cowboys", "Cowboy", "Namespaced", "v2", "v1"))
	r.provider.Create(t, accessSchemas, evolutionSchema("last", "cowboys", "Cowboy", "Namespaced", "v2"))
	r.evolve(t, "", "both.cowboys").Expect(t, http.StatusOK)
	rolloutAwaitSchema(t, r.consumer, "both.")
	rolloutAwaitSchema(t, stubborn, "both.")
	apiRefused(t, r.evolve(t, "", "last.cowboys"), http.StatusUnprocessableEntity, "default/joe in workspace root:", migrateKey)

	kcpAnnotate(t, r.provider.Client, rolloutExport, migrateKey, `"true"`).Expect(t, http.StatusOK)
	accessCondition(t, r.provider.Client, rolloutExport, "StorageMigrated", "True")
	rolloutSays(t, r.provider.Client, rolloutExport, "StorageMigrated", "consumers migrated: 2 of 2")
	wantText(t, string(stubborn.Get(t, accessBindings+"/wildwest").Body), `"storageVersions":["v2"]`)
	r.evolve(t, "", "last.cowboys").Expect(t, http.StatusOK)
	r.consumer.Await(t, ranchCowboys, http.StatusNotFound)
	apiHolds(t, stubborn.Get(t, evolutionV2+"/joe"), "spec.intent", "good")
	apiHolds(t, stubborn.Get(t, evolutionV2+"/joe"), "metadata.generation", "1")

	// The fields were owned in the version that is gone.
	apply(r.consumer.Client, evolutionV2, "v2", "second", "intent: bad").Expect(t, http.StatusConflict)
	apiHolds(t, apply(r.consumer.Client, evolutionV2, "v2", "first", "hat: white"), "spec", "{hat: white}")
}

func TestAMigrationOfACRDSaysWhatBlocksItAndGoesOnAfterARestart(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t, proxyToLoopback)
	home, backend := s.NewTenant(t), conversionBackend(t, "smith")
	crd := conversionCRD(backend.byService("/convert"))
	home.Create(t, ranchCRDs, crd)
	for _, name := range []string{"a", "b", "c"} {
		home.Create(t, conversionV1, conversionShoe("v1", name, "iron"))
	}
	const path = ranchCRDs + "/horseshoes.smithy.dev"
	accessPatch(t, home.Client, path, migrationSpec(string(crd))).Expect(t, http.StatusOK)
	kcpAnnotate(t, home.Client, path, migrateKey, `"true"`).Expect(t, http.StatusOK)
	accessCondition(t, home.Client, path, "StorageMigrated", "False/Blocked")
	rolloutSays(t, home.Client, path, "StorageMigrated", "objects left: 3; Horseshoe default/a in workspace "+home.Path)
	apiHolds(t, home.Get(t, path), "status.storedVersions", "[v1, v2]")

	backend.publish(t, home)
	s.Restart(t)
	accessCondition(t, home.Client, path, "StorageMigrated", "True")
	apiHolds(t, home.Get(t, path), "status.storedVersions", "[v2]")
	accessPatch(t, home.Client, path, "spec: {conversion: {strategy: None, webhook: null}, versions: [{name: v2, served: true, storage: true, schema: {openAPIV3Schema: "+conversionSchema+"}}]}").Expect(t, http.StatusOK)
	shoe := home.Get(t, conversionV2+"/b")
	apiHolds(t, shoe, "spec", "{v2: iron, by: smith}")
	admissionField(t, shoe, home.ID, "metadata", "annotations", "kcp.io/cluster")
}

func TestAStandingMigrationStartsAgainWithANewStorageVersion(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	r.consumer.Create(t, ranchCowboys, ranchCowboy("joe", ""))
	kcpAnnotate(t, r.provider.Client, rolloutExport, migrateKey, `"true"`).Expect(t, http.StatusOK)
	accessCondition(t, r.provider.Client, rolloutExport, "StorageMigrated", "True")
	r.provider.Create(t, accessSchemas, evolutionSchema("both", "cowboys", "Cowboy", "Namespaced", "v2", "v1"))
	wantText(t, string(r.evolve(t, "", "both.cowboys").Body), `"reason":"Migrating"`)
	accessCondition(t, r.provider.Client, rolloutExport, "StorageMigrated", "True")
	wantText(t, string(r.consumer.Get(t, accessBindings+"/wildwest").Body), `"storageVersions":["v2"]`)
	if answer := kcpAnnotate(t, r.provider.Client, rolloutExport, migrateKey, "null"); strings.Contains(string(answer.Body), "StorageMigrated") {
		t.Errorf("the condition has stayed: %v", answer)
	}
}

// newSmithy is a provider whose horseshoes are stored in v1, and that has the schema "next", which stores v2.
func newSmithy(t *testing.T, backend *webhookBackend) (provider *testserver.Workspace, bind func() *testserver.Workspace) {
	t.Helper()
	provider = testserver.Start(t, proxyToLoopback).NewTenant(t)
	spec := conversionSpec(conversionSchema, backend.byURL("/convert"))
	provider.Create(t, accessSchemas, accessObject("apis.kcp.io/v1alpha1", "APIResourceSchema", "first.horseshoes.smithy.dev", spec))
	provider.Create(t, accessSchemas, accessObject("apis.kcp.io/v1alpha1", "APIResourceSchema", "next.horseshoes.smithy.dev", migrationSpec(spec)))
	provider.Create(t, accessExports, accessObject("apis.kcp.io/v1alpha2", "APIExport", "wildwest", smithyOffer("first")))
	return provider, func() *testserver.Workspace { return accessConsumer(t, provider) }
}

func smithyOffer(schema string) string {
	return "spec: {resources: [{name: horseshoes, group: smithy.dev, schema: " + schema + ".horseshoes.smithy.dev}]}"
}

func TestObjectsThatFailSlowlyHoldNoOthersMigrationUp(t *testing.T) {
	t.Parallel()
	converting := conversionBackend(t, "smith")
	provider, bind := newSmithy(t, webhookServe(t, func(w http.ResponseWriter, r *http.Request) {
		body := authnMust(io.ReadAll(r.Body))
		if r.Body = io.NopCloser(bytes.NewReader(body)); bytes.Contains(body, []byte("rust")) {
			time.Sleep(300 * time.Millisecond)
			http.Error(w, "no", http.StatusBadRequest)
			return
		}
		converting.Config.Handler.ServeHTTP(w, r)
	}))
	consumers := []*testserver.Workspace{bind(), bind()}
	slices.SortFunc(consumers, func(a, b *testserver.Workspace) int { return strings.Compare(a.ID, b.ID) })
	for i := range 30 {
		consumers[0].Create(t, conversionV1, conversionShoe("v1", fmt.Sprint("bad", i), "rust"))
		consumers[1].Create(t, conversionV1, conversionShoe("v1", fmt.Sprint("good", i), "iron"))
	}
	accessPatch(t, provider.Client, rolloutExport, "metadata: {annotations: {"+migrateKey+`: "true"}}`+"\n"+smithyOffer("next")).Expect(t, http.StatusOK)
	rolloutSays(t, provider.Client, rolloutExport, "StorageMigrated", "consumers migrated: 1 of 2; objects left in those begun: 30; Horseshoe default/bad0")
}

func TestAConsumerThatNeverBoundAResourceHoldsNoMigrationUp(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	r.consumer.Create(t, ranchCRDs, catalogueCRD("Plan"))
	r.provider.Create(t, accessSchemas, catalogueSchema("Plan"))
	r.evolve(t, "", "today.cowboys", "today.plans").Expect(t, http.StatusOK)
	kcpAnnotate(t, r.provider.Client, rolloutExport, migrateKey, `"true"`).Expect(t, http.StatusOK)
	accessCondition(t, r.provider.Client, rolloutExport, "StorageMigrated", "True")
	rolloutSays(t, r.provider.Client, rolloutExport, "ConsumersCounted", "not on their schemas yet: 1, such as "+r.consumer.Path)
}

func TestCheckFindsWhatIsLostWithoutTheWebhook(t *testing.T) {
	t.Parallel()
	provider, bind := newSmithy(t, conversionBackend(t, "smith"))
	consumer := bind()
	consumer.Create(t, conversionV1, conversionShoe("v1", "old", "iron"))
	accessPatch(t, provider.Client, rolloutExport, smithyOffer("next")).Expect(t, http.StatusOK)
	rolloutAwaitSchema(t, consumer, "next.")
	const version = "{name: %s, served: true, storage: %t, schema: {type: object, properties: {spec: {type: object, properties: {%[1]s: {type: string}, by: {type: string}}}}}}"
	file := authnFile(t, string(accessObject("apis.kcp.io/v1alpha1", "APIResourceSchema", "plain.horseshoes.smithy.dev",
		"spec: {group: smithy.dev, scope: Namespaced, names: {kind: Horseshoe, plural: horseshoes}, conversion: {strategy: None}, versions: ["+
			fmt.Sprintf(version, "v1", false)+", "+fmt.Sprintf(version, "v2", true)+"]}")))
	wantText(t, runWarren(t, 1, "api", "check", "-f", file, "--kubeconfig", provider.Kubeconfig(t)), "would lose spec.v1, if it is stored in v1")
}
