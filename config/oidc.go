package config

import (
	"cmp"
	"errors"
	"reflect"

	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"
)

// OIDC names one issuer, in place of an AuthenticationConfig. The fields mean what they do to kube-apiserver.
type OIDC struct {
	OIDCIssuerURL, OIDCClientID, OIDCCAFile string
	OIDCUsernameClaim, OIDCUsernamePrefix   string
	OIDCGroupsClaim, OIDCGroupsPrefix       string
	OIDCSigningAlgs                         []string
	OIDCRequiredClaims                      map[string]string
}

func (o *OIDC) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.OIDCIssuerURL, "oidc-issuer-url", "", "https `URL` of one OIDC issuer, in place of --authentication-config")
	flags.StringVar(&o.OIDCClientID, "oidc-client-id", "", "`audience` that its tokens must have")
	flags.StringVar(&o.OIDCCAFile, "oidc-ca-file", "", "PEM `file` of the authorities that verify the issuer (default: the system's)")
	flags.StringVar(&o.OIDCUsernameClaim, "oidc-username-claim", "", "`claim` that names the user (default: sub)")
	flags.StringVar(&o.OIDCUsernamePrefix, "oidc-username-prefix", "", "`prefix` of users' names, or - for none (default: the issuer's URL and #, but none for the claim email)")
	flags.StringVar(&o.OIDCGroupsClaim, "oidc-groups-claim", "", "`claim` that lists the user's groups")
	flags.StringVar(&o.OIDCGroupsPrefix, "oidc-groups-prefix", "", "`prefix` of groups' names")
	flags.StringSliceVar(&o.OIDCSigningAlgs, "oidc-signing-algs", nil, "`algorithms` with which tokens may be signed (default: RS256)")
	flags.Var(cliflag.NewMapStringStringNoSplit(&o.OIDCRequiredClaims), "oidc-required-claim", "`claim=value` that a token must have; can be repeated")
}

func (o *OIDC) completeBeside(configuration string) error {
	switch {
	case reflect.ValueOf(*o).IsZero():
		return nil
	case configuration != "":
		return errors.New("the --oidc-* flags cannot be used with --authentication-config; list the issuer in that file")
	case o.OIDCIssuerURL == "" || o.OIDCClientID == "":
		return errors.New("the --oidc-* flags need both --oidc-issuer-url and --oidc-client-id")
	}
	o.OIDCUsernameClaim = cmp.Or(o.OIDCUsernameClaim, "sub")
	if o.OIDCUsernamePrefix == "" && o.OIDCUsernameClaim != "email" {
		o.OIDCUsernamePrefix = o.OIDCIssuerURL + "#"
	}
	if o.OIDCSigningAlgs = trimmed(o.OIDCSigningAlgs); len(o.OIDCSigningAlgs) == 0 {
		o.OIDCSigningAlgs = []string{"RS256"}
	}
	return nil
}
