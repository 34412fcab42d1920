package faults

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/warren-gateway/warren/test/testpostgres"
	"github.com/warren-gateway/warren/test/testserver"
)

// place is a flag that names a database, without its dashes.
type place string

func embeddedPlace(t *testing.T) place { return place("root-directory=" + t.TempDir()) }

func etcdPlace(t *testing.T) place {
	return place("etcd-servers=http://" + startLoneMember(t, "").address)
}

func postgresPlace(t *testing.T) place {
	return place("postgres-url=" + testpostgres.Start(t, testserver.FreePort(t), testpostgres.Volatile...).URL())
}

// replica returns a server on the database, which has not been launched.
func (p place) replica(t *testing.T, flags []string) *replica {
	r := newReplica(t, append([]string{"--" + string(p)}, flags...)...)
	if dir, embedded := strings.CutPrefix(string(p), "root-directory="); embedded {
		r.dir = dir
	}
	return r
}

func (p place) serve(t *testing.T, flags []string) *replica {
	t.Helper()
	r := p.replica(t, flags)
	r.launch(t)
	r.connect(t)
	return r
}

func launchMigration(t *testing.T, from, to place) *testserver.Process {
	return testserver.Launch(t, t.TempDir(), "migrate", "--from-"+string(from), "--to-"+string(to))
}

func wantEnd(t *testing.T, process *testserver.Process, code int, texts ...string) {
	t.Helper()
	got, output := process.Wait(t), process.Output(t)
	for _, text := range texts {
		if got != code || !strings.Contains(output, text) || strings.Contains(output, testpostgres.Password) {
			t.Fatalf("want exit code %d, %q and no password; got %d:\n%s", code, text, got, output)
		}
	}
}

// tour moves a server's data from one database to the next, and uses it in each.
func tour(t *testing.T, places ...place) {
	const accounts, events = "/api/v1/namespaces/default/serviceaccounts", "/api/v1/namespaces/default/events"
	flags := enduranceFlags(t)
	r := places[0].serve(t, flags)
	home := r.Root().NewWorkspace(t, "home")
	byID := "/clusters/" + r.Root().Get(t, testserver.WorkspacesPath+"/home").Field(t, "spec", "cluster")
	home.Create(t, accounts, testserver.YAML("metadata: {name: robot}"))
	token := home.Create(t, accounts+"/robot/token", testserver.YAML("spec: {}")).Field(t, "status", "token")
	home.Create(t, events, testserver.YAML("{metadata: {name: happened}, involvedObject: {namespace: default}}"))
	home.Create(t, testserver.ConfigMapsPath, configMapOfSize("large", 1e6))
	paths := []string{accounts + "/robot", events + "/happened", testserver.ConfigMapsPath + "/large"}
	for i := range 250 {
		paths = append(paths, home.CreateConfigMap(t, fmt.Sprint("c", i)))
	}

	for i, to := range places[1:] {
		from, before := places[i], map[string]string{}
		for _, path := range paths {
			object := r.At(byID).Get(t, path)
			before[path] = strings.Replace(string(object.Body), `"resourceVersion":"`+object.Field(t, "metadata", "resourceVersion"), "", 1)
		}
		last := r.Root().Get(t, testserver.ConfigMapsPath).Field(t, "metadata", "resourceVersion")
		r.process.Stop(t, syscall.SIGTERM)
		wantEnd(t, launchMigration(t, from, to), 0, "copying", "checking", "100%", "Copied and checked")
		wantEnd(t, launchMigration(t, from, to), 1, "holds data already")

		r = to.serve(t, flags)
		for path, want := range before {
			object := r.At(byID).Get(t, path)
			version := object.Field(t, "metadata", "resourceVersion")
			if got := strings.Replace(string(object.Body), `"resourceVersion":"`+version, "", 1); got != want || revisionOf(version) <= revisionOf(last) {
				t.Fatalf("in %s, after resource version %s, %s has version %s and is\n%.1000s\nwant\n%.1000s", to, last, path, version, got, want)
			}
		}
		r.At("/clusters/root:home").WithToken(token).Get(t, "/apis").Expect(t, http.StatusOK)
		wantExpired(t, r.Root().Watch(t, resumeFrom+last).Next(t))
		open := r.At(byID).Watch(t, resumeFrom+r.At(byID).Get(t, testserver.ConfigMapsPath).Field(t, "metadata", "resourceVersion"))
		patched := r.At(byID).Do(t, http.MethodPatch, testserver.ConfigMapsPath+"/c0", fmt.Sprintf(`{"data":{"moves":"%d"}}`, i)).Expect(t, http.StatusOK)
		if seen := open.Next(t).Object.GetResourceVersion(); seen != patched.Field(t, "metadata", "resourceVersion") {
			t.Errorf("a watch saw version %s of %v", seen, patched)
		}
		r.compact(t)
	}
}

func TestDataMigratesBetweenEtcds(t *testing.T) {
	t.Parallel()
	tour(t, embeddedPlace(t), etcdPlace(t), embeddedPlace(t))
}

func TestDataMigratesToAndFromPostgreSQL(t *testing.T) {
	t.Parallel()
	first := postgresPlace(t)
	wantEnd(t, launchMigration(t, first, embeddedPlace(t)), 1, "the source", "holds no data")
	if testpostgres.Value[bool](t, strings.TrimPrefix(string(first), "postgres-url="), "SELECT to_regclass('warren_state') IS NOT NULL") {
		t.Error("an empty source has been given tables")
	}
	tour(t, embeddedPlace(t), first, etcdPlace(t), postgresPlace(t), postgresPlace(t), embeddedPlace(t))
	if expiring := testpostgres.Value[int](t, strings.TrimPrefix(string(first), "postgres-url="), "SELECT count(expires) FROM warren_changes"); expiring != 1 {
		t.Errorf("%d keys expire, want the one event", expiring)
	}
}

func TestAMigrationRefusesWhatWouldLoseData(t *testing.T) {
	t.Parallel()
	embedded, external, target := embeddedPlace(t), etcdPlace(t), embeddedPlace(t)
	wantEnd(t, launchMigration(t, embedded, target), 1, "is not the root directory")
	wantEnd(t, launchMigration(t, external, target), 1, "the source", "holds no data")
	wantEnd(t, launchMigration(t, external, "root-directory="), 1, "--to-root-directory")
	wantEnd(t, launchMigration(t, "etcd-servers=postgres://warren:"+testpostgres.Password+"@127.0.0.1", target), 1, "--from-etcd-servers", "xxxxx")
	alone, shared := embedded.serve(t, nil), external.serve(t, nil)
	shared.awaitMetric(t, "warren_leader 1")
	wantEnd(t, launchMigration(t, embedded, target), 1, "the source", "stop its server")
	wantEnd(t, launchMigration(t, external, target), 1, "the source", "stop them all")
	alone.process.Stop(t, syscall.SIGTERM)
	wantEnd(t, launchMigration(t, embedded, embedded), 1, "two different databases")
	wantEnd(t, launchMigration(t, embedded, external), 1, "the target", "holds data already")
}

func TestAnInterruptedMigrationGoesOnThoughTheSourceHasChanged(t *testing.T) {
	t.Parallel()
	// The first run ends for certain in the middle, at a value that this etcd does not take.
	m := startLoneMember(t, "max-request-bytes: 500000")
	from, to := embeddedPlace(t), place("etcd-servers=http://"+m.address)
	r := from.serve(t, nil)
	dropped, changed := r.Root().CreateConfigMap(t, "a-dropped"), r.Root().CreateConfigMap(t, "b-changed")
	r.Root().Create(t, testserver.ConfigMapsPath, configMapOfSize("large", 900_000))
	r.process.Stop(t, os.Kill)
	wantEnd(t, launchMigration(t, from, to), 1, "not finished", "default/large", "--max-request-bytes")
	early := to.replica(t, nil)
	early.launch(t)
	wantEnd(t, early.process, 1, "`warren migrate` has not finished")
	wantEnd(t, launchMigration(t, to, embeddedPlace(t)), 1, "`warren migrate` has not finished")

	r = from.serve(t, nil)
	for _, path := range []string{dropped, testserver.ConfigMapsPath + "/large"} {
		r.Root().Do(t, http.MethodDelete, path, nil).Expect(t, http.StatusOK)
	}
	r.Root().Do(t, http.MethodPatch, changed, `{"data":{"a":"later"}}`).Expect(t, http.StatusOK)
	r.process.Stop(t, syscall.SIGTERM)
	wantEnd(t, launchMigration(t, from, to), 0, "Copied and checked")
	r = to.serve(t, nil)
	r.Root().Get(t, dropped).Expect(t, http.StatusNotFound)
	if got := r.Root().Get(t, changed).Field(t, "data", "a"); got != "later" {
		t.Errorf("the copy has %q", got)
	}
}
