// Package handler is the path of a request, from its URL to the stock handler of
// its resource. chain.go lists every step, in the order that a request meets them.
package handler

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	serverfilters "k8s.io/apiserver/pkg/server/filters"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/openapi"
	"github.com/warren-gateway/warren/server/internal/admission"
	"github.com/warren-gateway/warren/server/internal/audit"
	"github.com/warren-gateway/warren/server/internal/authn"
	"github.com/warren-gateway/warren/server/internal/handler/customresource"
	"github.com/warren-gateway/warren/server/internal/kinds/serviceaccount"
	"github.com/warren-gateway/warren/server/internal/proxy"
	"github.com/warren-gateway/warren/server/internal/proxy/action"
	"github.com/warren-gateway/warren/server/internal/proxy/mount"
	"github.com/warren-gateway/warren/server/internal/telemetry"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/destination"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/virtual"
)

// Config is what requests are served from.
type Config struct {
	// Options has its ExternalURL set.
	Options config.Options
	Version version.Info

	Store      *storage.Store
	Directory  *directory.Directory
	Authorizer *authz.Authorizer
	// Snapshot reads the embedded etcd's database. It is nil for a replica.
	Snapshot func(context.Context) (io.ReadCloser, error)
	// RotateToken replaces the admin's.
	RotateToken func(context.Context) error

	Users    *authn.Methods
	Accounts *serviceaccount.Issuer
	// Tokens knows the bearer tokens that Users does not.
	Tokens  authenticator.Token
	Audit   audit.Log
	Tracing telemetry.Tracing
	Metrics *prometheus.Registry

	Admission admission.Chain
	Builtin   map[registry.Route]http.Handler
	Custom    *customresource.Handlers
	Services  *proxy.Services
	Mounts    *mount.Mounts
	Actions   *action.Actions
}

// Handler serves every route of one server.
type Handler struct {
	http.Handler
	Config

	finders   map[tenancy.Service]destination.Finder
	limits    *limits
	documents *openapi.Documents
	requests  *telemetry.Requests
	// These are served by path, at the top and in every workspace.
	probes, issuerDocuments map[string]http.Handler

	stopping atomic.Bool
	draining context.Context
	drain    context.CancelFunc
}

// New returns a Handler that is ready for requests.
func New(c Config) (*Handler, error) {
	external, err := url.Parse(c.Options.ExternalURL)
	if err != nil {
		return nil, err
	}
	h := &Handler{Config: c, documents: openapi.NewDocuments(c.Version), requests: telemetry.NewRequests(c.Metrics, c.Directory, isLongRunning)}
	h.limits = newLimits(c.Options.Limits, c.Directory, c.Metrics)
	telemetry.RegisterCache(c.Metrics, "documents", h.documents)
	h.probes, h.issuerDocuments = h.newProbes(), c.Accounts.Documents(c.Options.ExternalURL)
	h.issuerDocuments[action.KeysPath] = http.HandlerFunc(c.Actions.ServeKeys)
	lifecycles := virtual.Lifecycles(c.Directory, c.Authorizer)
	h.finders = map[tenancy.Service]destination.Finder{
		tenancy.WorkspaceService:    c.Mounts.Beside(destination.Workspaces(c.Directory, c.Authorizer)),
		tenancy.ExportService:       virtual.Exports(c.Directory, c.Authorizer),
		tenancy.InitializingService: lifecycles,
		tenancy.TerminatingService:  lifecycles,
		tenancy.SchemaService:       virtual.Schemas(c.Directory, c.Authorizer),
	}
	h.draining, h.drain = context.WithCancel(context.Background())
	h.Handler = withGrownStack(withExternalPath(h.router(), external.EscapedPath()))
	if chance := c.Options.GoawayChance; chance > 0 {
		h.Handler = serverfilters.WithProbabilisticGoaway(h.Handler, chance)
	}
	return h, nil
}

// FailReadiness makes /readyz fail, so that load balancers turn away. Requests are still served.
func (h *Handler) FailReadiness() { h.stopping.Store(true) }

// Drain ends the requests that would otherwise never end.
func (h *Handler) Drain() { h.drain() }
