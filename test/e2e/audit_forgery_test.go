package e2e

import (
	"encoding/json"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

// auditedServer returns a server, and a function that finds the event of one of its answers.
func auditedServer(t *testing.T, more ...testserver.Option) (*testserver.Server, func(*testserver.Response) auditv1.Event) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "audit.log")
	running := testserver.Start(t, append(more, testserver.WithOptions(func(o *server.Options) {
		o.AuditPolicyFile, o.AuditLogPath = authnFile(t, auditEverything), path
	}))...)
	return running, func(answer *testserver.Response) (event auditv1.Event) {
		t.Helper()
		testserver.Eventually(t, "the event is written", func() error {
			for line := range strings.Lines(string(authnMust(os.ReadFile(path)))) {
				if strings.Contains(line, `"auditID":"`+answer.Header.Get("Audit-Id")+`","stage":"ResponseComplete"`) {
					return json.Unmarshal([]byte(line), &event)
				}
			}
			return os.ErrNotExist
		})
		return event
	}
}

func TestAuditKeepsAClientsClaimsApart(t *testing.T) {
	t.Parallel()
	running, eventOf := auditedServer(t)
	view := ranch{provider: accessProvider(t, running, "")}.view("root") // which has not bound it
	event := eventOf(view.Get(t, ranchCowboys).Expect(t, http.StatusForbidden))
	maps.DeleteFunc(event.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, "authorization.k8s.io/") })
	if want := map[string]string{"client.warren.dev/path": "root"}; !maps.Equal(event.Annotations, want) {
		t.Errorf("the event has %v, want %v", event.Annotations, want)
	}
}

func TestAuditTellsTenantsWordsAndAccountsFromOthers(t *testing.T) {
	t.Parallel()
	running, eventOf := auditedServer(t)
	home := running.NewTenant(t)
	for _, name := range []string{"authorization.k8s.io", "validation.policy.admission.k8s.io", "provider.hook.example.com", "plain"} {
		admissionPolicy(t, home, name, admissionConfigMaps, `auditAnnotations: [{key: decision, valueExpression: "'forged'"}]`, "validationActions: [Audit]")
	}
	notes := eventOf(webhookPost(t, home, "a").Expect(t, http.StatusCreated)).Annotations
	maps.DeleteFunc(notes, func(_, value string) bool { return value != "forged" })
	apiEqual(t, "the keys", strings.Join(slices.Sorted(maps.Keys(notes)), " "),
		"plain/decision tenant.authorization.k8s.io.rule/decision tenant.provider.hook.example.com.rule/decision tenant.validation.policy.admission.k8s.io.rule/decision")

	saCreateRobot(t, home)
	token := saToken(t, home, "")
	apiEqual(t, "the user at home", eventOf(home.WithToken(token).Get(t, "/api")).User.Username, saRobot)
	apiEqual(t, "the user in root", eventOf(running.Root().WithToken(token).Get(t, "/api")).User.Username, "system:kcp:serviceaccount:"+home.ID+":default:robot")
}
