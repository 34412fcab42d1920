package authn

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/config/rootdir"
)

func readTokens(t *testing.T, content string) (Tokens, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "tokens.csv")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return readTokenFile(path)
}

func TestATokenFileMeansTheSameHoweverItIsSaved(t *testing.T) {
	const clean = "t1,ann,1\nt2,Zoë Li,2,\"dev,ops\"\n"
	want := Tokens{
		hash("t1"): {Name: "ann", UID: "1"},
		hash("t2"): {Name: "Zoë Li", UID: "2", Groups: []string{"dev", "ops"}},
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{
		"clean":            clean,
		"byte order mark":  "\ufeff" + clean,
		"UTF-16":           utf16,
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"no last line end": strings.TrimSpace(clean),
		"empty rows":       "\n \t\n" + clean + ",,,\n\n",
		"header":           "Token,User,UID,Groups\n" + clean,
		"comments":         "# staff\n  #t3,gone,3\n" + clean,
		"spaces":           " t1 , ann , 1 \nt2, Zoë Li, 2, \"dev, ops\" \n",
		"spreadsheet":      "\"t1\",\"ann\",\"1\",,\nt2,Zoë Li,2,\"dev,ops\",\n",
	} {
		if got, err := readTokens(t, content); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestABadLineIsNamedWithoutItsToken(t *testing.T) {
	for line, cause := range map[string]string{
		"secret2,bob":                  "fewer than three",
		"secret2;bob;2":                "comma-separated",
		"secret2,bob,2,dev,ops":        "quote the groups",
		"secret2,bob,2,\"dev":          "quotation mark",
		"secret2,,2":                   "user name is empty",
		",secret2,2":                   "the token must be",
		"secret2 x,bob,2":              "without spaces",
		"secret2,Zo\xeb,2":             "UTF-8",
		"secret2,bob,2\rsecret3,eve,3": "line ends",
		"secret1,bob,2":                "same as on line 1",
	} {
		_, err := readTokens(t, "secret1,ann,1\n\n"+line+"\n")
		if err == nil || !strings.Contains(err.Error(), "line 3: ") || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, want line 3, %q and no token", line, err, cause)
		}
	}
}

func TestRequestsAreKnownByTheirToken(t *testing.T) {
	methods := &Methods{admin: &Admin{}}
	methods.admin.known.Store(&adminToken{text: "t0"})
	methods.users.Store(&Tokens{hash("t1"): {Name: "ann", Groups: []string{"dev"}}})
	methods.issuers.Store(new([]*issuer))
	noAccounts := authenticator.TokenFunc(methods.authenticateByIssuer)
	for header, want := range map[string]user.Info{
		"Bearer t0": &user.DefaultInfo{Name: "kcp-admin", Groups: []string{"system:kcp:admin", "system:authenticated"}},
		"Bearer t1": &user.DefaultInfo{Name: "ann", Groups: []string{"dev", "system:authenticated"}},
		"Bearer t2": nil,
		"Bearer ":   nil,
		"":          nil,
	} {
		request := httptest.NewRequest(http.MethodGet, "/", nil)
		request.Header.Set("Authorization", header)
		var got user.Info
		next := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { got, _ = apirequest.UserFrom(r.Context()) })
		methods.Require(next, http.NotFoundHandler(), noAccounts).ServeHTTP(httptest.NewRecorder(), request)
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%q is %v, want %v", header, got, want)
		}
	}
	file := filepath.Join(t.TempDir(), "tokens.csv")
	if err := os.WriteFile(file, []byte("t0,bob,2\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := methods.loadUsers(file); err == nil || !strings.Contains(err.Error(), `"bob"`) {
		t.Errorf("a user was given the admin's token: %v", err)
	}
}

func TestAnEmptiedAdminTokenIsAnError(t *testing.T) {
	dir, err := rootdir.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	if err := dir.WriteFile(adminTokenFile, []byte("\n")); err != nil {
		t.Fatal(err)
	}
	if _, err := OpenAdmin(dir); err == nil || !strings.Contains(err.Error(), adminTokenFile) {
		t.Errorf("got %v; want an error that names the file", err)
	}
}
