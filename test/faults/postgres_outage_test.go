package faults

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/warren-gateway/warren/test/testpostgres"
	"github.com/warren-gateway/warren/test/testserver"
)

const resumeFrom = testserver.ConfigMapsPath + "?watch=true&resourceVersion="

func versionOf(t *testing.T, r *replica, path string) string {
	t.Helper()
	return r.Root().Get(t, path).Field(t, "metadata", "resourceVersion")
}

func TestReplicasActAsOneOnPostgreSQL(t *testing.T) {
	t.Parallel()
	d := startOnPostgres(t, false)
	actAsOne(t, d, d.postgres.primary.Crash, d.postgres.startPrimary)
}

func TestAnOutageOfPostgreSQLEndsNoWatchAndShowsNoSecret(t *testing.T) {
	t.Parallel()
	d := startOnPostgres(t, false, "-v=10")
	a, b := d.replicas[0], d.replicas[1]
	before := versionOf(t, a, a.Root().CreateConfigMap(t, "before"))
	open := b.Root().Watch(t, resumeFrom+before)

	d.postgres.primary.Crash()
	for _, refusal := range []*testserver.Response{a.Root().Do(t, http.MethodPost, testserver.ConfigMapsPath, configMap("refused", "")), a.Get(t, "/readyz")} {
		if text := string(refusal.Expect(t, http.StatusServiceUnavailable).Body); !strings.Contains(text, "PostgreSQL") || strings.Contains(text, "127.0.0.1") {
			t.Errorf("a tenant is to learn what is away, but not where it is: %s", text)
		}
	}
	a.awaitMetric(t, "warren_storage_up 0")
	a.process.AwaitOutput(t, "failed to connect")

	d.postgres.startPrimary(t)
	a.Await(t, "/readyz", http.StatusOK)
	a.Root().CreateConfigMap(t, "after")
	for _, events := range []*testserver.Watch{open, a.Root().Watch(t, resumeFrom+before)} {
		if event := events.Next(t); event.Type != watch.Added || event.Object.GetName() != "after" {
			t.Errorf("a watch from before got %s %v", event.Type, event.Object)
		}
	}
	for _, r := range d.replicas {
		r.awaitMetric(t, "warren_storage_reloads_total 0")
		if strings.Contains(r.process.Output(t), testpostgres.Password) {
			t.Error("the log has the password")
		}
	}
}

func TestAnAsynchronousFailoverOfPostgreSQLIsNoticedByEveryReplicaAndClient(t *testing.T) {
	t.Parallel()
	d := startOnPostgres(t, false)
	a, b := d.replicas[0], d.replicas[1]
	kept := a.Root().CreateConfigMap(t, "kept")
	testserver.Eventually(t, "the standby has it", func() error {
		if !testpostgres.Value[bool](t, d.postgres.standby.URL(), "SELECT count(*) > 0 FROM warren_changes WHERE key LIKE '%/kept'") {
			return errors.New("not yet")
		}
		return nil
	})

	var lost, lostVersion string
	var open *testserver.Watch
	d.postgres.failOver(t, func() {
		lost = a.Root().CreateConfigMap(t, "lost")
		lostVersion = versionOf(t, b, lost)
		open = b.Root().Watch(t, resumeFrom+lostVersion)
		b.link.cut() // so that it comes back only when the database is further than it was
	})
	a.Await(t, "/readyz", http.StatusOK)
	for i := range 10 {
		if version := versionOf(t, a, a.Root().CreateConfigMap(t, fmt.Sprint("new", i))); revisionOf(version) <= revisionOf(lostVersion) {
			t.Errorf("resource version %s comes after %s", version, lostVersion)
		}
	}
	b.link.mend()
	wantExpired(t, open.Next(t))

	fresh := d.postgres.newReplica(t)
	fresh.connect(t)
	for _, r := range []*replica{a, b, fresh} {
		r.Await(t, "/readyz", http.StatusOK)
		r.Root().Get(t, lost).Expect(t, http.StatusNotFound)
		r.Root().Get(t, kept).Expect(t, http.StatusOK)
		wantExpired(t, r.Root().Watch(t, resumeFrom+lostVersion).Next(t))
		r.Root().Get(t, testserver.ConfigMapsPath+"?resourceVersionMatch=Exact&resourceVersion="+lostVersion).Expect(t, http.StatusGone)
	}
}
