package handler

import (
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"
)

// FuzzForwardedPrefix checks that no header can turn a redirect to another host, or out of its prefix.
func FuzzForwardedPrefix(f *testing.F) {
	for _, seed := range []string{"/outer", "/a/, /b", "/", "//evil.example", `/\evil.example`, "/a/%2e%2e", "/%2f", "/a%2f", "https://evil.example", "/a\tb"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		prefix, _ := forwardedPrefix(http.Header{"X-Forwarded-Prefix": {value}})
		target, err := url.Parse(prefix + "/clusters/root")
		if err != nil || target.Host != "" || target.Scheme != "" || target.RawQuery+target.Fragment != "" ||
			path.Clean(target.Path) != target.Path || strings.ContainsAny(prefix, "\\ \t\r\n") {
			t.Errorf("the prefix %q leads to %v: %v", prefix, target, err)
		}
	})
}

// FuzzExternalPath checks that only the external path, whole, is ever taken off a request's.
func FuzzExternalPath(f *testing.F) {
	for _, seed := range [][2]string{
		{"outer", "/outer/clusters/root"}, {"outer", "/outermost"}, {"clusters", "/clusters/root/api"}, {"clusters", "/clusters/clusters/root"}, {"a b", "/a%20b/"},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, segment, escaped string) {
		if segment == "" || !strings.HasPrefix(escaped, "/") {
			return
		}
		external := externalPath{segments: []string{segment}, routed: map[string]bool{"clusters": true, "services": true, "livez": true}}
		if rest, carried := external.cut(escaped); carried {
			cut, ok := strings.CutSuffix(escaped, rest)
			if plain, err := url.PathUnescape(cut); !ok || err != nil || plain != "/"+segment || rest != "" && rest[0] != '/' {
				t.Errorf("%q is left of %q", rest, escaped)
			}
		}
	})
}
