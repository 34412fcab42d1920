// Package testetcd gives a test an etcd of its own, set up as the server's is.
//
// It is not for use outside warren.
package testetcd

import (
	"testing"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/tenancy/storage/etcd"
)

// Start returns a new, empty etcd that stops when the test ends.
func Start(t testing.TB) *etcd.Embedded {
	t.Helper()
	embedded, err := etcd.Start(t.Context(), t.TempDir(), config.DefaultQuotaBytes)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(embedded.Close)
	return embedded
}
