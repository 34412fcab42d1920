package authn

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/authentication/group"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authentication/request/union"
	"k8s.io/apiserver/pkg/authentication/request/websocket"
	tokenunion "k8s.io/apiserver/pkg/authentication/token/union"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
)

// Methods are the ways to sign in that are the same in every workspace.
type Methods struct {
	admin        *Admin
	users        atomic.Pointer[Tokens]
	issuers      atomic.Pointer[[]*issuer]
	opened       atomic.Pointer[[]string]
	audiences    authenticator.Audiences
	certificates []authenticator.Request
	authorities  []*x509.Certificate
	proxyHeaders *authenticatorfactory.RequestHeaderConfig

	files  []*watchedFile
	broken *prometheus.GaugeVec
	// life ends with Close, and with it the reloading and the issuers' requests for keys.
	life      context.Context
	stop      context.CancelFunc
	reloading sync.WaitGroup
}

// Load reads the files that the options name, and follows their changes until Close. ctx bounds only the first reading.
func Load(ctx context.Context, options config.Options, admin *Admin, registry prometheus.Registerer) (*Methods, error) {
	m := &Methods{admin: admin, audiences: options.APIAudiences, broken: promauto.With(registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "warren_file_unusable", Help: "1 while a changed file cannot be used, and an older version is in force.",
	}, []string{"flag"})}
	m.life, m.stop = context.WithCancel(context.Background())
	m.users.Store(&Tokens{})
	m.issuers.Store(new([]*issuer))
	m.opened.Store(new([]string))
	err := m.watch(ctx, "token-auth-file", options.TokenAuthFile, func(context.Context) error { return m.loadUsers(options.TokenAuthFile) })
	if err == nil {
		err = m.loadCertificates(options.Authentication)
	}
	if err == nil && options.OIDCIssuerURL != "" {
		if err = m.loadFlags(ctx, options.OIDC, options.ServiceAccountIssuers); err != nil {
			err = fmt.Errorf("cannot use the --oidc-* flags: %w", err)
		}
	}
	if path := options.AuthenticationConfig; err == nil {
		err = m.watch(ctx, "authentication-config", path, func(ctx context.Context) error {
			if err := m.loadIssuers(ctx, path, options.ServiceAccountIssuers); err != nil {
				return fmt.Errorf("cannot use --authentication-config %q: %w", path, err)
			}
			return nil
		})
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	for _, file := range m.files {
		m.reloading.Go(func() { m.reload(m.life, file) })
	}
	return m, nil
}

func (m *Methods) loadUsers(path string) error {
	users, err := readTokenFile(path)
	if owner := users[hash(m.admin.Token())]; owner != nil {
		return fmt.Errorf("--token-auth-file gives the admin's token to user %q", owner.Name)
	}
	if err == nil {
		m.users.Store(&users)
	}
	return err
}

// authenticateUser knows the token file. A request that stays open ends when its line is removed or changed.
func (m *Methods) authenticateUser(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	key := hash(token)
	owner := (*m.users.Load())[key]
	if owner == nil {
		return nil, false, nil
	}
	authz.OnRecheck(ctx, func() error {
		if now := (*m.users.Load())[key]; now != owner && !reflect.DeepEqual(now, owner) {
			return apierrors.NewUnauthorized("the token has been removed from the token file, or given to someone else")
		}
		return nil
	})
	return &authenticator.Response{User: owner}, true, nil
}

// Close stops following files, and asking OIDC issuers for their keys.
func (m *Methods) Close() {
	m.stop()
	m.reloading.Wait()
}

// AskForCertificates makes a server ask for a client certificate, if one can
// be of use. The authenticators verify it, so that a bad one gets a 401.
func (m *Methods) AskForCertificates(server *tls.Config) {
	if len(m.authorities) > 0 {
		server.ClientAuth, server.ClientCAs = tls.RequestClientCert, poolOf(m.authorities)
	}
}

// Tokens knows every kind of bearer token, given what knows those that depend on the workspace.
func (m *Methods) Tokens(others authenticator.Token) authenticator.Token {
	all := tokenunion.New(m.admin, authenticator.TokenFunc(m.authenticateUser), authenticator.TokenFunc(m.authenticateByIssuer))
	people := authenticator.TokenFunc(func(ctx context.Context, token string) (*authenticator.Response, bool, error) {
		return withoutWorkspace(all.AuthenticateToken(ctx, token))
	})
	return tokenunion.New(authenticator.WrapAudienceAgnosticToken(m.audiences, people), others)
}

// Require passes to next only the requests of known users, whom it puts in
// system:authenticated. There is no anonymous user.
func (m *Methods) Require(next, failed http.Handler, others authenticator.Token) http.Handler {
	tokens, certificates := m.Tokens(others), union.New(m.certificates...)
	certified := authenticator.RequestFunc(func(r *http.Request) (*authenticator.Response, bool, error) {
		return withoutWorkspace(certificates.AuthenticateRequest(r))
	})
	all := union.New(certified, bearertoken.New(tokens), websocket.NewProtocolAuthenticator(tokens))
	authenticating := filters.WithAuthentication(next, group.NewAuthenticatedGroupAdder(quietly(all)), failed, nil, m.proxyHeaders)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		authenticating.ServeHTTP(w, r.WithContext(authz.WithSignIn(r.Context())))
	})
}

// quietly logs why credentials are refused beside the request log, from -v=3. Given the
// error, the stock filter would let any stranger write a line, and not say of which request.
func quietly(all authenticator.Request) authenticator.Request {
	return authenticator.RequestFunc(func(r *http.Request) (*authenticator.Response, bool, error) {
		answer, ok, err := all.AuthenticateRequest(r)
		if err != nil {
			klog.V(3).InfoS("Authentication failed", "auditID", audit.GetAuditIDTruncated(r.Context()), "err", fmt.Sprintf("%.500s", err))
			return nil, false, nil
		}
		return answer, ok, nil
	})
}

// withoutWorkspace refuses a user who claims to belong to a workspace, which only a
// service account's token can show.
func withoutWorkspace(answer *authenticator.Response, ok bool, err error) (*authenticator.Response, bool, error) {
	if ok {
		if _, claimed := answer.User.GetExtra()[authz.HomeKey]; claimed {
			return nil, false, fmt.Errorf("user %q comes with the extra key %s, which is for service accounts alone", answer.User.GetName(), authz.HomeKey)
		}
	}
	return answer, ok, err
}
