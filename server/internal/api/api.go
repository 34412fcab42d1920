// Package api assembles the HTTP handler of one server.
//
// A request passes the outer router, which reads its address; the filters in
// chain.go; the gate, which finds its route and decides; and a stock handler,
// whose storage takes the workspace from the context.
package api

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/openapi"
	"github.com/warren-gateway/warren/server/etcd"
	"github.com/warren-gateway/warren/server/internal/access"
	"github.com/warren-gateway/warren/server/internal/admit"
	"github.com/warren-gateway/warren/server/internal/admit/registration"
	"github.com/warren-gateway/warren/server/internal/auditlog"
	"github.com/warren-gateway/warren/server/internal/authn"
	"github.com/warren-gateway/warren/server/internal/builtin"
	"github.com/warren-gateway/warren/server/internal/callout"
	"github.com/warren-gateway/warren/server/internal/custom"
	"github.com/warren-gateway/warren/server/internal/egress"
	"github.com/warren-gateway/warren/server/internal/encryption"
	"github.com/warren-gateway/warren/server/internal/mount"
	"github.com/warren-gateway/warren/server/internal/proxy"
	"github.com/warren-gateway/warren/server/internal/secrecy"
	"github.com/warren-gateway/warren/server/internal/serviceaccount"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apiset"
	"github.com/warren-gateway/warren/tenancy/authz"
	"github.com/warren-gateway/warren/tenancy/cleanup"
	"github.com/warren-gateway/warren/tenancy/controller"
	"github.com/warren-gateway/warren/tenancy/directory"
	"github.com/warren-gateway/warren/tenancy/export"
	"github.com/warren-gateway/warren/tenancy/pin"
	"github.com/warren-gateway/warren/tenancy/quota"
	"github.com/warren-gateway/warren/tenancy/registry"
	"github.com/warren-gateway/warren/tenancy/scoped"
	"github.com/warren-gateway/warren/tenancy/site"
	"github.com/warren-gateway/warren/tenancy/store"
	"github.com/warren-gateway/warren/tenancy/workspace"
	"github.com/warren-gateway/warren/virtual"
)

// Config is what the API needs from the process around it.
type Config struct {
	Etcd *clientv3.Client
	// Replica says that other servers may share Etcd.
	Replica bool
	Limits  config.Limits
	// References says who may fill a reference to a free path.
	References config.References
	Admission  config.Admission
	// ExternalURL starts every published URL, and has no trailing slash.
	ExternalURL string
	Users       *authn.Methods
	Accounts    serviceaccount.Config
	Audit       auditlog.Log
	Encryption  encryption.Providers
	Version     version.Info
	// Egress makes every connection whose target a tenant chose.
	Egress *egress.Dialer
	Proxy  config.Proxy
}

// API serves every route, and runs the controllers.
type API struct {
	http.Handler
	config    Config
	store     *store.Store
	directory *directory.Directory
	quotas    *quota.Manager
	accounts  *serviceaccount.Issuer
	rbac      *authz.Authorizer
	rights    *access.Rights
	services  *proxy.Services
	mounts    *mount.Mounts
	encodings scoped.Encodings

	draining   context.Context
	drain      context.CancelFunc
	stop       context.CancelFunc
	background sync.WaitGroup
	leading    atomic.Bool
}

// New loads the stored data and returns once the API is ready. ctx bounds only that.
func New(ctx context.Context, c Config) (*API, error) {
	data, err := store.Open(ctx, c.Etcd, store.Encrypting(c.Encryption.Transformers()), store.Shared(c.Replica),
		store.LimitingWorkspaces(c.Limits.MaxStoredBytesPerWorkspace))
	if err != nil {
		return nil, err
	}
	a := &API{config: c, store: data, directory: directory.New(), encodings: scoped.NewEncodings()}
	a.draining, a.drain = context.WithCancel(context.Background())
	if err := a.start(ctx); err != nil {
		data.Close()
		return nil, err
	}
	return a, nil
}

func (a *API) start(ctx context.Context) (err error) {
	if a.accounts, err = serviceaccount.NewIssuer(ctx, a.store, a.config.Accounts); err != nil {
		return err
	}
	a.rbac = authz.New(a.store, a.directory)
	a.rbac.ProvidersHold = a.config.Admission.ProvidersHoldConsumers
	a.services = proxy.NewServices(a.store, a.config.Egress)
	a.mounts = mount.New(a.store, a.directory, a.rbac, a.config.Egress)
	a.services.Allow, a.mounts.Allow = a.config.Proxy, a.config.Proxy
	a.rights = &access.Rights{Store: a.store, Directory: a.directory, Authorizer: a.rbac}
	a.quotas = &quota.Manager{Store: a.store, Directory: a.directory}
	pins := &pin.Pins{Store: a.store, Directory: a.directory, AnyMaker: a.config.References.ReferencesAcceptAnyCreator}
	exports := &export.Manager{Store: a.store, Directory: a.directory, Authorizer: a.rbac, Pins: pins, ExternalURL: a.config.ExternalURL}
	workspaces := &workspace.Manager{
		Store: a.store, Directory: a.directory, Authorizer: a.rbac, SettleBinding: exports.SettleBinding, ExternalURL: a.config.ExternalURL,
		AdmitMount: a.mounts.Admit, Pins: pins,
	}

	catalog, err := registry.NewCatalog(a.store, slices.Concat(a.ordinaryKinds(), a.rights.APIs(), registration.APIs(a.store), workspaces.APIs(), exports.APIs(), a.quotas.APIs())...)
	if err != nil {
		return err
	}
	if err := a.config.Encryption.Check(catalog.APIs()); err != nil {
		return err
	}
	a.directory.Follow(a.store, catalog.APIs())
	cleaner := cleanup.New(a.store, a.directory)
	if err := workspaces.Bootstrap(ctx); err != nil {
		return fmt.Errorf("making the root workspace: %w", err)
	}
	pins.Adopt(ctx)
	gate, err := a.newGate(catalog)
	if err != nil {
		return err
	}
	external, err := url.Parse(a.config.ExternalURL)
	if err != nil {
		return err
	}
	a.Handler = withGrownStack(withExternalPath(a.router(gate), external.EscapedPath()))

	controllers := slices.Concat(workspaces.Controllers(), a.mounts.Controllers(), exports.Controllers(), cleaner.Controllers(),
		a.accounts.Controllers(), a.rights.Controllers(), a.quotas.Controllers(), pins.Controllers())
	ctx, a.stop = context.WithCancel(context.WithoutCancel(ctx))
	a.background.Go(func() { a.control(ctx, controllers) })
	return nil
}

// control runs the controllers until ctx ends: among replicas, only while this one leads.
func (a *API) control(ctx context.Context, controllers []controller.Controller) {
	run := func(ctx context.Context) {
		a.leading.Store(true)
		defer a.leading.Store(false)
		controller.Run(ctx, a.store, controllers...)
	}
	if !a.config.Replica {
		run(ctx)
		return
	}
	etcd.Lead(ctx, a.config.Etcd, store.SystemPrefix+"leader/", func(term context.Context) {
		a.background.Go(func() { etcd.Compact(term, a.config.Etcd) })
		run(term)
	})
}

func (a *API) ordinaryKinds() []registry.API {
	return []registry.API{
		builtin.Namespaces(), builtin.ConfigMaps(), builtin.Events(), builtin.Leases(),
		a.accounts.FillingTokens(builtin.Secrets()), builtin.ServiceAccounts(),
		a.accounts.TokenRequests(), a.accounts.TokenReviews(a.config.Users.Tokens(a.accounts)),
		builtin.Services(), builtin.EndpointSlices(),
	}
}

func (a *API) newGate(catalog *registry.Catalog) (*gate, error) {
	models, err := openapi.Models(a.directory.Builtin())
	if err != nil {
		return nil, err
	}
	structure, err := managedfields.NewTypeConverter(models, false)
	if err != nil {
		return nil, err
	}
	// Every compiled schema keeps its own copy of these, so they are as few as can be.
	customModels, err := openapi.Models(apiset.New())
	if err != nil {
		return nil, err
	}
	network := callout.Network{Store: a.store, Egress: a.config.Egress}
	rules := admit.NewRules(admit.Sources{
		Store: a.store, Directory: a.directory, Network: network, RBAC: a.rbac, Options: a.config.Admission,
		Scheme: catalog.Scheme(), Structure: structure, MetaModels: customModels,
	})
	checks := registry.Checks{Admission: admit.Chain{Store: a.store, Rules: rules}, Authorizer: authorizer.AuthorizerFunc(authorizeAtSite)}
	handlers, err := catalog.Handlers(secrecy.Types{TypeConverter: structure}, checks, a.encodings)
	if err != nil {
		return nil, err
	}
	secrecy.Guard(handlers)
	limits, err := newLimits(a.config.Limits, a.store, a.directory)
	if err != nil {
		return nil, err
	}
	lifecycles := virtual.Lifecycles(a.store, a.directory, a.rbac)
	return &gate{
		rights:    a.rights,
		directory: a.directory,
		quotas:    a.quotas,
		limits:    limits,
		finders: map[tenancy.Service]site.Finder{
			tenancy.WorkspaceService:    a.mounts.Beside(site.Workspaces(a.directory, a.rbac)),
			tenancy.ExportService:       virtual.Exports(a.directory, a.rbac),
			tenancy.InitializingService: lifecycles,
			tenancy.TerminatingService:  lifecycles,
		},
		builtin:   handlers,
		custom:    custom.New(a.store, network, customModels, checks, a.encodings),
		documents: openapi.NewDocuments(a.config.Version),
		services:  a.services,
		probes:    a.probes(),
	}, nil
}

// Drain fails /readyz and ends the requests that would otherwise never end.
func (a *API) Drain() { a.drain() }

// Close stops the controllers and lets go of etcd.
func (a *API) Close() {
	a.drain()
	a.stop()
	a.background.Wait()
	a.services.Close()
	a.mounts.Close()
	a.store.Close()
}
