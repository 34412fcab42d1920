package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/warren-gateway/warren/test/testserver"
)

const exportGivenIdentity = "identity: {secretRef: {namespace: default, name: identity}}"

func exportIdentityOf(key string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(key))) }

func TestAnExportGetsAnIdentityOfItsOwnAndKeepsIt(t *testing.T) {
	t.Parallel()
	m := newWidgetMarket(t)
	var secret corev1.Secret
	m.Get(t, "/api/v1/namespaces/kcp-system/secrets/widgets").Expect(t, http.StatusOK).Into(t, &secret)
	identity, export := exportIdentityOf(string(secret.Data["key"])), m.Get(t, marketExports+"/widgets")
	marketExpect(t, export, identity, "status", "identityHash")
	marketExpect(t, export, "kcp-system", "spec", "identity", "secretRef", "namespace")
	marketExpectCondition(t, export, "IdentityValid", "True")
	if other := newWidgetMarket(t).Get(t, marketExports+"/widgets"); other.Field(t, "status", "identityHash") == identity {
		t.Error("two exports of one name got the same identity")
	}

	consumer := m.consumer(t, "consumer")
	consumer.Create(t, marketWidgets, marketWidget.object("one", "red"))
	marketExpectList(t, m.At("/clusters/*"), marketAllWidgets+":"+identity, consumer.ID+"/one")
	m.Do(t, http.MethodDelete, marketExports+"/widgets", nil).Expect(t, http.StatusOK)
	marketAwaitCondition(t, consumer, marketBindings+"/widgets", "APIExportValid", "False/APIExportNotFound")
	newMarket(t, m.Workspace, "widgets", marketWidget)
	marketExpectList(t, m.view("*"), marketAllWidgets, consumer.ID+"/one")
	marketAwaitCondition(t, consumer, marketBindings+"/widgets", "APIExportValid", "True")
}

func TestAnIdentityThatIsSuppliedLateIsThenFixed(t *testing.T) {
	t.Parallel()
	m := newWidgetMarket(t, exportGivenIdentity)
	const export, binding = marketExports + "/widgets", marketBindings + "/widgets"
	marketExpect(t, m.Get(t, export), "", "status", "identityHash")
	marketExpectCondition(t, m.Get(t, export), "IdentityValid", "False/IdentityVerificationFailed")
	consumer := m.NewWorkspace(t, "consumer")
	marketExpect(t, consumer.Create(t, marketBindings, m.binding("widgets")), "Binding", "status", "phase")
	consumer.Get(t, marketWidgets).Expect(t, http.StatusNotFound)
	marketExpectList(t, m.view("*"), marketAllWidgets)

	m.Create(t, marketSecrets, marketSecret("identity", "late"))
	marketAwaitCondition(t, consumer, binding, "Ready", "True")
	marketExpect(t, m.Get(t, export), exportIdentityOf("late"), "status", "identityHash")
	consumer.Create(t, marketWidgets, marketWidget.object("one", "red"))

	m.Do(t, http.MethodPut, marketSecrets+"/identity", marketSecret("identity", "changed")).Expect(t, http.StatusOK)
	marketAwaitCondition(t, m.Workspace, export, "IdentityValid", "False/IdentityVerificationFailed")
	marketExpect(t, m.Get(t, export), exportIdentityOf("late"), "status", "identityHash")
	marketExpectList(t, m.view("*"), marketAllWidgets, consumer.ID+"/one")
}

func TestExportsThatShareAnIdentitySeeOnlyTheirOwnConsumers(t *testing.T) {
	t.Parallel()
	key := testserver.UniqueName("key")
	here, there := shared.Server(t).NewTenant(t), shared.Server(t).NewTenant(t)
	for _, provider := range []*testserver.Workspace{here, there} {
		provider.Create(t, marketSecrets, marketSecret("identity", key))
	}
	markets := []market{
		newMarket(t, here, "widgets", marketWidget, exportGivenIdentity),
		newMarket(t, here, "twin", marketWidget, exportGivenIdentity),
		newMarket(t, there, "widgets", marketWidget, exportGivenIdentity),
	}
	var consumers []*testserver.Workspace
	var watches []*testserver.Watch
	for _, m := range markets {
		marketExpect(t, m.Get(t, marketExports+"/"+m.export), exportIdentityOf(key), "status", "identityHash")
		watches = append(watches, m.view("*").Watch(t, marketAllWidgets+"?watch=true"))
		consumers = append(consumers, m.consumer(t, "of-"+m.export))
	}
	for _, name := range []string{"one", "two"} {
		for _, consumer := range consumers {
			consumer.Create(t, marketWidgets, marketWidget.object(name, "red"))
		}
	}
	for i, m := range markets {
		own, other := consumers[i].ID, consumers[(i+1)%len(consumers)].ID
		marketExpectEvents(t, watches[i], "ADDED "+own+"/one", "ADDED "+own+"/two")
		marketExpectList(t, m.view("*"), marketAllWidgets, own+"/one", own+"/two")
		marketExpectItems(t, "the pages", viewPages(t, m.view("*"), marketAllWidgets+"?limit=1", func() {}), own+"/one", own+"/two")
		marketExpectList(t, m.view("*"), marketBindings, own+"/"+m.export)
		marketRefused(t, m.view(other).Get(t, marketWidgets+"/one"), http.StatusForbidden, other)
	}
}

func TestEndpointSlicesPublishAURLThatWorks(t *testing.T) {
	t.Parallel()
	m := newWidgetMarket(t)
	endpoints := func(answer *testserver.Response) (urls []string) {
		var slice apisv1alpha1.APIExportEndpointSlice
		answer.Expect(t, http.StatusOK, http.StatusCreated).Into(t, &slice)
		for _, endpoint := range slice.Status.APIExportEndpoints {
			urls = append(urls, endpoint.URL)
		}
		return urls
	}
	published := endpoints(m.Get(t, marketSlices+"/widgets"))
	if len(published) != 1 || published[0]+"/clusters/*" != m.view("*").URL() {
		t.Fatalf("before the first binding the endpoints are %q", published)
	}
	marketExpectList(t, m.At(published[0]+"/clusters/*"), marketAllWidgets)
	m.Do(t, http.MethodDelete, marketSlices+"/widgets", nil).Expect(t, http.StatusOK)
	m.Await(t, marketSlices+"/widgets", http.StatusOK)

	elsewhere := m.NewWorkspace(t, "elsewhere")
	created := elsewhere.Create(t, marketSlices, marketObject("apis.kcp.io/v1alpha1", "APIExportEndpointSlice", "early", fmt.Sprintf("export: {path: %q, name: later}", m.Path)))
	marketExpectCondition(t, created, "APIExportValid", "False/APIExportNotFound")
	m.Create(t, marketExports, marketObject("apis.kcp.io/v1alpha2", "APIExport", `later, annotations: {apiexports.apis.kcp.io/skip-endpointslice: "true"}`, ""))
	marketAwaitCondition(t, elsewhere, marketSlices+"/early", "APIExportValid", "True")
	if urls := endpoints(elsewhere.Get(t, marketSlices+"/early")); len(urls) != 1 || !strings.HasSuffix(urls[0], "/"+m.ID+"/later") {
		t.Errorf("the endpoints are %q", urls)
	}
	m.Get(t, marketSlices+"/later").Expect(t, http.StatusNotFound)
	marketRefused(t, elsewhere.Do(t, http.MethodPatch, marketSlices+"/early", `{"spec":{"export":{"name":"widgets"}}}`), http.StatusUnprocessableEntity, "immutable")

	m.Do(t, http.MethodDelete, marketExports+"/later", nil).Expect(t, http.StatusOK)
	marketAwaitCondition(t, elsewhere, marketSlices+"/early", "APIExportValid", "False/APIExportNotFound")
	if urls := endpoints(elsewhere.Get(t, marketSlices+"/early")); urls != nil {
		t.Errorf("the export is gone, but the endpoints are %q", urls)
	}
}

func TestABindingMayComeBeforeAllThatItNeeds(t *testing.T) {
	t.Parallel()
	consumer := shared.Server(t).NewTenant(t)
	const binding = marketBindings + "/widgets"
	planned := market{&testserver.Workspace{Path: consumer.Path + ":provider"}, "widgets"}
	marketExpectCondition(t, consumer.Create(t, marketBindings, planned.binding("widgets")), "Ready", "False/APIExportNotFound")
	provider := consumer.NewWorkspace(t, "provider")
	provider.Create(t, marketExports, marketObject("apis.kcp.io/v1alpha2", "APIExport", "widgets", marketWidget.resources()))
	marketAwaitCondition(t, consumer, binding, "Ready", "False/APIResourceSchemaInvalid")
	provider.Create(t, marketSchemas, marketWidget.schema("apis.kcp.io/v1alpha1"))
	marketAwaitCondition(t, consumer, binding, "Ready", "True")
	consumer.Create(t, marketWidgets, marketWidget.object("one", "red"))
}

func TestConsumersFollowTheirExportToANewSchema(t *testing.T) {
	t.Parallel()
	m := newWidgetMarket(t)
	consumer := m.consumer(t, "consumer")
	consumer.Create(t, marketWidgets, marketWidget.object("one", "red"))
	watch := m.view("*").Watch(t, marketAllWidgets+"?watch=true")
	marketExpectEvents(t, watch, "ADDED "+consumer.ID+"/one")

	next := strings.NewReplacer("v1.widgets", "v2.widgets", "{colour:", "{size: {type: string, default: small}, colour:")
	m.Create(t, marketSchemas, testserver.YAML(next.Replace(string(marketWidget.schema("apis.kcp.io/v1alpha1")))))
	m.Do(t, http.MethodPatch, marketExports+"/widgets", `{"spec":{"resources":[{"group":"market.dev","name":"widgets","schema":"v2.widgets.market.dev"}]}}`).Expect(t, http.StatusOK)
	marketExpect(t, m.view(consumer.ID).Get(t, marketWidgets+"/one"), "small", "spec", "size")
	testserver.Eventually(t, "the consumer has the new schema", func() error {
		if read := consumer.Get(t, marketWidgets+"/one"); read.Field(t, "spec", "size") != "small" {
			return fmt.Errorf("%v", read)
		}
		return nil
	})
	if rest := watch.Rest(t); len(rest) != 1 || rest[0].Object.Object["reason"] != "Expired" {
		t.Errorf("the watch under the old schema ended with %v", rest)
	}
}

func TestAConsumerOutlivesItsProviderAcrossARestart(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	m := newMarket(t, server.Root().NewWorkspace(t, "provider"), "widgets", marketWidget)
	consumer := server.Root().NewWorkspace(t, "consumer")
	consumer.Create(t, marketBindings, m.binding("widgets"))
	consumer.Create(t, marketWidgets, marketWidget.object("old", "red"))
	watch := consumer.Watch(t, marketWidgets+"?watch=true")

	server.Root().Do(t, http.MethodDelete, testserver.WorkspacesPath+"/provider", nil).Expect(t, http.StatusOK)
	server.Root().Await(t, testserver.WorkspacesPath+"/provider", http.StatusNotFound)
	marketAwaitCondition(t, consumer, marketBindings+"/widgets", "APIExportValid", "False/APIExportNotFound")
	consumer.Create(t, marketWidgets, marketWidget.object("orphan", "red"))
	marketExpectEvents(t, watch, "ADDED "+consumer.ID+"/old", "ADDED "+consumer.ID+"/orphan")
	server.Restart(t)

	successor := newMarket(t, server.Root().NewWorkspace(t, "provider"), "widgets", marketWidget)
	consumer.Kubectl().Apply(t, marketWidget.object("new", "red"))
	marketExpectList(t, consumer.Client, marketWidgets, consumer.ID+"/old", consumer.ID+"/orphan", consumer.ID+"/new")
	marketRefused(t, consumer.Do(t, http.MethodPost, marketWidgets, marketWidget.object("bad", strings.Repeat("x", 41))), http.StatusUnprocessableEntity, "spec.colour")
	// Whoever takes the provider's path does not take its consumers.
	marketExpect(t, consumer.Do(t, http.MethodPatch, marketBindings+"/widgets", `{"metadata":{"labels":{"a":"b"}}}`), m.ID, "status", "apiExportClusterName")
	marketExpectList(t, successor.view("*"), marketAllWidgets)
	marketExpectList(t, successor.view("*"), marketBindings)

	consumer.Do(t, http.MethodDelete, marketBindings+"/widgets", nil).Expect(t, http.StatusOK)
	consumer.Await(t, marketBindings+"/widgets", http.StatusNotFound)
	consumer.Get(t, marketWidgets).Expect(t, http.StatusNotFound)
}
