package authn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/install"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	"k8s.io/apiserver/pkg/authentication/cel"
	"k8s.io/apiserver/plugin/pkg/authenticator/token/oidc"

	"github.com/warren-gateway/warren/server/internal/textfile"
	"github.com/warren-gateway/warren/tenancy/authz"
)

// issuerPatience is how long the start waits for issuers. The library keeps
// trying one that takes longer, and everybody else can sign in meanwhile.
const issuerPatience = 3 * time.Second

// startOIDC accepts the issuers of an AuthenticationConfiguration, which must not be among reserved.
func (m *Methods) startOIDC(ctx context.Context, path string, reserved []string) error {
	configuration, err := readConfiguration(path)
	if err != nil {
		return err
	}
	compiler := cel.NewDefaultCompiler()
	if err := validation.ValidateAuthenticationConfiguration(compiler, configuration, reserved).ToAggregate(); err != nil {
		return err
	}
	if configuration.Anonymous != nil && configuration.Anonymous.Enabled {
		return errors.New("anonymous.enabled must be false: warren has no anonymous user, and its health checks need no credentials")
	}

	var life context.Context
	life, m.stop = context.WithCancel(context.Background())
	var issuers []oidc.AuthenticatorTokenWithHealthCheck
	for i, jwt := range configuration.JWT {
		if slices.ContainsFunc(jwt.ClaimMappings.Extra, func(extra apiserver.ExtraMapping) bool { return extra.Key == authz.HomeKey }) {
			return fmt.Errorf("jwt[%d].claimMappings.extra: the key %s is for service accounts alone", i, authz.HomeKey)
		}
		options := oidc.Options{JWTAuthenticator: jwt, Compiler: compiler, SupportedSigningAlgs: oidc.AllValidSigningAlgorithms()}
		if jwt.Issuer.CertificateAuthority != "" {
			options.CAContentProvider = bundle(jwt.Issuer.CertificateAuthority)
		}
		issuer, err := oidc.New(life, options)
		if err != nil {
			return fmt.Errorf("jwt[%d]: %w", i, err)
		}
		issuers, m.tokens = append(issuers, issuer), append(m.tokens, issuer)
	}
	// The library logs why an issuer is late.
	_ = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, issuerPatience, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(issuers, func(issuer oidc.AuthenticatorTokenWithHealthCheck) bool { return issuer.HealthCheck() != nil }), nil
	})
	return nil
}

func readConfiguration(path string) (*apiserver.AuthenticationConfiguration, error) {
	text, err := textfile.ReadManifest(path, apiserverv1.SchemeGroupVersion.WithKind("AuthenticationConfiguration"))
	if err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	install.Install(scheme)
	configuration := &apiserver.AuthenticationConfiguration{}
	return configuration, runtime.DecodeInto(serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDecoder(), text, configuration)
}

type bundle []byte

func (b bundle) CurrentCABundleContent() []byte { return b }
