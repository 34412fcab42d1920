package config

import "github.com/spf13/pflag"

// Admission restores what earlier releases let tenants' rules do, and where they did not apply.
type Admission struct {
	// AdmissionTrustRules lets policies and webhooks act with the rights of whoever's request they meet.
	AdmissionTrustRules bool
	// ProvidersHoldConsumers keeps all of a provider's rules in force while a consumer leaves.
	ProvidersHoldConsumers bool
	// AdmissionSkipProviderPolicies keeps a provider's policies to its own workspace. Its webhooks still apply in consumers.
	AdmissionSkipProviderPolicies bool
	// AdmissionSkipCollector lets the garbage collector delete without asking any policy or webhook.
	AdmissionSkipCollector bool
	// AdmissionSkipProxy does the same for requests to the service proxy.
	AdmissionSkipProxy bool
}

func (a *Admission) flags() *pflag.FlagSet {
	flags := newFlagSet("Admission")
	flags.BoolVar(&a.AdmissionTrustRules, "admission-trust-rules", false,
		"let tenants' policies and webhooks change any field, pass a provider's maximal permission policy and use any audit annotation key")
	flags.BoolVar(&a.ProvidersHoldConsumers, "providers-hold-consumers", false,
		"let rules stop a consumer from withdrawing a claim, or from removing finalizers while it leaves")
	flags.BoolVar(&a.AdmissionSkipProviderPolicies, "admission-skip-provider-policies", false, "do not apply a provider's policies to its kinds in consumers")
	flags.BoolVar(&a.AdmissionSkipCollector, "admission-skip-collector", false, "do not apply policies and webhooks to the garbage collector's deletes")
	flags.BoolVar(&a.AdmissionSkipProxy, "admission-skip-proxy", false, "do not apply policies and webhooks on CONNECT to the service proxy")
	return flags
}

func (*Admission) complete() error { return nil }
