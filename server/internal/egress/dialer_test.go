package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// The resolver and the dialer are both fakes, so no packet leaves this test.
func TestOnlyPermittedAddressesAreDialled(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		resolvesTo, allow, dials string
	}{
		{"203.0.113.7", "", "203.0.113.7:443"},
		{"2001:db8::1", "", "[2001:db8::1]:443"},
		{"127.0.0.1", "", ""},
		{"::1", "", ""},
		{"::ffff:127.0.0.1", "", ""},
		{"10.1.2.3", "", ""},
		{"172.16.0.1", "", ""},
		{"192.168.0.1", "", ""},
		{"fd00::1", "", ""},
		{"169.254.0.9", "", ""},
		{"fe80::1%lo", "", ""},
		{"0.0.0.0", "", ""},
		{"0.1.2.3", "", ""},
		{"::", "", ""},
		{"100.64.0.1", "", ""},
		{"224.0.0.1", "", ""},
		{"64:ff9b::a01:203", "", ""},
		{"10.1.2.3 203.0.113.7", "", "203.0.113.7:443"},
		{"10.1.2.3", "10.1.0.0/16", "10.1.2.3:443"},
		{"::ffff:10.1.2.3", "10.1.0.0/16", "10.1.2.3:443"},
		{"10.2.0.1", "10.1.0.0/16", ""},
	} {
		var dialled []string
		dialer := &Dialer{
			resolve: func(context.Context, string, string) (addresses []netip.Addr, _ error) {
				for text := range strings.FieldsSeq(tc.resolvesTo) {
					addresses = append(addresses, netip.MustParseAddr(text))
				}
				return addresses, nil
			},
			dial: func(_ context.Context, _, address string) (net.Conn, error) {
				dialled = append(dialled, address)
				return &net.TCPConn{}, nil
			},
		}
		if tc.allow != "" {
			dialer.allowed = []netip.Prefix{netip.MustParsePrefix(tc.allow)}
		}
		_, err := dialer.DialContext(t.Context(), "tcp", "backend.example:443")
		if !slices.Equal(dialled, strings.Fields(tc.dials)) {
			t.Errorf("%+v: dialled %q", tc, dialled)
		}
		_, refused := errors.AsType[*Refusal](err)
		if refused != (tc.dials == "") || refused && (!apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "--egress-allow")) {
			t.Errorf("%+v: error %v", tc, err)
		}
	}
}
