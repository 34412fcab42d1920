package e2e

import (
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/tenancy/storage/etcd"
	"github.com/warren-gateway/warren/test/testpostgres"
	"github.com/warren-gateway/warren/test/testserver"
)

// leftoverWrite puts a value, or with nil deletes it, behind a server's back.
func leftoverWrite(t *testing.T, database backend.Backend, key string, value []byte) {
	t.Helper()
	if _, err := database.Commit(t.Context(), backend.Transaction{Writes: []backend.Write{{Key: key, Value: value}}}); err != nil {
		t.Fatal(err)
	}
}

// leftoverKeys stops a server and returns every key in its database.
func leftoverKeys(t *testing.T, server *testserver.Server) sets.Set[string] {
	t.Helper()
	keys := sets.New[string]()
	server.Database(t, func(database backend.Backend) {
		for _, entry := range testserver.Entries(t, database, backend.Prefix) {
			keys.Insert(entry.Key)
		}
	})
	return keys
}

// leftoverSeries returns the metric series, and checks that only root is left.
func leftoverSeries(t *testing.T, server *testserver.Server) sets.Set[string] {
	t.Helper()
	series := sets.New[string]()
	server.Get(t, "/metrics") // which makes a series of its own
	for line := range strings.Lines(string(server.Get(t, "/metrics").Expect(t, http.StatusOK).Body)) {
		if strings.HasPrefix(line, "warren_workspaces ") && line != "warren_workspaces 1\n" {
			t.Errorf("with only root left, %s", line)
		}
		if !strings.HasPrefix(line, "#") {
			series.Insert(line[:strings.LastIndex(line, " ")])
		}
	}
	return series
}

// leftoverRound creates, uses and deletes 200 workspaces, under names that no other round has.
func leftoverRound(t *testing.T, server *testserver.Server) {
	t.Helper()
	const lanes, perLane = 10, 20
	t.Run("round", func(t *testing.T) {
		var running sync.WaitGroup
		for range lanes {
			running.Go(func() {
				t.Run("lane", func(t *testing.T) {
					provider := lifeProvider(t, server.Client)
					var watches []*testserver.Watch
					for range perLane - 1 {
						watches = append(watches, leftoverUse(t, provider, provider.NewWorkspace(t, testserver.UniqueName("consumer"))))
					}
					deletionOf(server, provider).delete(t)
					for _, watch := range watches {
						watch.Rest(t)
					}
				})
			})
		}
		running.Wait()
	})
	testserver.Eventually(t, "the workspaces are gone", func() error {
		if left := server.Root().Get(t, testserver.WorkspacesPath).Items(t); len(left) > 0 {
			return fmt.Errorf("%d are left, such as %v", len(left), left[0])
		}
		return nil
	})
}

func leftoverUse(t *testing.T, provider, home *testserver.Workspace) *testserver.Watch {
	t.Helper()
	group := testserver.UniqueName("group") + ".example.org"
	own := strings.NewReplacer("example.org", group)
	lifeCRDs.with(own.Replace(lifeCRDs.rest)).create(t, home.Client, "widgets."+group)
	lifeBindings(provider).create(t, home.Client, "databases")
	quotaOf("secrets: 5").create(t, home.Client, "few")
	owner := lifeDatabases.create(t, lifeView(provider, home), "owner")
	lifeSecrets.create(t, home.Client, "dependent", lifeOwnedBy(owner))
	widgets := lifeKind{own.Replace(lifeWidgets.apiVersion), lifeWidgets.kind, own.Replace(lifeWidgets.path), ""}
	widgets.create(t, home.Client, "widget")
	return home.Watch(t, widgets.path+"?watch=true")
}

// It counts the goroutines of the process, so it does not run in parallel.
func TestDeletedWorkspacesLeaveNothing(t *testing.T) {
	server := testserver.Start(t)
	atFirst := leftoverKeys(t, server)
	server.Restart(t)

	leftoverRound(t, server)
	series, goroutines := leftoverSeries(t, server), runtime.NumGoroutine()
	leftoverRound(t, server)

	if added := leftoverSeries(t, server).Difference(series); len(added) > 0 {
		t.Errorf("the second round added the series %v", sets.List(added))
	}
	testserver.Eventually(t, fmt.Sprint("at most ", goroutines, " goroutines run"), func() error {
		if now := runtime.NumGoroutine(); now > goroutines {
			return fmt.Errorf("%d do", now)
		}
		return nil
	})
	// A few keys outside the workspaces go a moment after them.
	testserver.Eventually(t, "the server has as many keys as a new one", func() error {
		if want := fmt.Sprintf("\nwarren_stored_keys %d\n", len(atFirst)); !strings.Contains(string(server.Get(t, "/metrics").Body), want) {
			return fmt.Errorf("its metrics lack %q", want)
		}
		return nil
	})
	if changed := leftoverKeys(t, server).SymmetricDifference(atFirst); len(changed) > 0 {
		t.Errorf("these keys differ from a new server's: %v", sets.List(changed))
	}
}

func TestEventsAreStoredToExpireAfterAnHour(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	events := server.Root().Typed(t).CoreV1().Events("default")
	event, err := events.Create(t.Context(), &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "happened"}, InvolvedObject: corev1.ObjectReference{Kind: "Secret", Namespace: "default", Name: "some"},
	}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	event.Count++
	if _, err := events.Update(t.Context(), event, metav1.UpdateOptions{}); err != nil {
		t.Fatal(err)
	}

	if life := eventLife(t, server, "/warren/builtin/core/events/root/default/happened"); life < time.Hour-testserver.Timeout || life > time.Hour+time.Minute {
		t.Errorf("the event lives for %v", life)
	}
}

// eventLife stops a server, and returns how long its database is to keep a key.
func eventLife(t *testing.T, server *testserver.Server, key string) (life time.Duration) {
	t.Helper()
	server.Database(t, func(database backend.Backend) {
		embedded, ok := database.(*etcd.Embedded)
		if !ok {
			life = testpostgres.Value[time.Duration](t, server.Options.PostgresURL, "SELECT max(expires) - now() FROM warren_changes WHERE key = '"+key+"'")
			return
		}
		stored := authnMust(embedded.Client().Get(t.Context(), key))
		if len(stored.Kvs) != 1 {
			t.Fatalf("%s is missing", key)
		}
		life = time.Duration(authnMust(embedded.Client().TimeToLive(t.Context(), clientv3.LeaseID(stored.Kvs[0].Lease))).GrantedTTL) * time.Second
	})
	return life
}
