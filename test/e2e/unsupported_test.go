package e2e

import (
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/test/testserver"
)

func TestWhatIsNotOfferedIsNeverABare404(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	top, home, view, all := r.provider.At(""), r.consumer.Client, r.view(r.consumer.ID), r.view("*")
	type refusal struct {
		at             *testserver.Client
		method, path   string
		wrong, offered string
		allow          string // makes it a 405
	}
	refusals := []refusal{
		{top, "GET", "/nothing", "/nothing", "/clusters/", ""},
		{top, "GET", "/api", "/api", "/clusters/", ""},
		{top, "GET", "/clusters/", "/clusters/", "/clusters/root", ""},
		{top, "GET", "/clustersome", "/clustersome", "/clusters/", ""},
		{top, "GET", "/services/nothing/here", "/services/nothing/here", "apiexport", ""},
		{top, "POST", "/version", "POST", "GET", "GET, HEAD"},
		{home, "GET", "/metrics", "/metrics", "/apis", ""},
		{home, "GET", "/debug/pprof", "/debug/pprof", "/apis", ""},
		{home, "GET", "/api/v2", "v2", "v1", ""},
		{home, "GET", "/api/v1/pods", "pods", "configmaps", ""},
		{home, "GET", "/api/v1/configmaps/a", "in namespaces", "/namespaces/<namespace>/configmaps", ""},
		{view, "GET", "/api/v1/namespaces/default/secrets", "core", "wildwest.dev", ""},
		{view, "POST", "/apis/apis.kcp.io/v1alpha2/apibindings", "POST", "list", "GET, HEAD"},
		{all, "POST", ranchCowboys, "POST", "*", "GET, HEAD"},
		{all, "DELETE", ranchCowboys + "/a", "DELETE", "*", "GET, HEAD"},
	}
	for _, at := range []*testserver.Client{home, view} {
		refusals = append(refusals, []refusal{
			{at, "GET", "/nothing/here", "/nothing/here", "/openapi/v2", ""},
			{at, "GET", "/apis/apps", "apps", "wildwest.dev", ""},
			{at, "GET", "/apis/apps/v1/deployments", "apps", "wildwest.dev", ""},
			{at, "GET", "/openapi/v3/apis/apps/v1", "apps", "wildwest.dev", ""},
			{at, "GET", "/apis/wildwest.dev/v9", "v9", "v1", ""},
			{at, "POST", "/apis/wildwest.dev/v9/cowboys", "v9", "v1", ""},
			{at, "GET", "/apis/wildwest.dev/v1/sheriffs", "sheriffs", "cowboys", ""},
			{at, "GET", ranchCowboys + "/a/scale", "scale", "status", ""},
			{at, "GET", ranchCowboys + "/a/status/more", "more", "status", ""},
			{at, "POST", "/openapi/v2", "POST", "GET", "GET, HEAD"},
			{at, "OPTIONS", "/apis", "OPTIONS", "GET", "GET, HEAD"},
			{at, "PUT", ranchCowboys, "PUT", "POST", "GET, HEAD, POST, DELETE"},
			{at, "POST", ranchCowboys + "/a", "POST", "PUT", "GET, HEAD, PUT, PATCH, DELETE"},
			{at, "PROPFIND", ranchCowboys + "/a", "PROPFIND", "PUT", "GET, HEAD, PUT, PATCH, DELETE"},
			{at, "DELETE", ranchCowboys + "/a/status", "DELETE", "PUT", "GET, HEAD, PUT, PATCH"},
			{at, "POST", "/apis/wildwest.dev/v1/cowboys", "POST", "GET", "GET, HEAD"},
		}...)
	}
	for _, tc := range refusals {
		code := http.StatusNotFound
		if tc.allow != "" {
			code = http.StatusMethodNotAllowed
		}
		reply := tc.at.WithHeader("Accept", "application/vnd.kubernetes.protobuf").Do(t, tc.method, tc.path, nil)
		status := reply.Status(t)
		if reply.Code != code || int(status.Code) != code || reply.Header.Get("Allow") != tc.allow {
			t.Errorf("want %d with Allow %q, but Allow is %q and %v", code, tc.allow, reply.Header.Get("Allow"), reply)
		}
		if !strings.HasPrefix(status.Message, "operation not supported") || !strings.Contains(status.Message, tc.wrong) || !strings.Contains(status.Message, tc.offered) {
			t.Errorf("want \"operation not supported\", naming %q and offering %q, but %v", tc.wrong, tc.offered, reply)
		}
	}

	for _, at := range []*testserver.Client{home, view} {
		missing := at.Get(t, ranchCowboys+"/nobody").Expect(t, http.StatusNotFound).Status(t)
		if missing.Reason != metav1.StatusReasonNotFound || missing.Details.Name != "nobody" || strings.Contains(missing.Message, "not supported") {
			t.Errorf("a missing object is not an ordinary NotFound: %v", &missing)
		}
	}
}

func TestHeadAnswersAsGetWithoutABody(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	r.consumer.Create(t, ranchCowboys, ranchCowboy("luke", ""))
	for _, at := range []*testserver.Client{r.consumer.Client, r.view(r.consumer.ID), r.view("*"), r.provider.At("")} {
		for _, path := range []string{
			"/", "/version", "/api", "/apis/wildwest.dev/v1", "/openapi/v2", "/openapi/v3", "/nothing", testserver.ConfigMapsPath, "/api/v1/namespaces/default",
			ranchCowboys, ranchCowboys + "/luke", ranchCowboys + "/luke/status", ranchCowboys + "/nobody",
		} {
			get, head := at.Get(t, path), at.Do(t, http.MethodHead, path, nil)
			if head.Code != get.Code || len(head.Body) > 0 {
				t.Errorf("%v, but %v", get, head)
			}
			for _, name := range []string{"Content-Type", "ETag"} {
				if head.Header.Get(name) != get.Header.Get(name) {
					t.Errorf("%v has %s %q, but GET has %q", head, name, head.Header.Get(name), get.Header.Get(name))
				}
			}
		}
	}
}

func TestAWrongServerURLShowsInKubectlsOutput(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	unbound := r.provider.NewWorkspace(t, "unbound")
	for name, tc := range map[string]struct {
		at   *testserver.Client
		want string
	}{
		"workspace":        {r.provider.At("/clusters/" + r.provider.Path + ":typo"), r.provider.Path + ":typo"},
		"malformed path":   {r.provider.At("/clusters/Root"), "malformed"},
		"no workspace":     {r.provider.At(""), "/clusters/root"},
		"export":           {r.provider.At("/services/apiexport/" + r.provider.Path + "/wildeast/clusters/" + r.consumer.Path), "wildeast"},
		"unbound consumer": {r.view(unbound.Path), unbound.Path},
	} {
		for _, program := range []testserver.Program{testserver.Kubectl, testserver.Kubectl123} {
			t.Run(name+"/"+program.String(), func(t *testing.T) {
				t.Parallel()
				kubectl := tc.at.Kubectl().Using(program).Stdin(ranchCowboy("luke", ""))
				for _, args := range [][]string{{"get", "cowboys"}, {"apply", "-f", "-"}} {
					// kubectl may echo the URL, which would not tell what is wrong with it.
					if output := strings.ReplaceAll(kubectl.Fail(t, args...), tc.at.URL(), ""); !strings.Contains(output, tc.want) {
						t.Errorf("kubectl %s does not mention %q:\n%s", args[0], tc.want, output)
					}
				}
			})
		}
	}
}
