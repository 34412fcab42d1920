package e2e

import (
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

// In kcp, /status of a kind named Cluster was a 404, because /clusters/ was matched twice.
func TestRegressionStatusOfAKindNamedCluster(t *testing.T) {
	t.Parallel()
	for _, scope := range []string{"Namespaced", "Cluster"} {
		kind := marketKind{plural: "clusters", kind: "Cluster", scope: scope}
		m := newMarket(t, shared.Server(t).NewTenant(t), "fleet", kind)
		m.Create(t, marketCRDs, kind.crd())
		consumer := m.consumer(t, "consumer")
		short := m.At("/services/" + m.Path + ":fleet/clusters/" + consumer.Path)
		for _, at := range []*testserver.Client{m.Client, consumer.Client, m.view(consumer.ID), short} {
			grammarRoundTrip(t, at, kind, "default", "root")
		}
		consumer.Create(t, grammarCollection(kind, "default"), kind.object("prod", "red"))
		patched := short.Kubectl().Run(t, "patch", "cluster", "prod", "--subresource=status", "--type=merge", `-p={"status":{"state":"up"}}`, "-o=jsonpath={.status.state}")
		if patched != "up" {
			t.Errorf("kubectl patch of the status of a %s Cluster gave %q", scope, patched)
		}
	}
}

// Each word takes every role once, and the seed decides which words meet.
func TestNoWordOfTheURLGrammarIsSpecialAsAName(t *testing.T) {
	t.Parallel()
	words := strings.Fields(`clusters services apiexport initializingworkspaces replication root api apis namespaces
		watch proxy status scale finalize openapi version v1 metrics`)
	random := rand.New(rand.NewPCG(7, 11))
	for _, scope := range []string{"Namespaced", "Cluster"} {
		var orders [6][]int
		for role := range orders {
			orders[role] = random.Perm(len(words))
		}
		for i := range words {
			var names [len(orders)]string
			for role, order := range orders {
				names[role] = words[order[i]]
			}
			t.Run(scope+":"+strings.Join(names[:], ","), func(t *testing.T) {
				t.Parallel()
				providerName, export, consumerName, resource, namespace, name := names[0], names[1], names[2], names[3], names[4], names[5]
				kind := marketKind{plural: resource, kind: "Thing", scope: scope}
				m := newMarket(t, shared.Server(t).NewTenant(t).NewWorkspace(t, providerName), export, kind)
				m.Create(t, marketCRDs, kind.crd())
				consumer := m.consumer(t, consumerName)
				for _, workspace := range []*testserver.Workspace{m.Workspace, consumer} {
					workspace.Create(t, "/api/v1/namespaces", marketObject("v1", "Namespace", namespace, ""))
					marketExpect(t, workspace.Get(t, "/api/v1/namespaces/"+namespace+"/status"), namespace, "metadata", "name")
					grammarRoundTrip(t, workspace.Client, kind, namespace, name)
				}
				short := "/services/" + m.Path + ":" + export
				grammarRoundTrip(t, m.view(consumer.ID), kind, namespace, name)
				grammarRoundTrip(t, m.At(short+"/clusters/"+consumer.Path), kind, namespace, name)

				consumer.Create(t, grammarCollection(kind, namespace), kind.object(name, "red"))
				marketExpectList(t, m.At(short), grammarCollection(kind, namespace), consumer.ID+"/"+name)
				marketExpectList(t, m.view("*"), "/apis/market.dev/v1/"+resource, consumer.ID+"/"+name)
				m.view(consumer.Path).Get(t, "/openapi/v3/apis/market.dev/v1").Expect(t, http.StatusOK)
			})
		}
	}
}

func grammarCollection(kind marketKind, namespace string) string {
	if kind.scope == "Cluster" {
		return "/apis/market.dev/v1/" + kind.plural
	}
	return "/apis/market.dev/v1/namespaces/" + namespace + "/" + kind.plural
}

// grammarRoundTrip takes an object through every verb, and leaves nothing.
func grammarRoundTrip(t *testing.T, at *testserver.Client, kind marketKind, namespace, name string) {
	t.Helper()
	collection := grammarCollection(kind, namespace)
	path := collection + "/" + name
	place := marketPlace(at.Create(t, collection, kind.object(name, "red")).Object(t))
	watch := at.Watch(t, collection+"?watch=true")
	marketExpectList(t, at, collection, place)

	status := at.Get(t, path+"/status").Expect(t, http.StatusOK).Object(t)
	status.Object["status"] = map[string]string{"state": "put"}
	marketExpect(t, at.Do(t, http.MethodPut, path+"/status", status), "put", "status", "state")
	at.Do(t, http.MethodPatch, path+"/status", `{"spec":{"colour":"ignored"},"status":{"state":"patched"}}`).Expect(t, http.StatusOK)
	marketExpect(t, at.Get(t, path), "red", "spec", "colour")
	at.Do(t, http.MethodPatch, path, `{"spec":{"colour":"blue"},"status":{"state":"ignored"}}`).Expect(t, http.StatusOK)
	read := at.Get(t, path)
	marketExpect(t, read, "blue", "spec", "colour")
	marketExpect(t, read, "patched", "status", "state")

	at.Do(t, http.MethodDelete, path, nil).Expect(t, http.StatusOK)
	at.Get(t, path).Expect(t, http.StatusNotFound)
	marketExpectEvents(t, watch, "ADDED "+place, "MODIFIED "+place, "MODIFIED "+place, "MODIFIED "+place, "DELETED "+place)
}
