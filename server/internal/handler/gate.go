package handler

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/destination"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// requireVerdict keeps a 401 from a client whose credentials may well be good.
func requireVerdict(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	return passUnless(authz.Undecided(r.Context()), w, r, next)
}

// requireOpenHome stops the service accounts of a closed tree, and the users of its issuers, on every route, and ends what they have open.
func (h *Handler) requireOpenHome(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	if caller, _ := request.UserFrom(r.Context()); authz.Origin(caller) != "" {
		if refusal := h.Authorizer.CheckHome(caller); refusal != nil {
			return authz.Decided(r.Context(), refusal, nil)
		}
		authz.OnRecheck(r.Context(), func() error { return h.Authorizer.CheckHome(caller) })
	}
	next.ServeHTTP(w, r)
	return nil
}

func (h *Handler) requireService(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	if h.finders[tenancy.AddressFrom(r.Context()).Service] == nil {
		return status.Unsupported("nothing is served at %s; workspaces are below /clusters/, as in /clusters/root/, exports below /services/apiexport/, "+
			"and the server itself has /livez, /readyz, /version and /metrics", status.Quote(r.URL.Path))
	}
	next.ServeHTTP(w, r)
	return nil
}

func requireAccess(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	if refusal := enter(r.Context(), destination.From(r.Context())); refusal != nil {
		return decided(r.Context(), refusal, nil)
	}
	next.ServeHTTP(w, r)
	return nil
}

// serveDocuments answers the requests that are not for a resource.
func (h *Handler) serveDocuments(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	ctx := r.Context()
	if info, _ := request.RequestInfoFrom(ctx); info.IsResourceRequest {
		next.ServeHTTP(w, r)
		return nil
	}
	at := destination.From(ctx)
	attributes := destination.Asked(ctx)
	if err := decided(ctx, at.Authorize(ctx, attributes), nil); err != nil {
		return err
	}
	if own := cmp.Or(h.probes[attributes.GetPath()], h.issuerDocuments[attributes.GetPath()]); own != nil { // clients ask below their server's URL
		return readOnly(w, r, own)
	}
	if err := at.Unusable(); err != nil {
		warning.AddWarning(ctx, "", err.Error())
	}
	storage.Unpin(ctx)
	h.documents.Serve(w, r, at.APIs())
	return nil
}

type resourceKey struct{}

func withResource(ctx context.Context, resource *apiset.Resource, subset objectstore.Subset) context.Context {
	return context.WithValue(objectstore.WithSubset(ctx, subset), resourceKey{}, resource)
}

func resourceFrom(ctx context.Context) *apiset.Resource {
	return ctx.Value(resourceKey{}).(*apiset.Resource)
}

// authorize passes on a request that is offered and allowed, with its resource and its subset of the objects.
func (h *Handler) authorize(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	ctx := r.Context()
	info, _ := request.RequestInfoFrom(ctx)
	at := destination.From(ctx)
	resource, subset, err := decide(ctx, at, r.Method, info)
	if err := decided(ctx, err, resource); err != nil {
		return err
	}
	if info.Verb != "get" && info.Verb != "list" || isLongRunning(r, info) {
		storage.Unpin(ctx) // a write is admitted and made by the latest state, and a watch goes on
	}
	if info.Verb == "watch" {
		subset.Causes = append(h.closers(ctx), subset.Causes...)
		ctx = objectstore.WithRecheck(ctx, h.recheck(ctx, info, resource, subset))
	}
	if info.Resource != resource.Resource { // the URL added an identity to it
		plain := *info
		plain.Resource = resource.Resource
		ctx = request.WithRequestInfo(ctx, &plain)
	}
	next.ServeHTTP(w, r.WithContext(withResource(ctx, resource, subset)))
	return nil
}

func enter(ctx context.Context, at destination.Interface) error {
	caller, _ := request.UserFrom(ctx)
	if at != nil {
		if enters, err := at.CanAccess(ctx, caller); enters || err != nil {
			return err
		}
	}
	return destination.Closed(tenancy.AddressFrom(ctx), caller)
}

// decide finds the resource that a request is for, and checks that it is offered and allowed.
func decide(ctx context.Context, at destination.Interface, method string, info *request.RequestInfo) (*apiset.Resource, objectstore.Subset, error) {
	if err := at.Unusable(); err != nil {
		return nil, objectstore.Subset{}, err
	}
	resource, subset, err := at.Open(schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}, info.Verb)
	if err != nil {
		return nil, subset, err
	}
	if err := checkRoute(resource, method, info, at.Cluster() == tenancy.Wildcard); err != nil {
		return nil, subset, err
	}
	return resource, subset, at.Authorize(ctx, asStored{destination.Asked(ctx), resource})
}

// closers returns the keys whose change can suspend, delete or move a watch's workspace, its provider's or its caller's.
func (h *Handler) closers(ctx context.Context) (keys []string) {
	caller, _ := request.UserFrom(ctx)
	ids := []logicalcluster.Name{tenancy.ClusterFrom(ctx), authz.Origin(caller)}
	if owner := h.Directory.Resolve(tenancy.AddressFrom(ctx).Owner); owner != nil {
		ids = append(ids, owner.ID)
	}
	for _, id := range slices.Compact(ids) {
		for _, cluster := range h.Directory.Lineage(id).BelowRoot() {
			keys = append(keys, storage.LogicalClusters.Key(cluster.ID, "", corev1alpha1.LogicalClusterName))
		}
	}
	return keys
}

// recheck lets a watch go on for as long as the same request would be served in the same way.
func (h *Handler) recheck(ctx context.Context, info *request.RequestInfo, resource *apiset.Resource, before objectstore.Subset) func() error {
	var passedVersion int
	var passedAt time.Time
	service := tenancy.AddressFrom(ctx).Service
	byDirectory := service == tenancy.WorkspaceService || service == tenancy.ExportService
	return func() error {
		if err := authz.Recheck(ctx); err != nil {
			return err
		}
		version := h.Directory.Version()
		if byDirectory && version == passedVersion && time.Since(passedAt) < time.Second { // after which a webhook may have changed its mind
			return nil
		}
		at := h.find(ctx, tenancy.AddressFrom(ctx))
		if err := enter(ctx, at); err != nil {
			return err
		}
		current, subset, err := decide(ctx, at, http.MethodGet, info)
		if err != nil {
			return err
		}
		if at.Cluster() != tenancy.ClusterFrom(ctx) || subset.Collection != before.Collection || subset.Since != before.Since ||
			resource.Definition != nil && resource.Definition.Hash != current.Definition.Hash {
			return apierrors.NewResourceExpired("the workspace, the resource's schema or its catalogue has been replaced; list again")
		}
		passedVersion, passedAt = version, time.Now()
		return nil
	}
}

// asStored names a resource as it is stored, so that an equivalent group or version bypasses no rule.
type asStored struct {
	authorizer.Attributes
	resource *apiset.Resource
}

func (a asStored) GetAPIGroup() string { return tenancy.RuleGroup(a.resource.Group) }

func (a asStored) GetResource() string { return a.resource.Resource }

// AuthorizeCreate is what a stock handler asks when an update turns out to be a create.
func AuthorizeCreate(ctx context.Context, attributes authorizer.Attributes) (authorizer.Decision, string, error) {
	at := destination.From(ctx)
	resource := at.APIs().Find(schema.GroupVersionResource{Group: attributes.GetAPIGroup(), Version: attributes.GetAPIVersion(), Resource: attributes.GetResource()})
	if resource == nil || !slices.Contains(resource.Verbs, attributes.GetVerb()) {
		return authorizer.DecisionDeny, "that verb is not offered here", nil
	}
	if err := at.Authorize(ctx, asStored{attributes, resource}); apierrors.IsForbidden(err) {
		// The library words the refusal, and wants only its reason.
		return authorizer.DecisionDeny, strings.TrimLeft(strings.TrimPrefix(err.Error(), authz.Refuse(asStored{attributes, resource}, "").Error()), ": "), nil
	} else if err != nil {
		return authorizer.DecisionDeny, "", err
	}
	return authorizer.DecisionAllow, "", nil
}
