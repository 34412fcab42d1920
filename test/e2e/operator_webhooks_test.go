package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

// operatorWebhook is one of the operator's webhooks, which is sent objects of type T.
type operatorWebhook[T any] struct {
	kubeconfig string
	down       atomic.Bool

	mu   sync.Mutex
	sent []T
}

func newOperatorWebhook[T any](t *testing.T, answer func(*T)) *operatorWebhook[T] {
	hook := &operatorWebhook[T]{}
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var object T
		if err := json.NewDecoder(r.Body).Decode(&object); err != nil || hook.down.Load() {
			http.Error(w, fmt.Sprint(err), http.StatusBadGateway)
			return
		}
		answer(&object)
		hook.mu.Lock()
		hook.sent = append(hook.sent, object)
		hook.mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(authnMust(json.Marshal(object)))
	}))
	t.Cleanup(backend.Close)
	hook.kubeconfig = authnFile(t, "\ufeffcurrent-context: c\r\ncontexts: [{name: c, context: {cluster: c}}]\r\nclusters: [{name: c, cluster: {server: '"+backend.URL+"'}}]\r\n")
	return hook
}

func (h *operatorWebhook[T]) got() []T {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.sent)
}

// withTokenWebhook knows the token <user>@<path> in the workspace at that path, and <user>@ in all.
func withTokenWebhook(t *testing.T) (*operatorWebhook[authenticationv1.TokenReview], testserver.Option) {
	hook := newOperatorWebhook(t, func(review *authenticationv1.TokenReview) {
		name, path, found := strings.Cut(review.Spec.Token, "@")
		review.Status = authenticationv1.TokenReviewStatus{Authenticated: found && (path == "" || path == review.Annotations["kcp.io/path"]), Error: "who?"}
		if review.Status.User.Username = name; name == "robot" {
			review.Status.User.Extra = map[string]authenticationv1.ExtraValue{"authentication.kcp.io/cluster-name": {"root"}}
		}
	})
	return hook, testserver.WithOptions(func(o *server.Options) { o.AuthenticationTokenWebhookConfigFile = hook.kubeconfig })
}

func withAuthorizationWebhook(t *testing.T, allows func(authorizationv1.SubjectAccessReviewSpec, string) bool) (*operatorWebhook[authorizationv1.SubjectAccessReview], testserver.Option) {
	hook := newOperatorWebhook(t, func(review *authorizationv1.SubjectAccessReview) {
		review.Status.Allowed, review.Status.Reason = allows(review.Spec, strings.Join(review.Spec.Extra["authorization.kcp.io/cluster-name"], ",")), "rule 7"
	})
	return hook, testserver.WithOptions(func(o *server.Options) {
		o.AuthorizationWebhookConfigFile, o.AuthorizationWebhookVersion = hook.kubeconfig, "v1"
	})
}

func TestTheTokenWebhookIsToldTheWorkspace(t *testing.T) {
	t.Parallel()
	hook, option := withTokenWebhook(t)
	running := testserver.Start(t, option, testserver.WithUser("alice"))
	his, other := running.NewTenant(t), running.NewTenant(t)
	accessBindRole(t, his, "bob", "cluster-admin")
	accessBindRole(t, other, "bob", "cluster-admin")
	token := "bob@" + his.Path
	for range 2 {
		his.WithToken(token).Get(t, accessMaps).Expect(t, http.StatusOK)
		other.WithToken(token).Get(t, accessMaps).Expect(t, http.StatusUnauthorized)
	}
	his.At("/clusters/"+his.ID).WithToken(token).Get(t, accessMaps).Expect(t, http.StatusOK)
	apiEqual(t, "the user of a review", saReview(t, his, token).User.Username, "bob")
	apiEqual(t, "questions", len(hook.got()), 2)
	apiEqual(t, "the workspace's ID", hook.got()[0].Annotations["kcp.io/cluster"], his.ID)
	his.WithToken("robot@").Get(t, accessMaps).Expect(t, http.StatusUnauthorized)

	hook.down.Store(true)
	his.WithToken(token).Get(t, accessMaps).Expect(t, http.StatusOK)
	running.Root().As("alice").Get(t, "/api").Expect(t, http.StatusOK)
	metricsRise(t, running.Client, func() {
		for _, path := range []string{his.Path, "root:absent"} {
			apiRefused(t, running.At("/clusters/"+path).WithToken("bob@").Get(t, accessMaps), http.StatusServiceUnavailable, "token webhook")
		}
	}, `warren_server_webhook_failures_total{type="authentication"}`)
	hook.down.Store(false)
	his.WithToken("bob@").Get(t, accessMaps).Expect(t, http.StatusOK)
}

func TestTheAuthorizationWebhookAddsToRBACWithinEveryLimit(t *testing.T) {
	t.Parallel()
	var closedTo sync.Map
	hook, option := withAuthorizationWebhook(t, func(asked authorizationv1.SubjectAccessReviewSpec, cluster string) bool {
		_, closed := closedTo.Load(cluster)
		about := asked.ResourceAttributes
		return asked.User == "bob" && !closed || asked.User == "carol" && about != nil && about.Resource == "configmaps"
	})
	running := treeServer(t, option, issuerOnLoopback)
	org := running.NewTenant(t)
	his, other := org.NewWorkspace(t, "his"), org.NewWorkspace(t, "other")
	closedTo.Store(other.ID, true)
	for range 2 {
		his.As("bob").Get(t, accessMaps).Expect(t, http.StatusOK)
		apiRefused(t, other.As("bob").Get(t, accessMaps), http.StatusForbidden, accessClosed)
	}
	apiEqual(t, "questions: one for the grant, and for the refusal one more about entry", len(hook.got()), 3)
	his.As("carol").Get(t, accessMaps).Expect(t, http.StatusOK)
	apiRefused(t, his.As("carol").Get(t, accessSecrets), http.StatusForbidden, accessClosed)
	his.As("bob").Create(t, accessGrants, accessRoleBinding("ClusterRoleBinding", "enters", "system:kcp:workspace:access", "alice"))
	apiRefused(t, his.As("alice").Get(t, accessMaps), http.StatusForbidden, "rule 7")
	running.At("/clusters/*").As("bob").Get(t, "/api/v1/configmaps").Expect(t, http.StatusForbidden)
	running.As("bob").Get(t, "/snapshot").Expect(t, http.StatusForbidden)

	t.Run("a provider's maximum and a claim", func(t *testing.T) {
		provider := accessProvider(t, running, `maximalPermissionPolicy: {local: {}}
  permissionClaims: [{resource: configmaps, verbs: [get, list]}, {resource: secrets, verbs: ["*"]}]`)
		his.As("bob").Create(t, accessBindings, accessBinding(provider.Path, "wildwest", "{resource: configmaps, verbs: [get, list], state: Accepted, selector: {matchAll: true}}"))
		apiRefused(t, his.As("bob").Get(t, ranchCowboys), http.StatusForbidden, "maximal permission policy")
		view := running.At("/services/apiexport/" + provider.ID + "/wildwest/clusters/" + his.ID).As("bob")
		view.Get(t, accessMaps).Expect(t, http.StatusOK)
		view.Do(t, http.MethodPost, accessMaps, accessMap("x")).Expect(t, http.StatusForbidden, http.StatusMethodNotAllowed)
		apiRefused(t, view.Get(t, accessSecrets), http.StatusForbidden, "accepted no permission claim")
	})
	t.Run("a tenant cannot pose as its user", func(t *testing.T) {
		issuer, provider := newTestIssuer(t), accessProvider(t, running, "")
		issuer.trustIn(t, org)
		inside := issuerChild(t, org, org, "inside")
		inside.WithToken(issuer.token("bob")).Get(t, accessMaps).Expect(t, http.StatusForbidden)
		apiEqual(t, "who it is told of", hook.got()[len(hook.got())-1].Spec.User, issuedName(org, "bob"))
		accessBindRole(t, inside, "alice", "cluster-admin")
		posing := accessAs(inside.As("alice"), "bob").WithHeader("Impersonate-Extra-Authorization.kcp.io%2Fcluster-name", his.ID)
		apiRefused(t, posing.Do(t, http.MethodPost, accessBindings, accessBinding(provider.Path, "wildwest")), http.StatusForbidden, "lacks the verb bind")
		apiEqual(t, "the workspace that it is told of", fmt.Sprint(hook.got()[len(hook.got())-1].Spec.Extra["authorization.kcp.io/cluster-name"]), "["+inside.ID+"]")
	})
	t.Run("while it is down", func(t *testing.T) {
		hook.down.Store(true)
		defer hook.down.Store(false)
		his.As("bob").Get(t, accessMaps).Expect(t, http.StatusOK)
		his.As("alice").Get(t, "/api").Expect(t, http.StatusOK)
		metricsRise(t, running.Client, func() {
			apiRefused(t, his.As("alice").Get(t, accessSecrets), http.StatusServiceUnavailable, "authorization webhook")
		}, `warren_server_webhook_failures_total{type="authorization"}`)
		for _, path := range []string{org.Path, org.Path + ":absent"} {
			apiRefused(t, running.At("/clusters/"+path).As("bob").Get(t, accessMaps), http.StatusForbidden, accessClosed)
		}
	})
	kcpAnnotate(t, his.Client, accessSelf, "authorization.kcp.io/required-groups", `"audit"`).Expect(t, http.StatusOK)
	apiRefused(t, his.As("bob").Get(t, accessMaps), http.StatusForbidden, accessClosed)
	his.As("carol").Get(t, accessMaps).Expect(t, http.StatusOK)
	kcpAnnotate(t, org.Client, treeChild("his"), treeSuspended, `"unpaid"`).Expect(t, http.StatusOK)
	apiRefused(t, his.As("carol").Get(t, accessMaps), http.StatusForbidden, "suspended")
}

func TestTheAuditWebhookGetsWhatTheLogDoes(t *testing.T) {
	t.Parallel()
	for mode, whileDown := range map[string]int{"batch": http.StatusOK, "blocking": http.StatusOK, "blocking-strict": http.StatusInternalServerError} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			hook := newOperatorWebhook(t, func(*auditv1.EventList) {})
			running := testserver.Start(t, testserver.WithOptions(func(o *server.Options) {
				o.AuditPolicyFile, o.AuditWebhookConfigFile, o.AuditWebhookMode = authnFile(t, auditEverything), hook.kubeconfig, mode
				o.AuditWebhookInitialBackoff, o.AuditWebhookBatchMaxWait = time.Millisecond, 10*time.Millisecond
			}))
			tenant := running.NewTenant(t)
			hook.down.Store(true)
			tenant.Get(t, accessMaps).Expect(t, whileDown)
			hook.down.Store(mode == "batch")
			metricsAwait(t, running.Client, `warren_server_webhook_failures_total{type="audit"}`, func(lost float64) bool { return lost > 0 })
			hook.down.Store(false)
			id := tenant.Create(t, accessSecrets, accessObject("v1", "Secret", "key", "stringData: {password: hunter2}")).Header.Get("Audit-Id")
			running.Stop(t) // which sends what is left

			var found []auditv1.Event
			for _, list := range hook.got() {
				found = append(found, slices.DeleteFunc(list.Items, func(e auditv1.Event) bool { return string(e.AuditID) != id || e.Stage != auditv1.StageResponseComplete })...)
			}
			if len(found) != 1 || found[0].Annotations["kcp.io/cluster"] != tenant.ID || found[0].Annotations["kcp.io/path"] != tenant.Path || found[0].RequestObject != nil {
				t.Errorf("want one event that names %s and holds no Secret, got %+v", tenant.Path, found)
			}
		})
	}
}

func TestWebhookOptionsThatCannotWorkFailTheStart(t *testing.T) {
	t.Parallel()
	junk := authnFile(t, "clusters: 7\n")
	for want, change := range map[string]func(*server.Options){
		"--authentication-token-webhook-config-file": func(o *server.Options) { o.AuthenticationTokenWebhookConfigFile = junk },
		"--authorization-webhook-config-file":        func(o *server.Options) { o.AuthorizationWebhookConfigFile = junk + ".absent" },
		"--audit-webhook-config-file \"": func(o *server.Options) {
			o.AuditPolicyFile, o.AuditWebhookConfigFile = authnFile(t, auditEverything), authnFile(t, "")
		},
		"need each other":      func(o *server.Options) { o.AuditWebhookConfigFile = junk },
		"v1 or v1beta1":        func(o *server.Options) { o.AuthorizationWebhookVersion = "v2" },
		"--audit-webhook-mode": func(o *server.Options) { o.AuditWebhookMode = "later" },
		"is for replicas":      func(o *server.Options) { o.SharedIdentity = true },
	} {
		var options server.Options
		change(&options)
		wantText(t, authnStartError(t, options), want)
	}
}
