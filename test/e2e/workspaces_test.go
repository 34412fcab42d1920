package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/warren-gateway/warren/test/testserver"
)

func workspaceManifest(name, spec string) testserver.YAML {
	return marketObject("tenancy.kcp.io/v1alpha1", "Workspace", name, spec)
}

func TestAWorkspaceIsUsableWhenItsCreateReturns(t *testing.T) {
	t.Parallel()
	parent := shared.Server(t).NewTenant(t)
	for i := range 20 {
		name := fmt.Sprint("child-", i)
		created := parent.Create(t, testserver.WorkspacesPath, workspaceManifest(name, ""))
		child := parent.At(created.Field(t, "spec", "URL"))
		child.Create(t, marketSecrets, marketSecret("first", "value"))
		id := created.Field(t, "spec", "cluster")
		marketExpectList(t, child, "/api/v1/namespaces", id+"/default", id+"/kube-system")
		child.Create(t, marketCRDs, marketWidget.crd())
		child.Create(t, marketWidgets, marketWidget.object("first", "red"))

		marketExpect(t, created, "Ready", "status", "phase")
		marketExpect(t, created, "universal", "spec", "type", "name")
		marketExpect(t, created, parent.URL()+":"+name, "spec", "URL")
		if !regexp.MustCompile(`^[a-z0-9]{16}$`).MatchString(id) {
			t.Errorf("the ID is %q", id)
		}
	}
}

func TestAPathAndAnIDLeadToTheSameWorkspace(t *testing.T) {
	t.Parallel()
	parent := shared.Server(t).NewTenant(t)
	child := parent.NewWorkspace(t, "child")
	plans := child.CreateConfigMap(t, "plans")
	for _, name := range []string{child.Path, child.ID, parent.ID + ":child", strings.ReplaceAll(child.Path, ":", "%3A")} {
		at := parent.At("/clusters/" + name)
		marketExpect(t, at.Get(t, plans), child.ID, "metadata", "annotations", "kcp.io/cluster")
		marketExpect(t, at.Get(t, marketSelf), child.Path, "metadata", "annotations", "kcp.io/path")
	}
	parent.Get(t, plans).Expect(t, http.StatusNotFound)
	for _, name := range []string{"child", "root:child", "root:" + child.ID, child.ID + ":child"} {
		marketRefused(t, parent.At("/clusters/"+name).Get(t, plans), http.StatusForbidden, name)
	}

	parent.Do(t, http.MethodDelete, testserver.WorkspacesPath+"/child", nil).Expect(t, http.StatusOK)
	parent.Await(t, testserver.WorkspacesPath+"/child", http.StatusNotFound)
	parent.NewWorkspace(t, "child").Get(t, plans).Expect(t, http.StatusNotFound)
	parent.At("/clusters/"+child.ID).Get(t, plans).Expect(t, http.StatusForbidden)
}

func TestWorkspacesNestToThirtyTwoLevels(t *testing.T) {
	t.Parallel()
	deepest := shared.Server(t).NewTenant(t)
	for strings.Count(deepest.Path, ":") < 31 {
		deepest = deepest.NewWorkspace(t, strings.Repeat("n", 63))
	}
	m := newMarket(t, deepest, "widgets", marketWidget)
	deepest.Create(t, marketBindings, m.binding("own"))
	deepest.At("/services/"+deepest.Path+":widgets/clusters/"+deepest.Path).Create(t, marketWidgets, marketWidget.object("deep", "red"))

	for _, at := range []*testserver.Client{deepest.Client, deepest.At("/clusters/" + deepest.ID)} {
		marketRefused(t, at.Do(t, http.MethodPost, testserver.WorkspacesPath, workspaceManifest("more", "")), http.StatusUnprocessableEntity, "32")
	}
	marketExpectList(t, deepest.Client, testserver.WorkspacesPath)
	marketRefused(t, deepest.At("/clusters/"+deepest.Path+":more").Get(t, "/api"), http.StatusBadRequest, "33 levels")
}

func TestAWorkspaceThatIsRefusedOrOnlyTriedIsNotMade(t *testing.T) {
	t.Parallel()
	parent := shared.Server(t).NewTenant(t)
	for _, name := range []string{`"a:b"`, "a.b", "Upper", `"*"`, strings.Repeat("n", 64)} {
		marketRefused(t, parent.Do(t, http.MethodPost, testserver.WorkspacesPath, workspaceManifest(name, "")), http.StatusUnprocessableEntity, "metadata.name")
	}
	marketRefused(t, parent.Do(t, http.MethodPost, testserver.WorkspacesPath, workspaceManifest("tried", "type: {name: absent}")), http.StatusForbidden, "absent")
	parent.Create(t, testserver.WorkspacesPath+"?dryRun=All", workspaceManifest("tried", ""))
	marketExpectList(t, parent.Client, testserver.WorkspacesPath)
	parent.At("/clusters/"+parent.Path+":tried").Get(t, "/api").Expect(t, http.StatusForbidden)
}

func TestAGeneratedWorkspaceNameIsInItsPath(t *testing.T) {
	t.Parallel()
	parent := shared.Server(t).NewTenant(t)
	created := parent.Create(t, testserver.WorkspacesPath, workspaceManifest(`"", generateName: team-`, ""))
	path := parent.Path + ":" + created.Field(t, "metadata", "name")
	marketExpect(t, created, parent.At("/clusters/"+path).URL(), "spec", "URL")
	marketExpect(t, parent.At("/clusters/"+path).Get(t, marketSelf), path, "metadata", "annotations", "kcp.io/path")
}

func TestSameNamedObjectsInManyWorkspacesSurviveARestart(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	m := newMarket(t, server.NewTenant(t), "widgets", marketWidget)
	gadget := marketKind{plural: "gadgets", kind: "Gadget", scope: "Cluster"}
	var consumers []*testserver.Workspace
	var places []string
	for i := range 30 {
		consumer := m.consumer(t, fmt.Sprint("consumer-", i))
		consumer.CreateConfigMap(t, "same")
		consumer.Create(t, marketWidgets, marketWidget.object("same", "c"+consumer.ID))
		consumer.Create(t, marketCRDs, gadget.crd())
		consumer.Create(t, "/apis/market.dev/v1/gadgets", gadget.object("same", "c"+consumer.ID))
		consumers, places = append(consumers, consumer), append(places, consumer.ID+"/same")
	}
	bindingVersion := consumers[0].Get(t, marketBindings+"/widgets").Field(t, "metadata", "resourceVersion")
	server.Restart(t)

	for _, consumer := range consumers {
		marketExpect(t, consumer.Get(t, testserver.ConfigMapsPath+"/same"), consumer.Path, "data", "workspace")
		marketExpect(t, consumer.Get(t, marketWidgets+"/same"), "c"+consumer.ID, "spec", "colour")
		marketExpect(t, consumer.Get(t, "/apis/market.dev/v1/gadgets/same"), "c"+consumer.ID, "spec", "colour")
		marketExpectList(t, consumer.Client, "/api/v1/namespaces", consumer.ID+"/default", consumer.ID+"/kube-system")
	}
	marketExpectList(t, m.view("*"), marketAllWidgets, places...)
	marketExpectList(t, server.At("/clusters/*"), "/api/v1/configmaps?fieldSelector=metadata.name=same", places...)
	marketExpect(t, consumers[0].Get(t, marketBindings+"/widgets"), bindingVersion, "metadata", "resourceVersion")
}

// It is not parallel, because it counts the goroutines of the whole process.
func TestAThousandWorkspacesAddNoGoroutineAndNoMetricSeries(t *testing.T) {
	server := testserver.Start(t)
	m := newMarket(t, server.NewTenant(t), "widgets", marketWidget)
	use := func(i int) {
		consumer := m.consumer(t, fmt.Sprint("busy-", i))
		consumer.Create(t, marketWidgets, marketWidget.object("one", "red"))
		kind := marketKind{plural: fmt.Sprintf("kind%ds", i), kind: fmt.Sprint("Kind", i), scope: "Cluster"}
		consumer.Create(t, marketCRDs, kind.crd())
		collection := "/apis/market.dev/v1/" + kind.plural
		consumer.Create(t, collection, kind.object("one", "red"))
		marketExpectList(t, consumer.Client, collection, consumer.ID+"/one")
		consumer.Get(t, "/openapi/v3/apis/market.dev/v1").Expect(t, http.StatusOK)
	}
	use(0)
	workspaceSeries(t, server) // which is itself a request that is counted
	series, goroutines := workspaceSeries(t, server), runtime.NumGoroutine()

	for i := 1; i <= 1000; i++ {
		if i%40 == 0 {
			use(i)
		} else {
			m.NewWorkspace(t, fmt.Sprint("idle-", i))
		}
	}
	if added := workspaceSeries(t, server).Difference(series); added.Len() > 0 {
		t.Errorf("%d metric series were added: %.2000s", added.Len(), strings.Join(sets.List(added), "\n"))
	}
	testserver.Eventually(t, "the goroutines of the requests have ended", func() error {
		if now := runtime.NumGoroutine(); now > goroutines {
			return fmt.Errorf("there were %d goroutines, and now there are %d", goroutines, now)
		}
		return nil
	})
}

// workspaceSeries names the series that the server publishes, and those that
// the Kubernetes libraries keep in memory unpublished.
func workspaceSeries(t *testing.T, server *testserver.Server) sets.Set[string] {
	t.Helper()
	series := sets.New[string]()
	for line := range strings.Lines(string(server.Get(t, "/metrics").Expect(t, http.StatusOK).Body)) {
		if !strings.HasPrefix(line, "#") {
			series.Insert(line[:strings.LastIndexByte(line, ' ')])
		}
	}
	if !series.Has("warren_workspaces") {
		t.Fatalf("these are not the server's metrics: %v", series)
	}
	families, err := legacyregistry.DefaultGatherer.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			series.Insert(fmt.Sprint(family.GetName(), metric.GetLabel()))
		}
	}
	return series
}
