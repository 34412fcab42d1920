package config

import "github.com/spf13/pflag"

// Admission loosens the limits on tenants' rules, for a server whose tenants trust each other.
type Admission struct {
	// AdmissionTrustRules lets policies and webhooks act with the rights of whoever's request they meet.
	AdmissionTrustRules bool
	// ProvidersHoldConsumers keeps all of a provider's rules in force while a consumer leaves.
	ProvidersHoldConsumers bool
}

func (a *Admission) flags() *pflag.FlagSet {
	flags := newFlagSet("Admission")
	flags.BoolVar(&a.AdmissionTrustRules, "admission-trust-rules", false,
		"let tenants' policies and webhooks change any field, pass a provider's maximal permission policy and use any audit annotation key")
	flags.BoolVar(&a.ProvidersHoldConsumers, "providers-hold-consumers", false,
		"let rules stop a consumer from withdrawing a claim, or from removing finalizers while it leaves")
	return flags
}

func (*Admission) complete() error { return nil }
