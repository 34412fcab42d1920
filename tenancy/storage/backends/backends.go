// Package backends opens whichever database some options name.
//
// It is not for use outside warren.
package backends

import (
	"context"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/tenancy/storage/etcd"
	"github.com/warren-gateway/warren/tenancy/storage/postgres"
)

// Open returns the database that replicas share, or if none is named, an embedded etcd
// in a directory that the caller has locked. ctx bounds only the start.
func Open(ctx context.Context, shared config.Replica, embeddedDir string, embeddedQuotaBytes int64) (backend.Backend, error) {
	switch {
	case shared.PostgresURL != "":
		return postgres.Connect(ctx, shared)
	case len(shared.EtcdServers) > 0:
		return etcd.Connect(ctx, shared)
	}
	return etcd.Start(ctx, embeddedDir, embeddedQuotaBytes)
}
