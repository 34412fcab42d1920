package authn

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/cel"
	"k8s.io/apiserver/plugin/pkg/authenticator/token/oidc"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/config/textfile"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
)

// issuerPatience is how long the start, or a changed file, waits for new issuers. The library keeps
// trying one that takes longer, and everybody else can sign in meanwhile.
const issuerPatience = 3 * time.Second

// issuer is one entry of an AuthenticationConfiguration.
type issuer struct {
	oidc.AuthenticatorTokenWithHealthCheck
	entry apiserver.JWTAuthenticator
	// life ends when the entry is removed or changed.
	life context.Context
	stop context.CancelFunc
}

// loadFlags accepts the issuer that the --oidc-* flags name.
func (m *Methods) loadFlags(ctx context.Context, flags config.OIDC, reserved []string) error {
	entry := apiserver.JWTAuthenticator{Issuer: apiserver.Issuer{URL: flags.OIDCIssuerURL, Audiences: []string{flags.OIDCClientID}}}
	entry.ClaimMappings.Username = apiserver.PrefixedClaimOrExpression{Claim: flags.OIDCUsernameClaim, Prefix: &flags.OIDCUsernamePrefix}
	if flags.OIDCUsernamePrefix == "-" {
		flags.OIDCUsernamePrefix = ""
	}
	if flags.OIDCGroupsClaim != "" {
		entry.ClaimMappings.Groups = apiserver.PrefixedClaimOrExpression{Claim: flags.OIDCGroupsClaim, Prefix: &flags.OIDCGroupsPrefix}
	}
	for claim, value := range flags.OIDCRequiredClaims {
		entry.ClaimValidationRules = append(entry.ClaimValidationRules, apiserver.ClaimValidationRule{Claim: claim, RequiredValue: value})
	}
	if flags.OIDCCAFile != "" {
		authorities, err := textfile.Read(flags.OIDCCAFile)
		if err != nil {
			return err
		}
		entry.Issuer.CertificateAuthority = string(authorities)
	}
	return m.accept(ctx, apiserver.AuthenticationConfiguration{JWT: []apiserver.JWTAuthenticator{entry}}, flags.OIDCSigningAlgs, reserved)
}

func (m *Methods) loadIssuers(ctx context.Context, path string, reserved []string) error {
	var configuration apiserver.AuthenticationConfiguration
	if err := textfile.ReadConfiguration(path, "AuthenticationConfiguration", &configuration); err != nil {
		return err
	}
	return m.accept(ctx, configuration, oidc.AllValidSigningAlgorithms(), reserved)
}

// accept puts a configuration in force, whose issuers must not be among reserved.
// An entry that has not changed keeps its keys, so its issuer need not be up.
func (m *Methods) accept(ctx context.Context, configuration apiserver.AuthenticationConfiguration, algorithms, reserved []string) error {
	compiler := cel.NewDefaultCompiler()
	if err := validation.ValidateAuthenticationConfiguration(compiler, &configuration, reserved).ToAggregate(); err != nil {
		return err
	}
	opened, err := openedBy(configuration.Anonymous)
	if err != nil {
		return err
	}
	old := *m.issuers.Load()
	var issuers, started []*issuer
	defer func() {
		for _, known := range slices.Concat(old, started) {
			if !slices.Contains(*m.issuers.Load(), known) {
				known.stop()
			}
		}
	}()
	for i, entry := range configuration.JWT {
		if same := slices.IndexFunc(old, func(known *issuer) bool { return reflect.DeepEqual(known.entry, entry) }); same >= 0 {
			issuers = append(issuers, old[same])
			continue
		}
		if slices.ContainsFunc(entry.ClaimMappings.Extra, func(extra apiserver.ExtraMapping) bool { return extra.Key == authz.HomeKey }) {
			return fmt.Errorf("jwt[%d].claimMappings.extra: the key %s is for service accounts alone", i, authz.HomeKey)
		}
		options := oidc.Options{JWTAuthenticator: entry, Compiler: compiler, SupportedSigningAlgs: algorithms}
		if entry.Issuer.CertificateAuthority != "" {
			options.CAContentProvider = bundle(entry.Issuer.CertificateAuthority)
		}
		added := &issuer{entry: entry}
		added.life, added.stop = context.WithCancel(m.life)
		issuers, started = append(issuers, added), append(started, added)
		if added.AuthenticatorTokenWithHealthCheck, err = oidc.New(added.life, options); err != nil {
			return fmt.Errorf("jwt[%d]: %w", i, err)
		}
	}
	// The library logs why an issuer is late.
	_ = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, issuerPatience, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(started, func(added *issuer) bool { return added.HealthCheck() != nil }), nil
	})
	m.issuers.Store(&issuers)
	m.opened.Store(&opened)
	return nil
}

// authenticateByIssuer asks each issuer, of which only the one that a token names answers.
func (m *Methods) authenticateByIssuer(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	for _, known := range *m.issuers.Load() {
		answer, ok, err := known.AuthenticateToken(ctx, token)
		if ok {
			authz.OnRecheck(ctx, func() error {
				if known.life.Err() != nil {
					return apierrors.NewUnauthorized("the token's issuer has been removed from the server's configuration, or changed")
				}
				return nil
			})
		}
		if ok || err != nil {
			return answer, ok, err
		}
	}
	return nil, false, nil
}

type bundle []byte

func (b bundle) CurrentCABundleContent() []byte { return b }
