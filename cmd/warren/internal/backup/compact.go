package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/warren-gateway/warren/config/rootdir"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/tenancy/storage/etcd"
)

// Compact frees the space of past revisions of the server in a root directory, and returns the database's
// size before and after. If that server is running, it is asked to do so through what connect returns.
func Compact(ctx context.Context, rootDirectory string, connect func() (*rest.Config, error)) (before, after int64, err error) {
	owner, noData := os.Stat(filepath.Join(rootDirectory, rootdir.Etcd))
	if noData != nil { // as for a replica
		if owner, err = os.Stat(filepath.Join(rootDirectory, rootdir.Kubeconfig)); err != nil {
			return 0, 0, fmt.Errorf("%q is not the root directory of a server: %w", rootDirectory, noData)
		}
	}
	dir, err := rootdir.Open(rootDirectory)
	if errors.Is(err, rootdir.ErrInUse) {
		return compactRunning(ctx, connect)
	} else if err != nil {
		return 0, 0, err
	}
	defer func() {
		err = errors.Join(err, handBack(rootDirectory, owner, rootdir.Lock, rootdir.Etcd), dir.Close())
	}()
	if noData != nil {
		return 0, 0, fmt.Errorf("%q is not the root directory of a server with an embedded etcd, or of one that is running", rootDirectory)
	}
	embedded, err := etcd.Start(ctx, dir.Path(rootdir.Etcd), 0)
	if err != nil {
		return 0, 0, err
	}
	defer embedded.Close()
	latest, err := embedded.Latest(ctx)
	if err != nil {
		return 0, 0, err
	}
	return backend.Reclaim(ctx, embedded, latest)
}

func compactRunning(ctx context.Context, connect func() (*rest.Config, error)) (before, after int64, err error) {
	server, err := connect()
	if err != nil {
		return 0, 0, err
	}
	server.Timeout = 24 * time.Hour // or discovery's would apply
	client, err := discovery.NewDiscoveryClientForConfig(server)
	if err != nil {
		return 0, 0, err
	}
	result := client.RESTClient().Post().AbsPath("/compact").Do(ctx)
	if err := result.Error(); err != nil {
		return 0, 0, fmt.Errorf("the running server did not compact: %w", err)
	}
	var sizes struct{ BytesBefore, BytesAfter int64 }
	body, _ := result.Raw() // its error is the one above
	err = json.Unmarshal(body, &sizes)
	return sizes.BytesBefore, sizes.BytesAfter, err
}
