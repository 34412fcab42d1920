package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

func signinKey() *ecdsa.PrivateKey { return authnMust(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

type signinAuthority struct {
	key         *ecdsa.PrivateKey
	certificate *x509.Certificate
	file        string
}

func signinNewAuthority(t *testing.T, name string) signinAuthority {
	key := signinKey()
	certificate := authnMust(cert.NewSelfSignedCACert(cert.Config{CommonName: name}, key))
	return signinAuthority{key, certificate, authnFile(t, string(authnMust(cert.EncodeCertificates(certificate))))}
}

// client presents a certificate that has life left, and no token.
func (a signinAuthority) client(t *testing.T, at *testserver.Workspace, life time.Duration, name string, groups ...string) *testserver.Client {
	key := signinKey()
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: name, Organization: groups},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(life),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	signed := authnMust(x509.ParseCertificate(authnMust(x509.CreateCertificate(rand.Reader, template, a.certificate, key.Public(), a.key))))
	config := at.WithToken("").RESTConfig()
	config.CertData, config.KeyData = authnMust(cert.EncodeCertificates(signed)), authnMust(keyutil.MarshalPrivateKeyToPEM(key))
	return testserver.FromRESTConfig(t, config)
}

func TestCertificatesAndFrontProxies(t *testing.T) {
	t.Parallel()
	const admins = "system:kcp:admin"
	people, proxies := signinNewAuthority(t, "people"), signinNewAuthority(t, "proxies")
	root := testserver.Start(t, testserver.WithUser("alice"), testserver.WithOptions(func(o *server.Options) {
		o.ClientCAFile, o.RequestHeaderClientCAFile, o.RequestHeaderAllowedNames = people.file, proxies.file, []string{"edge"}
		o.RequestHeaderUsernameHeaders, o.RequestHeaderGroupHeaders = []string{"X-User"}, []string{"X-Group"}
		o.RequestHeaderExtraHeadersPrefixes = []string{"X-Extra-"}
	})).Root()
	naming := func(c *testserver.Client) *testserver.Client {
		return c.WithHeader("X-User", "eve").WithHeader("X-Group", admins)
	}
	edge, ann := proxies.client(t, root, time.Hour, "edge"), people.client(t, root, time.Hour, "ann")

	for name, tc := range map[string]struct {
		from *testserver.Client
		code int
		user string
	}{
		"a token":                          {root.Client, http.StatusOK, ""},
		"a certificate":                    {ann, http.StatusForbidden, "ann"},
		"a certificate with a group":       {people.client(t, root, time.Hour, "bea", admins), http.StatusOK, ""},
		"an expired certificate":           {people.client(t, root, -time.Minute, "bea", admins), http.StatusUnauthorized, ""},
		"a namesake authority":             {signinNewAuthority(t, "people").client(t, root, time.Hour, "bea", admins), http.StatusUnauthorized, ""},
		"the proxy naming a user":          {edge.WithHeader("X-User", "eve"), http.StatusForbidden, "eve"},
		"the proxy naming a group":         {naming(edge), http.StatusOK, ""},
		"the proxy naming nobody":          {edge, http.StatusUnauthorized, ""},
		"the proxy naming a workspace":     {naming(edge).WithHeader("X-Extra-Authentication.kcp.io%2Fcluster-name", "root"), http.StatusUnauthorized, ""},
		"headers from an unlisted proxy":   {naming(proxies.client(t, root, time.Hour, "other")), http.StatusUnauthorized, ""},
		"headers alone":                    {naming(root.WithToken("")), http.StatusUnauthorized, ""},
		"headers and a token":              {naming(root.As("alice")), http.StatusForbidden, "alice"},
		"headers and a user's certificate": {naming(people.client(t, root, time.Hour, "edge")), http.StatusForbidden, "edge"},
	} {
		if got := tc.from.Get(t, saSecrets); got.Code != tc.code || !strings.Contains(string(got.Body), tc.user) {
			t.Errorf("%s: want %d for %q, but %v", name, tc.code, tc.user, got)
		}
	}
}

func signinConfiguration(rest string) string {
	return "apiVersion: apiserver.config.k8s.io/v1\nkind: AuthenticationConfiguration\n" + rest
}

func TestOIDCTokens(t *testing.T) {
	t.Parallel()
	issuer := newTestIssuer(t)
	key, sign := issuer.key.Load(), issuer.sign
	configuration := signinConfiguration(fmt.Sprintf(`jwt:
- issuer: {url: %q, audiences: [warren], certificateAuthority: %q}
  claimMappings:
    username: {claim: sub, prefix: "sso:"}
    groups: {claim: groups, prefix: "sso:"}
`, issuer.URL, authnMust(cert.EncodeCertificates(issuer.Certificate()))))
	root := testserver.Start(t, testserver.WithOptions(func(o *server.Options) {
		o.AuthenticationConfig = authnFile(t, "\ufeff"+strings.ReplaceAll(configuration, "\n", "\r\n"))
	})).Root()

	testserver.Eventually(t, "the issuer's user is known", func() error {
		if got := saReview(t, root, sign(key, nil)); got.User.Username != "sso:ann" || !slices.Contains(got.User.Groups, "sso:dev") {
			return fmt.Errorf("%+v", got)
		}
		return nil
	})
	saExpect(t, root, "a good token", sign(key, nil), true)
	saExpect(t, root, "another key", sign(signinKey(), nil), false)
	saExpect(t, root, "another audience", sign(key, map[string]any{"aud": "mail"}), false)
	saExpect(t, root, "another issuer", sign(key, map[string]any{"iss": issuer.URL + "/other"}), false)
	saExpect(t, root, "an expired token", sign(key, map[string]any{"exp": time.Now().Add(-time.Hour).Unix()}), false)
}

func TestSignInOptionsThatCannotWorkFailTheStart(t *testing.T) {
	t.Parallel()
	authority, junk := signinNewAuthority(t, "both").file, authnFile(t, "password: hunter2\n")
	for want, change := range map[string]func(*server.Options){
		"--client-ca-file":                   func(o *server.Options) { o.ClientCAFile = junk },
		"--service-account-signing-key-file": func(o *server.Options) { o.ServiceAccountSigningKeyFile = junk },
		"--service-account-key-file":         func(o *server.Options) { o.ServiceAccountKeyFiles = []string{junk} },
		"at least 1h":                        func(o *server.Options) { o.ServiceAccountMaxTokenExpiration = time.Minute },
		"to sign new tokens with":            func(o *server.Options) { o.ServiceAccountDeleteGeneratedKey = true },
		"whose headers to believe":           func(o *server.Options) { o.RequestHeaderUsernameHeaders = []string{"X-User"} },
		"--requestheader-username-headers":   func(o *server.Options) { o.RequestHeaderClientCAFile = authority },
		"pose as the proxy": func(o *server.Options) {
			o.ClientCAFile, o.RequestHeaderClientCAFile, o.RequestHeaderUsernameHeaders = authority, authority, []string{"X-User"}
		},
		"kind AuthenticationConfiguration": func(o *server.Options) { o.AuthenticationConfig = junk },
		`unknown field "jwts"`:             func(o *server.Options) { o.AuthenticationConfig = authnFile(t, signinConfiguration("jwts: []")) },
		"no anonymous user": func(o *server.Options) {
			o.AuthenticationConfig = authnFile(t, signinConfiguration("anonymous: {enabled: true}"))
		},
		"for service accounts alone": func(o *server.Options) {
			o.AuthenticationConfig = authnFile(t, signinConfiguration(`jwt:
- issuer: {url: "https://127.0.0.1:0", audiences: [warren]}
  claimMappings: {username: {claim: sub, prefix: ""}, extra: [{key: `+saHomeKey+`, valueExpression: claims.home}]}`))
		},
	} {
		var options server.Options
		change(&options)
		if got := authnStartError(t, options); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("want an error about %s and no file's content, got: %s", want, got)
		}
	}
}
