package authn

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/authentication/group"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authentication/request/union"
	"k8s.io/apiserver/pkg/authentication/request/websocket"
	tokenunion "k8s.io/apiserver/pkg/authentication/token/union"
	"k8s.io/apiserver/pkg/endpoints/filters"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/server/internal/serviceaccount"
	"github.com/warren-gateway/warren/tenancy/authz"
)

// Methods are the ways to sign in that need no storage: all but service accounts.
type Methods struct {
	tokens       []authenticator.Token
	audiences    authenticator.Audiences
	certificates []authenticator.Request
	authorities  []*x509.Certificate
	proxyHeaders *authenticatorfactory.RequestHeaderConfig
	stop         context.CancelFunc
}

// Load reads the files that the options name. ctx bounds only that.
func Load(ctx context.Context, options config.Options, adminToken string) (*Methods, error) {
	var users Tokens
	var err error
	if options.TokenAuthFile != "" {
		if users, err = readTokenFile(options.TokenAuthFile); err != nil {
			return nil, err
		}
	}
	if users, err = users.withAdmin(adminToken); err != nil {
		return nil, err
	}
	m := &Methods{tokens: []authenticator.Token{users}, audiences: options.APIAudiences, stop: func() {}}
	if err := m.loadCertificates(options.Authentication); err != nil {
		return nil, err
	}
	if path := options.AuthenticationConfig; path != "" {
		if err := m.startOIDC(ctx, path, options.ServiceAccountIssuers); err != nil {
			m.Close()
			return nil, fmt.Errorf("cannot use --authentication-config %q: %w", path, err)
		}
	}
	return m, nil
}

// Close stops asking OIDC issuers for their keys.
func (m *Methods) Close() { m.stop() }

// AskForCertificates makes a server ask for a client certificate, if one can
// be of use. The authenticators verify it, so that a bad one gets a 401.
func (m *Methods) AskForCertificates(server *tls.Config) {
	if len(m.authorities) > 0 {
		server.ClientAuth, server.ClientCAs = tls.RequestClientCert, poolOf(m.authorities)
	}
}

// Tokens knows every kind of bearer token, given what knows those of service accounts.
func (m *Methods) Tokens(accounts authenticator.Token) authenticator.Token {
	all := tokenunion.New(m.tokens...)
	people := authenticator.TokenFunc(func(ctx context.Context, token string) (*authenticator.Response, bool, error) {
		return withoutWorkspace(all.AuthenticateToken(ctx, token))
	})
	return tokenunion.New(authenticator.WrapAudienceAgnosticToken(m.audiences, people), accounts)
}

// Require passes to next only the requests of known users, whom it puts in
// system:authenticated. There is no anonymous user.
func (m *Methods) Require(next, failed http.Handler, accounts authenticator.Token) http.Handler {
	tokens, certificates := m.Tokens(accounts), union.New(m.certificates...)
	certified := authenticator.RequestFunc(func(r *http.Request) (*authenticator.Response, bool, error) {
		return withoutWorkspace(certificates.AuthenticateRequest(r))
	})
	all := union.New(certified, bearertoken.New(tokens), websocket.NewProtocolAuthenticator(tokens))
	return serviceaccount.WithRecheck(filters.WithAuthentication(next, group.NewAuthenticatedGroupAdder(all), failed, nil, m.proxyHeaders))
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
