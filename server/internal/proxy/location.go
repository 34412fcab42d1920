package proxy

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// ErrRedirectLeaves is the failure of an answer that would send its caller out
// of the route. It does not say where to, which could give away a mount's server.
var ErrRedirectLeaves = errors.New("it redirects to a place outside its own URL, which warren passes on only with --proxy-allow-external-redirects")

// keepRedirectInside leaves an answer with at most one Location, which leads below
// Base. client-go sends its token wherever a redirect leads, and repeats a write there.
func (route Route) keepRedirectInside(answer *http.Response, publicHost string) error {
	written := answer.Header.Values("Location")
	if len(written) == 0 {
		return nil
	}
	location, ok := route.inside(written[0], publicHost)
	switch {
	case ok && len(written) == 1: // clients differ on which of several counts
		answer.Header.Set("Location", location)
	case route.Allow.ProxyAllowExternalRedirects:
	case answer.StatusCode/100 == 3:
		return ErrRedirectLeaves
	default: // such as a 201, whose caller should still learn that the write was made
		answer.Header.Del("Location")
	}
	return nil
}

// inside turns a Location on the backend into the same place below Base. It
// refuses one that is elsewhere, or that clients and proxies read in different ways.
func (route Route) inside(written, publicHost string) (string, bool) {
	location, err := url.Parse(written)
	if err != nil || !route.isOnBackend(written, location, publicHost) {
		return "", false
	}
	if route.resolvesInside(written, location) {
		return written, true // which also works behind a prefix that warren is not told of
	}
	root := route.Backend.EscapedPath()
	requested, err := url.Parse("//backend" + cmp.Or(root+route.Rest, "/"))
	if err != nil {
		return "", false
	}
	location = requested.ResolveReference(location)
	// A backend that heeds X-Forwarded-Prefix has put Base in front already.
	path := route.Base + cmp.Or(below(below(location.EscapedPath(), route.Base), root), "/")
	tail := url.URL{RawQuery: location.RawQuery, ForceQuery: location.ForceQuery, Fragment: location.Fragment, RawFragment: location.RawFragment}
	return path + tail.String(), !Climbs(path) && !strings.HasPrefix(path, "//")
}

func (route Route) isOnBackend(written string, location *url.URL, publicHost string) bool {
	beforeQuery := written[:strings.IndexAny(written+"?", "?#")]
	switch {
	case strings.Contains(beforeQuery, `\`) || location.User != nil: // to a browser a backslash is a slash
		return false
	case location.Host == "": // a browser finds a host in https:x, https:/x and ///x
		return location.Scheme == "" && !strings.HasPrefix(written, "//")
	}
	// A backend that heeds X-Forwarded-Host names the host that the caller used.
	return slices.Contains([]string{"", "http", "https"}, location.Scheme) &&
		(sameServer(location, route.Backend) || strings.EqualFold(location.Host, publicHost))
}

// resolvesInside reports whether a Location is a plain relative one, which the caller resolves to the right place.
func (route Route) resolvesInside(written string, location *url.URL) bool {
	return route.Rest != "" && location.Host == "" && !strings.HasPrefix(written, "/") &&
		!strings.ContainsFunc(written, func(r rune) bool { return r <= ' ' || r > '~' }) && // which some clients trim
		!strings.Contains(location.Path, "..") && !Climbs(route.Rest)
}

// Climbs reports whether a client or server that cleans an escaped path could
// find a ".." segment in it. Some first unescape it, take a backslash for a
// slash, or drop what follows a semicolon.
func Climbs(escapedPath string) bool {
	path, err := url.PathUnescape(escapedPath)
	segments := strings.FieldsFunc(path, func(r rune) bool { return r == '/' || r == '\\' })
	return err != nil || slices.ContainsFunc(segments, func(segment string) bool { return segment == ".." || strings.HasPrefix(segment, "..;") })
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
