package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	cataloguePlans  = "/apis/wildwest.dev/v1/plans"
	catalogueCached = "/apis/cache.kcp.io/v1alpha1/cachedresources"
	catalogueOwn    = "{name: cowboys, group: wildwest.dev, schema: today.cowboys.wildwest.dev}"
	catalogueOpen   = "{type: object, x-kubernetes-preserve-unknown-fields: true}"
)

// catalogueSpec defines a kind that holds anything, for a CRD or a schema.
func catalogueSpec(kind, schema string) string {
	return fmt.Sprintf(`spec: {group: wildwest.dev, scope: Cluster, names: {kind: %s, listKind: %[1]sList, plural: %ss, singular: %[2]s},
  versions: [{name: v1, served: true, storage: true, schema: %s}]}`, kind, strings.ToLower(kind), schema)
}

func catalogueCRD(kind string) testserver.YAML {
	return accessObject("apiextensions.k8s.io/v1", "CustomResourceDefinition", strings.ToLower(kind)+"s.wildwest.dev", catalogueSpec(kind, "{openAPIV3Schema: "+catalogueOpen+"}"))
}

func catalogueSchema(kind string) testserver.YAML {
	return accessObject("apis.kcp.io/v1alpha1", "APIResourceSchema", "today."+strings.ToLower(kind)+"s.wildwest.dev", catalogueSpec(kind, catalogueOpen))
}

func cataloguePlan(name, shown string) testserver.YAML {
	return testserver.YAML(fmt.Sprintf("{apiVersion: wildwest.dev/v1, kind: Plan, metadata: {name: %s, labels: {shown: %q}}, spec: {motto: be %[1]s}}", name, shown))
}

func catalogueResource(resource string) testserver.YAML {
	return accessObject("cache.kcp.io/v1alpha1", "CachedResource", resource, "spec: {group: wildwest.dev, version: v1, resource: "+resource+`, labelSelector: {matchLabels: {shown: "yes"}}}`)
}

func (r ranch) offerPlans(t *testing.T, identity string) *testserver.Response {
	t.Helper()
	return accessPatch(t, r.provider.Client, rolloutExport, "spec: {resources: [{name: plans, group: wildwest.dev, schema: today.plans.wildwest.dev, storage: {virtual: "+
		`{identityHash: "`+identity+`", reference: {apiGroup: cache.kcp.io, kind: CachedResourceEndpointSlice, name: plans}}}}, `+catalogueOwn+"]}")
}

// newCatalogue is a ranch whose provider shows the plan small, and not the plan secret.
func newCatalogue(t *testing.T) ranch {
	t.Helper()
	r := newRanch(t)
	r.provider.Create(t, ranchCRDs, catalogueCRD("Plan"))
	r.provider.Create(t, accessSchemas, catalogueSchema("Plan"))
	r.provider.Create(t, cataloguePlans, cataloguePlan("small", "yes"))
	r.provider.Create(t, cataloguePlans, cataloguePlan("secret", "no"))
	cached := r.provider.Create(t, catalogueCached, catalogueResource("plans"))
	apiHolds(t, cached, "status.resourceCounts", "{cache: 1, local: 1}")
	rolloutUnwarned(t, r.offerPlans(t, cached.Field(t, "status", "identityHash")))
	r.consumer.Await(t, cataloguePlans, http.StatusOK)
	return r
}

func TestACatalogueIsReadInEveryConsumer(t *testing.T) {
	t.Parallel()
	r := newCatalogue(t)
	later := accessConsumer(t, r.provider)
	var watches []*testserver.Watch
	for c, id := range map[*testserver.Client]string{r.consumer.Client: r.consumer.ID, later.Client: later.ID, r.view(later.ID): later.ID} {
		apiEqual(t, "the plans", apiNames(t, c.Get(t, cataloguePlans)), "small")
		admissionField(t, c.Get(t, cataloguePlans+"/small"), id, "metadata", "annotations", "kcp.io/cluster")
		c.Get(t, cataloguePlans+"/secret").Expect(t, http.StatusNotFound)
		c.Do(t, http.MethodPost, cataloguePlans, cataloguePlan("own", "yes")).Expect(t, http.StatusMethodNotAllowed)
		c.Do(t, http.MethodDelete, cataloguePlans+"/small", nil).Expect(t, http.StatusMethodNotAllowed)
		accessPatch(t, c, cataloguePlans+"/small", "spec: {motto: mine}").Expect(t, http.StatusMethodNotAllowed)
		wantText(t, string(c.Get(t, "/openapi/v3/apis/wildwest.dev/v1").Body), "listWildwestDevV1Plan")
		watches = append(watches, accessWatch(t, c, cataloguePlans))
	}
	admissionField(t, r.provider.Get(t, cataloguePlans+"/small"), r.provider.ID, "metadata", "annotations", "kcp.io/cluster")
	apiEqual(t, "the plans across consumers", apiNames(t, r.view("*").Get(t, cataloguePlans)), "small")
	wantText(t, later.Kubectl().Run(t, "api-resources", "--api-group=wildwest.dev", "-o", "wide"), "get,list,watch")

	r.provider.Create(t, cataloguePlans, cataloguePlan("hidden", "no"))
	r.provider.Create(t, cataloguePlans, cataloguePlan("large", "yes"))
	accessPatch(t, r.provider.Client, cataloguePlans+"/secret", `metadata: {labels: {shown: "yes"}}`).Expect(t, http.StatusOK)
	testserver.Eventually(t, "the plans are counted", func() error {
		if answer := r.provider.Get(t, catalogueCached+"/plans"); !strings.Contains(string(answer.Body), `"local":3`) {
			return fmt.Errorf("%v", answer)
		}
		return nil
	})
	accessPatch(t, r.provider.Client, cataloguePlans+"/small", `metadata: {labels: {shown: "no"}}`).Expect(t, http.StatusOK)
	for _, watch := range watches {
		apiEvents(t, watch, "ADDED large", "ADDED secret", "DELETED small")
	}

	// Leaving takes nothing of the provider's along, and nor does a copy of the consumer.
	archive := filepath.Join(t.TempDir(), "consumer.zip")
	runWarren(t, 0, "workspace", "export", later.Path, "-f", archive, "--kubeconfig", later.Kubeconfig(t))
	runWarren(t, 0, "workspace", "import", later.Path+"-copy", "-f", archive, "--kubeconfig", later.Kubeconfig(t))
	accessDelete(t, later.Client, accessBindings+"/wildwest")
	later.Await(t, accessBindings+"/wildwest", http.StatusNotFound)
	apiEqual(t, "the provider's plans", apiNames(t, r.provider.Get(t, cataloguePlans)), "hidden large secret small")
}

func TestACatalogueThatChangesEndsItsWatches(t *testing.T) {
	t.Parallel()
	r := newCatalogue(t)
	before, events := apiVersionOf(t, r.consumer.Get(t, cataloguePlans)), accessWatch(t, r.consumer.Client, cataloguePlans)
	accessPatch(t, r.provider.Client, catalogueCached+"/plans", `spec: {labelSelector: {matchLabels: {shown: "no"}}}`).Expect(t, http.StatusOK)
	accessExpired(t, "a new selector", events)
	accessExpired(t, "resuming from before it", r.consumer.Watch(t, cataloguePlans+"?watch=true&resourceVersion="+before))
	r.consumer.Get(t, cataloguePlans+"?resourceVersionMatch=Exact&resourceVersion="+before).Expect(t, http.StatusGone)
	apiEqual(t, "the plans", apiNames(t, r.consumer.Get(t, cataloguePlans)), "secret")

	kcpWarned(t, r.offerPlans(t, "wrong"), "identityHash is not that of CachedResource plans")
	r.consumer.Await(t, cataloguePlans, http.StatusNotFound)
	accessCondition(t, r.consumer.Client, accessBindings+"/wildwest", "BindingUpToDate", "False")
	r.offerPlans(t, r.provider.Get(t, catalogueCached+"/plans").Field(t, "status", "identityHash"))
	r.consumer.Await(t, cataloguePlans, http.StatusOK)

	// A client of the older version keeps what it cannot express.
	const older = "/apis/apis.kcp.io/v1alpha1/apiexports/wildwest"
	rolloutUnwarned(t, accessPatch(t, r.provider.Client, older, "metadata: {labels: {a: b}}"))
	wantText(t, string(r.provider.Get(t, rolloutExport).Body), "CachedResourceEndpointSlice")

	accessDelete(t, r.provider.Client, catalogueCached+"/plans")
	r.consumer.Await(t, cataloguePlans, http.StatusNotFound)
	accessCondition(t, r.provider.Client, rolloutExport, "ResourcesValid", "False")
	r.consumer.Get(t, ranchCowboys).Expect(t, http.StatusOK)
}

func TestACatalogueIsAPolicysParamsAndNoOwnerThatIsGone(t *testing.T) {
	t.Parallel()
	r := newCatalogue(t)
	owned := func(name, kind string) testserver.YAML {
		return testserver.YAML("metadata: {name: " + name + ", ownerReferences: [{apiVersion: wildwest.dev/v1, kind: " + kind + ", name: small, uid: u}]}")
	}
	r.consumer.Create(t, accessMaps, owned("kept", "Plan"))
	r.consumer.Create(t, accessMaps, owned("lost", "Cowboy"))
	r.consumer.Await(t, accessMaps+"/lost", http.StatusNotFound)
	r.consumer.Get(t, accessMaps+"/kept").Expect(t, http.StatusOK)

	const policy = `paramKind: {apiVersion: wildwest.dev/v1, kind: Plan}, validations: [{expression: "false", messageExpression: "string(params.spec.motto)"}]`
	for reference, want := range map[string]string{"name: small": "be small", "selector: {}": "be small", "name: secret": "no params found"} {
		consumer := accessConsumer(t, r.provider)
		admissionPolicy(t, consumer, "plans", admissionConfigMaps, policy, "validationActions: [Deny], paramRef: {"+reference+", parameterNotFoundAction: Deny}")
		admissionRefused(t, webhookPost(t, consumer, "plans"), http.StatusUnprocessableEntity, want)
	}
}

func TestWhatCannotBeACatalogue(t *testing.T) {
	t.Parallel()
	r := newCatalogue(t)
	kcpWarned(t, r.consumer.Create(t, catalogueCached, catalogueResource("cowboys")), "only a cluster-scoped kind")
	accessCondition(t, r.consumer.Client, catalogueCached+"/cowboys", "ResourceValid", "False/ResourceNotClusterScoped")
	kcpWarned(t, r.consumer.Create(t, catalogueCached, catalogueResource("plans")), "no CRD or APIBinding in the workspace stores")
	apiRefused(t, r.consumer.Do(t, http.MethodPost, catalogueCached, accessObject("cache.kcp.io/v1alpha1", "CachedResource", "all", "spec: {version: v1, resource: namespaces}")),
		http.StatusUnprocessableEntity, "built-in")

	accessGrant(t, r.provider, "alice", accessEntry, accessRule("patch", "cache.kcp.io", "cachedresources"))
	apiRefused(t, accessPatch(t, r.provider.As("alice"), catalogueCached+"/plans", "spec: {labelSelector: null}"), http.StatusForbidden, "cannot list")

	// A consumer's own objects would be hidden.
	r.evolve(t, "", "today.cowboys", "today.plans").Expect(t, http.StatusOK)
	testserver.Eventually(t, "plans are stored", func() error {
		if answer := r.consumer.Do(t, http.MethodPost, cataloguePlans, cataloguePlan("own", "yes")); answer.Code != http.StatusCreated {
			return fmt.Errorf("%v", answer)
		}
		return nil
	})
	apiRefused(t, r.offerPlans(t, "any"), http.StatusUnprocessableEntity, "a catalogue would take their place")
}

func TestAProviderIsWarnedBeforeItTakesACatalogueAway(t *testing.T) {
	t.Parallel()
	r := newCatalogue(t)
	const crd, loses = ranchCRDs + "/plans.wildwest.dev", "lose the catalogue plans.wildwest.dev"
	versions := func(stored string) string {
		const version = "{name: %s, served: true, storage: %t, schema: {openAPIV3Schema: " + catalogueOpen + "}}"
		return "spec: {versions: [" + fmt.Sprintf(version, "v1", stored == "v1") + ", " + fmt.Sprintf(version, "v2", stored == "v2") + "]}"
	}
	rolloutUnwarned(t, accessPatch(t, r.provider.Client, crd, versions("v1")))
	apiEqual(t, "the plans once their CRD has a version that stores nothing", apiNames(t, r.consumer.Get(t, cataloguePlans)), "small")
	kcpWarned(t, accessPatch(t, r.provider.Client, crd+"?dryRun=All", versions("v2")), loses)
	kcpWarned(t, r.provider.Do(t, http.MethodDelete, crd+"?dryRun=All", nil), loses)
	kcpWarned(t, r.provider.Do(t, http.MethodDelete, catalogueCached+"/plans?dryRun=All", nil), loses)
}
