// Package destination defines what an address leads to. A workspace and a virtual
// workspace are both an [Interface], so one gate, one set of handlers and one storage
// serve both, and a virtual workspace never forwards through a privileged client.
//
// It is not for use outside warren.
package destination

import (
	"context"

	"github.com/kcp-dev/logicalcluster/v3"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Interface is one workspace, virtual workspace or mount, as it was when a request arrived.
type Interface interface {
	// Cluster is the workspace that requests act in, the wildcard, or empty if there is none.
	Cluster() logicalcluster.Name
	APIs() *apiset.Set
	// CanAccess reports whether a caller may learn that the destination exists and what it serves.
	CanAccess(ctx context.Context, caller user.Info) (bool, error)
	// Unusable says why the destination serves nothing but its discovery and OpenAPI, if that is so.
	Unusable() error
	// Open returns a resource and the subset of its objects that a verb acts on, or an error that says why it is not served.
	Open(resource schema.GroupVersionResource, verb string) (*apiset.Resource, objectstore.Subset, error)
	// Authorize decides one request of a caller with access. Resources are named as they are stored.
	Authorize(ctx context.Context, request authorizer.Attributes) error
}

// Lender is a destination whose callers act with rights that are not their own.
type Lender interface {
	// Lends returns the rights in one namespace, or cluster-wide if that is empty.
	Lends(namespace string) ([]rbacv1.PolicyRule, error)
}

// Explainer is a destination that can tell the audit log how it has decided.
type Explainer interface {
	// Why names the grant that has allowed a request.
	Why(request authorizer.Attributes) string
	// WhyNot names the step that has refused one. It is empty if the refusal says all.
	WhyNot(request authorizer.Attributes) string
}

// Asked returns what the caller of a request that has been authenticated asks for.
func Asked(ctx context.Context) authorizer.Attributes {
	info, _ := request.RequestInfoFrom(ctx)
	caller, _ := request.UserFrom(ctx)
	return &asked{ctx: ctx, AttributesRecord: authorizer.AttributesRecord{
		User: caller, Verb: info.Verb, ResourceRequest: info.IsResourceRequest, Path: info.Path, APIGroup: tenancy.RuleGroup(info.APIGroup), APIVersion: info.APIVersion,
		Resource: info.Resource, Subresource: info.Subresource, Namespace: info.Namespace, Name: info.Name,
	}}
}

// asked parses the selectors only for a webhook. A watch is authorized again at every change.
type asked struct {
	authorizer.AttributesRecord
	ctx context.Context
}

func (a *asked) GetFieldSelector() (fields.Requirements, error) {
	whole, _ := filters.GetAuthorizerAttributes(a.ctx) // it fails only without the request's info
	return whole.GetFieldSelector()
}

func (a *asked) GetLabelSelector() (labels.Requirements, error) {
	whole, _ := filters.GetAuthorizerAttributes(a.ctx)
	return whole.GetLabelSelector()
}

// AsRuled names a request's API group as the rules of RBAC do.
type AsRuled struct{ authorizer.Attributes }

// GetAPIGroup gives one name to groups that are equivalent.
func (a AsRuled) GetAPIGroup() string { return tenancy.RuleGroup(a.Attributes.GetAPIGroup()) }

// Finder returns the destination at an address, which goes on reading from the source.
// It returns nil if there is none, and [Unknown] if a read that would tell has failed.
type Finder func(storage.Source, tenancy.Address) Interface

// Unknown stands for a destination that could not be looked up. It answers every caller with the cause.
func Unknown(cause error) Interface { return unknown{cause} }

type unknown struct{ cause error }

func (unknown) Cluster() logicalcluster.Name { return "" }

func (unknown) APIs() *apiset.Set { return nil }

func (u unknown) CanAccess(context.Context, user.Info) (bool, error) { return false, u.cause }

func (u unknown) Unusable() error { return u.cause }

func (u unknown) Open(schema.GroupVersionResource, string) (*apiset.Resource, objectstore.Subset, error) {
	return nil, objectstore.Subset{}, u.cause
}

func (u unknown) Authorize(context.Context, authorizer.Attributes) error { return u.cause }

// Closed is the refusal for a destination that is missing or is closed to the caller.
// It is the same for both, so that a stranger cannot tell them apart.
func Closed(address tenancy.Address, caller user.Info) error {
	place := "workspace " + status.Quote(address.Workspace.String())
	if address.Service == tenancy.SchemaService {
		place = "workspace " + status.Quote(address.Owner.String())
	} else if address.Service != tenancy.WorkspaceService {
		kind := "WorkspaceType"
		if address.Service == tenancy.ExportService {
			kind = "APIExport"
		}
		place = kind + " " + status.Quote(address.Name) + " in workspace " + status.Quote(address.Owner.String())
	}
	return status.Forbidden("%s does not exist, or user %s has no access to it", place, status.Quote(caller.GetName()))
}

type contextKey struct{}

// With records the destination of a request, which may be nil, and with it the request's workspace.
func With(ctx context.Context, at Interface) context.Context {
	if at == nil {
		return ctx
	}
	return tenancy.WithCluster(context.WithValue(ctx, contextKey{}, at), at.Cluster())
}

// From returns the destination of a request, or nil.
func From(ctx context.Context) Interface {
	at, _ := ctx.Value(contextKey{}).(Interface)
	return at
}
