package tenancy_test

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
)

// FuzzAddressPrefix checks that an address is valid, loses nothing of its path,
// and is decided by its prefix alone.
func FuzzAddressPrefix(f *testing.F) {
	for _, seed := range []string{
		"/clusters/root:a/api/v1", "/clusters/%2A/apis", "/clusters/root%3Aa/clusters/b", "/clusters/../root", "/services/apiexport/root/a/clusters/b/api",
		"/services/root:a/openapi/v2", "/services/initializingworkspaces/root:a/clusters/*", "/clusters/root/clusters/root", "//clusters/%zz",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, path string) {
		address, err := tenancy.ParseAddress(path)
		if err != nil {
			if !apierrors.IsBadRequest(err) && !apierrors.IsNotFound(err) {
				t.Fatalf("the refusal is no 400 or 404: %v", err)
			}
			return
		}
		if address.Prefix+address.Rest != path {
			t.Fatalf("%+v is not the whole path", address)
		}
		if address.Service == tenancy.ServerService {
			return
		}
		for _, named := range []logicalcluster.Path{address.Workspace, address.Owner} {
			if strings.ContainsAny(named.String(), "/%.\x00") {
				t.Errorf("%q could leave its part of a key", named)
			}
		}
		other, err := tenancy.ParseAddress(address.Prefix + "/api/clusters/other")
		if other.Rest = address.Rest; err != nil || other != address {
			t.Errorf("with another rest, %+v becomes %+v: %v", address, other, err)
		}
	})
}

func describe(method, rest, query string) (*request.RequestInfo, *http.Request) {
	r := &http.Request{Method: method, URL: &url.URL{Path: rest, RawQuery: query}}
	r = r.WithContext(tenancy.WithAddress(r.Context(), tenancy.Address{Rest: rest}))
	info, _ := tenancy.Resolver{Serves: func(_ *http.Request, name schema.GroupVersionResource) (bool, bool) {
		return name.GroupResource().String() == "namespaces", false
	}}.NewRequestInfo(r)
	return info, r
}

// FuzzRequestInfo compares what is authorized with what the stock resolver,
// on which the handlers rely, finds in the same plain path.
func FuzzRequestInfo(f *testing.F) {
	for _, seed := range [][2]string{
		{"/api/v1/namespaces/a/secrets/b", ""}, {"/api/v1/namespaces/a/status", "watch=true"}, {"/api/v1/watch/namespaces/a/secrets", ""},
		{"/api/v1/namespaces/a/namespaces/b", ""}, {"/apis/g/v1/things", "watch=0&fieldSelector=metadata.name%3Da"}, {"/api/v1/a%2Fb//", "%zz"},
	} {
		f.Add(uint8(0), seed[0], seed[1])
	}
	stock := request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
	methods := []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}
	f.Fuzz(func(t *testing.T, which uint8, rest, query string) {
		method := methods[int(which)%len(methods)]
		got, r := describe(method, rest, query)
		if got.IsResourceRequest && method != http.MethodGet && slices.Contains([]string{"get", "list", "watch"}, got.Verb) {
			t.Fatalf("%s is authorized as %s", method, got.Verb)
		}
		want, err := stock.NewRequestInfo(r)
		// These are where warren reads a path differently on purpose.
		if err != nil || strings.Contains(rest, "%") || strings.Contains(rest, "//") || strings.Contains(rest, "/proxy") || strings.Contains(rest, "/scale") ||
			strings.Contains(rest, "/watch") && method != http.MethodGet || got.APIGroup != "" && strings.Contains(rest, "/namespaces/") && len(got.Parts) < 3 {
			return
		}
		if len(got.Parts) > 2 && got.Resource == "namespaces" || tenancy.HasTwoReadings(got) || slices.Contains([]string{"status", "finalize"}, got.Resource) {
			return
		}
		words := func(info *request.RequestInfo) []string {
			return []string{info.Verb, info.APIGroup, info.APIVersion, info.Namespace, info.Resource, info.Subresource, strings.Join(info.Parts, "/")}
		}
		if got.IsResourceRequest != want.IsResourceRequest || got.IsResourceRequest && !slices.Equal(words(got), words(want)) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

// FuzzProxyPath checks that nothing after the proxy's own path changes which Service is authorized.
func FuzzProxyPath(f *testing.F) {
	for _, seed := range []string{
		"/api/v1/namespaces/a/services/b:80/proxy/../../c/proxy/", "/api/v1/proxy/namespaces/a/services/b/x", "//api/v1/namespaces/a/services/b/proxy//x",
		"/api/v1/namespaces/a%2Fb/services/c/%70roxy", "/api/v1/namespaces//services//proxy",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, rest string) {
		whole, _ := describe(http.MethodGet, rest, "")
		if !strings.HasPrefix(rest, "/") || !tenancy.IsProxy(whole) {
			return
		}
		proxy, backend := tenancy.SplitProxyPath(rest)
		if proxy+backend != rest || backend != "" && backend[0] != '/' {
			t.Fatalf("it is split into %q and %q", proxy, backend)
		}
		if alone, _ := describe(http.MethodGet, proxy, ""); !tenancy.IsProxy(alone) || alone.Namespace != whole.Namespace || alone.Name != whole.Name {
			t.Errorf("%q is authorized as %+v, but its proxy is %+v", rest, whole, alone)
		}
	})
}
