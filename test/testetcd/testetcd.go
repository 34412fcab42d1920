// Package testetcd gives a test an etcd of its own, set up as the server's is.
//
// It is not for use outside warren.
package testetcd

import (
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/tenancy/storage/etcd"
)

// Start returns the client of a new, empty etcd that stops when the test ends.
func Start(t testing.TB) *clientv3.Client {
	t.Helper()
	embedded, err := etcd.Start(t.Context(), t.TempDir(), config.DefaultQuotaBytes)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(embedded.Close)
	return embedded.Client()
}
