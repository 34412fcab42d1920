package e2e

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/warren-gateway/warren/test/testserver"
)

// warren knows some errors of libraries only by their text. These tests provoke
// each, so that an upgrade which rewords one is noticed.

const (
	textsWord, textsNumber = "hunter2", "73915804"
	textsHead              = "apiVersion: v1\nkind: KIND\nmetadata: {name: one}\n"
	textsApply             = "/one?fieldManager=test"
)

func textsQuotes(text string) bool {
	word := []byte(textsWord)
	return slices.ContainsFunc([]string{
		textsWord, textsNumber, hex.EncodeToString(word), base64.RawStdEncoding.EncodeToString(word)[:8], strings.Trim(fmt.Sprintf("%d", word), "[]"),
	}, func(form string) bool { return strings.Contains(text, form) })
}

// textsRequest is for a ConfigMap or a Secret named one. KIND in its body stands for either.
type textsRequest struct {
	name, method, path, contentType, body string
	// kept, if set, is what comes right before the quotation.
	kept string
}

func (r textsRequest) send(t *testing.T, c *testserver.Client, kind string) *testserver.Response {
	t.Helper()
	return inputAs(c, r.contentType).Do(t, r.method, "/api/v1/namespaces/default/"+strings.ToLower(kind)+"s"+r.path, strings.ReplaceAll(r.body, "KIND", kind))
}

// textsQuoted has a request for each alternative of each pattern that withholds a value.
var textsQuoted = []textsRequest{
	{"the patched object", "PATCH", "/one", apiMergePatch, `{"immutable": "hunter2"}`, "Invalid value: "},
	{"the patched object, with escapes", "PATCH", "/one", apiJSONPatch, `[{"op": "add", "path": "/immutable", "value": "\\\"\n hunter2"}]`, "Invalid value: "},
	{"a strategic patch", "PATCH", "/one", apiStrategic, `{"immutable": "hunter2"}`, "Invalid value: "},
	{"the start of the body as text", "POST", "", runtime.ContentTypeProtobuf, `{"a": "hunter2"}`, ""},
	{"the start of the body as hex", "POST", "", runtime.ContentTypeJSON, `["hunter2"]`, ""},
	{"a body without a version", "POST", "", runtime.ContentTypeJSON, `{"apiVersion": "group/", "data": {"a": "hunter2"}}`, "is missing in "},
	{"a number for a string", "PATCH", textsApply, apiApplyPatch, textsHead + "data: {a: 73915804}", "expected string, got "},
	{"a string for a boolean", "PATCH", textsApply, apiApplyPatch, textsHead + "immutable: hunter2", "expected boolean, got "},
	{"a string for a map", "PATCH", textsApply, apiApplyPatch, textsHead + "data: hunter2", "expected map, got "},
	{"an alias", "POST", "", runtime.ContentTypeYAML, textsHead + "data: {a: *hunter2}", "unknown anchor "},
	{"a tag", "POST", "", runtime.ContentTypeYAML, textsHead + "data: {a: !!int hunter2}", "cannot decode !!str "},
	{"a template", "POST", "", runtime.ContentTypeYAML, textsHead + "data:\n  a: {{hunter2}}", "invalid map key: "},
	{"a null key", "POST", "", runtime.ContentTypeYAML, textsHead + "data: {~: hunter2}", "unsupported map key "},
	{"an unknown directive", "PATCH", "/one", apiStrategic, `{"data": {"$patch": "typo", "a": "hunter2"}}`, "in map: "},
}

// textsRefused adds bodies whose refusal quotes nothing, or nothing that a pattern knows.
var textsRefused = []textsRequest{
	{"lines for a map", "PATCH", textsApply, apiApplyPatch, textsHead + "data: |\n  a\n  hunter2\n", ""},
	{"an apply without a kind", "PATCH", textsApply, apiApplyPatch, "data: {a: hunter2}", ""},
	{"an apply that is no object", "PATCH", textsApply, apiApplyPatch, "hunter2", ""},
	{"an apply of bad base64", "PATCH", textsApply + "&force=true", apiApplyPatch, textsHead + "data: {a: hunter2!}", ""},
	{"an apply that conflicts", "PATCH", textsApply, apiApplyPatch, textsHead + "data: {a: hunter2A}", ""},
	{"a strategic patch of a huge number", "PATCH", "/one", apiStrategic, `{"data": {"a": 73915804e999}}`, ""},
	{"a strategic patch that retains too little", "PATCH", "/one", apiStrategic, `{"data": {"$retainKeys": ["b"], "a": "hunter2"}}`, ""},
	{"a merge patch of a list", "PATCH", "/one", apiMergePatch, `{"data": {"a": [73915804]}}`, ""},
	{"a cut merge patch", "PATCH", "/one", apiMergePatch, `{"data": {"a": "hunter2"`, ""},
	{"a JSON patch that tests", "PATCH", "/one", apiJSONPatch, `[{"op": "test", "path": "/data/a", "value": "hunter2"}]`, ""},
	{"a JSON patch that copies what is stored", "PATCH", "/one", apiJSONPatch, `[{"op": "copy", "from": "/data/a", "path": "/immutable"}]`, ""},
	{"an update of a wrong type", "PUT", "/one", runtime.ContentTypeJSON, `{"metadata": {"name": "one"}, "stringData": {"a": 73915804}}`, ""},
}

func textsTenant(t *testing.T, server *testserver.Client) *testserver.Client {
	t.Helper()
	home := server.NewTenant(t)
	home.CreateConfigMap(t, "one")
	home.Create(t, builtinSecrets, `{"metadata": {"name": "one"}, "stringData": {"a": "hunter2"}}`)
	return home.Client
}

func TestWhatIsQuotedOfAConfigMapIsWithheldOfASecret(t *testing.T) {
	t.Parallel()
	home := textsTenant(t, shared.Server(t).Client)
	for _, r := range textsQuoted {
		t.Run(r.name, func(t *testing.T) {
			open := r.send(t, home, "ConfigMap").Expect(t, http.StatusBadRequest, http.StatusUnprocessableEntity)
			if !textsQuotes(open.Status(t).Message) {
				t.Errorf("the library no longer quotes the value: %v", open)
			}
			secret := r.send(t, home, "Secret")
			if apiRefused(t, secret, open.Code, r.kept+"[withheld]"); textsQuotes(string(secret.Body)) {
				t.Errorf("the value is in %v", secret)
			}
		})
	}
}

func TestNoBadSecretReachesTheFullestLog(t *testing.T) {
	t.Parallel()
	process, server := testserver.StartProcess(t, t.TempDir(), "-v=10")
	home, requests := textsTenant(t, server), slices.Concat(textsQuoted, textsRefused)
	for _, r := range requests {
		r.send(t, home, "Secret").Expect(t, http.StatusBadRequest, http.StatusConflict, http.StatusUnprocessableEntity)
	}
	process.Stop(t, syscall.SIGTERM)
	var refusals int
	for line := range strings.Lines(process.Output(t)) {
		if strings.Contains(line, builtinSecrets) && strings.Contains(line, " reason=") {
			refusals++
		}
		if textsQuotes(line) {
			t.Errorf("the log has a Secret's value: %s", line)
		}
	}
	if refusals != len(requests) {
		t.Errorf("the log has %d refusals, want all %d", refusals, len(requests))
	}
}

func TestBareFailuresOfAPatchAreExplained(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	home.Create(t, ranchCRDs, inputCRD(inputAnything, ""))
	home.Create(t, inputThings, inputThing("one", "{}"))
	settings, thing := home.CreateConfigMap(t, "one"), inputThings+"/one"
	const failingTest, explanation = `[{"op": "test", "path": "/metadata/name", "value": "two"}]`, "the JSON patch has a test that fails"
	for _, tc := range []struct {
		name, path, contentType, body string
		code                          int
		says                          string
	}{
		{"a failed test", settings, apiJSONPatch, failingTest, http.StatusUnprocessableEntity, explanation},
		{"a failed test of a custom object", thing, apiJSONPatch, failingTest, http.StatusUnprocessableEntity, explanation},
		{"a 422 with a cause and no kind", settings, apiJSONPatch, `[{"op": "add", "path": "/data", "value": 1}]`, http.StatusUnprocessableEntity, "cannot unmarshal"},
		{"a 422 with a kind", settings, apiJSONPatch, `[{"op": "add", "path": "/data/a b", "value": ""}]`, http.StatusUnprocessableEntity, "data[a b]"},
		{"an apply to a custom object", thing + "?fieldManager=test", apiApplyPatch, inputThing("one", "1"), http.StatusBadRequest, "the applied object does not fit its schema"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			answer := inputAs(home.Client, tc.contentType).Do(t, http.MethodPatch, tc.path, tc.body)
			if apiRefused(t, answer, tc.code, tc.says); tc.says != explanation && strings.Contains(string(answer.Body), explanation) {
				t.Errorf("it is taken for a failed JSON patch: %v", answer)
			}
		})
	}
}
