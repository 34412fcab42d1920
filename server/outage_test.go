package server_test

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/test/testserver"
)

const (
	maps  = testserver.ConfigMapsPath
	rbac  = "/apis/rbac.authorization.k8s.io/v1/"
	rules = "/apis/admissionregistration.k8s.io/v1/"
	match = `{"apiGroups":[""],"apiVersions":["v1"],"operations":["CREATE"],"resources":["configmaps"]}`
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
	running := testserver.Start(t, testserver.WithUser("alice"), testserver.WithUser("bob"), testserver.WithOptions(func(o *server.Options) {
		o.CacheSize, o.EgressAllow = 1<<20, []string{"127.0.0.1/32"}
	}))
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

// makeAdmin binds a user to cluster-admin. As the server admin asks no RBAC, the next to ask has to read the binding.
func makeAdmin(t *testing.T, at *testserver.Workspace, binding, user string) {
	t.Helper()
	at.Create(t, rbac+"clusterrolebindings",
		fmt.Sprintf(`{"metadata":{"name":%q},"roleRef":{"kind":"ClusterRole","name":"cluster-admin"},"subjects":[{"kind":"User","name":%q}]}`, binding, user))
}

func TestAFailedReadStaysWithItsTenant(t *testing.T) {
	o := startOutage(t)
	troubled, other := o.NewTenant(t), o.NewTenant(t)
	lost := troubled.CreateConfigMap(t, "lost")
	// The other tenant's write is in admission, at a webhook that may fail, while the read fails.
	reached, failed := make(chan struct{}, 1), make(chan struct{})
	hook := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		reached <- struct{}{}
		<-failed
	}))
	defer hook.Close()
	authority := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: hook.Certificate().Raw}))
	other.Create(t, rules+"validatingwebhookconfigurations", webhook(`"clientConfig":{"url":"`+hook.URL+`","caBundle":"`+authority+`"}`))
	defer o.lose(t, "lost")()

	go func() {
		defer close(failed)
		select {
		case <-reached:
			if got := troubled.Get(t, lost); got.Code != http.StatusServiceUnavailable {
				t.Errorf("%v, want 503", got)
			}
		case <-t.Context().Done():
		}
	}()
	other.CreateConfigMap(t, "admitted")
	other.As("alice").Get(t, maps).Expect(t, http.StatusForbidden)
	o.Root().As("alice").Get(t, maps).Expect(t, http.StatusForbidden) // past the access check
	o.At("/clusters/root:missing").As("alice").Get(t, maps).Expect(t, http.StatusForbidden)
}

// webhook is a configuration for new ConfigMaps, whose failures are to be ignored.
func webhook(more string) string {
	return `{"metadata":{"name":"hook"},"webhooks":[{"name":"a.example.com","sideEffects":"None","failurePolicy":"Ignore",
		"admissionReviewVersions":["v1"],"rules":[` + match + `],` + more + `}]}`
}

func TestWhatDependsOnAFailedReadGets503(t *testing.T) {
	o := startOutage(t)
	const (
		reviews  = "/apis/authorization.k8s.io/v1/"
		exports  = "/apis/apis.kcp.io/v1alpha2/apiexports"
		bindings = "/apis/apis.kcp.io/v1alpha2/apibindings"
		types    = "/apis/tenancy.kcp.io/v1alpha1/workspacetypes"
		cows     = "/apis/farm.dev/v1/cows"
		named    = `{"metadata":{"name":"new"}}`
		cow      = `{"apiVersion":"farm.dev/v1","kind":"Cow","metadata":{"name":"new"}}`
		service  = `"clientConfig":{"service":{"namespace":"default","name":"lost"}}`
	)
	// check sends a request while the objects named "lost" cannot be read, and returns the answer to the same one afterwards.
	check := func(t *testing.T, client *testserver.Client, method, path string, body any, afterwards int) *testserver.Response {
		t.Helper()
		mend := o.lose(t, "lost")
		during := client.Do(t, method, path, body)
		mend()
		during.Expect(t, http.StatusServiceUnavailable).Status(t)
		return client.Do(t, method, path, body).Expect(t, afterwards)
	}
	tenantOfAlice := func(t *testing.T, binding string) *testserver.Workspace {
		tenant := o.NewTenant(t)
		makeAdmin(t, tenant, binding, "alice")
		return tenant
	}
	// newProvider exports cows. Its grant to a user is the one that gets lost.
	newProvider := func(t *testing.T, user, more string) *testserver.Workspace {
		provider := o.NewTenant(t)
		provider.Create(t, "/apis/apis.kcp.io/v1alpha1/apiresourceschemas", `{"metadata":{"name":"v1.cows.farm.dev"},"spec":{"group":"farm.dev","scope":"Cluster",
			"names":{"plural":"cows","singular":"cow","kind":"Cow","listKind":"CowList"},
			"versions":[{"name":"v1","served":true,"storage":true,"schema":{"type":"object"}}]}}`)
		provider.Create(t, exports, `{"metadata":{"name":"farm"},"spec":{`+more+`"resources":[{"group":"farm.dev","name":"cows","schema":"v1.cows.farm.dev","storage":{"crd":{}}}]}}`)
		makeAdmin(t, provider, "lost", user)
		return provider
	}
	bindingTo := func(provider *testserver.Workspace) string {
		return `{"metadata":{"name":"farm"},"spec":{"reference":{"export":{"path":"` + provider.Path + `","name":"farm"}}}}`
	}
	limitedConsumer := func(t *testing.T) *testserver.Workspace {
		consumer := tenantOfAlice(t, "alice")
		consumer.Create(t, bindings, bindingTo(newProvider(t, "apis.kcp.io:binding:alice", `"maximalPermissionPolicy":{"local":{}},`)))
		return consumer
	}
	checkAllowed := func(t *testing.T, review *testserver.Response) {
		t.Helper()
		if !strings.Contains(string(review.Body), `"allowed":true`) {
			t.Errorf("%v, want it allowed", review)
		}
	}

	t.Run("an access review", func(t *testing.T) {
		checkAllowed(t, check(t, tenantOfAlice(t, "lost").Client, http.MethodPost, reviews+"subjectaccessreviews",
			`{"spec":{"user":"alice","resourceAttributes":{"verb":"get","resource":"secrets"}}}`, http.StatusCreated))
	})
	t.Run("an access review under a maximum", func(t *testing.T) {
		checkAllowed(t, check(t, limitedConsumer(t).As("alice"), http.MethodPost, reviews+"selfsubjectaccessreviews",
			`{"spec":{"resourceAttributes":{"verb":"get","group":"farm.dev","resource":"cows"}}}`, http.StatusCreated))
	})
	t.Run("a service account's token", func(t *testing.T) {
		const accounts = "/api/v1/namespaces/default/serviceaccounts"
		tenant := o.NewTenant(t)
		tenant.Create(t, accounts, `{"metadata":{"name":"lost"}}`)
		token := tenant.Create(t, accounts+"/lost/token", `{"spec":{}}`).Field(t, "status", "token")
		check(t, tenant.WithToken(token), http.MethodGet, "/apis", nil, http.StatusOK)
		check(t, tenant.Client, http.MethodPost, "/apis/authentication.k8s.io/v1/tokenreviews", `{"spec":{"token":"`+token+`"}}`, http.StatusCreated)
	})
	t.Run("impersonation", func(t *testing.T) {
		tenant := tenantOfAlice(t, "lost")
		makeAdmin(t, tenant, "bob", "bob")
		check(t, tenant.As("alice").WithHeader("Impersonate-User", "bob"), http.MethodGet, maps, nil, http.StatusOK)
	})
	t.Run("binding an export", func(t *testing.T) {
		check(t, tenantOfAlice(t, "alice").As("alice"), http.MethodPost, bindings, bindingTo(newProvider(t, "alice", "")), http.StatusCreated)
	})
	t.Run("an export's virtual workspace", func(t *testing.T) {
		view := o.At("/services/apiexport/" + newProvider(t, "alice", "").ID + "/farm/clusters/*")
		check(t, view.As("alice"), http.MethodGet, cows, nil, http.StatusOK)
	})
	t.Run("a provider's maximum", func(t *testing.T) {
		check(t, limitedConsumer(t).As("alice"), http.MethodPost, cows, cow, http.StatusCreated)
	})
	t.Run("a rule whose author is under a maximum", func(t *testing.T) {
		consumer := limitedConsumer(t)
		consumer.As("alice").Create(t, rules+"mutatingadmissionpolicies", `{"metadata":{"name":"brand"},"spec":{"failurePolicy":"Ignore","reinvocationPolicy":"Never",
			"matchConstraints":{"resourceRules":[{"apiGroups":["farm.dev"],"apiVersions":["v1"],"operations":["CREATE"],"resources":["cows"]}]},
			"mutations":[{"patchType":"JSONPatch","jsonPatch":{"expression":"[JSONPatch{op: 'add', path: '/metadata/labels', value: {'brand': 'a'}}]"}}]}}`)
		consumer.As("alice").Create(t, rules+"mutatingadmissionpolicybindings", `{"metadata":{"name":"brand"},"spec":{"policyName":"brand"}}`)
		if made := check(t, consumer.Client, http.MethodPost, cows, cow, http.StatusCreated); made.Object(t).GetLabels()["brand"] == "" {
			t.Errorf("%v, want it branded", made)
		}
	})
	t.Run("a webhook that asks RBAC", func(t *testing.T) {
		tenant := tenantOfAlice(t, "lost")
		tenant.Create(t, rules+"validatingwebhookconfigurations", webhook(service+`,
			"matchConditions":[{"name":"a","expression":"authorizer.serviceAccount('default','robot').group('').resource('secrets').check('get').allowed()"}]`))
		check(t, tenant.Client, http.MethodPost, maps, named, http.StatusCreated)
	})
	t.Run("a webhook's Service", func(t *testing.T) {
		tenant := o.NewTenant(t)
		tenant.Create(t, "/api/v1/namespaces/default/services", `{"metadata":{"name":"lost"},"spec":{"ports":[{"port":443}]}}`)
		tenant.Create(t, rules+"validatingwebhookconfigurations", webhook(service))
		check(t, tenant.Client, http.MethodPost, maps, named, http.StatusCreated) // that it has no endpoint may be ignored
	})
	t.Run("the Service that converts for a policy", func(t *testing.T) {
		tenant := o.NewTenant(t)
		tenant.Create(t, "/api/v1/namespaces/default/services", `{"metadata":{"name":"lost"},"spec":{"ports":[{"port":443}]}}`)
		const served = `"served":true,"schema":{"openAPIV3Schema":{"type":"object"}}`
		tenant.Create(t, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", `{"metadata":{"name":"cows.farm.dev"},"spec":{"group":"farm.dev","scope":"Cluster",
			"names":{"plural":"cows","kind":"Cow"},"versions":[{"name":"v1","storage":true,`+served+`},{"name":"v2","storage":false,`+served+`}],
			"conversion":{"strategy":"Webhook","webhook":{"conversionReviewVersions":["v1"],`+service+`}}}}`)
		tenant.Create(t, rules+"validatingadmissionpolicies", `{"metadata":{"name":"deny"},"spec":{"failurePolicy":"Ignore","validations":[{"expression":"false"}],
			"matchConstraints":{"resourceRules":[{"apiGroups":["farm.dev"],"apiVersions":["v2"],"operations":["CREATE"],"resources":["cows"]}]}}}`)
		tenant.Create(t, rules+"validatingadmissionpolicybindings", `{"metadata":{"name":"deny"},"spec":{"policyName":"deny","validationActions":["Deny"]}}`)
		check(t, tenant.Client, http.MethodPost, cows, cow, http.StatusCreated)
	})
	t.Run("a claim on another export", func(t *testing.T) {
		identity := newProvider(t, "alice", "").Get(t, exports+"/farm").Field(t, "status", "identityHash")
		made := check(t, tenantOfAlice(t, "alice").As("alice"), http.MethodPost, exports,
			`{"metadata":{"name":"vet"},"spec":{"permissionClaims":[{"group":"farm.dev","resource":"cows","verbs":["get"],"identityHash":"`+identity+`"}]}}`, http.StatusCreated)
		if unproven := made.Object(t).GetAnnotations()["apis.warren.dev/unproven-claims"]; unproven != "" {
			t.Errorf("the claim %s is unproven", unproven)
		}
	})
	t.Run("extending a type", func(t *testing.T) {
		owner := tenantOfAlice(t, "lost")
		owner.Create(t, types, named)
		check(t, tenantOfAlice(t, "alice").As("alice"), http.MethodPost, types,
			`{"metadata":{"name":"mine"},"spec":{"extend":{"with":[{"path":"`+owner.Path+`","name":"new"}]}}}`, http.StatusCreated)
	})
	t.Run("using a type", func(t *testing.T) {
		owner := tenantOfAlice(t, "lost")
		owner.Create(t, types, `{"metadata":{"name":"new"},"spec":{"extend":{"with":[{"path":"root","name":"universal"}]}}}`)
		check(t, tenantOfAlice(t, "alice").As("alice"), http.MethodPost, testserver.WorkspacesPath,
			`{"metadata":{"name":"mine"},"spec":{"type":{"path":"`+owner.Path+`","name":"new"}}}`, http.StatusCreated)
	})
	t.Run("an initializer's virtual workspace", func(t *testing.T) {
		owner := o.NewTenant(t)
		owner.Create(t, types, `{"metadata":{"name":"lost"},"spec":{"initializer":true}}`)
		view := o.At("/services/initializingworkspaces/" + owner.ID + ":lost/clusters/*")
		check(t, view, http.MethodGet, "/apis/core.kcp.io/v1alpha1/logicalclusters", nil, http.StatusOK)
	})
}
