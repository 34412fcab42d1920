package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

func resume(t *testing.T, c *testserver.Client, collection, version string) *testserver.Watch {
	t.Helper()
	return c.Watch(t, collection+"?watch=true&resourceVersion="+version)
}

func TestABusyTenantEvictsOnlyItsOwnHistory(t *testing.T) {
	t.Parallel()
	running := testserver.Start(t, smallestCache)
	provider := accessProvider(t, running, `permissionClaims: [{resource: configmaps, verbs: ["*"]}]`)
	quiet, busy := accessConsumer(t, provider, claimAnswer("resource: configmaps", claimAll)), running.NewTenant(t)
	start := apiVersionOf(t, quiet.Get(t, accessMaps))
	quiet.CreateConfigMap(t, "news")
	path := busy.CreateConfigMap(t, "counter")
	for i := range 1100 { // the smallest history has 1,024 changes
		busy.Do(t, http.MethodPatch, path, fmt.Sprintf(`{"data":{"n":"%d"}}`, i)).Expect(t, http.StatusOK)
	}
	for _, restart := range []bool{false, true} {
		if restart {
			running.Restart(t)
		}
		at := func(w *testserver.Workspace) *testserver.Client { return running.At("/clusters/" + w.ID) }
		apiEvents(t, resume(t, at(quiet), accessMaps, start), "ADDED news")
		apiEvents(t, resume(t, running.At("/services/apiexport/"+provider.ID+"/wildwest/clusters/*"), accessMaps, start), "ADDED news")
		accessExpired(t, "the busy tenant's own watch", resume(t, at(busy), accessMaps, start))

		name := fmt.Sprint("secret-", restart)
		other := resume(t, at(busy), accessSecrets, start) // which has lost nothing
		at(busy).Create(t, accessSecrets, marketSecret(name, "value"))
		apiEvents(t, other, "ADDED secret-false")
	}
}

func TestAWatchThatIsCutOffDuringABindOrUnbindLosesNothing(t *testing.T) {
	t.Parallel()
	provider := accessProvider(t, shared.Server(t), `permissionClaims: [{resource: configmaps, verbs: ["*"]}]`)
	view, consumer := ranch{provider: provider}.view("*"), provider.NewTenant(t)
	names := []string{"a", "b", "c"}
	for _, name := range []string{"c", "a", "b"} {
		consumer.CreateConfigMap(t, name)
	}
	open := accessWatch(t, view, accessMaps)
	for _, step := range []struct {
		do   func()
		want watch.EventType
	}{
		{func() {
			consumer.Create(t, accessBindings, accessBinding(provider.Path, "wildwest", claimAnswer("resource: configmaps", claimAll)))
		}, watch.Added},
		{func() { accessDelete(t, consumer.Client, accessBindings+"/wildwest") }, watch.Deleted},
	} {
		step.do()
		var want []string
		for _, name := range names {
			want = append(want, string(step.want)+" "+name)
		}
		for _, last := range apiEvents(t, open, want...) {
			apiEvents(t, resume(t, view, accessMaps, last.GetResourceVersion()), want...)
			if step.want == watch.Deleted {
				continue
			}
			if stored := consumer.Get(t, accessMaps+"/"+last.GetName()); apiVersionOf(t, stored) != last.GetResourceVersion() {
				t.Errorf("%s came with the version %s, so writing it back would conflict: %v", last.GetName(), last.GetResourceVersion(), stored)
			}
		}
	}
}

func databaseOf(bytes int64) testserver.Option {
	return testserver.WithOptions(func(o *server.Options) { o.EmbeddedEtcdQuotaBackendBytes, o.PostgresQuota = bytes, bytes })
}

// untilRefused returns the first answer that is not a success.
func untilRefused(t *testing.T, write func(i int) *testserver.Response) *testserver.Response {
	t.Helper()
	for i := range 1000 { // the smallest values then fill a whole database, whose use can fall again after a refusal
		if answer := write(i); answer.Code >= 300 {
			return answer
		}
	}
	t.Fatal("no write was refused")
	return nil
}

func TestReplacedValuesHaveAShareOfTheDatabase(t *testing.T) {
	t.Parallel()
	running := testserver.Start(t, databaseOf(32<<20))
	busy, bystander := running.NewTenant(t), running.NewTenant(t)
	child := busy.NewWorkspace(t, "child")
	for _, in := range []*testserver.Workspace{busy, child, bystander} {
		in.Create(t, accessMaps, bulkyMap("large", 500_000))
	}
	patch := func(in *testserver.Workspace) func(int) *testserver.Response {
		return func(i int) *testserver.Response {
			return in.Do(t, http.MethodPatch, accessMaps+"/large", fmt.Sprintf(`{"data":{"n":"%d"}}`, i))
		}
	}
	for _, in := range []*testserver.Workspace{busy, child} { // so more workspaces buy no larger share
		refusal := untilRefused(t, patch(in))
		if apiRefused(t, refusal, http.StatusTooManyRequests, "share of the database"); refusal.Header.Get("Retry-After") == "" {
			t.Error("the refusal has no Retry-After")
		}
	}
	for i := range 5 {
		patch(bystander)(i).Expect(t, http.StatusOK)
	}
	accessDelete(t, child.Client, accessMaps+"/large")

	running.At("").Do(t, http.MethodPost, "/compact", nil).Expect(t, http.StatusOK)
	patch(busy)(-1).Expect(t, http.StatusOK)

	running.Restart(t, testserver.WithOptions(func(o *server.Options) { o.UnsharedDatabase = true }))
	untilRefused(t, patch(busy)).Expect(t, http.StatusInsufficientStorage)
}

func TestDeletingWorksWhileTheDatabaseIsFull(t *testing.T) {
	t.Parallel()
	running := testserver.Start(t, databaseOf(16<<20))
	parent := running.NewTenant(t)
	filler := parent.NewWorkspace(t, "filler")
	parent.Create(t, accessMaps, `{"metadata":{"name":"held","finalizers":["example.com/hold"]},"data":{"a":"`+strings.Repeat("x", 300_000)+`"}}`)
	filler.Create(t, "/api/v1/namespaces", `{"metadata":{"name":"spare"}}`)
	for _, size := range []int{500_000, 20_000} {
		apiRefused(t, untilRefused(t, func(i int) *testserver.Response {
			return filler.Do(t, http.MethodPost, accessMaps, bulkyMap(fmt.Sprint("m", size, "-", i), size))
		}), http.StatusInsufficientStorage, "warren compact")
	}

	accessDelete(t, parent.Client, accessMaps+"/held")
	parent.Do(t, http.MethodPatch, accessMaps+"/held", `{"metadata":{"finalizers":null}}`).Expect(t, http.StatusOK)
	parent.Get(t, accessMaps+"/held").Expect(t, http.StatusNotFound)
	const namespace, workspace = "/api/v1/namespaces/spare", "/apis/tenancy.kcp.io/v1alpha1/workspaces/filler"
	accessDelete(t, filler.Client, namespace)
	filler.Await(t, namespace, http.StatusNotFound)
	accessDelete(t, parent.Client, workspace)
	parent.Await(t, workspace, http.StatusNotFound)

	running.At("").Do(t, http.MethodPost, "/compact", nil).Expect(t, http.StatusOK)
	parent.Create(t, accessMaps, bulkyMap("again", 500_000))
}
