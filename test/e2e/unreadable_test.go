package e2e

import (
	"bytes"
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/test/testserver"
)

const (
	// unreadableTime parses, and in UTC is in the year 10000, which does not.
	unreadableTime   = "9999-12-31T23:59:59-01:00"
	unreadableLeases = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
	unreadableCause  = "could not be read back"
)

func unreadableManagers(when string) string {
	return `"managedFields": [{"manager": "late", "operation": "Update", "apiVersion": "v1", "time": "` + when + `",
"fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:labels": {"f:late": {}}}}}]`
}

func TestWhatCouldNotBeReadBackIsNotStored(t *testing.T) {
	t.Parallel()
	m := newWidgetMarket(t)
	home := m.consumer(t, "home")
	home.NewWorkspace(t, "child")
	home.Create(t, marketWidgets, marketWidget.object("one", "red"))
	for _, path := range []string{home.CreateConfigMap(t, "one"), marketWidgets + "/one", testserver.WorkspacesPath + "/child", marketSelf, marketBindings + "/widgets"} {
		before := home.Get(t, path)
		for _, when := range []string{unreadableTime, "0000-01-01T00:00:00+01:00"} {
			patch := strings.Replace(unreadableManagers(when), `"v1"`, fmt.Sprintf("%q", before.Field(t, "apiVersion")), 1)
			// A custom object's handler drops such an entry by itself.
			if answer := home.Do(t, http.MethodPatch, path, `{"metadata": {`+patch+`}}`); answer.Code != http.StatusOK {
				apiRefused(t, answer, http.StatusBadRequest, unreadableCause)
			}
			home.Get(t, path).Expect(t, http.StatusOK).Into(t, &metav1.PartialObjectMetadata{})
		}
	}
	apiRefused(t, home.Do(t, http.MethodPost, unreadableLeases, `{"metadata": {"name": "late"}, "spec": {"renewTime": "9999-12-31T23:59:59.000000-01:00"}}`),
		http.StatusBadRequest, unreadableCause)
	apiRefused(t, home.Do(t, http.MethodPatch, "/api/v1/namespaces/default/status",
		`{"status": {"conditions": [{"type": "Late", "status": "True", "lastTransitionTime": "`+unreadableTime+`"}]}}`), http.StatusBadRequest, unreadableCause)

	// Protobuf can hold what JSON cannot.
	var crd apiextensionsv1.CustomResourceDefinition
	if err := yaml.Unmarshal([]byte(inputCRD(`{"type": "number"}`, "")), &crd); err != nil {
		t.Fatal(err)
	}
	crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"] = apiextensionsv1.JSONSchemaProps{Type: "number", Maximum: new(math.Inf(1))}
	apiRefused(t, inputAs(home.Client, runtime.ContentTypeProtobuf).Do(t, http.MethodPost, ranchCRDs,
		inputProtobuf(t, crd.APIVersion, crd.Kind, string(authnMust(crd.Marshal())))), http.StatusBadRequest, unreadableCause)
}

func TestWhateverJSONHoldsCanBeListedAsYAML(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	home.Create(t, ranchCRDs, inputCRD(inputAnything, ""))
	long := strings.Repeat("k", 2000)
	home.Create(t, inputThings, inputThing("odd", `{"`+long+`": 9007199254740993}`))
	home.Create(t, accessMaps, `{"metadata": {"name": "odd"}, "data": {"a": "\u007f\uffff"}}`)
	for path, want := range map[string]string{inputThings: "9007199254740993", accessMaps: `"\x7F\uFFFF"`} {
		answer := home.WithHeader("Accept", runtime.ContentTypeYAML).Get(t, path).Expect(t, http.StatusOK)
		apiEqual(t, "the content type", answer.Header.Get("Content-Type"), runtime.ContentTypeYAML)
		wantText(t, string(answer.Body), want)
	}
}

// unreadablePlant changes stored values as an earlier release could have left them, or a bad disk.
func unreadablePlant(t *testing.T, server *testserver.Server, changes map[string]func(old []byte) []byte) {
	t.Helper()
	server.Database(t, func(database backend.Backend) {
		for key, change := range changes {
			stored, err := backend.Get(t.Context(), database, key)
			if err != nil || stored.Deleted {
				t.Fatalf("reading %s: %v, %v", key, stored, err)
			}
			changed := change(stored.Value)
			if bytes.Equal(changed, stored.Value) {
				t.Fatalf("nothing was changed in %s", key)
			}
			leftoverWrite(t, database, key, changed)
		}
	})
	server.Restart(t)
}

func unreadableGarbage([]byte) []byte { return []byte("\x0a\xff garbage") }

func unreadableReplace(old, replacement string) func([]byte) []byte {
	return func(value []byte) []byte { return bytes.Replace(value, []byte(old), []byte(replacement), 1) }
}

func unreadableEdit[T storage.Message](object T, edit func(T)) func([]byte) []byte {
	return func(value []byte) []byte {
		if err := object.Unmarshal(value); err != nil {
			panic(err)
		}
		edit(object)
		return authnMust(object.Marshal())
	}
}

func unreadableKey(group, resource string, in *testserver.Workspace, name string) string {
	return "/warren/builtin/" + group + "/" + resource + "/" + in.ID + "/" + name
}

var unreadableYear = time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)

func TestAnObjectWithBadManagedFieldsIsServedWithoutThem(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	home := server.NewTenant(t)
	settings := home.CreateConfigMap(t, "settings")
	late := unreadableReplace(`"metadata":{`, `"metadata":{`+unreadableManagers("10000-01-01T00:00:00Z")+",")
	unreadablePlant(t, server, map[string]func([]byte) []byte{
		unreadableKey("core.kcp.io", "logicalclusters", server.Root(), "cluster"):                            late,
		unreadableKey("core.kcp.io", "logicalclusters", home, "cluster"):                                     late,
		unreadableKey("tenancy.kcp.io", "workspaces", server.Root(), strings.TrimPrefix(home.Path, "root:")): late,
		unreadableKey("core", "configmaps", home, "default/settings"): unreadableEdit(&corev1.ConfigMap{}, func(c *corev1.ConfigMap) {
			c.ManagedFields[0].Time.Time = unreadableYear
		}),
	})
	everywhere := server.At("/clusters/*")
	for path, want := range map[string]int{"/api/v1/configmaps": 1, testserver.WorkspacesPath: 1, "/apis/core.kcp.io/v1alpha1/logicalclusters": 2} {
		var list metav1.PartialObjectMetadataList
		everywhere.Get(t, path).Expect(t, http.StatusOK).Into(t, &list)
		apiEqual(t, "the length of "+path, len(list.Items), want)
	}
	marketExpect(t, home.Get(t, settings), home.Path, "data", "workspace")
	wantText(t, string(server.Get(t, "/metrics").Body), "\nwarren_damaged_values_total 4\n")
	deletionOf(server, home).delete(t)
	deletionOf(server, home).awaitGone(t)
}

func TestAnUnreadableObjectHarmsOnlyItself(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	m := newMarket(t, server.NewTenant(t), "widgets", marketWidget)
	home, neighbour := m.consumer(t, "home"), m.consumer(t, "neighbour")
	for _, in := range []*testserver.Workspace{home, neighbour} {
		for _, name := range []string{"bad", "left"} {
			in.Create(t, marketWidgets, marketObject("market.dev/v1", "Widget", name+", "+lifeHeld, "colour: red"))
			in.Create(t, unreadableLeases, testserver.YAML("metadata: {name: "+name+"}"))
			in.CreateConfigMap(t, name)
		}
	}
	dependent := lifeSecrets.create(t, home.Client, "dependent", lifeOwnedBy(lifeConfigMaps.create(t, home.Client, "owner")))
	changes := map[string]func([]byte) []byte{unreadableKey("core", "configmaps", home, "default/owner"): unreadableGarbage}
	identity := m.Get(t, marketExports+"/widgets").Field(t, "status", "identityHash")
	for _, name := range []string{"/default/bad", "/default/left"} {
		changes["/warren/custom/market.dev/widgets/"+identity+"/"+home.ID+name] = unreadableReplace(`"red"`, inputNested(9_997))
		changes[unreadableKey("core", "configmaps", home, name[1:])] = unreadableGarbage
		changes[unreadableKey("coordination.k8s.io", "leases", home, name[1:])] = unreadableEdit(&coordinationv1.Lease{}, func(l *coordinationv1.Lease) {
			l.Spec.RenewTime = &metav1.MicroTime{Time: unreadableYear}
		})
	}
	unreadablePlant(t, server, changes)

	for collection, everywhere := range map[string]*testserver.Client{marketWidgets: m.view("*"), accessMaps: server.At("/clusters/*"), unreadableLeases: server.At("/clusters/*")} {
		all, want := strings.Replace(collection, "/namespaces/default", "", 1), []string{neighbour.ID + "/bad", neighbour.ID + "/left"}
		for _, accept := range []string{"application/json", ordinaryAccept, "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"} {
			answer := everywhere.WithHeader("Accept", accept).Get(t, all)
			marketExpectItems(t, all, answer.Items(t), want...)
			wantText(t, answer.Header.Get("Warning"), "default/bad")
		}
		watch := everywhere.Watch(t, all+"?watch=true")
		marketExpectEvents(t, watch, "ADDED "+want[0], "ADDED "+want[1])
		apiRefused(t, home.Get(t, collection+"/bad"), http.StatusInternalServerError, "can only be deleted")

		accessDelete(t, home.Client, collection+"/bad?dryRun=All")
		accessDelete(t, home.Client, collection+"/bad")
		home.Get(t, collection+"/bad").Expect(t, http.StatusNotFound)
		neighbour.Do(t, http.MethodPatch, collection+"/left", `{"metadata": {"labels": {"a": "b"}}}`).Expect(t, http.StatusOK)
		marketExpectEvents(t, watch, "MODIFIED "+want[1])
	}
	wantText(t, string(server.Get(t, "/metrics").Body), "\nwarren_damaged_values_total 7\n")
	dependent.awaitOwners(t, 1) // an owner that cannot be read is not gone
	deletionOf(server, home).delete(t)
	deletionOf(server, home).awaitGone(t)
}

func TestAnUnreadableContainerIsDeletedWithItsContent(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	provider, home := lifeProvider(t, server.Client), server.NewTenant(t)
	child, headless, nested := home.NewWorkspace(t, "child"), home.NewWorkspace(t, "headless"), home.NewWorkspace(t, "nested")
	nested.NewWorkspace(t, "inner")
	containers := []lifeObject{
		lifeNamespaces.create(t, home.Client, "short"), lifeCRDs.create(t, home.Client, lifeWidgetCRD), lifeBindings(provider).create(t, home.Client, "databases"),
		deletionOf(server, child), deletionOf(server, headless), deletionOf(server, nested),
	}
	lifeSecrets.in("short").create(t, home.Client, "content")
	lifeWidgets.create(t, home.Client, "content")
	unreadablePlant(t, server, map[string]func([]byte) []byte{
		unreadableKey("core", "namespaces", home, "short"):                                      unreadableGarbage,
		unreadableKey("apiextensions.k8s.io", "customresourcedefinitions", home, lifeWidgetCRD): unreadableGarbage,
		unreadableKey("apis.kcp.io", "apibindings", home, "databases"):                          unreadableGarbage,
		unreadableKey("tenancy.kcp.io", "workspaces", home, "child"):                            unreadableGarbage,
		unreadableKey("tenancy.kcp.io", "workspaces", nested, "inner"):                          unreadableGarbage,
		unreadableKey("core.kcp.io", "logicalclusters", headless, "cluster"):                    unreadableGarbage,
		unreadableKey("core.kcp.io", "logicalclusters", server.Root(), "cluster"):               unreadableGarbage,
	})
	for _, container := range containers {
		container.delete(t)
	}
	for _, container := range containers {
		container.awaitGone(t)
	}
	for key := range leftoverKeys(t, server) {
		if cluster := storage.PlaceOf(key).Cluster.String(); strings.HasSuffix(key, "/content") || cluster != "" && cluster != "root" && cluster != home.ID && cluster != provider.ID {
			t.Errorf("%s is left", key)
		}
	}
}

func TestAWorkspaceOutlivesAnUnreadableLogicalCluster(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	home := server.NewTenant(t)
	child := home.NewWorkspace(t, "child")
	damage := map[string]func([]byte) []byte{}
	for _, in := range []*testserver.Workspace{server.Root(), home, child} {
		in.Create(t, ranchCRDs, inputCRD(inputAnything, ""))
		in.Create(t, inputThings, inputThing("kept", `{}`))
		damage[unreadableKey("core.kcp.io", "logicalclusters", in, "cluster")] = unreadableGarbage
	}
	unreadablePlant(t, server, damage)
	for _, in := range []*testserver.Workspace{server.Root(), home, child} {
		in.Await(t, inputThings+"/kept", http.StatusOK)
		apiEqual(t, "the path", in.Get(t, marketSelf).Field(t, "metadata", "annotations", "kcp.io/path"), in.Path)
	}
}

func TestWhatIsStoredOverALimitStillOpens(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	home := server.NewTenant(t)
	home.Create(t, ranchCRDs, inputCRD(inputAnything, inputColumn(".spec.a")))
	home.Create(t, inputThings, inputThing("deep", `{"a": "here"}`))
	home.Create(t, inputQuotas, `{"metadata": {"name": "vast"}, "spec": {"hard": {"configmaps": "1"}}}`)
	unreadablePlant(t, server, map[string]func([]byte) []byte{
		"/warren/custom/input.dev/things/local/" + home.ID + "/deep": unreadableReplace(`"here"`, inputNested(1000)),
		unreadableKey("core", "resourcequotas", home, "default/vast"): unreadableEdit(&corev1.ResourceQuota{}, func(q *corev1.ResourceQuota) {
			q.Spec.Hard["configmaps"] = resource.MustParse("1e999999999")
		}),
		unreadableKey("apiextensions.k8s.io", "customresourcedefinitions", home, "things.input.dev"): unreadableEdit(&apiextensionsv1.CustomResourceDefinition{},
			func(crd *apiextensionsv1.CustomResourceDefinition) {
				crd.Spec.Versions[0].AdditionalPrinterColumns[0].JSONPath = strings.Repeat("@", 1<<20)
			}),
	})
	const label = `{"metadata": {"labels": {"a": "b"}}}`
	wantText(t, string(home.Do(t, http.MethodPatch, inputThings+"/deep", label).Expect(t, http.StatusOK).Body), inputNested(1000))
	var table metav1.Table
	home.WithHeader("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").Get(t, inputThings).Expect(t, http.StatusOK).Into(t, &table)
	apiEqual(t, "the rows", len(table.Rows), 1)
	home.CreateConfigMap(t, "one")
	home.CreateConfigMap(t, "two")
	accessDelete(t, home.Client, inputQuotas+"/vast")
	accessDelete(t, home.Client, ranchCRDs+"/things.input.dev")
	home.Await(t, ranchCRDs+"/things.input.dev", http.StatusNotFound)
}
