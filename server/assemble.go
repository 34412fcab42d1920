package server

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	tokenunion "k8s.io/apiserver/pkg/authentication/token/union"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/config/rootdir"
	"github.com/warren-gateway/warren/openapi"
	"github.com/warren-gateway/warren/server/internal/admission"
	"github.com/warren-gateway/warren/server/internal/handler"
	"github.com/warren-gateway/warren/server/internal/handler/customresource"
	"github.com/warren-gateway/warren/server/internal/kinds"
	"github.com/warren-gateway/warren/server/internal/kinds/quota"
	"github.com/warren-gateway/warren/server/internal/kinds/serviceaccount"
	"github.com/warren-gateway/warren/server/internal/kinds/workspaceoidc"
	"github.com/warren-gateway/warren/server/internal/proxy"
	"github.com/warren-gateway/warren/server/internal/proxy/action"
	"github.com/warren-gateway/warren/server/internal/proxy/egress"
	"github.com/warren-gateway/warren/server/internal/proxy/mount"
	"github.com/warren-gateway/warren/server/internal/telemetry"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/cleanup"
	"github.com/warren-gateway/warren/tenancy/controlplane/export"
	"github.com/warren-gateway/warren/tenancy/controlplane/pin"
	"github.com/warren-gateway/warren/tenancy/controlplane/tree"
	"github.com/warren-gateway/warren/tenancy/controlplane/workspace"
	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/tenancy/storage/backends"
	"github.com/warren-gateway/warren/tenancy/storage/etcd"
)

// parts is what the steps in this file make, each from those before.
type parts struct {
	kinds   kinds.Server
	catalog *registry.Catalog
	objects objectstore.Shared
	pins    *pin.Pins
	limiter *tree.Limiter
	dialer  *egress.Dialer
	mounts  *mount.Mounts
	// tokens knows those whose meaning depends on the workspace.
	tokens authenticator.Token
}

// externalURL starts every published URL, and has no trailing slash.
func (s *Server) externalURL() string {
	return cmp.Or(s.options.ExternalURL, "https://"+net.JoinHostPort(cmp.Or(s.options.ExternalHostname, s.url.Hostname()), s.url.Port()))
}

func (s *Server) startBackend(ctx context.Context) (err error) {
	if s.options.EmbeddedEtcdClientPort != 0 || s.options.EmbeddedEtcdPeerPort != 0 {
		klog.Warning("--embedded-etcd-client-port and --embedded-etcd-peer-port have no effect: the embedded etcd opens no port")
	}
	if s.backend, err = backends.Open(ctx, s.options.Replica, s.dir.Path(rootdir.Etcd), s.options.EmbeddedEtcdQuotaBackendBytes); err != nil {
		return err
	}
	s.onClose(s.backend.Close)
	return nil
}

// wrapBackend lets tests make a real database fail.
var wrapBackend = func(database backend.Backend) backend.Backend { return database }

func (s *Server) openStore(ctx context.Context) (err error) {
	homeLimits, err := config.HomeLimits(s.options.Trees)
	if err != nil {
		return err
	}
	s.parts.limiter = &tree.Limiter{Directory: s.directory, Home: homeLimits, Shared: config.IsShared(s.options.Replica)}
	s.store, err = storage.Open(ctx, wrapBackend(s.backend), storage.Options{
		Shared: config.IsShared(s.options.Replica), CacheBytes: s.options.CacheSize, MaxWorkspaceBytes: s.options.MaxStoredBytesPerWorkspace, Index: s.directory.Index(),
		NoShares: s.options.UnsharedDatabase, Guard: s.guard,
		Encryption: storage.Encryption{Transformers: s.encryption.Transformers(), Fingerprint: s.encryption.Fingerprint},
	})
	if err != nil {
		return err
	}
	s.directory.Follow(s.store)
	s.store.Register(s.metrics)
	telemetry.RegisterCache(s.metrics, "encodings", s.store)
	s.onClose(s.store.Close)
	return nil
}

// guard passes what a store writes while it opens, when the directory cannot yet be read. That only encrypts values anew.
func (s *Server) guard(ctx context.Context, txn *storage.Txn) (done func(), err error) {
	if s.store == nil {
		return nil, nil
	}
	return s.parts.limiter.Guard(ctx, txn)
}

// assembleKinds makes what the built-in kinds draw on, and the catalog of them.
func (s *Server) assembleKinds(ctx context.Context) error {
	p, data, index := &s.parts, s.store, s.directory
	issuer, err := serviceaccount.NewIssuer(ctx, data, s.accounts)
	if err != nil {
		return err
	}
	reachable, err := config.EgressRanges(s.options.Egress)
	if err != nil {
		return err
	}
	rbac := authz.New(index)
	rbac.ProvidersHold, rbac.InheritAccess = s.options.ProvidersHoldConsumers, s.options.EnableInheritedAccess
	rbac.Webhook = s.webhooks.authorization
	p.dialer = egress.NewDialer(reachable, s.metrics)
	p.mounts = mount.New(data, index, rbac, p.dialer)
	p.mounts.Allow = s.options.Proxy
	s.onClose(p.mounts.Close)
	p.pins = &pin.Pins{Store: data, Directory: index, AnyMaker: s.options.ReferencesAcceptAnyCreator}
	exports := &export.Manager{Store: data, Directory: index, Authorizer: rbac, Pins: p.pins, ExternalURL: s.externalURL()}
	quotas := &quota.Manager{Store: data, Directory: index, MaxCRDs: s.options.MaxCRDsPerWorkspace}
	p.kinds = kinds.Server{
		Store: data, Directory: index, Authorizer: rbac, Exports: exports, Quotas: quotas, Issuer: issuer,
		NamespaceDefaults: s.options.NamespaceDefaults,
		Workspaces: &workspace.Manager{
			Store: data, Directory: index, Authorizer: rbac, Pins: p.pins, Exports: exports, CheckMount: p.mounts.CheckCreate, ExternalURL: s.externalURL(),
			CheckRoom: p.limiter.Check, Retention: s.options.DeletedWorkspaceRetention, NoHomes: s.options.DisableHomeWorkspaces,
		},
		Trees: &tree.Manager{Store: data, Directory: index, Authorizer: rbac, ExternalURL: s.externalURL()},
	}
	p.kinds.Issuers = workspaceoidc.New(workspaceoidc.Config{
		Store: data, Directory: index, TypeOf: p.kinds.Workspaces.TypeOf, Dial: p.dialer.DialContext,
		Reserved: s.options.ServiceAccountIssuers, Audiences: s.givenAudiences,
	})
	telemetry.RegisterCache(s.metrics, "issuers", p.kinds.Issuers)
	p.tokens = tokenunion.New(issuer, authenticator.WrapAudienceAgnosticToken(s.options.APIAudiences, p.kinds.Issuers), s.webhooks.tokens)
	p.kinds.Tokens = s.users.Tokens(p.tokens)
	p.objects = objectstore.Shared{
		Store: data, StandIn: index.StandIn, CheckRoom: p.limiter.Check, PathOf: index.Path, Logger: index.Logger,
		GuardCreate: func(txn *storage.Txn, place storage.Place) error {
			if err := index.GuardCreate(txn, place); err != nil {
				return err
			}
			return quotas.GuardCreate(txn, place)
		},
	}
	p.kinds.Workspaces.GuardCreate = p.objects.GuardCreate
	if p.catalog, err = registry.NewCatalog(p.objects, p.kinds.All()...); err != nil {
		return err
	}
	index.Serve(p.catalog.APIs())
	return s.encryption.Check(p.catalog.APIs())
}

// bootstrap adds what a new or older store lacks.
func (s *Server) bootstrap(ctx context.Context) error {
	p := &s.parts
	if err := p.kinds.Workspaces.Bootstrap(ctx); err != nil {
		return fmt.Errorf("making the root workspace: %w", err)
	}
	p.pins.Adopt(ctx)
	return nil
}

// assembleHandler puts admission around the kinds' stock handlers, and the request's path in front of them.
func (s *Server) assembleHandler(context.Context) error {
	p := &s.parts
	models, err := openapi.Models(s.directory.Builtin())
	if err != nil {
		return err
	}
	structure, err := managedfields.NewTypeConverter(models, false)
	if err != nil {
		return err
	}
	// Every compiled schema keeps its own copy of these, so they are as few as can be.
	customModels, err := openapi.Models(apiset.New())
	if err != nil {
		return err
	}
	webhooks := egress.NewWebhooks(s.store, p.dialer, s.metrics)
	rules := admission.NewRules(admission.Sources{
		Store: s.store, Directory: s.directory, Webhooks: webhooks, RBAC: p.kinds.Authorizer, Options: s.options.Admission,
		Catalog: p.catalog, Structure: structure, MetaModels: customModels,
	})
	chain := admission.Chain{Shared: p.objects, Rules: rules}
	p.kinds.Workspaces.Admit, p.kinds.Exports.Convert = chain.AdmitWorkspace, rules.ToStorageVersion
	checks := registry.Checks{Admission: chain, Authorizer: authorizer.AuthorizerFunc(handler.AuthorizeCreate)}
	c := handler.Config{
		Options: s.options, Version: versionInfo(), Store: s.store, Directory: s.directory, Authorizer: p.kinds.Authorizer,
		RotateToken: s.rotateAdminToken, Users: s.users, Accounts: p.kinds.Issuer, Tokens: p.tokens, Audit: s.audit, Tracing: s.tracing, Metrics: s.metrics, Admission: chain,
		Custom: customresource.New(p.objects, webhooks, customModels, checks), Services: proxy.NewServices(s.store, p.dialer), Mounts: p.mounts,
		Actions: action.New(s.store, s.directory, p.dialer),
	}
	c.Options.ExternalURL, c.Services.Allow, c.Actions.Allow = s.externalURL(), s.options.Proxy, s.options.Proxy
	s.onClose(c.Services.Close)
	if embedded, ok := s.backend.(*etcd.Embedded); ok {
		c.Snapshot = embedded.Snapshot
	}
	for name, cache := range map[string]telemetry.Cache{"schemas": c.Custom, "policies": c.Authorizer} {
		telemetry.RegisterCache(s.metrics, name, cache)
	}
	if c.Builtin, err = p.catalog.Handlers(structure, checks); err != nil {
		return err
	}
	s.handler, err = handler.New(c)
	return err
}

// startControllers runs them until the server closes: among replicas, only while this one leads.
func (s *Server) startControllers(context.Context) error {
	p := &s.parts
	cleaner := cleanup.New(s.store, s.directory, s.handler)
	all := slices.Concat(p.catalog.Controllers(), p.mounts.Controllers(), cleaner.Controllers(), p.pins.Controllers())
	runner := controller.NewRunner(s.store, s.directory.Logger, s.metrics)
	runner.OnlyStatus = s.directory.OnlyStatus
	runner.CaughtUp = func() { // these are most of what an idle workspace takes, and the directory has what requests need of them
		for _, collection := range []storage.Collection{storage.Workspaces.Collection, storage.LogicalClusters.Collection, storage.Namespaces.Collection, storage.ClusterRoleBindings.Collection} {
			s.store.Forget(collection)
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.store.Lead(ctx, func(term context.Context) { runner.Run(term, all...) }) })
	s.onClose(func() { stop(); running.Wait() })
	return nil
}
