// Package e2e tests warren from outside, as its users reach it. The tests are
// all in this one package so that the server is linked once.
package e2e

import (
	"fmt"
	"log"
	"os"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

// shared serves every test that needs no options, restart or root workspace of
// its own. Such a test begins with shared.Server(t).NewTenant(t).
var shared = testserver.NewShared(testserver.WithUser("alice"), testserver.WithUser("bob"), proxyToLoopback)

func TestMain(m *testing.M) {
	stop, err := testserver.UsePostgres()
	if err != nil {
		log.Fatal(err)
	}
	code := m.Run()
	if err := shared.Close(); err != nil {
		fmt.Fprintln(os.Stderr, "closing the shared server:", err)
		code = 1
	}
	stop()
	os.Exit(code)
}
