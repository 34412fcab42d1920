package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/test/testserver"
)

// ordinaryAccept means plain JSON too, but is not one of the forms that kept encodings serve.
const ordinaryAccept = "application/json;q=0.9"

// expectSameAnswers reads a path the ordinary way, and then twice the fast way, so that the second finds its encodings kept.
func expectSameAnswers(t *testing.T, at *testserver.Client, path string) *testserver.Response {
	t.Helper()
	var ordinary *testserver.Response
	var differences []string
	// A controller's write in between would change a list's resource version, so only such a round is void.
	testserver.Eventually(t, "nothing is written for a moment", func() error {
		revision := func() string { return apiVersionOf(t, at.At("/clusters/root").Get(t, accessMaps)) }
		before := revision()
		ordinary, differences = at.WithHeader("Accept", ordinaryAccept).Get(t, path), nil
		for range 2 {
			fast := at.WithHeader("Accept", "application/json").Get(t, path)
			if fast.Code != ordinary.Code || !bytes.Equal(fast.Body, ordinary.Body) || fast.Header.Get("Content-Type") != ordinary.Header.Get("Content-Type") {
				differences = append(differences, fast.String())
			}
		}
		if after := revision(); after != before {
			return fmt.Errorf("the revision went from %s to %s", before, after)
		}
		return nil
	})
	if differences != nil {
		t.Errorf("got\n%v\nwant\n%v", differences, ordinary)
	}
	return ordinary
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
					"?labelSelector=colour!%3Dred", "?labelSelector=none", "?fieldSelector=metadata.name%3Dred", "?resourceVersion=0",
				} {
					expectSameAnswers(t, at, collection+rest)
				}
			}
			first := expectSameAnswers(t, consumer.Client, collection+"?limit=2")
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
