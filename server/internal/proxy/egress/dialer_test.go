package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// expectDials checks what is dialled for a name, which is nothing if the guard refuses.
// The resolver and the dialer are both fakes, so no packet leaves these tests.
func expectDials(t *testing.T, resolvesTo, allow, want string) {
	t.Helper()
	var dialled []string
	uncounted := prometheus.NewCounter(prometheus.CounterOpts{})
	dialer := &Dialer{
		connected: uncounted, refused: uncounted, failed: uncounted,
		resolve: func(context.Context, string, string) (addresses []netip.Addr, _ error) {
			for text := range strings.FieldsSeq(resolvesTo) {
				addresses = append(addresses, netip.MustParseAddr(text))
			}
			return addresses, nil
		},
		dial: func(_ context.Context, _, address string) (net.Conn, error) {
			dialled = append(dialled, address)
			return &net.TCPConn{}, nil
		},
	}
	if allow != "" {
		dialer.allowed = []netip.Prefix{netip.MustParsePrefix(allow)}
	}
	_, err := dialer.DialContext(t.Context(), "tcp", "backend.example:443")
	if !slices.Equal(dialled, strings.Fields(want)) {
		t.Errorf("%s, allowing %q: dialled %q, want %q", resolvesTo, allow, dialled, want)
	}
	_, refused := errors.AsType[*Refusal](err)
	if refused != (want == "") || refused && (!apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "--egress-allow")) {
		t.Errorf("%s, allowing %q: error %v", resolvesTo, allow, err)
	}
}

func TestWhatIsNotPublicIsDialledOnlyIfAllowed(t *testing.T) {
	t.Parallel()
	for kind, addresses := range map[string]string{
		"loopback":      "127.0.0.1 ::1 ::ffff:127.0.0.1",
		"private":       "10.1.2.3 172.16.0.1 192.168.0.1 100.64.0.1 fd00::1 fec0::1",
		"link-local":    "169.254.0.9 fe80::1%lo",
		"unspecified":   "0.0.0.0 0.1.2.3 ::",
		"multicast":     "224.0.0.1 255.255.255.255 ff02::1",
		"reserved":      "192.0.0.1 192.88.99.1 198.18.0.1 198.19.255.255 240.0.0.1 100::1 2001:2::1 5f00::1",
		"documentation": "192.0.2.1 198.51.100.1 203.0.113.7 2001:db8::1 3fff::1",
		"metadata":      "168.63.129.16 169.254.169.254 100.100.100.200 192.0.0.192 fd00:ec2::254 ::ffff:168.63.129.16",
		"NAT64":         "64:ff9b::10.1.2.3 64:ff9b::198.18.0.1 64:ff9b::168.63.129.16 64:ff9b:1::1",
		"6to4":          "2002:7f00:1::1 2002:a83f:8110::1",
		"Teredo":        "2001:0:b00:1::80ff:fffe",
		"embedded":      "::10.1.2.3 ::ffff:0:10.1.2.3",
	} {
		t.Run(kind, func(t *testing.T) {
			for text := range strings.FieldsSeq(addresses) {
				address := netip.MustParseAddr(text).Unmap()
				expectDials(t, text, "", "")
				expectDials(t, text, netip.PrefixFrom(address, address.BitLen()).String(), netip.AddrPortFrom(address, 443).String())
			}
		})
	}
}

func TestOnlyPermittedAddressesAreDialled(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ resolvesTo, allow, dials string }{
		{"198.20.0.1", "", "198.20.0.1:443"},
		{"168.63.129.17", "", "168.63.129.17:443"},
		{"2a00::1", "", "[2a00::1]:443"},
		{"64:ff9b::198.20.0.1", "", "[64:ff9b::c614:1]:443"},
		{"10.1.2.3 198.20.0.1", "", "198.20.0.1:443"},
		{"64:ff9b::10.1.2.3", "10.1.0.0/16", "[64:ff9b::a01:203]:443"},
		{"10.2.0.1", "10.1.0.0/16", ""},
	} {
		expectDials(t, tc.resolvesTo, tc.allow, tc.dials)
	}
}
