package api

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"

	"github.com/warren-gateway/warren/openapi"
	"github.com/warren-gateway/warren/server/internal/access"
	"github.com/warren-gateway/warren/server/internal/custom"
	"github.com/warren-gateway/warren/server/internal/mount"
	"github.com/warren-gateway/warren/server/internal/proxy"
	"github.com/warren-gateway/warren/server/internal/serviceaccount"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apiset"
	"github.com/warren-gateway/warren/tenancy/directory"
	"github.com/warren-gateway/warren/tenancy/quota"
	"github.com/warren-gateway/warren/tenancy/registry"
	"github.com/warren-gateway/warren/tenancy/scoped"
	"github.com/warren-gateway/warren/tenancy/site"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/store"
)

// gate stands in front of every tenant route, and is closed unless the Site opens it.
type gate struct {
	directory *directory.Directory
	rights    *access.Rights
	quotas    *quota.Manager
	limits    *limits
	finders   map[tenancy.Service]site.Finder
	builtin   map[registry.Route]http.Handler
	custom    *custom.Handlers
	documents *openapi.Documents
	services  *proxy.Services
	probes    map[string]http.Handler
}

func (g *gate) find(address tenancy.Address) site.Site {
	if find := g.finders[address.Service]; find != nil {
		return find(address)
	}
	return nil
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := g.serve(w, r); err != nil {
		status.Write(w, r, err)
	}
}

func (g *gate) serve(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	if address := tenancy.AddressFrom(ctx); g.finders[address.Service] == nil {
		return status.Unsupported("nothing is served at %s; workspaces are below /clusters/, as in /clusters/root/, exports below /services/apiexport/, "+
			"and the server itself has /livez, /readyz, /version and /metrics", status.Quote(r.URL.Path))
	}
	at := site.From(ctx)
	if err := enter(ctx, at); err != nil {
		return err
	}
	info, _ := request.RequestInfoFrom(ctx)
	return g.limits.admit(r, info, func(r *http.Request) error { return g.dispatch(w, r, at, info) })
}

// dispatch hands the request of an admitted caller to what serves it, if that is allowed.
func (g *gate) dispatch(w http.ResponseWriter, r *http.Request, at site.Site, info *request.RequestInfo) error {
	ctx := r.Context()
	if mounted, ok := at.(*mount.Site); ok {
		return g.forward(w, r, mounted.Serve)
	}
	if !info.IsResourceRequest {
		return g.serveDocument(w, r, at)
	}

	resource, scope, err := decide(ctx, at, r.Method, info)
	if err != nil {
		return err
	}
	if tenancy.IsProxy(info) {
		return g.forward(w, r, g.services.Serve)
	}
	if err := g.limits.checkSelectors(r); err != nil {
		return err
	}
	handler := g.builtin[registry.Route{GroupVersionResource: resource.GroupVersionResource, Subresource: info.Subresource}]
	if resource.Definition != nil {
		if handler, err = g.custom.For(resource.Definition); err != nil {
			return err
		}
		handler = g.custom.WithWayOut(ctx, handler, g.directory, g.rights.Authorizer)
	}
	scope.GuardCreate, scope.StandIn = g.guardCreate, g.directory.StandIn
	if info.Subresource != "" { // such as a token, which uses up no quota
		scope.GuardCreate = g.directory.GuardCreate
	}
	if info.Verb == "watch" {
		scope.Recheck = g.recheck(ctx, info, resource, scope.Collection)
		scope.Causes = append(scope.Causes, store.LogicalClusters.Key(at.Cluster(), "", corev1alpha1.LogicalClusterName))
	}
	ctx = scoped.WithScope(ctx, scope)
	if info.Resource != resource.Resource { // the URL added an identity to it
		plain := *info
		plain.Resource = resource.Resource
		ctx = request.WithRequestInfo(ctx, &plain)
	}
	r = r.WithContext(ctx)
	var release func()
	r.Body, release = g.limits.countingBody(r)
	defer release()
	handler.ServeHTTP(w, r)
	return nil
}

func (g *gate) serveDocument(w http.ResponseWriter, r *http.Request, at site.Site) error {
	attributes, err := filters.GetAuthorizerAttributes(r.Context())
	if err != nil {
		return err
	}
	if err := at.Authorize(r.Context(), attributes); err != nil {
		return err
	}
	if probe := g.probes[attributes.GetPath()]; probe != nil { // clients ask below their server's URL
		readOnly(probe).ServeHTTP(w, r)
		return nil
	}
	if err := at.Unusable(); err != nil {
		warning.AddWarning(r.Context(), "", err.Error())
	}
	g.documents.Serve(w, r, at.APIs())
	return nil
}

func (g *gate) guardCreate(txn *store.Txn, place store.Place) error {
	if err := cmp.Or(g.directory.GuardCreate(txn, place), g.limits.guardCreate(place)); err != nil {
		return err
	}
	return g.quotas.GuardCreate(txn, place)
}

func enter(ctx context.Context, at site.Site) error {
	if caller, _ := request.UserFrom(ctx); at == nil || !at.Admits(ctx, caller) {
		return site.Closed(tenancy.AddressFrom(ctx), caller)
	}
	return nil
}

// decide finds the resource that a request is for, and checks that it is offered and allowed.
func decide(ctx context.Context, at site.Site, method string, info *request.RequestInfo) (*apiset.Resource, scoped.Scope, error) {
	if err := at.Unusable(); err != nil {
		return nil, scoped.Scope{}, err
	}
	resource, scope, err := at.Open(schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}, info.Verb)
	if err != nil {
		return nil, scope, err
	}
	if resource.Definition == nil {
		scope.Collection = store.Builtin(resource.Stored)
	}
	if err := checkRoute(resource, method, info, at.Cluster() == tenancy.Wildcard); err != nil {
		return nil, scope, err
	}
	attributes, err := filters.GetAuthorizerAttributes(ctx)
	if err != nil {
		return nil, scope, err
	}
	return resource, scope, at.Authorize(ctx, asStored{attributes, resource})
}

// recheck lets a watch go on for as long as the same request would be served in the same way.
func (g *gate) recheck(ctx context.Context, info *request.RequestInfo, resource *apiset.Resource, collection store.Collection) func() error {
	return func() error {
		if err := cmp.Or(serviceaccount.Recheck(ctx), g.rights.StillImpersonating(ctx)); err != nil {
			return err
		}
		at := g.find(tenancy.AddressFrom(ctx))
		if err := enter(ctx, at); err != nil {
			return err
		}
		current, scope, err := decide(ctx, at, http.MethodGet, info)
		if err != nil {
			return err
		}
		if at.Cluster() != tenancy.ClusterFrom(ctx) || scope.Collection != collection ||
			resource.Definition != nil && resource.Definition.Hash != current.Definition.Hash {
			return apierrors.NewResourceExpired("the workspace or the resource's schema has been replaced; list again")
		}
		return nil
	}
}

// asStored names a resource as it is stored, so that another spelling of it bypasses no rule.
type asStored struct {
	authorizer.Attributes
	resource *apiset.Resource
}

func (a asStored) GetAPIGroup() string { return tenancy.RuleGroup(a.resource.Group) }

func (a asStored) GetResource() string { return a.resource.Resource }

// authorizeAtSite is what a stock handler asks when an update turns out to be a create.
func authorizeAtSite(ctx context.Context, attributes authorizer.Attributes) (authorizer.Decision, string, error) {
	at := site.From(ctx)
	resource := at.APIs().Find(schema.GroupVersionResource{Group: attributes.GetAPIGroup(), Version: attributes.GetAPIVersion(), Resource: attributes.GetResource()})
	if resource == nil || !slices.Contains(resource.Verbs, attributes.GetVerb()) {
		return authorizer.DecisionDeny, "that verb is not offered here", nil
	}
	if refusal := at.Authorize(ctx, asStored{attributes, resource}); refusal != nil {
		return authorizer.DecisionDeny, refusal.Error(), nil //nolint:nilerr // a refusal is an answer, not a failure
	}
	return authorizer.DecisionAllow, "", nil
}
