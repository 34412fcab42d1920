package postgres_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/util/cert"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/tenancy/storage/postgres"
	"github.com/warren-gateway/warren/test/testpostgres"
	"github.com/warren-gateway/warren/test/testserver"
)

func TestAReleasedMigrationNeverChanges(t *testing.T) {
	released := []string{"047e32b19f41d126"}
	for i, want := range released {
		if got := fmt.Sprintf("%.8x", sha256.Sum256([]byte((*postgres.Migrations)[i]))); got != want {
			t.Errorf("migration %d has become %s; databases that have run it would differ from new ones, so add another instead", i+1, got)
		}
	}
}

func wantRefusal(t *testing.T, url string, parts ...string) {
	t.Helper()
	database, err := postgres.Connect(t.Context(), config.Replica{PostgresURL: url})
	if err == nil {
		database.Close()
		t.Fatalf("%s was accepted", url)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("want %q in: %v", part, err)
		}
	}
	if strings.Contains(err.Error(), "sesame") {
		t.Errorf("the password shows: %v", err)
	}
}

func startTogether(t *testing.T, url string) {
	t.Helper()
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			if database, err := postgres.Connect(t.Context(), config.Replica{PostgresURL: url}); err != nil {
				t.Error(err)
			} else {
				database.Close()
			}
		})
	}
	all.Wait()
}

// It changes the package's migrations, so it is not parallel.
func TestReplicasThatStartTogetherMigrateOnce(t *testing.T) {
	url := start(t).URL()
	must(t, testpostgres.Exec(url, "CREATE TABLE neighbour AS SELECT 42 AS answer"))
	startTogether(t, url)
	first := connect(t, url)
	put(t, first, "a", []byte("kept"))
	first.Close()

	released := *postgres.Migrations
	*postgres.Migrations = append(slices.Clone(released), "ALTER TABLE warren_state ADD later integer")
	startTogether(t, url)
	if entry, err := backend.Get(t.Context(), connect(t, url), backend.Prefix+"a"); string(entry.Value) != "kept" {
		t.Errorf("after the migration: %+v, %v", entry, err)
	}
	*postgres.Migrations = released
	wantRefusal(t, url, fmt.Sprint("version ", len(released)+1), "a later one")
	if answer := testpostgres.Value[int](t, url, "SELECT answer FROM neighbour"); answer != 42 {
		t.Errorf("another table now has %d", answer)
	}
}

func TestARefusedStartNamesTheCause(t *testing.T) {
	t.Parallel()
	server := start(t)
	url := server.URL()
	as := func(role string) string { return strings.Replace(url, "warren:", role+":", 1) }
	must(t, testpostgres.Exec(server.AdminURL(), "CREATE ROLE guest LOGIN PASSWORD '"+testpostgres.Password+"'"))

	wantRefusal(t, strings.Replace(url, "open-sesame", "shut-sesame", 1), "password authentication failed")
	wantRefusal(t, strings.Replace(url, ":open-sesame", "", 1), "it asks for a password", "PGPASSWORD")
	wantRefusal(t, strings.Replace(url, "warren:", "warren%3A", 1), "holds a colon")
	wantRefusal(t, testpostgres.URLAt("127.0.0.1:"+testserver.FreePort(t)), "connection refused")
	wantRefusal(t, url+"&dbname=missing", `database "missing" does not exist`)
	wantRefusal(t, url+"&sslmode=require", "refused TLS")
	wantRefusal(t, url+"&sslmode=often", "sslmode is invalid")
	wantRefusal(t, url+"&pasword=open-sesame", `"pasword"`)
	wantRefusal(t, "postgres://127.0.0.1:open-sesame/warren", "invalid port")
	wantRefusal(t, url+"&search_path=missing", "search_path")
	wantRefusal(t, url+"&default_transaction_read_only=on", "read only")
	wantRefusal(t, as("guest"), "permission denied for schema public", `"guest"`)

	must(t, testpostgres.Exec(url, "CREATE TABLE warren_leader (theirs integer)"))
	wantRefusal(t, url, `"warren_leader" already exists`)
	must(t, testpostgres.Exec(url, "SELECT theirs FROM warren_leader", "DROP TABLE warren_leader"))

	connect(t, url)
	wantRefusal(t, as("guest"), "permission denied for table warren_state")
	must(t, testpostgres.Exec(url, "GRANT SELECT ON ALL TABLES IN SCHEMA public TO guest"))
	wantRefusal(t, as("guest"), "INSERT on warren_changes")
	must(t, testpostgres.Exec(url, "GRANT ALL ON ALL TABLES IN SCHEMA public TO guest"))
	put(t, connect(t, as("guest")), "a", []byte("1"))
}

func TestTheEnvironmentAPasswordFileAndTLSWork(t *testing.T) {
	server, dir := start(t), t.TempDir()
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	must(t, err)
	stranger, _, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	must(t, err)
	install := server.Command("/bin/sh", "-c", "umask 077 && tee data/server.crt >data/server.key && echo 'ssl = on' >>data/postgresql.conf")
	install.Stdin = strings.NewReader(string(certificate) + string(key))
	must(t, install.Run())
	server.Crash()
	must(t, server.Start())

	write := func(name, content string) string {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		return filepath.Join(dir, name)
	}
	host, port, _ := strings.Cut(server.Address(), ":")
	for name, value := range map[string]string{
		"PGHOST": host, "PGPORT": port, "PGUSER": "warren", "PGDATABASE": "warren", "PGPASSWORD": "", "PGSSLMODE": "verify-full",
		"PGSSLROOTCERT": write("ca.crt", string(certificate)), "PGPASSFILE": write("pgpass", "# for warren\r\n*:*:*:warren:"+testpostgres.Password+"\r\n"),
	} {
		t.Setenv(name, value)
	}
	wantRefusal(t, "postgres://?sslrootcert="+write("stranger.crt", string(stranger)), "unknown authority")
	database := connect(t, "postgres://")
	put(t, database, "a", []byte("1"))
	if plain := testpostgres.Value[int](t, server.AdminURL(), "SELECT count(*) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'warren' AND NOT ssl"); plain > 0 {
		t.Errorf("%d connections have no TLS", plain)
	}

	write("pgpass", "*:*:*:warren:new")
	must(t, testpostgres.Exec(server.AdminURL(), "ALTER ROLE warren PASSWORD 'new'", "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usename = 'warren'"))
	if _, err := database.Latest(t.Context()); err != nil {
		t.Errorf("with a new password in the file: %v", err)
	}
}
