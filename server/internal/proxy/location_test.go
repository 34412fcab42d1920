package proxy

import (
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"
)

const (
	publicHost = "warren.test:6443"
	base       = "/k8s/clusters/root:acme:prod"
)

// locations has no want for what is refused.
var locations = []struct{ rest, written, want string }{
	{"/a/b", "/root/x?next=..%2F\\#top", base + "/x?next=..%2F\\#top"},
	{"/a/b", "HTTPS://Backend.test.:443/root/x", base + "/x"},
	{"/a/b", "//backend.test//other.test", base + "//other.test"},
	{"/a/b", "https://" + publicHost + base + "/x", base + "/x"},
	{"/a/b", "https://" + publicHost + "/clusters/root/api", base + "/clusters/root/api"},
	{"/a/b", base + "2/x", base + base + "2/x"},
	{"/a/b", base + "/../x", base + "/k8s/clusters/x"},
	{"/a/b", "../../../../x", base + "/x"},
	{"/a/b", "c?d", "c?d"},
	{"/a/b", "\u00a0//other.test", base + "/a/%C2%A0//other.test"},
	{"", "c", base + "/c"},
	{"/../../a", "c", base + "/c"},
	{"/%2e%2e/a", "c", ""},
	{"/a/b", "https://other.test/", ""},
	{"/a/b", "https://backend.test:8443/", ""},
	{"/a/b", "//other.test", ""},
	{"/a/b", "///other.test", ""},
	{"/a/b", `/\other.test`, ""},
	{"/a/b", `\\other.test`, ""},
	{"/a/b", `..\..\..\x`, ""},
	{"/a/b", "/\t/other.test", ""},
	{"/a/b", "https:other.test", ""},
	{"/a/b", "http:/other.test", ""},
	{"/a/b", "https://backend.test@other.test/", ""},
	{"/a/b", "https://other.test@backend.test/", ""},
	{"/a/b", "ftp://" + publicHost + "/x", ""},
	{"/a/b", "javascript:alert(1)", ""},
	{"/a/b", "https://other.test/%zz", ""},
	{"/a/b", "/%2e%2e/x", ""},
	{"/a/b", ".%2E/.%2E/x", ""},
	{"/a/b", "/x%2F..%2F..%2Fy", ""},
	{"/a/b", "/..%5Cx", ""},
	{"/a/b", "/..;/x", ""},
}

// redirect returns the Location that a caller gets, or nothing if the answer is refused.
func redirect(rest, written string) string {
	route := Route{Backend: &url.URL{Scheme: "https", Host: "backend.test", Path: "/root"}, Base: base, Rest: rest}
	answer := &http.Response{StatusCode: http.StatusTemporaryRedirect, Header: http.Header{"Location": {written}}}
	if route.keepRedirectInside(answer, publicHost) != nil {
		return ""
	}
	return answer.Header.Get("Location")
}

func TestALocationIsMovedInsideOrRefused(t *testing.T) {
	t.Parallel()
	for _, tc := range locations {
		if got := redirect(tc.rest, tc.written); got != tc.want {
			t.Errorf("from %q, %q became %q, want %q", tc.rest, tc.written, got, tc.want)
		}
	}
}

var namesAHost = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9+.-]*:|//)`)

// asBrowser resolves a Location to a path by the rules of the WHATWG URL standard,
// and without net/url. It returns nothing for one that has a scheme or host.
func asBrowser(from, location string) string {
	location = strings.TrimFunc(location, func(r rune) bool { return r <= ' ' })
	location = strings.NewReplacer("\t", "", "\n", "", "\r", "").Replace(location)
	location = location[:strings.IndexAny(location+"#", "?#")]
	plain := strings.NewReplacer(`\`, "/", "%2e", ".", "%2E", ".").Replace
	switch from, location = plain(from), plain(location); {
	case namesAHost.MatchString(location):
		return ""
	case location == "":
		return from
	case location[0] == '/':
		return location
	}
	return from[:strings.LastIndex(from, "/")+1] + location
}

// Whatever a backend writes, the client that follows it asks the same route again.
func FuzzLocationStaysInside(f *testing.F) {
	for _, tc := range locations {
		f.Add(tc.rest, tc.written)
	}
	f.Fuzz(func(t *testing.T, rest, written string) {
		from, err := url.Parse("https://" + publicHost + base + rest)
		if err != nil || rest != "" && rest[0] != '/' || strings.ContainsAny(rest, "?#") {
			t.Skip("no request has that path")
		}
		location := redirect(rest, written)
		if location == "" {
			return
		}
		to, err := from.Parse(location)
		if err != nil || to.Scheme != "https" || to.Host != publicHost || to.User != nil {
			t.Fatalf("from %q, %q became %q, which Go resolves to %v, %v", rest, written, location, to, err)
		}
		for client, asked := range map[string]string{"Go": to.EscapedPath(), "a proxy that unescapes": to.Path, "a browser": asBrowser(base+rest, location)} {
			if !strings.HasPrefix(path.Clean(asked)+"/", base+"/") {
				t.Errorf("from %q, %q became %q, which leads %s to %q", rest, written, location, client, asked)
			}
		}
	})
}
