// Package egress makes the connections whose targets tenants choose: those of
// the service proxy, mounts and webhooks. Unguarded, they would let a tenant
// reach whatever trusts the server's place in the network.
package egress

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"code.dny.dev/ssrf"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/status"
)

const (
	dialTimeout = 10 * time.Second
	// totalTimeout is for all of a name's addresses, of which its owner can publish any number.
	totalTimeout = 3 * dialTimeout
)

// public refuses what IANA's registries set aside, 6to4 and Teredo among it. The clouds'
// metadata services all lie there, but for Azure's, which has an ordinary address.
var public = ssrf.New(ssrf.WithDeniedV4Prefixes(netip.MustParsePrefix("168.63.129.16/32")))

// Refusal is the error for a target that the server may not reach. It is an API status.
type Refusal struct{ *apierrors.StatusError }

// Dialer connects to public addresses, and to the ranges that the operator allows.
type Dialer struct {
	allowed []netip.Prefix
	resolve func(ctx context.Context, network, host string) ([]netip.Addr, error)
	dial    func(ctx context.Context, network, address string) (net.Conn, error)

	connected, refused, failed prometheus.Counter
}

// NewDialer returns a Dialer that may also reach the allowed ranges.
func NewDialer(allowed []netip.Prefix, registry prometheus.Registerer) *Dialer {
	dials := promauto.With(registry).NewCounterVec(prometheus.CounterOpts{
		Name: "warren_egress_dials_total", Help: "Connections to targets that tenants chose. The guard stopped those that are refused.",
	}, []string{"result"})
	return &Dialer{
		allowed: allowed, resolve: net.DefaultResolver.LookupNetIP, dial: (&net.Dialer{Timeout: dialTimeout}).DialContext,
		connected: dials.WithLabelValues("connected"), refused: dials.WithLabelValues("refused"), failed: dials.WithLabelValues("failed"),
	}
}

// DialContext resolves a name once and dials the very address that it checked,
// so the name cannot change its meaning in between.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	connection, err := d.dialPermitted(ctx, network, address)
	switch {
	case err == nil:
		d.connected.Inc()
	case errors.As(err, new(*Refusal)):
		d.refused.Inc()
	default:
		d.failed.Inc()
	}
	return connection, err
}

func (d *Dialer) dialPermitted(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, totalTimeout)
	defer cancel()
	candidates, err := d.resolve(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	var failures []error
	for _, candidate := range candidates {
		if candidate = candidate.Unmap(); !d.permits(candidate) {
			continue
		}
		connection, err := d.dial(ctx, network, net.JoinHostPort(candidate.String(), port))
		if err == nil {
			return connection, nil
		}
		failures = append(failures, err)
	}
	if len(failures) > 0 {
		return nil, errors.Join(failures...)
	}
	return nil, &Refusal{status.New(http.StatusForbidden, metav1.StatusReasonForbidden,
		"%s is a loopback, private or other internal address, which the server reaches only if its --egress-allow flag lists it", status.Quote(host))}
}

func (d *Dialer) permits(address netip.Addr) bool {
	address = address.WithZone("") // no range contains an address that has one
	reached := address
	if ssrf.IPv6NAT64Prefix.Contains(address) { // it ends in the IPv4 address that it leads to
		reached = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	return public.SafeAddr(reached) == nil ||
		slices.ContainsFunc(d.allowed, func(prefix netip.Prefix) bool { return prefix.Contains(address) || prefix.Contains(reached) })
}
