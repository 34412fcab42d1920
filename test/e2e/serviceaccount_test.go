package e2e

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/util/keyutil"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

const (
	saAccounts = "/api/v1/namespaces/default/serviceaccounts"
	saSecrets  = "/api/v1/namespaces/default/secrets"
	saReviews  = "/apis/authentication.k8s.io/v1/tokenreviews"
	saRobot    = "system:serviceaccount:default:robot"
	saHomeKey  = "authentication.kcp.io/cluster-name"
)

func authnMust[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func authnFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// authnStartError returns why a server does not start.
func authnStartError(t *testing.T, options server.Options) string {
	t.Helper()
	if options.RootDirectory == "" {
		options.RootDirectory = t.TempDir()
	}
	running, err := server.Start(t.Context(), options)
	if err == nil {
		t.Fatalf("the server started; closing it gave %v", running.Close())
	}
	return err.Error()
}

func saCreateRobot(t *testing.T, in *testserver.Workspace) {
	t.Helper()
	in.Create(t, saAccounts, `{"metadata":{"name":"robot"}}`)
}

func saToken(t *testing.T, in *testserver.Workspace, spec string) string {
	t.Helper()
	return in.Create(t, saAccounts+"/robot/token", `{"spec":{`+spec+`}}`).Field(t, "status", "token")
}

func saTokenSecret(name string) string {
	return `{"metadata":{"name":"` + name + `","annotations":{"kubernetes.io/service-account.name":"robot"}},"type":"kubernetes.io/service-account-token"}`
}

func saHeldToken(t *testing.T, secret *testserver.Response) string {
	t.Helper()
	return string(authnMust(base64.StdEncoding.DecodeString(secret.Field(t, "data", "token"))))
}

func saReview(t *testing.T, in *testserver.Workspace, token string, audiences ...string) authenticationv1.TokenReviewStatus {
	t.Helper()
	review := authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: audiences}}
	in.Create(t, saReviews, review).Into(t, &review)
	return review.Status
}

// saExpect checks that requests and reviews agree on whether a token signs anybody in.
func saExpect(t *testing.T, in *testserver.Workspace, what, token string, alive bool) {
	t.Helper()
	if got := in.WithToken(token).Get(t, "/api"); (got.Code != http.StatusUnauthorized) != alive {
		t.Errorf("%s: want alive = %t, but %v", what, alive, got)
	}
	if got := saReview(t, in, token); got.Authenticated != alive || (got.Error == "") != alive || strings.Contains(got.Error, token) {
		t.Errorf("%s: want alive = %t, but its review is %+v", what, alive, got)
	}
}

func TestATokenNamesItsWorkspace(t *testing.T) {
	t.Parallel()
	home, away := shared.Server(t).NewTenant(t), shared.Server(t).NewTenant(t)
	saCreateRobot(t, home)
	saCreateRobot(t, away)
	token := strings.TrimSpace(home.Kubectl().Run(t, "create", "token", "robot"))

	var claims struct {
		jwt.Claims
		Private struct {
			Cluster string `json:"clusterName"`
		} `json:"kubernetes.io"`
	}
	err := authnMust(jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.ES256})).UnsafeClaimsWithoutVerification(&claims)
	if err != nil || claims.Private.Cluster != home.ID || claims.Subject != "system:kcp:serviceaccount:"+home.ID+":default:robot" || *claims.Expiry-*claims.IssuedAt != 3600 {
		t.Errorf("the claims are %+v, %v", claims, err)
	}

	local := saReview(t, home, token).User
	if local.Username != saRobot || !slices.Equal(local.Extra[saHomeKey], []string{home.ID}) ||
		!slices.Equal(local.Groups, []string{"system:serviceaccounts", "system:serviceaccounts:default", "system:authenticated"}) {
		t.Errorf("at home the user is %+v", local)
	}
	foreign := saReview(t, away, token).User
	if foreign.Username != "system:kcp:serviceaccount:"+home.ID+":default:robot" ||
		!slices.Equal(foreign.Groups, []string{"system:cluster:" + home.ID, "system:authenticated"}) {
		t.Errorf("in another workspace the user is %+v", foreign)
	}
	if person := saReview(t, home, testserver.Token("alice")).User; person.Username != "alice" {
		t.Errorf("alice's token is that of %+v", person)
	}
}

func TestATokenHonoursItsAudience(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	saCreateRobot(t, home)
	token := saToken(t, home, `"audiences":["vault","ci"]`)
	saExpect(t, home, "a token for others", token, false)
	if got := saReview(t, home, token, "mail", "vault"); !got.Authenticated || !slices.Equal(got.Audiences, []string{"vault"}) {
		t.Errorf("for its own audience the review is %+v", got)
	}
	for _, token := range []string{saToken(t, home, ""), testserver.Token("alice")} {
		if got := saReview(t, home, token, "vault"); got.Authenticated {
			t.Errorf("a token for the server passes for another audience: %+v", got)
		}
	}
}

func TestATokenDiesWithWhatItDependsOn(t *testing.T) {
	t.Parallel()
	parent := shared.Server(t).NewTenant(t)
	home := parent.NewWorkspace(t, "home")
	saCreateRobot(t, home)
	home.Create(t, saSecrets, `{"metadata":{"name":"leash"}}`)
	plain, bound := saToken(t, home, ""), saToken(t, home, `"boundObjectRef":{"apiVersion":"v1","kind":"Secret","name":"leash"}`)
	saExpect(t, home, "a bound token", bound, true)

	home.Do(t, http.MethodDelete, saSecrets+"/leash", nil).Expect(t, http.StatusOK)
	home.Create(t, saSecrets, `{"metadata":{"name":"leash"}}`)
	saExpect(t, home, "a token whose Secret was replaced", bound, false)
	saExpect(t, home, "an unbound token", plain, true)

	home.Do(t, http.MethodDelete, saAccounts+"/robot", nil).Expect(t, http.StatusOK)
	saExpect(t, home, "a token whose account is gone", plain, false)
	saCreateRobot(t, home)
	saExpect(t, home, "a token whose account was replaced", plain, false)

	last := saToken(t, home, "")
	saExpect(t, parent, "a token of a child", last, true)
	parent.Do(t, http.MethodDelete, testserver.WorkspacesPath+"/home", nil).Expect(t, http.StatusOK)
	parent.Await(t, testserver.WorkspacesPath+"/home", http.StatusNotFound)
	saExpect(t, parent, "a token whose workspace is gone", last, false)
}

func TestABadTokenRequestNamesItsFault(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	saCreateRobot(t, home)
	for body, want := range map[string]string{
		`{"spec":{"expirationSeconds":599}}`:                                          "422 spec.expirationSeconds",
		`{"spec":{"expirationSeconds":9000000000000}}`:                                "422 spec.expirationSeconds",
		`{"spec":{"audiences":[""]}}`:                                                 "422 spec.audiences[0]",
		`{"spec":{"boundObjectRef":{"apiVersion":"v1","kind":"Pod","name":"web"}}}`:   "422 spec.boundObjectRef",
		`{"spec":{"boundObjectRef":{"apiVersion":"v1","kind":"Secret","name":"no"}}}`: `404 secrets "no"`,
		`{"metadata":{"name":"other"}}`:                                               "422 metadata.name",
	} {
		code, cause, _ := strings.Cut(want, " ")
		if got := home.Do(t, http.MethodPost, saAccounts+"/robot/token", body); fmt.Sprint(got.Code) != code || !strings.Contains(got.Status(t).Message, cause) {
			t.Errorf("%s: want %s, but %v", body, want, got)
		}
	}
	home.Do(t, http.MethodPost, saAccounts+"/nobody/token", `{}`).Expect(t, http.StatusNotFound)
	home.Do(t, http.MethodPost, saReviews, `{}`).Expect(t, http.StatusBadRequest)
}

func TestATokenSecretIsFilledInAndGoesWithItsAccount(t *testing.T) {
	t.Parallel()
	home, away := shared.Server(t).NewTenant(t), shared.Server(t).NewTenant(t)
	home.Create(t, saSecrets, saTokenSecret("early"))
	saCreateRobot(t, home)
	testserver.Eventually(t, "a Secret that came before its account has a token", func() error {
		if got := home.Get(t, saSecrets+"/early"); saHeldToken(t, got) == "" {
			return fmt.Errorf("%v", got)
		}
		return nil
	})

	var secret corev1.Secret
	home.Create(t, saSecrets, saTokenSecret("key")).Into(t, &secret)
	first := string(secret.Data["token"])
	saExpect(t, home, "the token in the create's reply", first, true)
	if string(secret.Data["namespace"]) != "default" || !slices.Equal(secret.Data["ca.crt"], home.RESTConfig().CAData) {
		t.Errorf("the Secret holds %q", secret.Data)
	}
	if saHeldToken(t, home.Do(t, http.MethodPatch, saSecrets+"/key", `{"metadata":{"labels":{"a":"b"}}}`)) != first {
		t.Error("a new label changed the token")
	}

	saCreateRobot(t, away)
	secret.ResourceVersion = ""
	if got := saReview(t, away, saHeldToken(t, away.Create(t, saSecrets, secret))).User; got.Username != saRobot {
		t.Errorf("a copy of the Secret in another workspace holds the token of %+v", got)
	}

	second := saHeldToken(t, home.Do(t, http.MethodPatch, saSecrets+"/key", `{"data":{"token":null}}`))
	saExpect(t, home, "a token taken out of its Secret", first, false)
	saExpect(t, home, "its successor", second, true)

	home.Do(t, http.MethodDelete, saAccounts+"/robot", nil).Expect(t, http.StatusOK)
	saExpect(t, home, "a Secret's token whose account is gone", second, false)
	home.Await(t, saSecrets+"/key", http.StatusNotFound)
	home.Await(t, saSecrets+"/early", http.StatusNotFound)
}

// saResign signs a token's claims again, with another expiry.
func saResign(token string, algorithm jose.SignatureAlgorithm, key any, expiry time.Time) string {
	parsed, claims := authnMust(jwt.ParseSigned(token, []jose.SignatureAlgorithm{algorithm})), map[string]any{}
	authnMust(0, parsed.UnsafeClaimsWithoutVerification(&claims))
	claims["exp"] = expiry.Unix()
	signer := authnMust(jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: jose.JSONWebKey{Key: key, KeyID: parsed.Headers[0].KeyID}}, nil))
	return authnMust(jwt.Signed(signer).Claims(claims).Serialize())
}

func TestSigningKeysPersistAndRotate(t *testing.T) {
	t.Parallel()
	running := testserver.Start(t)
	root := running.Root()
	saCreateRobot(t, root)
	generated, held := saToken(t, root, ""), saHeldToken(t, root.Create(t, saSecrets, saTokenSecret("key")))
	running.Restart(t)
	saExpect(t, root, "a token from before a restart", generated, true)

	rsaKey := authnMust(rsa.GenerateKey(rand.Reader, 2048))
	rsaFile := authnFile(t, "\ufeff"+strings.ReplaceAll(string(authnMust(keyutil.MarshalPrivateKeyToPEM(rsaKey))), "\n", "\r\n"))
	running.Restart(t, testserver.WithOptions(func(o *server.Options) {
		o.ServiceAccountSigningKeyFile, o.ServiceAccountMaxTokenExpiration = rsaFile, time.Hour
	}))
	saExpect(t, root, "a token of the generated key, after a move to a file", generated, true)
	saExpect(t, root, "a Secret's token, after a move to a file", held, true)
	var long authenticationv1.TokenRequest
	root.Create(t, saAccounts+"/robot/token", `{"spec":{"expirationSeconds":86400}}`).Into(t, &long)
	if life := long.Status.ExpirationTimestamp.Sub(long.CreationTimestamp.Time); life != time.Hour {
		t.Errorf("a token lives %v, beyond the limit", life)
	}
	second := long.Status.Token
	saExpect(t, root, "a token about to expire", saResign(second, jose.RS256, rsaKey, time.Now().Add(time.Minute)), true)
	saExpect(t, root, "a token in its minute of grace", saResign(second, jose.RS256, rsaKey, time.Now().Add(-time.Second)), true)
	saExpect(t, root, "an expired token", saResign(second, jose.RS256, rsaKey, time.Now().Add(-61*time.Second)), false)

	ecPEM := authnMust(keyutil.MakeEllipticPrivateKeyPEM())
	ecKey := authnMust(keyutil.ParsePrivateKeyPEM(ecPEM)).(*ecdsa.PrivateKey)
	saExpect(t, root, "a token signed by an unknown key", saResign(generated, jose.ES256, ecKey, time.Now().Add(time.Minute)), false)
	running.Restart(t, testserver.WithOptions(func(o *server.Options) {
		o.ServiceAccountSigningKeyFile, o.ServiceAccountKeyFiles = authnFile(t, string(ecPEM)), []string{rsaFile}
		o.ServiceAccountDeleteGeneratedKey = true
	}))
	saExpect(t, root, "a token of a key that is still listed", second, true)
	saExpect(t, root, "a token of the newest key", saToken(t, root, ""), true)
	saExpect(t, root, "a token of the deleted key", generated, false)
	testserver.Eventually(t, "the Secret has a token that works", func() error {
		if got := saReview(t, root, saHeldToken(t, root.Get(t, saSecrets+"/key"))); !got.Authenticated {
			return fmt.Errorf("%+v", got)
		}
		return nil
	})
}

func TestAServiceAccountWorksAtHomeUntilItsTokenDies(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	saCreateRobot(t, home)
	home.Kubectl().Run(t, "create", "clusterrolebinding", "robot", "--clusterrole=cluster-admin", "--serviceaccount=default:robot")
	robot := home.WithToken(saToken(t, home, ""))
	if got := robot.At("").Get(t, home.CreateConfigMap(t, "plans")).Expect(t, http.StatusOK).Field(t, "data", "workspace"); got != home.Path {
		t.Errorf("a request that names no workspace went to %s", got)
	}

	open := robot.Watch(t, testserver.ConfigMapsPath+"?watch=true")
	open.Next(t)
	home.Do(t, http.MethodDelete, saAccounts+"/robot", nil).Expect(t, http.StatusOK)
	home.CreateConfigMap(t, "later")
	if last := open.Next(t); last.Type != watch.Error || !strings.Contains(fmt.Sprint(last.Object), "has been deleted") || len(open.Rest(t)) > 0 {
		t.Errorf("after the account's deletion the watch sent %s %v, and should have ended", last.Type, last.Object)
	}
}

func TestAClaimGivesAProviderNoTokens(t *testing.T) {
	t.Parallel()
	const (
		apis     = "/apis/apis.kcp.io/v1alpha2/"
		secrets  = `{"resource":"secrets","verbs":["*"]`
		accounts = `{"resource":"serviceaccounts","verbs":["*"]`
	)
	provider, consumer := shared.Server(t).NewTenant(t), shared.Server(t).NewTenant(t)
	provider.Create(t, apis+"apiexports", `{"metadata":{"name":"keys"},"spec":{"permissionClaims":[`+secrets+`},`+accounts+`}]}}`)
	consumer.Create(t, apis+"apibindings", `{"metadata":{"name":"keys"},"spec":{"reference":{"export":{"path":"`+provider.Path+`","name":"keys"}},
		"permissionClaims":[`+secrets+`,"state":"Accepted","selector":{"matchAll":true}},`+
		accounts+`,"state":"Accepted","selector":{"matchAll":true}}]}}`)
	view := provider.At("/services/apiexport/" + provider.ID + "/keys/clusters/" + consumer.ID)
	saCreateRobot(t, consumer)

	view.Create(t, saSecrets, `{"metadata":{"name":"ordinary"}}`)
	view.Do(t, http.MethodPost, saAccounts+"/robot/token", `{}`).Expect(t, http.StatusNotFound)
	view.Do(t, http.MethodPost, saSecrets, saTokenSecret("key")).Expect(t, http.StatusForbidden)
	consumer.Create(t, saSecrets, saTokenSecret("key"))
	view.Do(t, http.MethodPatch, saSecrets+"/key", `{"metadata":{"annotations":{"kubernetes.io/service-account.name":"private"}}}`).Expect(t, http.StatusForbidden)
}
