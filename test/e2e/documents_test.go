package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kube-openapi/pkg/handler3"
	kubectlmodels "k8s.io/kube-openapi/pkg/util/proto"

	"github.com/warren-gateway/warren/test/testserver"
)

// discoveredResource is a resource or subresource, with the path of its group's version.
type discoveredResource struct {
	metav1.APIResource
	prefix string
}

func discoverResources(t *testing.T, at *testserver.Client, legacy bool) []discoveredResource {
	t.Helper()
	client := at.Typed(t).DiscoveryClient
	client.UseLegacyDiscovery = legacy
	_, lists, err := client.ServerGroupsAndResources()
	if err != nil {
		t.Fatal(err)
	}
	var resources []discoveredResource
	for _, list := range lists {
		prefix := "/apis/" + list.GroupVersion
		if list.GroupVersion == "v1" {
			prefix = "/api/v1"
		}
		for _, resource := range list.APIResources {
			resources = append(resources, discoveredResource{resource, prefix})
		}
	}
	return resources
}

// apiRoute is a verb on a resource, as OpenAPI spells it.
type apiRoute struct{ method, path string }

// route is where a verb would be sent. ok is false if no URL can express it.
func (r discoveredResource) route(verb string) (route apiRoute, ok bool) {
	resource, subresource, isSubresource := strings.Cut(r.Name, "/")
	route.method = map[string]string{
		"get": "get", "list": "get", "create": "post", "update": "put", "patch": "patch", "delete": "delete", "deletecollection": "delete",
	}[verb]
	route.path = r.prefix + "/" + resource
	if r.Namespaced {
		route.path = r.prefix + "/namespaces/{namespace}/" + resource
	}
	onCollection := verb == "list" || verb == "deletecollection"
	if isSubresource {
		route.path += "/{name}/" + subresource
	} else if !onCollection && verb != "create" {
		route.path += "/{name}"
	}
	return route, route.method != "" && (!isSubresource || !onCollection)
}

func discoveredRoutes(resources []discoveredResource) sets.Set[apiRoute] {
	routes := sets.New[apiRoute]()
	for _, r := range resources {
		for _, verb := range r.Verbs {
			if route, ok := r.route(verb); ok {
				routes.Insert(route)
			}
			if verb == "list" {
				routes.Insert(apiRoute{"get", r.prefix + "/" + r.Name})
			}
		}
	}
	return routes
}

// documentedRoutes also checks that the document defines the kind of each operation.
func documentedRoutes(t *testing.T, at *testserver.Client, path string) sets.Set[apiRoute] {
	t.Helper()
	type definitions map[string]struct {
		Kinds []metav1.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
	}
	var document struct {
		Paths map[string]map[string]struct {
			Kind metav1.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
		} `json:"paths"`
		Definitions definitions            `json:"definitions"`
		Components  map[string]definitions `json:"components"`
	}
	at.Get(t, path).Expect(t, http.StatusOK).Into(t, &document)
	defined := sets.New[metav1.GroupVersionKind]()
	for _, byName := range []definitions{document.Definitions, document.Components["schemas"]} {
		for _, definition := range byName {
			defined.Insert(definition.Kinds...)
		}
	}
	routes := sets.New[apiRoute]()
	for route, methods := range document.Paths {
		for method, operation := range methods {
			routes.Insert(apiRoute{method, route})
			if !defined.Has(operation.Kind) && !strings.HasSuffix(route, "/proxy") { // which carries no object
				t.Errorf("%s does not define %v, the kind of %s %s", path, operation.Kind, method, route)
			}
		}
	}
	return routes
}

func TestRoutingDiscoveryAndOpenAPIAgree(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	r.consumer.Create(t, ranchCRDs, ranchHorses("legs"))
	createCowboy := apiRoute{"post", "/apis/wildwest.dev/v1/namespaces/{namespace}/cowboys"}
	listCowboys, listHorses := apiRoute{"get", "/apis/wildwest.dev/v1/cowboys"}, apiRoute{"get", "/apis/stable.dev/v2/horses"}
	listSecrets, listUnserved := apiRoute{"get", "/api/v1/secrets"}, apiRoute{"get", "/apis/stable.dev/v3/horses"}

	for name, tc := range map[string]struct {
		at          *testserver.Client
		has, hasNot []apiRoute
	}{
		"consumer":             {r.consumer.Client, []apiRoute{createCowboy, listHorses, listSecrets}, []apiRoute{listUnserved}},
		"provider":             {r.provider.Client, []apiRoute{listSecrets}, []apiRoute{listCowboys, listHorses}},
		"view of one consumer": {r.view(r.consumer.ID), []apiRoute{createCowboy}, []apiRoute{listHorses, listSecrets}},
		"view of all":          {r.view("*"), []apiRoute{listCowboys}, []apiRoute{createCowboy, listSecrets}},
		"short form":           {r.provider.At("/services/" + r.provider.Path + ":wildwest"), []apiRoute{listCowboys}, []apiRoute{createCowboy}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			resources := discoverResources(t, tc.at, false)
			want := discoveredRoutes(resources)
			if !want.HasAll(tc.has...) || want.HasAny(tc.hasNot...) {
				t.Errorf("discovery must have %v and not %v, but has %v", tc.has, tc.hasNot, want)
			}

			var index handler3.OpenAPIV3Discovery
			tc.at.Get(t, "/openapi/v3").Expect(t, http.StatusOK).Into(t, &index)
			v3 := sets.New[apiRoute]()
			for _, entry := range index.Paths {
				v3 = v3.Union(documentedRoutes(t, tc.at, entry.ServerRelativeURL))
			}
			for source, got := range map[string]sets.Set[apiRoute]{
				"legacy discovery": discoveredRoutes(discoverResources(t, tc.at, true)),
				"OpenAPI v2":       documentedRoutes(t, tc.at, "/openapi/v2"),
				"OpenAPI v3":       v3,
			} {
				if !got.Equal(want) {
					t.Errorf("%s adds %v to aggregated discovery, and lacks %v", source, got.Difference(want), want.Difference(got))
				}
			}
			checkRouting(t, tc.at, resources)

			protobuf, err := tc.at.Typed(t).OpenAPISchema()
			if err == nil {
				_, err = kubectlmodels.NewOpenAPIData(protobuf)
			}
			if err != nil {
				t.Errorf("kubectl could not read OpenAPI v2: %v", err)
			}
		})
	}
}

// checkRouting tries every verb on every resource, as a dry run on objects that do not exist.
func checkRouting(t *testing.T, at *testserver.Client, resources []discoveredResource) {
	t.Helper()
	fill := strings.NewReplacer("{namespace}", "default", "{name}", "nobody")
	for _, r := range resources {
		for _, verb := range []string{"get", "list", "create", "update", "patch", "delete", "deletecollection"} {
			route, ok := r.route(verb)
			if !ok {
				continue
			}
			reply := at.Do(t, strings.ToUpper(route.method), fill.Replace(route.path)+"?dryRun=All&labelSelector=nobody", "{}")
			routed := reply.Code < 400 || !strings.HasPrefix(reply.Status(t).Message, "operation not supported")
			if listed := slices.Contains(r.Verbs, verb); routed != listed || reply.Code >= 500 {
				t.Errorf("discovery gives %s the verbs %v, but %v", r.Name, r.Verbs, reply)
			}
		}
	}
}

func TestDocumentsFollowTheirOwnWorkspacesCRDs(t *testing.T) {
	t.Parallel()
	left, right := shared.Server(t).NewTenant(t), shared.Server(t).NewTenant(t)
	expect := func(at *testserver.Workspace, has, hasNot string) {
		t.Helper()
		for _, path := range []string{"/openapi/v2", "/openapi/v3/apis/stable.dev/v1"} {
			if body := string(at.Get(t, path).Expect(t, http.StatusOK).Body); !strings.Contains(body, has) || strings.Contains(body, hasNot) {
				t.Errorf("%s at %s must hold %s and not %s", path, at.Path, has, hasNot)
			}
		}
	}
	tags := map[string]string{}
	for _, path := range []string{"/", "/apis", "/openapi/v2", "/openapi/v3"} {
		tags[path] = left.Get(t, path).Header.Get("ETag")
	}

	left.Create(t, ranchCRDs, ranchHorses("leftLegs"))
	right.Create(t, ranchCRDs, ranchHorses("rightLegs"))
	expect(left, "leftLegs", "rightLegs")
	expect(right, "rightLegs", "leftLegs")
	for path, tag := range tags {
		left.WithHeader("If-None-Match", tag).Get(t, path).Expect(t, http.StatusOK)
	}

	left.Do(t, http.MethodPatch, ranchCRDs+"/horses.stable.dev?fieldManager=test&force=true", ranchHorses("newLegs")).Expect(t, http.StatusOK)
	expect(left, "newLegs", "leftLegs")

	left.Do(t, http.MethodDelete, ranchCRDs+"/horses.stable.dev", nil).Expect(t, http.StatusOK)
	left.Await(t, "/openapi/v3/apis/stable.dev/v1", http.StatusNotFound)
	for path, tag := range tags {
		left.WithHeader("If-None-Match", tag).Get(t, path).Expect(t, http.StatusNotModified)
	}
	expect(right, "rightLegs", "newLegs")
}
