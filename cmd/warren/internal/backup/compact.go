package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/warren-gateway/warren/config/rootdir"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// Compact frees the space of past revisions of the server in a root directory, and returns the database's
// size before and after. If that server is running, it is asked to do so through what connect returns.
func Compact(ctx context.Context, rootDirectory string, connect func() (*rest.Config, error)) (before, after int64, err error) {
	if _, noData := os.Stat(filepath.Join(rootDirectory, rootdir.Etcd)); noData != nil { // as for a replica, which must be running
		if _, err := os.Stat(filepath.Join(rootDirectory, rootdir.Kubeconfig)); err != nil {
			return 0, 0, fmt.Errorf("%q is not the root directory of a server: %w", rootDirectory, noData)
		}
		return compactRunning(ctx, connect)
	}
	err = Database{RootDirectory: rootDirectory}.use(ctx, func(embedded backend.Backend) error {
		latest, err := embedded.Latest(ctx)
		if err == nil {
			before, after, err = backend.Reclaim(ctx, embedded, latest)
		}
		return err
	})
	if errors.Is(err, rootdir.ErrInUse) {
		return compactRunning(ctx, connect)
	}
	return before, after, err
}

func compactRunning(ctx context.Context, connect func() (*rest.Config, error)) (before, after int64, err error) {
	server, err := connect()
	if err != nil {
		return 0, 0, err
	}
	server.WarningHandler = rest.NoWarnings{} // a failure comes as one too
	server.Timeout = 24 * time.Hour           // or discovery's would apply
	client, err := discovery.NewDiscoveryClientForConfig(server)
	if err != nil {
		return 0, 0, err
	}
	result := client.RESTClient().Post().AbsPath("/compact").Do(ctx)
	if err := result.Error(); errors.As(err, new(*apierrors.StatusError)) {
		return 0, 0, err
	} else if err != nil {
		return 0, 0, fmt.Errorf("the server, which must be running unless it has an embedded etcd, did not compact: %w", err)
	}
	var sizes struct{ BytesBefore, BytesAfter int64 }
	body, _ := result.Raw() // its error is the one above
	err = json.Unmarshal(body, &sizes)
	return sizes.BytesBefore, sizes.BytesAfter, err
}
