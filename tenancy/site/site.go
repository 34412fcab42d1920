// Package site defines what an address leads to. A workspace and a virtual
// workspace are both a [Site], so one gate, one set of handlers and one storage
// serve both, and a view never forwards through a privileged client.
//
// It is not for use outside warren.
package site

import (
	"context"

	"github.com/kcp-dev/logicalcluster/v3"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apiset"
	"github.com/warren-gateway/warren/tenancy/scoped"
	"github.com/warren-gateway/warren/tenancy/status"
)

// Site is one workspace or view, as it was when a request arrived.
type Site interface {
	// Cluster is the workspace that requests act in, the wildcard, or empty if there is none.
	Cluster() logicalcluster.Name
	APIs() *apiset.Set
	// Admits reports whether a caller may learn that the Site exists and what it serves.
	Admits(ctx context.Context, caller user.Info) bool
	// Unusable says why the Site serves nothing but its discovery and OpenAPI, if that is so.
	Unusable() error
	// Open returns a resource and the scope of a verb on it, or an error that says why it is not served.
	Open(resource schema.GroupVersionResource, verb string) (*apiset.Resource, scoped.Scope, error)
	// Authorize decides one request of an admitted caller. Resources are named as they are stored.
	Authorize(ctx context.Context, request authorizer.Attributes) error
}

// Lender is a Site whose callers act with rights that are not their own.
type Lender interface {
	// Lends returns the rights in one namespace, or cluster-wide if that is empty.
	Lends(namespace string) []rbacv1.PolicyRule
}

// Finder returns the Site at an address, or nil.
type Finder func(tenancy.Address) Site

// Closed is the refusal for a Site that is missing or does not admit the caller.
// It is the same for both, so that a stranger cannot tell them apart.
func Closed(address tenancy.Address, caller user.Info) error {
	place := "workspace " + status.Quote(address.Workspace.String())
	if address.Service != tenancy.WorkspaceService {
		kind := "WorkspaceType"
		if address.Service == tenancy.ExportService {
			kind = "APIExport"
		}
		place = kind + " " + status.Quote(address.Name) + " in workspace " + status.Quote(address.Owner.String())
	}
	return status.Forbidden("%s does not exist, or user %s has no access to it", place, status.Quote(caller.GetName()))
}

type siteKey struct{}

// With records the Site of a request, which may be nil, and with it the request's workspace.
func With(ctx context.Context, site Site) context.Context {
	if site == nil {
		return ctx
	}
	return tenancy.WithCluster(context.WithValue(ctx, siteKey{}, site), site.Cluster())
}

// From returns the Site of a request, or nil.
func From(ctx context.Context) Site {
	site, _ := ctx.Value(siteKey{}).(Site)
	return site
}
