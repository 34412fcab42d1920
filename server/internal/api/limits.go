package api

import (
	"fmt"
	"net/http"
	"time"

	"github.com/felixge/httpsnoop"
	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/server/internal/fairness"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/authz"
	"github.com/warren-gateway/warren/tenancy/directory"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/store"
)

// stallTimeout is how long a watch's client may take to accept one write.
const stallTimeout = 30 * time.Second

// limits applies [config.Limits].
type limits struct {
	config.Limits
	store     *store.Store
	directory *directory.Directory

	queue                      *fairness.Queue // nil if fairness is off
	requests, watches, proxied *fairness.Cap
}

func newLimits(options config.Limits, data *store.Store, index *directory.Directory) (l *limits, err error) {
	l = &limits{
		Limits: options, store: data, directory: index,
		requests: fairness.NewCap("requests queued or running", "--max-requests-per-workspace", options.MaxRequestsPerWorkspace),
		watches:  fairness.NewCap("open watches", "--max-watches-per-workspace", options.MaxWatchesPerWorkspace),
		proxied:  fairness.NewCap("proxied connections", "--max-proxied-connections-per-workspace", options.MaxProxiedConnectionsPerWorkspace),
	}
	if !options.DisableFairness {
		l.queue, err = fairness.NewQueue(int(options.MaxRequestsPerWorkspace))
	}
	return l, err
}

// tenantOf names whose share a request uses. A view has its own, so that a
// provider and its consumers cannot use up each other's.
func (l *limits) tenantOf(r *http.Request) string {
	address, cluster := tenancy.AddressFrom(r.Context()), tenancy.ClusterFrom(r.Context())
	if owner := l.directory.Resolve(address.Owner); owner != nil {
		return fmt.Sprint(address.Service, " ", owner.ID, " ", address.Name)
	}
	if cluster == tenancy.Root { // everyone can enter it, so each has a share
		caller, _ := request.UserFrom(r.Context())
		return fmt.Sprint(cluster, " ", authz.GlobalName(caller))
	}
	if cluster == "" { // a mount, which is paid for by the workspace that holds it
		parent, _ := address.Workspace.Split()
		if holder := l.directory.Resolve(parent); holder != nil {
			return holder.ID.String()
		}
	}
	return cluster.String()
}

// admit serves a request in its turn, or refuses it. It comes after the caller
// has been let into the site, so that outsiders use up nobody's share.
func (l *limits) admit(r *http.Request, info *request.RequestInfo, serve func() error) error {
	tenant, counted := l.tenantOf(r), l.requests
	switch {
	case isStream(r, info):
		counted = l.proxied
	case isLongRunning(r, info):
		counted = l.watches
	}
	open, release, err := counted.Take(tenant)
	if err != nil {
		return err
	}
	defer release()
	if counted != l.requests || l.queue == nil {
		return serve()
	}
	return l.queue.Run(r.Context(), fairness.Request{Tenant: tenant, Open: open, Reads: r.Method == http.MethodGet}, serve)
}

func (l *limits) guardCreate(place store.Place) error {
	if place.Collection != store.CRDs.Collection {
		return nil
	}
	if held, _ := l.store.Scan(store.Range{Prefix: store.CRDs.Prefix(place.Cluster, "")}); int64(len(held)) >= l.MaxCRDsPerWorkspace {
		return apierrors.NewForbidden(store.CRDs.Resource(), place.Name,
			fmt.Errorf("this workspace has %d, which is all that the server's --max-crds-per-workspace allows", len(held)))
	}
	return nil
}

func (l *limits) guardGrowth(cluster logicalcluster.Name, bytes int) error {
	if used := l.store.BytesIn(cluster); used+int64(bytes) > l.MaxStoredBytesPerWorkspace {
		return status.Forbidden("this workspace stores %d bytes, and %d more would pass the server's --max-stored-bytes-per-workspace of %d; delete something first",
			used, bytes, l.MaxStoredBytesPerWorkspace)
	}
	return nil
}

// droppingStalls ends a response whose client has stopped reading.
func droppingStalls(w http.ResponseWriter) http.ResponseWriter {
	// A timer is cheaper than a deadline for each write, which HTTP/2 passes to another goroutine.
	stalled := time.AfterFunc(stallTimeout, func() {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now()) // fails only if the response is over
	})
	stalled.Stop()
	return httpsnoop.Wrap(w, httpsnoop.Hooks{
		Write: func(write httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(data []byte) (int, error) {
				stalled.Reset(stallTimeout)
				defer stalled.Stop()
				return write(data)
			}
		},
		Flush: func(flush httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() {
				stalled.Reset(stallTimeout)
				defer stalled.Stop()
				flush()
			}
		},
	})
}
