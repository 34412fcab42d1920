package config

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/spf13/pflag"
)

// defaultIssuer is kcp's. It holds no address, so tokens outlive a move of the server.
const defaultIssuer = "https://kcp.default.svc"

// Where a server describes its issuer, and lists the keys that verify its tokens.
const (
	IssuerPath = "/.well-known/openid-configuration"
	KeysPath   = "/openid/v1/jwks"
)

// ServiceAccounts says how the tokens of service accounts are signed and checked.
type ServiceAccounts struct {
	// ServiceAccountSigningKeyFile signs new tokens. Without it the server
	// generates a key and keeps it in the database.
	ServiceAccountSigningKeyFile string
	// ServiceAccountKeyFiles hold further keys whose tokens are accepted.
	ServiceAccountKeyFiles []string
	// ServiceAccountDeleteGeneratedKey ends the tokens that the generated key has signed.
	ServiceAccountDeleteGeneratedKey bool
	// ServiceAccountIssuers are all accepted, and new tokens name the first.
	ServiceAccountIssuers []string
	// ServiceAccountMaxTokenExpiration shortens requested tokens, unless it is zero.
	ServiceAccountMaxTokenExpiration time.Duration
	// ServiceAccountJWKSURI is where verifiers find the keys. Empty means the server's own path below its ExternalURL.
	ServiceAccountJWKSURI string
	// ServiceAccountLocalSubjects leaves the workspace out of a token's subject, and then publishes no keys.
	ServiceAccountLocalSubjects bool
	// NamespaceDefaults gives each namespace the account default and the ConfigMap kube-root-ca.crt.
	NamespaceDefaults bool
	// APIAudiences are the names by which a token can address this server.
	APIAudiences []string
}

func (s *ServiceAccounts) flags() *pflag.FlagSet {
	flags := newFlagSet("Service account")
	flags.StringVar(&s.ServiceAccountSigningKeyFile, "service-account-signing-key-file", "",
		"PEM `file` of the RSA or ECDSA key that signs service account tokens (default: a generated key, kept in the database)")
	flags.StringVar(&s.ServiceAccountSigningKeyFile, "service-account-private-key-file", "",
		"another name for --service-account-signing-key-file, with the same `file`")
	flags.StringArrayVar(&s.ServiceAccountKeyFiles, "service-account-key-file", nil,
		"PEM `file` of further keys, public or private, whose tokens are accepted; can be repeated")
	flags.BoolVar(&s.ServiceAccountDeleteGeneratedKey, "service-account-delete-generated-key", false,
		"delete the generated signing key for good, which ends the tokens that it signed")
	flags.StringArrayVar(&s.ServiceAccountIssuers, "service-account-issuer", []string{defaultIssuer},
		"`name` of the issuer in service account tokens; if repeated, the first is written and all are accepted")
	flags.DurationVar(&s.ServiceAccountMaxTokenExpiration, "service-account-max-token-expiration", 0,
		"longest life of a requested token, at least 1h (default: no limit)")
	flags.StringSliceVar(&s.APIAudiences, "api-audiences", nil,
		"`names`, one of which a token of a service account or of a tenant's issuer must have as its audience (default: the issuers, and for service accounts only)")
	flags.StringVar(&s.ServiceAccountJWKSURI, "service-account-jwks-uri", "",
		"https `URL` at which verifiers find the keys of tokens (default: "+KeysPath+" below the external URL)")
	flags.BoolVar(&s.ServiceAccountLocalSubjects, "service-account-local-subjects", false,
		"leave the workspace out of a token's subject, and publish no keys")
	flags.BoolVar(&s.NamespaceDefaults, "namespace-defaults", false,
		"give each namespace the service account default and the ConfigMap kube-root-ca.crt, as Kubernetes does")
	return flags
}

func (s *ServiceAccounts) complete() error {
	if len(s.ServiceAccountIssuers) == 0 {
		s.ServiceAccountIssuers = []string{defaultIssuer}
	}
	if len(s.APIAudiences) == 0 {
		s.APIAudiences = s.ServiceAccountIssuers
	}
	if keys, err := url.Parse(s.ServiceAccountJWKSURI); s.ServiceAccountJWKSURI != "" && (err != nil || keys.Scheme != "https" || keys.Host == "") {
		return errors.New("--service-account-jwks-uri must be a URL that starts with https://")
	}
	switch limit := s.ServiceAccountMaxTokenExpiration; {
	case slices.Contains(s.ServiceAccountIssuers, ""):
		return errors.New("--service-account-issuer must not be empty")
	case slices.Contains(s.APIAudiences, ""):
		return errors.New("--api-audiences must not hold an empty name")
	case limit != 0 && limit < time.Hour:
		return fmt.Errorf("--service-account-max-token-expiration is %v, and must be at least 1h", limit)
	case s.ServiceAccountDeleteGeneratedKey && s.ServiceAccountSigningKeyFile == "":
		return errors.New("--service-account-delete-generated-key needs --service-account-signing-key-file, to sign new tokens with")
	}
	return nil
}
