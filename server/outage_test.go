package server_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/test/testserver"
)

// patchy fails to read some keys, and still takes writes. That is worse than
// an outage, because whoever takes a failed read for "absent" can act on it.
type patchy struct {
	backend.Backend
	lost     atomic.Pointer[string]
	refusals atomic.Int64
}

func (p *patchy) Read(ctx context.Context, versions []backend.Version) ([]backend.Entry, error) {
	if lost := p.lost.Load(); lost != nil && slices.ContainsFunc(versions, func(v backend.Version) bool { return strings.HasSuffix(v.Key, *lost) }) {
		p.refusals.Add(1)
		return nil, backend.ErrUnavailable
	}
	return p.Backend.Read(ctx, versions)
}

type outage struct {
	*testserver.Server
	database *patchy
	padding  *testserver.Workspace
}

func startOutage(t *testing.T) outage {
	database := &patchy{}
	server.WrapBackend(t, func(inner backend.Backend) backend.Backend {
		database.Backend = inner
		return database
	})
	running := testserver.Start(t, testserver.WithUser("alice"), testserver.WithOptions(func(o *server.Options) { o.CacheSize = 1 << 20 }))
	return outage{running, database, running.NewTenant(t)}
}

// lose pushes all values out of the cache, and makes those of objects with a name unreadable until mend is called.
func (o outage) lose(t *testing.T, name string) (mend func()) {
	t.Helper()
	// Eviction is random, and each value that fills the cache takes at least half of the others with it.
	path := testserver.ConfigMapsPath + "/" + o.padding.Create(t, testserver.ConfigMapsPath,
		`{"metadata":{"generateName":"pad-"},"data":{"a":"`+strings.Repeat("x", 1e6)+`"}}`).Field(t, "metadata", "name")
	for range 40 {
		o.padding.Get(t, path)
	}
	o.database.refusals.Store(0)
	o.database.lost.Store(new("/" + name))
	return func() {
		t.Helper()
		if o.database.lost.Store(nil); o.database.refusals.Load() == 0 {
			t.Errorf("nothing tried to read %s, so nothing was tested", name)
		}
	}
}

func TestAFailedReadIsNeverAbsent(t *testing.T) {
	o := startOutage(t)
	const (
		maps  = testserver.ConfigMapsPath
		rbac  = "/apis/rbac.authorization.k8s.io/v1/"
		rules = "/apis/admissionregistration.k8s.io/v1/"
		match = `{"apiGroups":[""],"apiVersions":["v1"],"operations":["CREATE"],"resources":["configmaps"]}`
	)

	t.Run("to a client", func(t *testing.T) {
		tenant := o.NewTenant(t)
		path := tenant.CreateConfigMap(t, "lost")
		mend := o.lose(t, "lost")
		for _, method := range []string{http.MethodGet, http.MethodDelete} {
			tenant.Do(t, method, path, nil).Expect(t, http.StatusServiceUnavailable)
			tenant.Do(t, method, maps+"?labelSelector=!a", nil).Expect(t, http.StatusServiceUnavailable)
		}
		mend()
		tenant.Get(t, path)
	})

	t.Run("to the garbage collector", func(t *testing.T) {
		tenant := o.NewTenant(t)
		uid := tenant.Get(t, tenant.CreateConfigMap(t, "lost")).Field(t, "metadata", "uid")
		mend := o.lose(t, "lost")
		for _, dependent := range [][2]string{{"owned", "lost"}, {"orphan", "missing"}} {
			tenant.Create(t, maps, fmt.Sprintf(`{"metadata":{"name":%q,"ownerReferences":[{"apiVersion":"v1","kind":"ConfigMap","name":%q,"uid":%q}]}}`,
				dependent[0], dependent[1], strings.Replace(dependent[1], "lost", uid, 1)))
		}
		tenant.Await(t, maps+"/orphan", http.StatusNotFound)
		testserver.Eventually(t, "the collector has tried twice", func() error {
			if o.database.refusals.Load() < 2 {
				return errors.New("not yet")
			}
			return nil
		})
		mend()
		tenant.Get(t, maps+"/owned").Expect(t, http.StatusOK)
	})

	t.Run("to RBAC", func(t *testing.T) {
		tenant := o.NewTenant(t)
		tenant.Create(t, rbac+"clusterroles", `{"metadata":{"name":"lost"},"rules":[{"verbs":["*"],"apiGroups":[""],"resources":["configmaps"]},{"verbs":["access"],"nonResourceURLs":["/"]}]}`)
		tenant.Create(t, rbac+"clusterrolebindings", `{"metadata":{"name":"alice"},"roleRef":{"kind":"ClusterRole","name":"lost"},"subjects":[{"kind":"User","name":"alice"}]}`)
		tenant.As("alice").Get(t, maps).Expect(t, http.StatusOK)
		tenant.Do(t, http.MethodPatch, rbac+"clusterroles/lost",
			`{"rules":[{"verbs":["create"],"apiGroups":[""],"resources":["configmaps"]},{"verbs":["access"],"nonResourceURLs":["/"]}]}`).Expect(t, http.StatusOK)
		mend := o.lose(t, "lost")
		tenant.As("alice").Get(t, maps).Expect(t, http.StatusServiceUnavailable)
		mend()
		tenant.As("alice").Create(t, maps, `{"metadata":{"name":"mine"}}`) // so the failure was not kept
		tenant.As("alice").Await(t, maps, http.StatusForbidden)
	})

	t.Run("to a policy that asks RBAC", func(t *testing.T) {
		tenant := o.NewTenant(t)
		tenant.Create(t, rules+"validatingadmissionpolicies", `{"metadata":{"name":"deny"},"spec":{"failurePolicy":"Ignore","matchConstraints":{"resourceRules":[`+match+`]},
			"matchConditions":[{"name":"a","expression":"authorizer.serviceAccount('default','robot').group('').resource('secrets').check('get').allowed()"}],
			"validations":[{"expression":"false"}]}}`)
		tenant.Create(t, rules+"validatingadmissionpolicybindings", `{"metadata":{"name":"deny"},"spec":{"policyName":"deny","validationActions":["Deny"]}}`)
		tenant.Create(t, rbac+"clusterrolebindings",
			`{"metadata":{"name":"lost"},"roleRef":{"kind":"ClusterRole","name":"cluster-admin"},"subjects":[{"kind":"ServiceAccount","namespace":"default","name":"robot"}]}`)
		mend := o.lose(t, "lost")
		tenant.Do(t, http.MethodPost, maps, `{"metadata":{"name":"new"}}`).Expect(t, http.StatusServiceUnavailable)
		mend()
		tenant.Do(t, http.MethodPost, maps, `{"metadata":{"name":"new"}}`).Expect(t, http.StatusUnprocessableEntity)
	})

	policy := func(name, more string) [2]string {
		return [2]string{rules + "validatingadmissionpolicies",
			`{"metadata":{"name":"` + name + `"},"spec":{` + more + `"matchConstraints":{"resourceRules":[` + match + `]},"validations":[{"expression":"false"}]}}`}
	}
	binding := func(name, policy, more string) [2]string {
		return [2]string{rules + "validatingadmissionpolicybindings", `{"metadata":{"name":"` + name + `"},"spec":{` + more + `"policyName":"` + policy + `","validationActions":["Deny"]}}`}
	}
	for name, objects := range map[string][][2]string{
		"a policy":  {policy("lost", ""), binding("deny", "lost", "")},
		"a binding": {policy("deny", ""), binding("lost", "deny", "")},
		"params that may be missing": {
			{maps, `{"metadata":{"name":"lost"}}`}, policy("deny", `"paramKind":{"apiVersion":"v1","kind":"ConfigMap"},`),
			binding("deny", "deny", `"paramRef":{"name":"lost","parameterNotFoundAction":"Allow"},`),
		},
		"a webhook": {{rules + "validatingwebhookconfigurations", `{"metadata":{"name":"lost"},"webhooks":[{"name":"a.example.com","sideEffects":"None",
			"admissionReviewVersions":["v1"],"clientConfig":{"service":{"namespace":"default","name":"none"}},"rules":[` + match + `]}]}`}},
		"a quota": {{"/api/v1/namespaces/default/resourcequotas", `{"metadata":{"name":"lost"},"spec":{"hard":{"configmaps":"0"}}}`}},
	} {
		t.Run("to admission, of "+name, func(t *testing.T) {
			tenant := o.NewTenant(t)
			for _, object := range objects {
				tenant.Create(t, object[0], object[1])
			}
			mend := o.lose(t, "lost")
			during := tenant.Do(t, http.MethodPost, maps, `{"metadata":{"name":"new"}}`)
			mend()
			if after := tenant.Do(t, http.MethodPost, maps, `{"metadata":{"name":"new"}}`); during.Code < 400 || after.Code < 400 || after.Code == http.StatusConflict {
				t.Errorf("while it could not be read: %v\nafterwards: %v", during, after)
			}
		})
	}
}
