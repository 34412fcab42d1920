package tenancy_test

import (
	"errors"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/warren-gateway/warren/tenancy"
)

// grammar is every word that means something somewhere in a URL.
var grammar = strings.Fields(`clusters services apiexport initializingworkspaces terminatingworkspaces replication root
	api apis namespaces watch proxy status scale finalize openapi version v1 v2 v3 metrics livez readyz healthz`)

type words struct{ *rand.Rand }

func (w words) one() string { return grammar[w.IntN(len(grammar))] }

func (w words) path() logicalcluster.Path {
	path := tenancy.Root.Path()
	for range w.IntN(3) {
		path = path.Join(w.one())
	}
	return path
}

// address returns an address in one of its forms, with Prefix set.
func (w words) address() tenancy.Address {
	a := tenancy.Address{Service: tenancy.ExportService, Workspace: w.path(), Owner: w.path(), Name: w.one()}
	inside := a.Workspace.RequestPath()
	if w.IntN(3) == 0 {
		a.Workspace, inside = logicalcluster.Wildcard, []string{"", "/clusters/*", "/clusters/%2A"}[w.IntN(3)]
	}
	reference := a.Owner.Join(a.Name).String()
	switch w.IntN(5) {
	case 0:
		a.Prefix = "/services/apiexport/" + a.Owner.String() + "/" + a.Name + inside
	case 1:
		a.Prefix = "/services/" + reference + inside
	case 2:
		a.Service, a.Prefix = tenancy.InitializingService, "/services/initializingworkspaces/"+reference+inside
	default:
		a = tenancy.Address{Service: tenancy.WorkspaceService, Workspace: w.path()}
		a.Prefix = a.Workspace.RequestPath()
	}
	return a
}

func TestNoWordIsSpecialInAnyPlaceOfAURL(t *testing.T) {
	t.Parallel()
	type meaning struct{ verb, group, version, namespace, resource, name, subresource string }
	random := words{rand.New(rand.NewPCG(1, 2))}
	for range 50_000 {
		want := meaning{verb: "list", group: random.one() + ".example", version: random.one(), resource: random.one()}
		address, namespaced := random.address(), random.IntN(2) == 0
		address.Rest = "/apis/" + want.group + "/" + want.version
		if namespaced && random.IntN(4) > 0 {
			want.namespace = random.one()
			address.Rest += "/namespaces/" + want.namespace
		}
		address.Rest += "/" + want.resource
		if namespaced == (want.namespace != "") && random.IntN(4) > 0 {
			want.verb, want.name, want.subresource = "get", random.one(), []string{"", "status", "scale"}[random.IntN(3)]
			address.Rest = strings.TrimSuffix(address.Rest+"/"+want.name+"/"+want.subresource, "/")
		}

		url := address.Prefix + address.Rest
		if parsed, err := tenancy.ParseAddress(url); err != nil || parsed != address {
			t.Fatalf("%s is read as %+v, %v; want %+v", url, parsed, err, address)
		}
		resolver := tenancy.Resolver{Serves: func(_ *http.Request, resource schema.GroupVersionResource) (bool, bool) {
			return resource.Resource == want.resource, namespaced
		}}
		info, err := resolver.NewRequestInfo(httptest.NewRequestWithContext(tenancy.WithAddress(t.Context(), address), http.MethodGet, "/", nil))
		if err != nil {
			t.Fatalf("%s: %v", url, err)
		}
		if got := (meaning{info.Verb, info.APIGroup, info.APIVersion, info.Namespace, info.Resource, info.Name, info.Subresource}); got != want {
			t.Fatalf("%s means %+v, want %+v", url, got, want)
		}
	}
}

func TestABareExportNameBelongsToRootUnlessAServiceHasIt(t *testing.T) {
	t.Parallel()
	taken := map[string]bool{"apiexport": true, "initializingworkspaces": true, "terminatingworkspaces": true, "replication": true}
	for _, word := range grammar {
		prefix := "/services/" + word
		export := tenancy.Address{
			Service: tenancy.ExportService, Workspace: logicalcluster.Wildcard, Owner: tenancy.Root.Path(), Name: word, Prefix: prefix, Rest: "/apis",
		}
		if got, err := tenancy.ParseAddress(prefix + "/apis"); (got == export) == taken[word] {
			t.Errorf("%s/apis is read as %+v, %v", prefix, got, err)
		}
	}
}

func FuzzParseAddress(f *testing.F) {
	for _, seed := range []string{
		"", "/", "/clusters", "/clusters//api", "/clusters/root/", "/clusters/%2A/api", "/clusters/root%3Aa%2Fb/api", "/clusters/%zz", "/clusters/root:",
		"/clusters/root/apis/x.dev/v1/clusters/a/status", "/clusters/" + strings.Repeat("a:", tenancy.MaxDepth) + "a", "/clusters/../api",
		"/services/apiexport/root:a/b/clusters/*/apis", "/services/apiexport/root", "/services/root:a:b/clusters/c/", "/services/b/openapi/v2",
		"/services/initializingworkspaces/root:a/clusters/*", "/services/:/", "/services/*:a",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, path string) {
		address, err := tenancy.ParseAddress(path)
		if err != nil {
			refusal, ok := errors.AsType[*apierrors.StatusError](err)
			if !ok || refusal.ErrStatus.Code != http.StatusBadRequest && refusal.ErrStatus.Code != http.StatusNotFound {
				t.Fatalf("%q is refused with %#v", path, err)
			}
			return
		}
		if address.Prefix+address.Rest != path {
			t.Fatalf("%q is split into %q and %q", path, address.Prefix, address.Rest)
		}
		if address.Service == tenancy.ServerService {
			return
		}
		if address.Rest != "" && address.Rest[0] != '/' {
			t.Fatalf("%q is split inside a segment, before %q", path, address.Rest)
		}
		if address.Workspace != logicalcluster.Wildcard {
			checkLabels(t, address.Workspace)
		}
		if address.Service != tenancy.WorkspaceService {
			if checkLabels(t, address.Owner); !tenancy.IsSegment(address.Name) {
				t.Fatalf("%q names the view %q", path, address.Name)
			}
		}
		// The prefix is read once: nothing that follows it can change what it means.
		want := address
		want.Rest = "/apis/clusters/other/services/apiexport/a/b/clusters/c"
		if again, err := tenancy.ParseAddress(want.Prefix + want.Rest); err != nil || again != want {
			t.Fatalf("%q is read as %+v, but with another rest as %+v, %v", path, address, again, err)
		}
	})
}

func checkLabels(t *testing.T, path logicalcluster.Path) {
	t.Helper()
	labels := strings.Split(path.String(), ":")
	if len(labels) > tenancy.MaxDepth {
		t.Fatalf("a path of %d levels is accepted", len(labels))
	}
	for _, label := range labels {
		if problems := validation.IsDNS1123Label(label); problems != nil {
			t.Fatalf("path %q is accepted: %v", path, problems)
		}
	}
}
