package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"k8s.io/client-go/util/cert"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

// reloadAwait waits until a token is a user's, or nobody's if user is empty.
func reloadAwait(t *testing.T, s *testserver.Server, token, user string) {
	t.Helper()
	testserver.Eventually(t, fmt.Sprintf("the token is of %q", user), func() error {
		if got := saReview(t, s.Root(), token); got.User.Username != user {
			return fmt.Errorf("%+v", got)
		}
		return nil
	})
	saExpect(t, s.Root(), "the token of "+user, token, user != "")
}

func reloadAwaitUnusable(t *testing.T, s *testserver.Server, flag string, want float64) {
	t.Helper()
	metricsAwait(t, s.Client, `warren_file_unusable{flag="`+flag+`"}`, func(value float64) bool { return value == want })
}

func reloadTokens(t *testing.T, path string) *testserver.Server {
	return testserver.Start(t, testserver.WithOptions(func(o *server.Options) { o.TokenAuthFile = path }))
}

func TestTheTokenFileIsReadAgain(t *testing.T) {
	t.Parallel()
	const admins = ",system:kcp:admin\n"
	path := authnFile(t, "kept,ann,1"+admins+"removed,bob,2"+admins+"changed,cat,3"+admins+"demoted,dan,4"+admins)
	s := reloadTokens(t, path)
	watches := map[string]*testserver.Watch{}
	for _, token := range []string{"kept", "removed", "changed", "demoted"} {
		watches[token] = accessWatch(t, s.Root().WithToken(token), accessMaps)
	}

	writeTestFile(t, path, "\ufeff"+strings.ReplaceAll("added,eve,5\nkept,ann,1"+admins+"changed,carl,3"+admins+"demoted,dan,4\n", "\n", "\r\n"))
	reloadAwait(t, s, "added", "eve")
	reloadAwait(t, s, "removed", "")
	reloadAwait(t, s, "changed", "carl")
	s.Root().WithToken("demoted").Get(t, accessMaps).Expect(t, http.StatusForbidden)
	s.Root().CreateConfigMap(t, "later")
	for token, watch := range watches {
		if token == "kept" {
			apiEvents(t, watch, "ADDED later")
		} else {
			accessExpired(t, "the token "+token, watch)
		}
	}
}

func TestAnUnusableTokenFileLeavesTheLastGoodOne(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(path, adminToken string) error{
		"broken":            func(path, _ string) error { return os.WriteFile(path, []byte("new,eve,2\nhalf a line"), 0o600) },
		"the admin's token": func(path, admin string) error { return os.WriteFile(path, []byte("new,eve,2\n"+admin+",eve,2"), 0o600) },
		"deleted":           func(path, _ string) error { return os.Remove(path) },
		"a pipe":            func(path, _ string) error { return syscall.Mkfifo(authnMust(path, os.Remove(path)), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := authnFile(t, "old,ann,1\n")
			s := reloadTokens(t, path)
			authnMust(0, spoil(path, s.RESTConfig().BearerToken))
			reloadAwaitUnusable(t, s, "token-auth-file", 1)
			reloadAwait(t, s, "old", "ann")
			reloadAwait(t, s, "new", "")

			authnMust(0, os.Rename(authnFile(t, "old,ann,1\n"), path))
			reloadAwaitUnusable(t, s, "token-auth-file", 0)
		})
	}
}

// The kubelet links each file through ..data, and swaps that link.
func TestATokenFileIsFollowedInAMountedSecret(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	mount := func(content string) {
		authnMust(0, os.Symlink(filepath.Dir(authnFile(t, content)), filepath.Join(dir, "..data_tmp")))
		authnMust(0, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	}
	mount("old,ann,1\n")
	authnMust(0, os.Symlink("..data/file", filepath.Join(dir, "tokens.csv")))
	s := reloadTokens(t, filepath.Join(dir, "tokens.csv"))
	reloadAwait(t, s, "old", "ann")
	mount("new,ann,1\n")
	reloadAwait(t, s, "new", "ann")
	reloadAwait(t, s, "old", "")
}

// reloadIssuer runs an OIDC issuer. It returns a token of ann's, and the issuer's entry for a prefix of user names.
func reloadIssuer(t *testing.T) (issuer *httptest.Server, token string, entry func(prefix string) string) {
	key := signinKey()
	issuer = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(map[string]any{
			"issuer": "https://" + r.Host, "jwks_uri": "https://" + r.Host + "/keys", "keys": []jose.JSONWebKey{{Key: key.Public()}},
		})
	}))
	t.Cleanup(issuer.Close)
	claims := map[string]any{"iss": issuer.URL, "aud": "warren", "sub": "ann", "groups": "system:kcp:admin", "exp": time.Now().Add(time.Hour).Unix()}
	token = authnMust(jwt.Signed(authnMust(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil))).Claims(claims).Serialize())
	return issuer, token, func(prefix string) string {
		return fmt.Sprintf(`- issuer: {url: %q, audiences: [warren], certificateAuthority: %q}
  claimMappings: {username: {claim: sub, prefix: %q}, groups: {claim: groups, prefix: ""}}
`, issuer.URL, authnMust(cert.EncodeCertificates(issuer.Certificate())), prefix)
	}
}

func TestTheAuthenticationConfigurationIsReadAgain(t *testing.T) {
	t.Parallel()
	keptIssuer, kept, keptEntry := reloadIssuer(t)
	_, removed, removedEntry := reloadIssuer(t)
	_, changed, changedEntry := reloadIssuer(t)
	_, added, addedEntry := reloadIssuer(t)
	path := authnFile(t, signinConfiguration("jwt:\n"+keptEntry("kept:")+removedEntry("removed:")+changedEntry("before:")))
	// The tokens come from a pipe, as with <(command). A second reading would find nobody, or wait for ever.
	pipe := filepath.Join(t.TempDir(), "tokens")
	authnMust(0, syscall.Mkfifo(pipe, 0o600))
	go func() { _ = os.WriteFile(pipe, []byte("piped,pia,1\n"), 0o600) }() // pia's token shows how it went
	s := testserver.Start(t, testserver.WithOptions(func(o *server.Options) { o.AuthenticationConfig, o.TokenAuthFile = path, pipe }))
	watches := map[string]*testserver.Watch{}
	for token, user := range map[string]string{kept: "kept:ann", removed: "removed:ann", changed: "before:ann"} {
		reloadAwait(t, s, token, user)
		watches[token] = accessWatch(t, s.Root().WithToken(token), accessMaps)
	}
	reloadAwait(t, s, added, "")
	keptIssuer.Close() // an entry that stays keeps its keys

	writeTestFile(t, path, "\ufeff"+strings.ReplaceAll(signinConfiguration("jwt:\n"+addedEntry("added:")+changedEntry("after:")+keptEntry("kept:")), "\n", "\r\n"))
	expectSecondFile := func() {
		t.Helper()
		reloadAwait(t, s, added, "added:ann")
		reloadAwait(t, s, changed, "after:ann")
		reloadAwait(t, s, removed, "")
		reloadAwait(t, s, kept, "kept:ann")
	}
	expectSecondFile()
	s.Root().CreateConfigMap(t, "later")
	accessExpired(t, "a removed issuer", watches[removed])
	accessExpired(t, "a changed issuer", watches[changed])
	apiEvents(t, watches[kept], "ADDED later")

	// The first entry is good, and must not count.
	writeTestFile(t, path, signinConfiguration("jwt:\n"+removedEntry("removed:")+
		strings.Replace(addedEntry("x:"), "groups:", "extra: [{key: "+saHomeKey+", valueExpression: claims.sub}], groups:", 1)))
	reloadAwaitUnusable(t, s, "authentication-config", 1)
	expectSecondFile()

	reloadAwait(t, s, "piped", "pia")
	reloadAwaitUnusable(t, s, "token-auth-file", 0)
}
