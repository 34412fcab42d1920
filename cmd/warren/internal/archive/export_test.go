package archive

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
)

// A mount is such a server, to a caller who may not read the Workspace in its parent.
func TestAnExportChecksTheNamesThatAServerGives(t *testing.T) {
	t.Parallel()
	const own = "/clusters/root:old/"
	for _, tc := range []struct{ version, resource, child, want string }{
		{"v1", "things", "", ""},
		{"..", "things", "", `in discovery, version ".." is malformed`},
		{"v1", "../../../../root:other/api/v1/secrets", "", "in discovery, resource"},
		{"v1", "things", "x/../root:other", `workspace name "x/../root:other" is malformed`},
		{"v1", "things", "x:y", `workspace name "x:y" is malformed`},
	} {
		mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			switch rest, inside := strings.CutPrefix(path.Clean(r.URL.Path), own); {
			case r.URL.Path == inRoot+"/old":
				w.WriteHeader(http.StatusForbidden)
			case !inside:
				t.Errorf("%+v: the export asks for %s", tc, r.URL)
			case rest == "api" || rest == "apis":
				w.Header().Set("Content-Type", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList")
				fmt.Fprintf(w, `{"items": [{"metadata": {"name": "example.com"}, "versions": [{"version": %q,
					"resources": [{"resource": %q, "responseKind": {"kind": "Thing"}, "verbs": ["list", "create"]}]}]}]}`, tc.version, tc.resource)
			case path.Base(rest) == "cluster":
				fmt.Fprint(w, `{"apiVersion": "v1", "kind": "LogicalCluster", "metadata": {"annotations": {"kcp.io/path": "root:old", "kcp.io/cluster": "abc"}}}`)
			case path.Base(rest) == "workspaces" && tc.child != "":
				fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "List", "items": [{"kind": "Workspace", "metadata": {"name": %q}, "spec": {"cluster": "def"}}]}`, tc.child)
			default:
				fmt.Fprint(w, `{"apiVersion": "v1", "kind": "List", "items": []}`)
			}
		}))
		t.Cleanup(mock.Close)
		server, err := NewServer(&rest.Config{Host: mock.URL}, func(string, ...any) {})
		must(t, err)
		err = server.Export(t.Context(), "root:old", filepath.Join(t.TempDir(), "old.zip"))
		if (err == nil) != (tc.want == "") || !strings.Contains(fmt.Sprint(err), tc.want) {
			t.Errorf("%+v: got %v", tc, err)
		}
	}
}
