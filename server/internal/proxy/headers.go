package proxy

import (
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/warren-gateway/warren/config"
)

// headerSet lists the names of headers in lower case. One that ends in a hyphen stands for all that start so.
type headerSet []string

var (
	// identityHeaders prove or claim who a caller is: warren's own, and those that sign-in proxies in front of it add.
	identityHeaders = headerSet{
		"authorization", "authorization-", "dpop", "impersonate-", "x-remote-", "remote-user", "remote-groups", "remote-email", "remote-name",
		"x-auth-request-", "x-forwarded-user", "x-forwarded-user-", "x-forwarded-username", "x-forwarded-email", "x-forwarded-groups",
		"x-forwarded-preferred-username", "x-forwarded-access-token", "x-forwarded-id-token", "x-forwarded-authorization", "x-original-authorization",
		"x-forwarded-client-cert", "x-forwarded-client-cert-", "x-forwarded-tls-client-cert", "x-forwarded-tls-client-cert-",
		"cf-access-", "teleport-jwt-assertion", "x-amzn-oidc-", "x-authentik-", "x-goog-authenticated-user-", "x-goog-iap-",
		"x-ms-client-principal", "x-ms-client-principal-", "x-ms-token-", "x-pomerium-",
	}
	cookieHeaders = headerSet{"cookie", "cookie2", "set-cookie", "set-cookie2", "sec-session-", "secure-session-"}
	// steeringHeaders send a client to another URL, as a Location does. Clients follow
	// Link to a list's next page, and take their password to a challenge's realm.
	steeringHeaders = headerSet{"refresh", "link", "uri", "www-authenticate"}
	// originHeaders speak for the whole host or origin, lift a browser's barriers
	// around it, or command a proxy in front, which would serve another URL in the answer's place.
	originHeaders = headerSet{
		"accept-ch", "access-control-", "activate-storage-access", "alt-svc", "attribution-reporting-", "audit-id", "clear-site-data",
		"content-security-policy", "content-security-policy-report-only", "critical-ch", "expect-ct", "nel", "origin-agent-cluster",
		"origin-trial", "public-key-pins", "public-key-pins-report-only", "report-to", "reporting-endpoints", "service-worker-allowed",
		"set-login", "speculation-rules", "strict-transport-security", "timing-allow-origin", "use-as-dictionary", "x-content-type-options",
		"x-accel-redirect", "x-lighttpd-send-file", "x-reproxy-url", "x-sendfile",
	}
)

func (s headerSet) removeFrom(header http.Header) {
	for name := range header {
		// CGI and its heirs read an underscore and a hyphen as the same.
		plain := strings.ReplaceAll(strings.ToLower(name), "_", "-")
		if slices.ContainsFunc(s, func(listed string) bool {
			return plain == listed || strings.HasSuffix(listed, "-") && strings.HasPrefix(plain, listed)
		}) {
			delete(header, name)
		}
	}
}

const (
	protocolHeader = "Sec-Websocket-Protocol"
	// tokenProtocol is how a browser, which cannot set headers on a WebSocket, sends its token.
	tokenProtocol = "base64url.bearer.authorization.k8s.io."
)

func removeCredentials(header http.Header, allow config.Proxy) {
	identityHeaders.removeFrom(header)
	if !allow.ProxyAllowCookies {
		cookieHeaders.removeFrom(header)
	}
	if upgradesToHTTP(header.Get("Upgrade")) {
		header.Del("Upgrade")
		header.Del("Connection")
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

// upgradesToHTTP reports whether a client would go on to send requests, which
// would then reach the backend unseen and with their credentials.
func upgradesToHTTP(offered string) bool {
	return slices.ContainsFunc(strings.Split(strings.ToLower(offered), ","), func(protocol string) bool {
		name, _, _ := strings.Cut(strings.TrimSpace(protocol), "/")
		return slices.Contains([]string{"h2", "h2c", "http", "tls"}, name)
	})
}

// disarm takes from an answer what would act on its caller or on warren's origin.
func disarm(answer *http.Response, allow config.Proxy) {
	removePowers(answer.Header, allow)
	if !allow.ProxyAllowSameOrigin {
		answer.Header.Set("Content-Security-Policy", "sandbox")
		answer.Header.Set("X-Content-Type-Options", "nosniff")
	}
	if answer.StatusCode == http.StatusSwitchingProtocols {
		answer.Trailer = nil // its body is the connection
		return
	}
	disarmTrailers := func() {
		removePowers(answer.Trailer, allow)
		answer.Trailer.Del("Location")
	}
	disarmTrailers() // as they are announced
	answer.Body = closingWith{answer.Body, disarmTrailers}
}

func removePowers(header http.Header, allow config.Proxy) {
	if !allow.ProxyAllowCookies {
		cookieHeaders.removeFrom(header)
	}
	if !allow.ProxyAllowExternalRedirects {
		steeringHeaders.removeFrom(header)
	}
	if !allow.ProxyAllowSameOrigin {
		originHeaders.removeFrom(header)
	}
}

// closingWith calls then once a body is closed: its trailers have come by then, and are not yet passed on.
type closingWith struct {
	io.ReadCloser
	then func()
}

func (c closingWith) Close() error {
	defer c.then()
	return c.ReadCloser.Close()
}

// yieldHeaders takes back what the server has put, or would put, in the backend's place.
func yieldHeaders(own, backend http.Header) {
	for name := range backend {
		delete(own, name)
	}
	own.Del("Cache-Control")
	own["Content-Type"] = nil // or net/http guesses one
}
