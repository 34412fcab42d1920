package proxy

import (
	"cmp"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// identityHeaders start the names of the headers that prove or claim who a
// caller is: warren's own, and those that sign-in proxies in front of it add.
var identityHeaders = []string{
	"authorization", "impersonate-", "x-remote-", "x-auth-request-", "x-forwarded-user", "x-forwarded-email", "x-forwarded-groups",
	"x-forwarded-preferred-username", "x-forwarded-access-token", "x-forwarded-client-cert",
}

const (
	protocolHeader = "Sec-Websocket-Protocol"
	// tokenProtocol is how a browser, which cannot set headers on a WebSocket, sends its token.
	tokenProtocol = "base64url.bearer.authorization.k8s.io."
)

func removeCredentials(header http.Header) {
	for name := range header {
		// CGI and its heirs read an underscore and a hyphen as the same.
		plain := strings.ReplaceAll(strings.ToLower(name), "_", "-")
		if slices.ContainsFunc(identityHeaders, func(start string) bool { return strings.HasPrefix(plain, start) }) {
			delete(header, name)
		}
	}
	offered := strings.Join(header[protocolHeader], ",")
	if !strings.Contains(offered, tokenProtocol) {
		return
	}
	header.Del(protocolHeader)
	others := slices.DeleteFunc(strings.Split(offered, ","), func(protocol string) bool { return strings.Contains(protocol, tokenProtocol) })
	if len(others) > 0 {
		header.Set(protocolHeader, strings.Join(others, ","))
	}
}

// yieldHeaders takes back what the server has put, or would put, in the backend's place.
func yieldHeaders(own, backend http.Header) {
	for name := range backend {
		delete(own, name)
	}
	own.Del("Cache-Control")
	own["Content-Type"] = nil // or net/http guesses one
}

// keepRedirectInside turns a Location on the backend into the same place below
// Base. One on another host, such as a sign-in page, is left alone.
func (route Route) keepRedirectInside(header http.Header, publicHost string) {
	written := header.Get("Location")
	location, err := url.Parse(written)
	if written == "" || err != nil || location.Opaque != "" {
		return
	}
	switch {
	case location.Host != "":
		// A backend that heeds X-Forwarded-Host names the host that the caller used.
		if !sameServer(location, route.Backend) && !strings.EqualFold(location.Host, publicHost) {
			return
		}
	case route.Rest != "" && !strings.HasPrefix(written, "/") && !strings.Contains(location.Path, ".."):
		return // the caller resolves it to the right place
	}
	root := route.Backend.EscapedPath()
	requested, err := url.Parse("//backend" + cmp.Or(root+route.Rest, "/"))
	if err != nil {
		return
	}
	location = requested.ResolveReference(location)
	// A backend that heeds X-Forwarded-Prefix has put Base in front already.
	path := below(below(location.EscapedPath(), route.Base), root)
	tail := url.URL{RawQuery: location.RawQuery, ForceQuery: location.ForceQuery, Fragment: location.Fragment, RawFragment: location.RawFragment}
	header.Set("Location", route.Base+cmp.Or(path, "/")+tail.String())
}

// below returns what follows the segments of base in path, or else path.
func below(path, base string) string {
	if rest, ok := strings.CutPrefix(path, base); ok && (rest == "" || rest[0] == '/') {
		return rest
	}
	return path
}

func sameServer(location, backend *url.URL) bool {
	address := func(u *url.URL) string {
		port := "80"
		if cmp.Or(u.Scheme, backend.Scheme) == "https" {
			port = "443"
		}
		return net.JoinHostPort(strings.TrimSuffix(u.Hostname(), "."), cmp.Or(u.Port(), port))
	}
	return strings.EqualFold(address(location), address(backend))
}
