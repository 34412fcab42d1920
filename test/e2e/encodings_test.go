package e2e

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	// ordinarily follows an Accept header. It means the same then, but is not one of the forms that are kept.
	ordinarily     = ";q=0.9"
	ordinaryAccept = "application/json" + ordinarily
)

var keptForms = []string{
	"application/json", "application/vnd.kubernetes.protobuf", "application/json;as=Table;v=v1;g=meta.k8s.io", "application/json;as=Table;v=v1beta1;g=meta.k8s.io",
	"application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1", "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
}

// choices name a table, but do not all get one.
var choices = []string{
	keptForms[2] + "," + keptForms[3] + "," + keptForms[0], keptForms[0] + "," + keptForms[2], keptForms[1] + "," + keptForms[2], keptForms[5] + "," + keptForms[2],
	keptForms[1] + ";as=Table;v=v1;g=meta.k8s.io," + keptForms[1], keptForms[0] + ";as=Table," + keptForms[0],
}

// expectSameAnswers reads a path in each form: the ordinary way, and then twice the fast way, so that the second finds its encodings kept. It returns the JSON.
func expectSameAnswers(t *testing.T, at *testserver.Client, path string, more ...string) (plain *testserver.Response) {
	t.Helper()
	for _, form := range slices.Concat(keptForms, more) {
		var ordinary *testserver.Response
		var differences []string
		slow := at.WithHeader("Accept", strings.ReplaceAll(form, ",", ordinarily+",")+ordinarily)
		// A controller's write in between would change a list's resource version, and a second that ends a table's ages. Only such a round is void.
		testserver.Eventually(t, "nothing changes for a moment", func() error {
			ordinary, differences = slow.Get(t, path), nil
			for range 2 {
				fast := at.WithHeader("Accept", form).Get(t, path)
				if fast.Code != ordinary.Code || !bytes.Equal(fast.Body, ordinary.Body) || fast.Header.Get("Content-Type") != ordinary.Header.Get("Content-Type") {
					differences = append(differences, fast.String())
				}
			}
			if again := slow.Get(t, path); !bytes.Equal(again.Body, ordinary.Body) {
				return fmt.Errorf("%v has become %v", ordinary, again)
			}
			return nil
		})
		if differences != nil {
			t.Errorf("as %s, got\n%v\nwant\n%v", form, differences, ordinary)
		}
		plain = cmp.Or(plain, ordinary)
	}
	return plain
}

func encodingsBuilt(t *testing.T, running *testserver.Server) int {
	t.Helper()
	series := regexp.MustCompile(`warren_cache_builds_total\{cache="encodings"\} (\d+)`)
	return authnMust(strconv.Atoi(string(series.FindSubmatch(running.At("").Get(t, "/metrics").Body)[1])))
}

func TestKeptEncodingsGiveTheOrdinaryAnswer(t *testing.T) {
	t.Parallel()
	running := testserver.Start(t)
	m := newMarket(t, running.NewTenant(t), "widgets", marketWidget)
	consumer := m.consumer(t, "consumer")
	for _, colour := range []string{"red", "green", "blue"} {
		consumer.Create(t, marketWidgets, marketWidget.object(colour, colour))
		consumer.Create(t, testserver.ConfigMapsPath, fmt.Sprintf(
			`{"metadata":{"name":%q,"labels":{"colour":%[1]q}},"data":{"text":"<é\u2028> \"items\":[] \"metadata\":"},"binaryData":{"raw":"AAE="}}`, colour))
	}
	consumer.Create(t, marketSecrets, marketSecret("key", "value"))
	consumer.Create(t, "/api/v1/namespaces/default/events", `{"metadata":{"name":"news"},"involvedObject":{"namespace":"default"}}`)
	consumer.Create(t, marketCRDs, marketKind{plural: "gadgets", kind: "Gadget", scope: "Cluster"}.crd())

	t.Run("every resource", func(t *testing.T) {
		_, lists, err := consumer.Typed(t).Discovery().ServerGroupsAndResources()
		authnMust(0, err)
		objects := 0
		for _, at := range []*testserver.Client{consumer.Client, m.Client, running.Root().Client} {
			for _, list := range lists {
				base := strings.Replace("/apis/"+list.GroupVersion, "/apis/v1", "/api/v1", 1)
				for _, resource := range list.APIResources {
					objects += expectSameResource(t, at, base, resource)
				}
			}
		}
		if built := encodingsBuilt(t, running); objects < 30 || built < 30 {
			t.Errorf("%d objects were compared and %d encodings built, so the fast path was hardly tried", objects, built)
		}
	})
	for _, collection := range []string{testserver.ConfigMapsPath, marketWidgets} {
		t.Run("options of "+collection, func(t *testing.T) {
			for _, at := range []*testserver.Client{consumer.Client, m.view("*"), m.view(consumer.ID), running.At("/clusters/*")} {
				for _, rest := range []string{
					"", "/red", "/missing", "/red/status", "/red?resourceVersion=bad", "/red?pretty=true", "?pretty=true", "?limit=bad",
					"?labelSelector=colour!%3Dred", "?labelSelector=none", "?fieldSelector=metadata.name%3Dred", "?resourceVersion=0", "?includeObject=Object", "?includeObject=None",
				} {
					expectSameAnswers(t, at, collection+rest)
				}
			}
			first := expectSameAnswers(t, consumer.Client, collection+"?limit=2", choices...)
			consumer.Do(t, http.MethodPatch, collection+"/red", `{"metadata":{"labels":{"state":"new"}}}`).Expect(t, http.StatusOK)
			marketExpect(t, expectSameAnswers(t, consumer.Client, collection+"/red"), "new", "metadata", "labels", "state")
			past := expectSameAnswers(t, consumer.Client, collection+"?limit=2&continue="+first.Field(t, "metadata", "continue")).Items(t)
			if len(past) != 1 || past[0].GetName() != "red" || past[0].GetLabels()["state"] != "" {
				t.Errorf("the second page is %v, want red as it was", past)
			}
		})
	}
	t.Run("a new default", func(t *testing.T) {
		const gadget = "/apis/market.dev/v1/gadgets/one"
		consumer.Create(t, "/apis/market.dev/v1/gadgets", marketObject("market.dev/v1", "Gadget", "one", ""))
		marketExpect(t, expectSameAnswers(t, consumer.Client, gadget), "", "spec", "colour")
		consumer.WithHeader("Content-Type", "application/json-patch+json").Do(t, http.MethodPatch, marketCRDs+"/gadgets.market.dev",
			`[{"op":"add","path":"/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/colour/default","value":"grey"}]`).Expect(t, http.StatusOK)
		marketExpect(t, expectSameAnswers(t, consumer.Client, gadget), "grey", "spec", "colour")
	})
	t.Run("long and compressed", func(t *testing.T) {
		consumer.Create(t, testserver.ConfigMapsPath, `{"metadata":{"name":"long"},"data":{"text":"`+strings.Repeat("x", 600<<10)+`"}}`)
		for _, path := range []string{testserver.ConfigMapsPath, testserver.ConfigMapsPath + "/long"} {
			want := expectSameAnswers(t, consumer.Client, path)
			compressed := consumer.WithHeader("Accept-Encoding", "gzip").Get(t, path)
			if got := authnMust(io.ReadAll(authnMust(gzip.NewReader(bytes.NewReader(compressed.Body))))); !bytes.Equal(got, want.Body) {
				t.Errorf("%s is %d bytes once unpacked, and differs from the plain %d", path, len(got), len(want.Body))
			}
		}
	})
}

// expectSameResource compares a resource's list and each object in it, and counts those.
func expectSameResource(t *testing.T, at *testserver.Client, base string, resource metav1.APIResource) int {
	t.Helper()
	list := expectSameAnswers(t, at, base+"/"+resource.Name)
	if list.Code != http.StatusOK {
		return 0
	}
	items := list.Items(t)
	for _, item := range items {
		collection := base + "/" + resource.Name
		if resource.Namespaced {
			collection = base + "/namespaces/" + item.GetNamespace() + "/" + resource.Name
		}
		expectSameAnswers(t, at, collection+"/"+item.GetName()).Expect(t, http.StatusOK)
	}
	return len(items)
}

// The same schema serves both versions. v1 is stored, and so is decoded by the shortcut, and v2 by the library.
func twinVersions(spec string) string {
	const version = `{name: %s, served: true, storage: %t, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {%s}}}}},
  additionalPrinterColumns: [{name: Due, type: date, jsonPath: .spec.due}, {name: Text, type: string, jsonPath: .spec.due}, {name: Age, type: date, jsonPath: .metadata.creationTimestamp}]}`
	return "spec: {group: twin.dev, scope: Cluster, names: {kind: Twin, plural: twins}, versions: [" + fmt.Sprintf(version, "v1", true, spec) + ", " + fmt.Sprintf(version, "v2", false, spec) + "]}"
}

func TestAStoredVersionIsReadAsAnyOtherIs(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	const twins, open = "/apis/twin.dev/v1/twins", "x-kubernetes-preserve-unknown-fields: true"
	const common = "due: {" + open + "}, inner: {type: object, x-kubernetes-embedded-resource: true, " + open + "}"
	home.Create(t, ranchCRDs, accessObject("apiextensions.k8s.io/v1", "CustomResourceDefinition", "twins.twin.dev",
		twinVersions(common+", gone: {type: string}, maybe: {type: string, nullable: true}, size: {type: number}, parts: {type: array, items: {type: object, "+open+"}}")))
	for name, spec := range map[string]string{
		"empty": "", "past": `due: "2001-02-03T04:05:06Z", size: 1.5, gone: soon`, "future": `due: "2999-01-01T00:00:00+02:00", size: 9007199254740993`,
		"odd": "due: 7, maybe: null, parts: [{a: 1}, {}]", "junk": `due: "<soon>", inner: {apiVersion: v1, kind: Thing, metadata: {name: x, labels: {}}, more: 1}`,
		"bare, managedFields: [{}], finalizers: [twin.dev/hold], labels: {a: b}": `due: ""`,
	} {
		home.Create(t, twins, accessObject("twin.dev/v1", "Twin", name, "spec: {"+spec+"}"))
	}
	compare := func() {
		t.Helper()
		stored, converted := expectSameAnswers(t, home.Client, twins, choices...).Items(t), home.Get(t, "/apis/twin.dev/v2/twins").Items(t)
		apiEqual(t, "objects", len(stored), 6)
		for i := range converted {
			if converted[i].SetAPIVersion("twin.dev/v1"); !reflect.DeepEqual(stored[i], converted[i]) {
				t.Errorf("the stored version gives\n%v\nand the other\n%v", stored[i], converted[i])
			}
		}
	}
	compare()
	accessPatch(t, home.Client, ranchCRDs+"/twins.twin.dev", twinVersions(common+
		", maybe: {type: string, default: sure}, size: {type: number}, parts: {type: array, items: {type: object, properties: {b: {type: integer, default: 2}}}}")).Expect(t, http.StatusOK)
	compare()
	apiHolds(t, home.Get(t, twins+"/odd"), "spec", "{due: 7, maybe: sure, parts: [{b: 2}, {b: 2}]}")

	// A row that is kept goes on ageing.
	table := home.WithHeader("Accept", keptForms[2])
	home.CreateConfigMap(t, "young")
	for _, path := range []string{twins, testserver.ConfigMapsPath} {
		first := table.Get(t, path).Body
		testserver.Eventually(t, "an age has grown", func() error {
			if rows := func(body []byte) []byte { return body[bytes.Index(body, []byte(`"rows"`)):] }; bytes.Equal(rows(table.Get(t, path).Body), rows(first)) {
				return fmt.Errorf("it is still %s", first)
			}
			return nil
		})
	}
}

func TestARowThatRestsOnOtherObjectsIsNotKept(t *testing.T) {
	t.Parallel()
	widgets := newWidgetMarket(t)
	for consumers := range 3 {
		var table metav1.Table
		if err := json.Unmarshal(widgets.WithHeader("Accept", keptForms[2]).Get(t, marketExports).Expect(t, http.StatusOK).Body, &table); err != nil {
			t.Fatal(err)
		}
		column := slices.IndexFunc(table.ColumnDefinitions, func(column metav1.TableColumnDefinition) bool { return column.Name == "Consumers" })
		apiEqual(t, "consumers", fmt.Sprint(table.Rows[0].Cells[column]), fmt.Sprint(consumers))
		widgets.consumer(t, fmt.Sprint("consumer-", consumers))
	}
}

func TestAKeptObjectOfADeprecatedVersionKeepsItsWarning(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	home.Create(t, ranchCRDs, accessObject("apiextensions.k8s.io/v1", "CustomResourceDefinition", "twins.twin.dev",
		strings.Replace(twinVersions(""), "name: v2,", "name: v2, deprecated: true,", 1)))
	home.Create(t, "/apis/twin.dev/v1/twins", accessObject("twin.dev/v1", "Twin", "one", ""))
	for range 2 {
		rolloutUnwarned(t, home.Get(t, "/apis/twin.dev/v1/twins/one"))
		kcpWarned(t, home.Get(t, "/apis/twin.dev/v2/twins/one"), "deprecated")
	}
}

func TestAKeptObjectKeepsItsWarningWhileItsConsumerLeaves(t *testing.T) {
	t.Parallel()
	provider := shared.Server(t).NewTenant(t)
	provider.Create(t, marketSchemas, testserver.YAML(strings.Replace(string(marketWidget.schema("apis.kcp.io/v1alpha1")), "served: true", "served: true\n    deprecated: true\n    deprecationWarning: old", 1)))
	consumer := newMarket(t, provider, "widgets", marketWidget).consumer(t, "consumer")
	consumer.Create(t, marketWidgets, marketObject("market.dev/v1", "Widget", "held, finalizers: [market.dev/hold]", ""))
	accessDelete(t, consumer.Client, marketBindings+"/widgets")
	for range 4 {
		kcpWarned(t, consumer.Get(t, marketWidgets+"/held"), "old")
	}
}

func TestKeptLabelsAndFieldsFollowTheObjectAndItsSchema(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	home.Create(t, marketCRDs, marketWidget.crd())
	home.Create(t, marketWidgets, marketWidget.object("one", "red"))
	home.Create(t, marketWidgets, marketWidget.object("two", "blue"))
	home.Create(t, marketWidgets, marketObject("market.dev/v1", "Widget", "bare", ""))
	picks := func(selector string, names ...string) {
		t.Helper()
		for i := range names {
			names[i] = home.ID + "/" + names[i]
		}
		for range 2 {
			marketExpectList(t, home.Client, marketWidgets+"?"+selector, names...)
		}
	}
	const byLabel, byField = "labelSelector=colour%3Dred", "fieldSelector=spec.colour%3Dred"
	picks(byLabel, "one")
	picks(byField, "one")
	picks("labelSelector=!colour", "bare")

	home.Do(t, http.MethodPatch, marketWidgets+"/one", `{"metadata":{"labels":{"colour":"green"}}}`).Expect(t, http.StatusOK)
	home.Do(t, http.MethodPatch, marketWidgets+"/two", `{"metadata":{"labels":{"colour":"red"}},"spec":{"colour":"red"}}`).Expect(t, http.StatusOK)
	picks(byLabel, "two")
	picks(byField, "one", "two")

	home.WithHeader("Content-Type", "application/json-patch+json").Do(t, http.MethodPatch, marketCRDs+"/widgets.market.dev",
		`[{"op":"add","path":"/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/colour/default","value":"red"}]`).Expect(t, http.StatusOK)
	picks(byField, "bare", "one", "two")
	picks(byField+"&"+byLabel, "two")
}

// A crowd's watches rest between batches, and skip the gate while nothing that it reads has changed.
func TestACrowdOfWatchesMissesNothingAndEndsWithItsGrant(t *testing.T) {
	t.Parallel()
	home := accessConsumer(t, accessProvider(t, shared.Server(t), ""))
	accessGrant(t, home, "alice", accessEntry)
	grant := accessGrant(t, home, "alice", accessRule("list, watch", "", "configmaps"))
	var watches []*testserver.Watch
	for range 40 {
		watches = append(watches, accessWatch(t, home.As("alice"), accessMaps))
	}
	var want []string
	for i := range 20 {
		home.CreateConfigMap(t, fmt.Sprint("map-", i))
		want = append(want, fmt.Sprint("ADDED map-", i))
	}
	for _, watch := range watches {
		apiEvents(t, watch, want...)
	}
	accessDelete(t, home.Client, grant)
	home.CreateConfigMap(t, "later")
	for _, watch := range watches {
		accessExpired(t, "revoking the grant", watch)
	}
}
