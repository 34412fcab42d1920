package config

import (
	"fmt"
	"time"

	"github.com/spf13/pflag"
)

// maxGoawayChance is as in Kubernetes.
const maxGoawayChance = 0.02

// Balancing helps a load balancer to spread clients over replicas, and to replace one without errors.
type Balancing struct {
	// GoawayChance is the share of HTTP/2 requests after which the client is asked to connect anew.
	GoawayChance float64
	// ShutdownDelayDuration is how long a stopping server still serves, while /readyz fails.
	ShutdownDelayDuration time.Duration
}

func (b *Balancing) flags() *pflag.FlagSet {
	flags := newFlagSet("Load balancing")
	flags.Float64Var(&b.GoawayChance, "goaway-chance", 0,
		"`share` of HTTP/2 requests, at most 0.02, after which the client is asked to connect anew, so that it may reach another replica")
	flags.DurationVar(&b.ShutdownDelayDuration, "shutdown-delay-duration", 0, "`time` for which a stopping server still serves, while /readyz fails")
	return flags
}

func (b *Balancing) complete() error {
	switch {
	case !(b.GoawayChance >= 0 && b.GoawayChance <= maxGoawayChance): // NaN fails both
		return fmt.Errorf("--goaway-chance is %v, and must be from 0 to %v", b.GoawayChance, maxGoawayChance)
	case b.ShutdownDelayDuration < 0:
		return fmt.Errorf("--shutdown-delay-duration: %v is negative", b.ShutdownDelayDuration)
	}
	return nil
}
