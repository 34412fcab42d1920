package authn

import (
	"context"
	"errors"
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

// loadIssuers accepts the issuers of an AuthenticationConfiguration, which must not be among reserved.
// An entry that has not changed keeps its keys, so its issuer need not be up.
func (m *Methods) loadIssuers(ctx context.Context, path string, reserved []string) error {
	var configuration apiserver.AuthenticationConfiguration
	if err := textfile.ReadConfiguration(path, "AuthenticationConfiguration", &configuration); err != nil {
		return err
	}
	compiler := cel.NewDefaultCompiler()
	if err := validation.ValidateAuthenticationConfiguration(compiler, &configuration, reserved).ToAggregate(); err != nil {
		return err
	}
	if configuration.Anonymous != nil && configuration.Anonymous.Enabled {
		return errors.New("anonymous.enabled must be false: warren has no anonymous user, and its health checks need no credentials")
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
		options := oidc.Options{JWTAuthenticator: entry, Compiler: compiler, SupportedSigningAlgs: oidc.AllValidSigningAlgorithms()}
		if entry.Issuer.CertificateAuthority != "" {
			options.CAContentProvider = bundle(entry.Issuer.CertificateAuthority)
		}
		added := &issuer{entry: entry}
		added.life, added.stop = context.WithCancel(m.life)
		issuers, started = append(issuers, added), append(started, added)
		var err error
		if added.AuthenticatorTokenWithHealthCheck, err = oidc.New(added.life, options); err != nil {
			return fmt.Errorf("jwt[%d]: %w", i, err)
		}
	}
	// The library logs why an issuer is late.
	_ = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, issuerPatience, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(started, func(added *issuer) bool { return added.HealthCheck() != nil }), nil
	})
	m.issuers.Store(&issuers)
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
