// Package authz decides what a caller may do in a workspace.
//
// A workspace's RBAC objects are compiled on first use into an index by
// subject, cached under a version that every write to them raises. So a
// decision reads no other tenant's objects, and a revoked grant is gone when
// the write that revoked it returns. Only a binding that is marked is inherited.
//
// If a decision needs a value that cannot be had just now, the answer is an
// error for [storage.IsUnavailable], and neither yes nor no.
//
// It is not for use outside warren.
package authz

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/lru"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

const (
	policyCacheBytes = 64 << 20
	// bindingPrefix goes before a consumer's names when a provider's RBAC judges them.
	bindingPrefix = "apis.kcp.io:binding:"
)

// Authorizer is the RBAC of all workspaces.
type Authorizer struct {
	// ProvidersHold makes nothing count as [Authorizer.Leaving]. It must be set before the first request.
	ProvidersHold bool
	// InheritAccess, likewise, lets marked ClusterRoleBindings hold in descendants.
	InheritAccess bool
	// Webhook, likewise, is asked about what RBAC does not allow. It may be nil.
	Webhook *Webhook

	directory *directory.Directory
	policies  *lru.Cache[policy]
}

// New returns the Authorizer of one server.
func New(index *directory.Directory) *Authorizer {
	return &Authorizer{directory: index, policies: lru.New[policy](policyCacheBytes)}
}

// At returns the Authorizer that decides by a source's snapshots.
func (a *Authorizer) At(source storage.Source) *Authorizer {
	pinned := *a
	pinned.directory = a.directory.At(source)
	return &pinned
}

// WithoutWebhook returns the Authorizer for those who ask many questions at once.
func (a *Authorizer) WithoutWebhook() *Authorizer {
	plain := *a
	plain.Webhook = nil
	return &plain
}

// Usage is that of the compiled policies.
func (a *Authorizer) Usage() lru.Usage { return a.policies.Usage() }

// policyOf returns a workspace's grants. One that is missing grants nothing.
func (a *Authorizer) policyOf(id logicalcluster.Name) (policy, error) {
	snapshot := a.directory.Snapshot()
	cluster := a.directory.At(snapshot).Cluster(id)
	if cluster == nil {
		return nil, nil
	}
	compiled, err := a.policies.Get(id.String()+"/"+strconv.Itoa(cluster.PolicyVersion), func() (policy, int, error) { return compile(snapshot, id) })
	if errors.Is(err, storage.ErrReplaced) { // whose 410 would speak of the client's resource version
		return nil, apierrors.NewServiceUnavailable("roles or bindings were replaced while they were read; try again")
	}
	return compiled, err
}

// Allows reports whether a workspace's RBAC, or else the webhook, allows a request. It does not ask
// whether the caller may enter, which using a type or binding an export does not need. A webhook that
// fails counts as a no, because an error would tell a stranger that the workspace exists.
func (a *Authorizer) Allows(cluster logicalcluster.Name, request authorizer.Attributes) (bool, error) {
	if allowed, err := a.rbacAllows(cluster, request); allowed || err != nil {
		return allowed, err
	}
	return a.askWebhook(cluster, request).allowed, nil
}

func (a *Authorizer) rbacAllows(cluster logicalcluster.Name, request authorizer.Attributes) (bool, error) {
	if IsServerAdmin(request.GetUser()) {
		return true, nil
	}
	for from, err := range a.sources(cluster, request.GetUser()) {
		if err != nil || from.policy.allows(from.who, request) {
			return err == nil, err
		}
	}
	return false, nil
}

// May is [Authorizer.Allows] for a [Question].
func (a *Authorizer) May(cluster logicalcluster.Name, caller user.Info, verb string, resource schema.GroupResource, name string) (bool, error) {
	return a.Allows(cluster, Question(caller, verb, resource, name))
}

// Question is the request for a verb on one cluster-scoped object. The resource may have a subresource after a slash.
func Question(caller user.Info, verb string, resource schema.GroupResource, name string) authorizer.AttributesRecord {
	request := authorizer.AttributesRecord{User: caller, Verb: verb, APIGroup: resource.Group, Name: name, ResourceRequest: true}
	request.Resource, request.Subresource, _ = strings.Cut(resource.Resource, "/")
	return request
}

// CheckBind refuses a reference, from the request's workspace, to an export
// that its caller may not bind. A missing export elsewhere gets the same answer.
// It returns the workspace that it judged, which only for a server admin may be none.
func (a *Authorizer) CheckBind(ctx context.Context, exportPath, name string) (logicalcluster.Name, error) {
	caller, _ := request.UserFrom(ctx)
	here := tenancy.ClusterFrom(ctx)
	provider := a.directory.ResolveFrom(here, exportPath)
	switch {
	case provider == nil && IsServerAdmin(caller):
		return "", nil
	case provider != nil && provider.StandsIn(name):
		return provider.ID, nil
	case provider != nil && (IsServerAdmin(caller) || provider.ID == here || provider.Export(name) != nil):
		if may, err := a.MayBind(tenancy.ExportID{Cluster: provider.ID, Name: name}, caller); err != nil {
			return "", err
		} else if may {
			return provider.ID, nil
		}
	}
	return "", status.Forbidden("APIExport %q in workspace %q does not exist, or user %q lacks the verb bind on it", name, cmp.Or(exportPath, here.String()), caller.GetName())
}

// CanAccess reports whether a caller may enter a workspace, which may be nil. If only a suspension keeps them out, the error says so.
func (a *Authorizer) CanAccess(cluster *directory.Cluster, caller user.Info) (bool, error) {
	return a.CanEnterFor(cluster, entering(caller))
}

// entering is the request whose grant lets a caller into a workspace.
func entering(caller user.Info) authorizer.Attributes {
	return authorizer.AttributesRecord{User: caller, Verb: "access", Path: "/"}
}

// CanEnterFor is [Authorizer.CanAccess] for one request. As in kcp, a webhook that allows it need not allow entry as well.
func (a *Authorizer) CanEnterFor(cluster *directory.Cluster, request authorizer.Attributes) (bool, error) {
	caller := request.GetUser()
	if err := a.CheckHome(caller); err != nil || cluster == nil {
		return false, err
	}
	lineage := a.directory.Lineage(cluster.ID)
	if lineage.Retained() || IsServerAdmin(caller) {
		return !lineage.Retained(), nil
	}
	if member, err := a.isMember(cluster, request); !member || lineage.Broken() {
		return false, err
	}
	err := Suspension(lineage)
	return err == nil, err
}

func (a *Authorizer) isMember(cluster *directory.Cluster, request authorizer.Attributes) (bool, error) {
	caller := request.GetUser()
	switch {
	case IsServerAdmin(caller), Home(caller) == cluster.ID:
		return true, nil
	case !hasRequiredGroups(cluster, caller):
		return false, nil
	}
	if allowed, err := a.rbacAllows(cluster.ID, entering(caller)); allowed || err != nil {
		return allowed, err
	}
	return a.askForEntry(cluster.ID, request).allowed, nil
}

// hasRequiredGroups does not take the word of a tenant's issuer, as it is a server admin who requires them.
func hasRequiredGroups(cluster *directory.Cluster, caller user.Info) bool {
	switch {
	case cluster.RequiredGroups == "":
		return true
	case IssuerOf(caller) != "":
		return issuedIdentity(caller, false).inGroups(cluster.RequiredGroups)
	}
	return identityIn(cluster.ID, caller).inGroups(cluster.RequiredGroups)
}

// Authorize decides a request of a caller with access: by the workspace's RBAC or the webhook,
// and for a bound resource by its provider's maximal permission policy too.
func (a *Authorizer) Authorize(cluster *directory.Cluster, request authorizer.Attributes) error {
	allowed, err := a.rbacAllows(cluster.ID, request)
	if err != nil {
		return err
	}
	if !allowed {
		if said := a.askWebhook(cluster.ID, request); said.failed {
			return apierrors.NewServiceUnavailable("RBAC does not allow this, and the server's authorization webhook does not answer")
		} else if !said.allowed {
			return Refuse(request, said.reason)
		}
	}
	return a.WithinMaximumOrLeaving(cluster, request)
}

// WithinProvidersMaximum is [Authorizer.WithinMaximum] for whichever export a workspace has the resource from.
func (a *Authorizer) WithinProvidersMaximum(cluster *directory.Cluster, request authorizer.Attributes) error {
	if source, _ := cluster.Source(resourceOf(request)); source.Binding != nil {
		return a.WithinMaximum(a.directory.Export(source.Binding.Export), request)
	}
	return nil
}

// WithinMaximum applies an export's maximal permission policy to a request for
// one of its resources. An export that is gone, and so nil, limits nothing.
func (a *Authorizer) WithinMaximum(export *directory.Export, request authorizer.Attributes) error {
	if export == nil || export.Object.Spec.MaximalPermissionPolicy == nil || IsServerAdmin(request.GetUser()) {
		return nil
	}
	for from, err := range a.sources(export.ID.Cluster, request.GetUser()) {
		if err != nil || from.policy.allows(from.who.prefixed(bindingPrefix), request) {
			return err
		}
	}
	return Refuse(request, fmt.Sprintf("the maximal permission policy of APIExport %q does not allow it", export.ID.Name))
}

// Rules returns what a caller may do in a namespace, or cluster-wide if that is empty.
func (a *Authorizer) Rules(cluster logicalcluster.Name, caller user.Info, namespace string) ([]rbacv1.PolicyRule, error) {
	if IsServerAdmin(caller) {
		return Everything, nil
	}
	var all []rbacv1.PolicyRule
	for from, err := range a.sources(cluster, caller) {
		if err != nil {
			return nil, err
		}
		for _, rules := range from.policy.rules(from.who, namespace) {
			all = append(all, rules...)
		}
	}
	return all, nil
}

func resourceOf(request authorizer.Attributes) schema.GroupResource {
	return schema.GroupResource{Group: request.GetAPIGroup(), Resource: request.GetResource()}
}

// Refuse is the 403 for a request, in the form that clients know from Kubernetes. why may be empty.
func Refuse(request authorizer.Attributes, why string) error {
	what := fmt.Sprintf("resource %q in API group %q", path.Join(request.GetResource(), request.GetSubresource()), request.GetAPIGroup())
	switch {
	case !request.IsResourceRequest():
		what = fmt.Sprintf("path %q", request.GetPath())
	case request.GetNamespace() == "":
		what += " at the cluster scope"
	default:
		what += fmt.Sprintf(" in the namespace %q", request.GetNamespace())
	}
	if why != "" {
		what += ": " + why
	}
	return apierrors.NewForbidden(resourceOf(request), request.GetName(), fmt.Errorf("User %q cannot %s %s", request.GetUser().GetName(), request.GetVerb(), what)) //nolint:staticcheck // clients match the capital
}
