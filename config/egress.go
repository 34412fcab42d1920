package config

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/pflag"
)

// Egress limits where tenants can make the server connect to.
type Egress struct {
	// EgressAllow lists CIDR ranges that the service proxy, mounts and webhooks
	// may reach although they are loopback, private or link-local.
	EgressAllow []string
}

func (e *Egress) flags() *pflag.FlagSet {
	flags := newFlagSet("Egress")
	flags.StringSliceVar(&e.EgressAllow, "egress-allow", nil,
		"loopback, private or link-local `CIDRs` that tenants' services, mounts and webhooks may reach, such as 10.0.0.0/8")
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
