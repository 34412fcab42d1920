package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

var smallestCache = testserver.WithOptions(func(o *server.Options) { o.CacheSize = 1 << 20 })

func bulkyMap(name string, bytes int) string {
	return fmt.Sprintf(`{"metadata":{"name":%q,"labels":{"last":%q}},"data":{"text":%q}}`, name, name[len(name)-1:], `"items":[] `+strings.Repeat("x", bytes))
}

// itemsOf returns the items or rows of a list in any form, and its continue token.
func itemsOf(t *testing.T, answer *testserver.Response) (items []string, next string) {
	t.Helper()
	body := answer.Expect(t, http.StatusOK).Body
	if strings.HasPrefix(answer.Header.Get("Content-Type"), runtime.ContentTypeProtobuf) {
		var list runtime.Object = &corev1.ConfigMapList{}
		if bytes.Contains(body[:100], []byte("PartialObjectMetadataList")) {
			list = &metav1.PartialObjectMetadataList{}
		}
		authnMust(0, runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), body, list))
		body = authnMust(json.Marshal(list))
	} else if !json.Valid(body) {
		body = authnMust(yaml.YAMLToJSON(body))
	}
	var list struct {
		Metadata metav1.ListMeta
		Items    []map[string]json.RawMessage
		Rows     []struct {
			Cells  [1]string // the age moves on
			Object json.RawMessage
		}
	}
	authnMust(0, json.Unmarshal(body, &list))
	canonical := func(item []byte) string {
		var value map[string]any // which sorts the keys at each level
		authnMust(0, json.Unmarshal(item, &value))
		return string(authnMust(json.Marshal(value)))
	}
	for _, item := range list.Items {
		items = append(items, canonical(authnMust(json.Marshal(item))))
	}
	for _, row := range list.Rows {
		items = append(items, row.Cells[0]+canonical(row.Object))
	}
	return items, list.Metadata.Continue
}

func TestAStreamedListEqualsItsPages(t *testing.T) {
	t.Parallel()
	running := testserver.Start(t, smallestCache)
	provider := accessProvider(t, running, "")
	tenant := accessConsumer(t, provider)
	const objects = 50 // of 200 KB, which is several chunks, and more than a protobuf list keeps
	for i := range objects {
		tenant.Create(t, accessMaps, bulkyMap(fmt.Sprint("m", i), 200_000))
		tenant.Create(t, ranchCowboys, ranchCowboy(fmt.Sprint("c", i), "intent: "+strings.Repeat("x", 60_000)))
	}
	const table, metadata = "application/json;as=Table;g=meta.k8s.io;v=v1", ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
	for _, form := range []struct {
		accept, path string
		want         int
	}{
		{"application/json", accessMaps + "?", objects},
		{"application/json", accessMaps + "?labelSelector=last!%3D0", objects - 5},
		{"application/json", accessMaps + "?pretty=true", objects},
		{"application/json", ranchCowboys + "?", objects},
		{"application/yaml", ranchCowboys + "?", objects},
		{"application/yaml", accessMaps + "?", objects},
		{table, accessMaps + "?", objects},
		{table, ranchCowboys + "?includeObject=Object", objects},
		{"application/json" + metadata, ranchCowboys + "?", objects},
		{runtime.ContentTypeProtobuf, accessMaps + "?", objects},
		{runtime.ContentTypeProtobuf + metadata, accessMaps + "?", objects},
	} {
		client := tenant.WithHeader("Accept", form.accept)
		whole, _ := itemsOf(t, client.Get(t, form.path))
		paged, next := itemsOf(t, client.Get(t, form.path+"&limit=7"))
		for next != "" {
			var page []string
			page, next = itemsOf(t, client.Get(t, form.path+"&limit=7&continue="+next))
			paged = append(paged, page...)
		}
		if len(whole) != form.want || !reflect.DeepEqual(whole, paged) {
			t.Errorf("%s as %s has %d items, and its pages %d; want the same %d", form.path, form.accept, len(whole), len(paged), form.want)
		}
	}

	tenant.Do(t, http.MethodDelete, accessMaps+"?labelSelector=last!%3D0", nil).Expect(t, http.StatusOK)
	apiEqual(t, "what a deletecollection leaves", apiNames(t, tenant.Get(t, accessMaps)), "m0 m10 m20 m30 m40")
}

func TestUnreadAnswersHoldOnlyTheirWorkspacesShare(t *testing.T) {
	t.Parallel()
	running := testserver.Start(t, testserver.WithOptions(func(o *server.Options) { o.MaxAnswerBytesInflight = 16 << 20 }))
	greedy, bystander := running.NewTenant(t), running.NewTenant(t)
	for i := range 30 { // more than the connection's buffers take
		greedy.Create(t, accessMaps, bulkyMap(fmt.Sprint("m", i), 1e6))
	}
	bystander.Create(t, accessMaps, bulkyMap("m", 1e6))

	unread := greedy.WithHeader("Accept-Encoding", "identity").Open(t, http.MethodGet, accessMaps, nil)
	apiRefused(t, greedy.Get(t, accessMaps+"?timeout=4s"), http.StatusTooManyRequests, "--max-answer-bytes-inflight")
	greedy.Get(t, "/api/v1/namespaces").Expect(t, http.StatusOK) // a short answer needs no share
	bystander.Get(t, accessMaps).Expect(t, http.StatusOK)

	authnMust(0, unread.Body.Close())
	greedy.Get(t, accessMaps+"?limit=1").Expect(t, http.StatusOK)
}

func TestDefaultsCountTowardsAnAnswersMemory(t *testing.T) {
	t.Parallel()
	tenant := testserver.Start(t, testserver.WithOptions(func(o *server.Options) { o.MaxAnswerBytesInflight = 16 << 20 })).NewTenant(t)
	const gadgets = "/apis/market.dev/v1/gadgets"
	tenant.Create(t, marketCRDs, marketKind{plural: "gadgets", kind: "Gadget", scope: "Cluster"}.crd())
	for i := range 30 {
		tenant.Create(t, gadgets, marketObject("market.dev/v1", "Gadget", fmt.Sprint("g", i), ""))
	}
	tenant.WithHeader("Content-Type", "application/json-patch+json").Do(t, http.MethodPatch, marketCRDs+"/gadgets.market.dev",
		`[{"op":"add","path":"/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/note","value":{"type":"string","default":"`+strings.Repeat("x", 1e6)+`"}}]`).Expect(t, http.StatusOK)
	tenant.WithHeader("Accept-Encoding", "identity").Open(t, http.MethodGet, gadgets, nil) //nolint:bodyclose // closed with the test
	apiRefused(t, tenant.Get(t, gadgets+"?timeout=4s"), http.StatusTooManyRequests, "--max-answer-bytes-inflight")
}

func TestADeleteCollectionThatRunsOutOfTimeSaysSo(t *testing.T) {
	t.Parallel()
	tenant := shared.Server(t).NewTenant(t)
	tenant.CreateConfigMap(t, "held")
	silent := webhookServe(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	webhookRegister(t, tenant, "ValidatingWebhookConfiguration", "silent", `{operations: [DELETE], apiGroups: [""], apiVersions: [v1], resources: [configmaps]}`, silent.byURL("/"))
	if status := tenant.Do(t, http.MethodDelete, accessMaps+"?timeout=1s", nil).Status(t); status.Code < 500 || status.Message == "" {
		t.Errorf("got %+v, want a Status of failure", status)
	}
}
