package compat

import (
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

// The checks themselves are in test/javascript.
func TestTheJavaScriptClient(t *testing.T) {
	t.Parallel()
	home := startGateway(t).NewTenant(t)
	furnish(t, home.Client)
	script := testserver.RepositoryPath(t, "test/javascript/client.test.js")
	if output, err := runInstalled(t, "NODE", home.As("alice").Environment(t), script); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
