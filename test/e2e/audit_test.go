package e2e

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

const auditEverything = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- level: RequestResponse\n"

func TestAuditEventsNameTheirWorkspace(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "logs", "audit.log")
	running := testserver.Start(t, testserver.WithUser("alice"), testserver.WithOptions(func(o *server.Options) {
		o.AuditPolicyFile, o.AuditLogPath = authnFile(t, "\ufeff"+strings.ReplaceAll(auditEverything, "\n", "\r\n")), path
	}))
	home := running.NewTenant(t)
	id := func(answer *testserver.Response) string { return answer.Header.Get("Audit-Id") }
	type summary struct {
		user, path, cluster string
		code                int32
		body                bool
	}
	byID := home.At("/clusters/" + home.ID)
	want := map[string]summary{
		id(byID.Create(t, testserver.ConfigMapsPath, `{"metadata":{"name":"a"}}`)): {"kcp-admin", home.Path, home.ID, http.StatusCreated, true},
		id(home.Create(t, saSecrets, `{"metadata":{"name":"a"}}`)):                 {"kcp-admin", home.Path, home.ID, http.StatusCreated, false},
		id(home.As("alice").Get(t, saSecrets)):                                     {"alice", home.Path, home.ID, http.StatusForbidden, false},
		id(home.WithToken("wrong").Get(t, saSecrets)):                              {"", home.Path, home.ID, http.StatusUnauthorized, false},
		id(home.At("/clusters/root:none").Get(t, saSecrets)):                       {"kcp-admin", "root:none", "", http.StatusForbidden, false},
		id(home.At("/clusters/*").Get(t, "/api/v1/secrets")):                       {"kcp-admin", "*", "*", http.StatusOK, false},
	}
	running.Stop(t)

	got := map[string]summary{}
	for line := range strings.Lines(string(authnMust(os.ReadFile(path)))) {
		var event auditv1.Event
		authnMust(0, json.Unmarshal([]byte(line), &event))
		notes := event.Annotations
		if notes["kcp.io/path"] == "" || notes["tenancy.kcp.io/workspace"] != notes["kcp.io/cluster"] {
			t.Errorf("an event does not name its workspace: %s", line)
		}
		if event.ResponseStatus != nil {
			got[string(event.AuditID)] = summary{event.User.Username, notes["kcp.io/path"], notes["kcp.io/cluster"], event.ResponseStatus.Code, event.RequestObject != nil}
		}
	}
	for id, want := range want {
		if got[id] != want {
			t.Errorf("the event is %+v, want %+v", got[id], want)
		}
	}
}

func TestAnAuditedAnswerHoldsItsObjects(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "audit.log")
	running := testserver.Start(t, testserver.WithOptions(func(o *server.Options) { o.AuditPolicyFile, o.AuditLogPath = authnFile(t, auditEverything), path }))
	root := running.Root()
	reads := []*testserver.Response{root.Get(t, root.CreateConfigMap(t, "plans")), root.Get(t, testserver.ConfigMapsPath)}
	running.Stop(t)
	log := string(authnMust(os.ReadFile(path)))
	for _, read := range reads {
		if !regexp.MustCompile(read.Header.Get("Audit-Id") + `.*"responseObject":.*"name":"plans"`).MatchString(log) {
			t.Errorf("no event holds the answer %v", read)
		}
	}
}

func TestNoSecretReachesALogOrAnError(t *testing.T) {
	t.Parallel()
	const word, number, one = "hunter2", "73915804", saSecrets + "/db"
	// The audit log goes to the same output as the server's own.
	process, admin := testserver.StartProcess(t, t.TempDir(), "--audit-policy-file="+authnFile(t, auditEverything), "--audit-log-path=-")
	root := admin.Root()
	saCreateRobot(t, root)
	root.Create(t, saSecrets, `{"metadata":{"name":"db"},"stringData":{"a":"hunter2"}}`)
	token, held := saToken(t, root, ""), saHeldToken(t, root.Create(t, saSecrets, saTokenSecret("key")))
	saExpect(t, root, "a token", token, true)
	saExpect(t, root, "a damaged token", held+"x", false)
	root.Get(t, saSecrets).Expect(t, http.StatusOK)
	root.Get(t, "/api?access_token="+token).Expect(t, http.StatusOK)
	root.Do(t, http.MethodPatch, one, `{"stringData":{"b":"hunter2"}}`).Expect(t, http.StatusOK)

	forms := []string{word, number, token, held, admin.RESTConfig().BearerToken,
		base64.RawStdEncoding.EncodeToString([]byte(word)), hex.EncodeToString([]byte(word)), strings.Trim(fmt.Sprintf("%d", []byte(word)), "[]")}
	leaks := func(text string) bool {
		return slices.ContainsFunc(forms, func(form string) bool { return strings.Contains(text, form) })
	}
	const (
		plain, yaml      = "application/json", "application/yaml"
		merge, strategic = "application/merge-patch+json", "application/strategic-merge-patch+json"
		steps, apply     = "application/json-patch+json", "application/apply-patch+yaml"
		head, applied    = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\n", one + "?fieldManager=test"
	)
	for _, tc := range []struct{ method, path, contentType, body, cause string }{
		{"POST", saSecrets, plain, `{"stringData":{"a":"hunter2"`, "unexpected end"},
		{"POST", saSecrets, plain, `{"data":{"a":"hunter2"}}`, "base64"},
		{"POST", saSecrets, yaml, "a: hunter2\n b: [", "yaml"},
		{"POST", saSecrets, yaml, head + "stringData: {a: *hunter2}", "unknown anchor"},
		{"POST", saSecrets, yaml, head + "stringData:\n  a: {{hunter2}}", "map key"},
		{"PUT", one, yaml, head + "stringData: {a: 73915804}", "stringData"},
		{"PATCH", one, merge, `{"stringData":{"a":73915804}}`, "stringData"},
		{"PATCH", one + "?fieldValidation=Strict", merge, `{"typo":1}`, "typo"},
		{"PATCH", one, merge, `{"kind":null,"apiVersion":null,"immutable":"yes"}`, "patch"},
		{"PATCH", one, steps, `[{"op":"add","path":"/data/c","value":"hunter2"}]`, "base64"},
		{"PATCH", one, strategic, `{"stringData":{"a":73915804}}`, "patch"},
		{"PATCH", one + "?fieldValidation=Strict", strategic, `{"typo":1,"stringData":{"a":"hunter2"}}`, "typo"},
		{"PATCH", one, strategic, `{"data":{"$patch":"typo","a":"hunter2"}}`, "typo"},
		{"PATCH", applied, apply, head + "stringData: {a: 73915804}", ".stringData.a"},
		{"PATCH", applied, apply, head + "stringData: [hunter2]", ".stringData"},
		{"PATCH", applied, apply, "stringData: {a: hunter2}", ""},
		{"POST", saReviews, plain, `{"spec":{"token":"hunter2"`, "unexpected end"},
	} {
		for _, accept := range []string{plain, "application/vnd.kubernetes.protobuf"} {
			got := root.WithHeader("Content-Type", tc.contentType).WithHeader("Accept", accept).Do(t, tc.method, tc.path, tc.body)
			if text := fmt.Sprint(got.Header, string(got.Body)); got.Code < http.StatusBadRequest || leaks(text) || !strings.Contains(text, tc.cause) {
				t.Errorf("%s: want an error about %q without the value, but %v", tc.body, tc.cause, got)
			}
		}
	}

	process.Stop(t, syscall.SIGTERM)
	output := process.Output(t)
	if !strings.Contains(output, `"subresource":"token"`) {
		t.Errorf("the token request was not audited:\n%s", output)
	}
	for line := range strings.Lines(output) {
		if leaks(line) {
			t.Errorf("a secret was logged: %s", line)
		}
	}
}

func TestAuditOptionsThatCannotWorkFailTheStart(t *testing.T) {
	t.Parallel()
	policy, log := authnFile(t, auditEverything), filepath.Join(t.TempDir(), "audit.log")
	for want, files := range map[string][2]string{
		"need each other":               {policy, ""},
		"is a directory":                {policy, t.TempDir()},
		"not a directory":               {policy, filepath.Join(policy, "audit.log")},
		`unknown field "rules[0].user"`: {authnFile(t, "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None, user: [ann]}]"), log},
		"kind Policy":                   {authnFile(t, ""), log},
		`rules[0].level`:                {authnFile(t, strings.ReplaceAll(auditEverything, "RequestResponse", "All")), log},
	} {
		var options server.Options
		options.AuditPolicyFile, options.AuditLogPath = files[0], files[1]
		if got := authnStartError(t, options); !strings.Contains(got, want) || !strings.Contains(got, "--audit-") {
			t.Errorf("want an error about %s that names a flag, got: %s", want, got)
		}
	}
}
