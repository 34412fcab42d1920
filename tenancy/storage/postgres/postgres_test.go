package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/tenancy/storage/backend/backendtest"
	"github.com/warren-gateway/warren/tenancy/storage/postgres"
	"github.com/warren-gateway/warren/test/testpostgres"
	"github.com/warren-gateway/warren/test/testserver"
)

func must(t testing.TB, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, settings ...string) *testpostgres.Server {
	t.Helper()
	return testpostgres.Start(t, testserver.FreePort(t), append(settings, testpostgres.Volatile...)...)
}

func connect(t *testing.T, url string) *postgres.Database {
	t.Helper()
	database, err := postgres.Connect(t.Context(), config.Replica{PostgresURL: url})
	must(t, err)
	t.Cleanup(database.Close)
	return database
}

// newDatabase returns a URL on a server, or on a pooler in front of it, that leads to a new database.
func newDatabase(t *testing.T, server *testpostgres.Server, address string) string {
	t.Helper()
	name := strings.ReplaceAll(testserver.UniqueName("test"), "-", "_")
	must(t, testpostgres.Exec(server.AdminURL(), "CREATE DATABASE "+name+" OWNER warren TEMPLATE template0"))
	return testpostgres.URLAt(address) + "&dbname=" + name
}

func put(t *testing.T, database backend.Backend, key string, value []byte) int64 {
	t.Helper()
	outcome, err := database.Commit(t.Context(), backend.Transaction{Writes: []backend.Write{{Key: backend.Prefix + key, Value: value}}})
	must(t, err)
	return outcome.Revision
}

// next returns the first revision after one that a follower gets.
func next(t *testing.T, database backend.Backend, after int64, meanwhile func()) (first backend.Revision, err error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testserver.Timeout)
	defer cancel()
	var following sync.WaitGroup
	following.Go(func() {
		enough := errors.New("enough")
		if err = database.Follow(ctx, after, func(revisions []backend.Revision) error { first = revisions[0]; return enough }); errors.Is(err, enough) {
			err = nil
		}
	})
	meanwhile()
	following.Wait()
	return first, err
}

func TestPostgreSQLKeepsTheContract(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string][]string{
		"as it comes":         nil,
		"with other defaults": {"default_transaction_isolation = serializable", "bytea_output = escape", "timezone = 'Asia/Kathmandu'", "synchronous_commit = off"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t, settings...)
			backendtest.Run(t, func(t *testing.T) backend.Backend { return connect(t, newDatabase(t, server, server.Address())) })
		})
	}
}

// startPooler runs PgBouncer in front of a server, and returns its address.
func startPooler(t *testing.T, server *testpostgres.Server) string {
	t.Helper()
	program, err := exec.LookPath(os.Getenv("WARREN_TEST_PGBOUNCER"))
	if err != nil {
		t.Skipf("PgBouncer is not installed: %v", err)
	}
	port := testserver.FreePort(t)
	must(t, os.WriteFile(filepath.Join(server.Dir, "users"), []byte(`"warren" "`+testpostgres.Password+`"`+"\n"), 0o644))
	must(t, os.WriteFile(filepath.Join(server.Dir, "pooler.ini"), fmt.Appendf(nil, `[databases]
* = host=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
`, strings.Replace(server.Address(), ":", " port=", 1), port), 0o644))
	pooler := server.Command(program, "pooler.ini")
	must(t, pooler.Start())
	t.Cleanup(func() { _, _ = pooler.Process.Kill(), pooler.Wait() })
	testserver.Eventually(t, "the pooler answers", func() error { return testpostgres.Exec(testpostgres.URLAt("127.0.0.1:" + port)) })
	return "127.0.0.1:" + port
}

func TestATransactionPoolerKeepsTheContract(t *testing.T) {
	t.Parallel()
	server := start(t)
	pooler := startPooler(t, server)
	backendtest.Run(t, func(t *testing.T) backend.Backend { return connect(t, newDatabase(t, server, pooler)) })

	url := newDatabase(t, server, pooler)
	writer, follower := connect(t, url), connect(t, url)
	for after := put(t, writer, "a", []byte("1")); after < 6; after++ {
		if got, err := next(t, follower, after, func() { time.Sleep(30 * time.Millisecond); put(t, writer, "a", []byte("2")) }); err != nil || got.Number != after+1 {
			t.Fatalf("after %d, another replica has followed to %+v, %v", after, got, err)
		}
	}
	for range 6 {
		if channels := testpostgres.Value[int](t, url, "SELECT count(*) FROM pg_listening_channels()"); channels > 0 {
			t.Fatal("a session of the pool has been left listening")
		}
	}
}

func TestACommitIsAnnouncedToOtherReplicas(t *testing.T) {
	t.Parallel()
	server := start(t)
	database := connect(t, server.URL())
	var listening string
	testserver.Eventually(t, "the replica listens", func() error {
		if listening = testpostgres.Value[string](t, server.URL(), "SELECT coalesce(max(query), '') FROM pg_stat_activity WHERE query LIKE 'LISTEN %'"); listening == "" {
			return errors.New("not yet")
		}
		return nil
	})
	ctx, cancel := context.WithTimeout(t.Context(), testserver.Timeout)
	defer cancel()
	other, err := pgx.Connect(ctx, server.URL())
	must(t, err)
	defer other.Close(ctx)
	_, err = other.Exec(ctx, listening)
	must(t, err)
	revision := put(t, database, "a", []byte("1"))
	if heard, err := other.WaitForNotification(ctx); err != nil || heard.Payload != fmt.Sprint(revision) {
		t.Errorf("revision %d was announced as %+v, %v", revision, heard, err)
	}
}

func TestALongKeyFailsAlone(t *testing.T) {
	t.Parallel()
	database := connect(t, start(t).URL())
	var all sync.WaitGroup
	for length := 2500; length < 3000; length += 10 {
		all.Go(func() {
			key := backend.Prefix
			for len(key) < length {
				key += testserver.UniqueName("") // which does not compress
			}
			_, err := database.Commit(t.Context(), backend.Transaction{Writes: []backend.Write{{Key: key[:length], Value: []byte("1")}}})
			if length <= 2600 && err != nil || length > 2600 && !errors.Is(err, backend.ErrTooLarge) {
				t.Errorf("a key of %d bytes: %v", length, err)
			}
		})
	}
	all.Wait()
}

func TestAnImpatientCallerCostsNoConnection(t *testing.T) {
	t.Parallel()
	server := start(t)
	database := connect(t, server.URL()+"&pool_max_conns=1") // or the search for expired keys could open a second
	use := func(ctx context.Context) {
		_, _ = database.Commit(ctx, backend.Transaction{Writes: []backend.Write{{Key: backend.Prefix + "key", Value: []byte("value")}}}) // it may well time out
		_, _ = backend.Get(ctx, database, backend.Prefix+"key")                                                                          // likewise
	}
	const newest = "SELECT max(backend_start)::text FROM pg_stat_activity WHERE application_name = 'warren' AND query ~ 'warren_(commit|range|changes)'"
	use(t.Context())
	before := testpostgres.Value[string](t, server.AdminURL(), newest)
	for i := range 200 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*10*time.Microsecond)
		use(ctx)
		cancel()
	}
	use(t.Context())
	if after := testpostgres.Value[string](t, server.AdminURL(), newest); after != before {
		t.Errorf("the newest connection is from %s, and was from %s", after, before)
	}
}
