package testserver

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/tenancy/storage/backends"
	"github.com/warren-gateway/warren/test/testpostgres"
)

// postgres, unless it is nil, holds the data of every server, in a schema for each root directory.
var postgres *testpostgres.Server

// UsePostgres has all servers of this package store in PostgreSQL, if [testpostgres.Programs] names one. It is for TestMain.
func UsePostgres() (stop func(), err error) {
	if testpostgres.Programs == "" {
		return func() {}, nil
	}
	port, err := freePort()
	if err == nil {
		postgres, err = testpostgres.New(testpostgres.Programs, port, testpostgres.Volatile...)
	}
	return postgres.Remove, err
}

// NeedsEmbeddedEtcd skips a test that is about that, while servers store in PostgreSQL.
func NeedsEmbeddedEtcd(t testing.TB) {
	if t.Helper(); postgres != nil {
		t.Skip("`make test` runs this")
	}
}

// PostgresURL returns where the server of a root directory stores, or nothing if that is its embedded etcd.
func PostgresURL(t testing.TB, rootDirectory string) string {
	t.Helper()
	url, err := postgresURL(rootDirectory)
	must(t, err)
	return url
}

func postgresURL(rootDirectory string) (string, error) {
	if postgres == nil {
		return "", nil
	}
	return postgres.Schema(fmt.Sprintf("of_%.8x", sha256.Sum256([]byte(rootDirectory))))
}

// Database stops the server and lets look see its database.
func (s *Server) Database(t testing.TB, look func(backend.Backend)) {
	t.Helper()
	s.Stop(t)
	database, err := backends.Open(t.Context(), s.Options.Replica, s.Options.RootDirectory+"/etcd", config.DefaultQuotaBytes)
	must(t, err)
	defer database.Close()
	look(database)
}

// Entries returns all that a database holds below a prefix.
func Entries(t testing.TB, database backend.Backend, prefix string) (entries []backend.Entry) {
	t.Helper()
	for page, err := range backend.Pages(t.Context(), database, backend.Query{Start: prefix, End: backend.PrefixEnd(prefix)}) {
		must(t, err)
		entries = append(entries, page.Entries...)
	}
	return entries
}
