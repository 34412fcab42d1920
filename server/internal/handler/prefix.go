package handler

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/gorilla/mux"

	"github.com/warren-gateway/warren/tenancy"
)

// externalPath is the path of the external URL, which a proxy in front may or may not strip.
type externalPath struct {
	escaped  string
	segments []string
	// routed holds the first segments of the server's own routes.
	routed map[string]bool
}

type outerPrefixKey struct{}

// withExternalPath takes the external path off the requests that still have it,
// and notes for [publicPrefix] what the caller's URL has before warren's part.
func withExternalPath(router *mux.Router, escaped string) http.Handler {
	external := externalPath{escaped: escaped, routed: map[string]bool{}}
	for rest := escaped; rest != ""; {
		var segment string
		segment, rest = firstSegment(rest)
		external.segments = append(external.segments, segment)
	}
	_ = router.Walk(func(route *mux.Route, _ *mux.Router, _ []*mux.Route) error { // fails only if this function does
		if path, err := route.GetPathTemplate(); err == nil {
			word, _ := firstSegment(path)
			external.routed[word] = true
		}
		return nil
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		rest, carried := external.cut(cmp.Or(r.URL.RawPath, r.URL.EscapedPath()))
		outer, announced := forwardedPrefix(r.Header)
		switch {
		case !announced:
			outer = escaped
		case carried && !strings.HasSuffix(outer, escaped): // some proxies announce a prefix that they leave on
			outer += escaped
		}
		if outer != "" {
			r = r.WithContext(context.WithValue(r.Context(), outerPrefixKey{}, outer))
		}
		if carried { // then r is a copy by now
			inner := *r.URL
			inner.RawPath = cmp.Or(rest, "/")
			inner.Path, _ = url.PathUnescape(inner.RawPath) // net/http has refused malformed escapes
			r.URL = &inner
		}
		router.ServeHTTP(w, r)
	})
}

// publicPrefix is the path at which the caller sees the request's workspace, for redirects.
func publicPrefix(r *http.Request) string {
	outer, _ := r.Context().Value(outerPrefixKey{}).(string)
	return outer + tenancy.AddressFrom(r.Context()).Prefix
}

// cut returns what follows the external path, if an escaped path still has it.
func (e externalPath) cut(path string) (rest string, carried bool) {
	rest = path
	for _, want := range e.segments {
		var segment string
		if segment, rest = firstSegment(rest); segment != want {
			return "", false
		}
	}
	if len(e.segments) == 0 || !e.isWord(e.segments[0]) {
		return rest, len(e.segments) > 0
	}
	// An external path such as /clusters also starts the requests that have
	// lost it, so what follows must be a whole URL of warren's.
	word, tail := firstSegment(rest)
	switch {
	case word == "clusters" || word == "services":
		return rest, len(tail) > 1
	case tenancy.IsAPIRoot(word):
		// Only a service account may leave out its workspace. Everybody needs /clusters/root/api.
		address, _ := tenancy.ParseAddress(path)
		top, _, _ := strings.Cut(address.Workspace.String(), ":")
		return rest, top != tenancy.Root.String()
	}
	return rest, e.routed[word]
}

// isWord reports whether a URL of warren's can begin with a segment.
func (e externalPath) isWord(segment string) bool {
	return e.routed[segment] || tenancy.IsAPIRoot(segment)
}

// firstSegment splits an escaped path after its first segment, which it unescapes.
func firstSegment(path string) (segment, rest string) {
	path = strings.TrimPrefix(path, "/")
	escaped, _, _ := strings.Cut(path, "/")
	segment, _ = url.PathUnescape(escaped) // a malformed one is empty, and matches nothing
	return segment, path[len(escaped):]
}

// forwardedPrefix returns the escaped path that proxies say they have stripped,
// the outermost first. Anybody can send the header, so a value counts only if it
// is a plain path, which cannot turn a redirect to another host.
func forwardedPrefix(header http.Header) (prefix string, announced bool) {
	values := header.Values("X-Forwarded-Prefix")
	if len(values) == 0 {
		return "", false
	}
	for value := range strings.SplitSeq(strings.Join(values, ","), ",") {
		value = strings.TrimSpace(value)
		parsed, err := url.ParseRequestURI(value)
		if err != nil || !strings.HasPrefix(value, "/") || strings.ContainsAny(value, `?#\`) {
			return "", false
		}
		escaped := strings.TrimSuffix(parsed.EscapedPath(), "/")
		plain, _ := url.PathUnescape(escaped) // it has just been escaped
		if slices.ContainsFunc(strings.Split(plain, "/")[1:], func(segment string) bool { return !tenancy.IsSegment(segment) }) {
			return "", false
		}
		prefix += escaped
	}
	return prefix, true
}
