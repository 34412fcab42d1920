package backup

import (
	"context"
	"errors"
	"os"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/config/rootdir"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/tenancy/storage/backends"
)

// Database names a shared database, or else the embedded etcd of a root directory.
type Database struct {
	Shared        config.Replica
	RootDirectory string
}

// use opens the database, which it makes if need be, for as long as work runs.
func (d Database) use(ctx context.Context, work func(backend.Backend) error) (err error) {
	var embedded string
	if !config.IsShared(d.Shared) {
		dir, failure := rootdir.Open(d.RootDirectory)
		if failure != nil {
			return failure
		}
		defer dir.Close()
		embedded = dir.Path(rootdir.Etcd)
		owner, failure := os.Stat(embedded)
		if failure != nil {
			if owner, err = os.Stat(d.RootDirectory); err != nil {
				return err
			}
		}
		defer func() { err = errors.Join(err, handBack(d.RootDirectory, owner, rootdir.Lock, rootdir.Etcd)) }()
	}
	database, err := backends.Open(ctx, d.Shared, embedded, 0)
	if err != nil {
		return err
	}
	defer database.Close()
	return work(database)
}
