package config

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/pflag"
)

// Egress limits where tenants can make the server connect to, and what comes back from there.
type Egress struct {
	// EgressAllow lists CIDR ranges that the service proxy, mounts and webhooks
	// may reach although they are not public.
	EgressAllow []string
	Proxy
}

// Proxy says what the backends of Services and mounts may do to those who visit
// them. Each is safe only where every visitor trusts every tenant.
type Proxy struct {
	// ProxyAllowExternalRedirects lets a backend send a client, with its credentials, to any URL.
	ProxyAllowExternalRedirects bool
	// ProxyAllowCookies lets a backend read and set the cookies of the server's host.
	ProxyAllowCookies bool
	// ProxyAllowSameOrigin lets a backend's pages run, and its headers speak, as the server's origin.
	ProxyAllowSameOrigin bool
}

func (e *Egress) flags() *pflag.FlagSet {
	flags := newFlagSet("Egress")
	flags.StringSliceVar(&e.EgressAllow, "egress-allow", nil,
		"`CIDRs` that tenants' services, mounts, actions, webhooks and issuers may reach although they are not public, such as 10.0.0.0/8")
	flags.BoolVar(&e.ProxyAllowExternalRedirects, "proxy-allow-external-redirects", false,
		"let services, mounts and actions redirect to any URL, where kubectl then sends its token")
	flags.BoolVar(&e.ProxyAllowCookies, "proxy-allow-cookies", false,
		"let services, mounts and actions read and set the cookies of this server's host")
	flags.BoolVar(&e.ProxyAllowSameOrigin, "proxy-allow-same-origin", false,
		"let the pages of services, mounts and actions run scripts as this server's origin, and set headers that bind it")
	return flags
}

func (e *Egress) complete() error {
	_, err := EgressRanges(*e)
	return err
}

// EgressRanges parses the allowed ranges.
func EgressRanges(e Egress) ([]netip.Prefix, error) {
	ranges := make([]netip.Prefix, len(e.EgressAllow))
	for i, text := range e.EgressAllow {
		var err error
		if ranges[i], err = netip.ParsePrefix(strings.TrimSpace(text)); err != nil {
			return nil, fmt.Errorf("--egress-allow: %q is not a CIDR range, such as 10.0.0.0/8 or 10.1.2.3/32", text)
		}
	}
	return ranges, nil
}
