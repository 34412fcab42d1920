package compat

import (
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/warren-gateway/warren/test/testserver"
)

func TestAMountOfARealCluster(t *testing.T) {
	// Not parallel, so that kube-apiserver starts in time on a small machine.
	cluster := startCluster(t)
	furnish(t, cluster)
	mounted := mount(t, startGateway(t), cluster)
	for name, check := range map[string]func(t *testing.T, mounted, cluster *testserver.Client){
		"discovery":     expectDiscovery,
		"OpenAPI":       expectOpenAPI,
		"watch":         expectWatch,
		"impersonation": expectImpersonation,
		"kubectl":       tryEveryKubectl,
	} {
		t.Run(name, func(t *testing.T) { check(t, mounted.As("alice"), cluster) })
	}
}

func expectDiscovery(t *testing.T, mounted, cluster *testserver.Client) {
	resources := func(client *testserver.Client) (names []string) {
		_, lists, err := client.Typed(t).Discovery().ServerGroupsAndResources()
		must(t, err)
		for _, list := range lists {
			for _, resource := range list.APIResources {
				names = append(names, list.GroupVersion+"/"+resource.Name)
			}
		}
		slices.Sort(names)
		return names
	}
	if got, want := resources(mounted), resources(cluster); !reflect.DeepEqual(got, want) || !slices.Contains(got, "apps/v1/deployments") {
		t.Errorf("the mount has %q, and the cluster %q", got, want)
	}
	if got, want := mounted.Get(t, "/version").Field(t, "gitVersion"), cluster.Get(t, "/version").Field(t, "gitVersion"); got != want {
		t.Errorf("the mount is of version %q, and the cluster %q", got, want)
	}
}

func expectOpenAPI(t *testing.T, mounted, _ *testserver.Client) {
	const deployment = "io.k8s.api.apps.v1.Deployment"
	if mounted.Get(t, "/openapi/v2").Field(t, "definitions", deployment, "type") != "object" {
		t.Errorf("OpenAPI v2 lacks %s", deployment)
	}
	listed := mounted.Get(t, "/openapi/v3").Field(t, "paths", "apis/apps/v1", "serverRelativeURL")
	behind := mounted.Behind(t, testserver.Front{Prefix: "/k8s-proxy"})
	// The cluster answers a stale hash with a redirect, which knows neither prefix.
	for _, path := range []string{listed, "/openapi/v3/apis/apps/v1?hash=0000"} {
		if behind.Get(t, path).Expect(t, http.StatusOK).Field(t, "components", "schemas", deployment, "type") != "object" {
			t.Errorf("%s lacks %s", path, deployment)
		}
	}
}

func expectWatch(t *testing.T, mounted, cluster *testserver.Client) {
	events := mounted.Watch(t, testserver.ConfigMapsPath+"?watch=true&resourceVersion=0&fieldSelector=metadata.name%3Dwatched")
	// Each event must arrive before the next change is made.
	cluster.Create(t, testserver.ConfigMapsPath, configMap("watched", ""))
	added := events.Next(t)
	cluster.Do(t, http.MethodDelete, testserver.ConfigMapsPath+"/watched", nil).Expect(t, http.StatusOK)
	if deleted := events.Next(t); added.Type != watch.Added || deleted.Type != watch.Deleted || deleted.Object.GetName() != "watched" {
		t.Errorf("the events are %v and %v", added, deleted)
	}
}

func expectImpersonation(t *testing.T, mounted, _ *testserver.Client) {
	review, err := mounted.Typed(t).AuthenticationV1().SelfSubjectReviews().Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	must(t, err)
	if seen := review.Status.UserInfo; seen.Username != "alice" || !slices.Contains(seen.Groups, "riders") || slices.Contains(seen.Groups, "system:masters") {
		t.Errorf("the cluster takes alice for %+v", seen)
	}
	// bob may enter the mount, but has none of the rights of its kubeconfig.
	bob := mounted.As("bob")
	bob.Get(t, "/version").Expect(t, http.StatusOK)
	if message := bob.Get(t, testserver.ConfigMapsPath).Expect(t, http.StatusForbidden).Status(t).Message; !strings.Contains(message, `"bob"`) {
		t.Errorf("the cluster's refusal does not name bob: %s", message)
	}
	bob.WithHeader("Impersonate-User", "alice").Get(t, testserver.ConfigMapsPath).Expect(t, http.StatusForbidden)
}
