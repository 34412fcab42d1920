// Package kinds has the one list of every kind that warren serves, and Kubernetes' own
// kinds, each in a file or package of its name. Their rules live in k8s.io/kubernetes,
// which cannot be imported, so they are stated again here.
package kinds

import (
	"k8s.io/apiserver/pkg/authentication/authenticator"

	"github.com/warren-gateway/warren/server/internal/kinds/admissionregistration"
	"github.com/warren-gateway/warren/server/internal/kinds/quota"
	"github.com/warren-gateway/warren/server/internal/kinds/serviceaccount"
	"github.com/warren-gateway/warren/server/internal/kinds/workspaceoidc"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/export"
	"github.com/warren-gateway/warren/tenancy/controlplane/tree"
	"github.com/warren-gateway/warren/tenancy/controlplane/workspace"
	"github.com/warren-gateway/warren/tenancy/storage"
)

//go:generate go run ./generate

// Server is what kinds draw on. Describing a kind uses none of it; serving one does.
type Server struct {
	Store      *storage.Store
	Directory  *directory.Directory
	Authorizer *authz.Authorizer
	Workspaces *workspace.Manager
	Trees      *tree.Manager
	Exports    *export.Manager
	Quotas     *quota.Manager
	Issuer     *serviceaccount.Issuer
	Issuers    *workspaceoidc.Issuers
	// Tokens knows every kind of bearer token.
	Tokens authenticator.Token
	// NamespaceDefaults gives each namespace an account, and the server's CA.
	NamespaceDefaults bool
}

// All returns every built-in kind. A subresource comes after its resource.
func (s Server) All() []registry.API {
	return []registry.API{
		// The core group.
		s.namespaces(),
		configMaps(),
		events(),
		s.secrets(),
		s.services(),
		s.Quotas.ResourceQuotas(),
		serviceaccount.ServiceAccounts(),
		s.Issuer.TokenRequests(),

		// Kubernetes' other groups.
		leases(),
		endpointSlices(),
		s.roles(),
		s.clusterRoles(),
		s.roleBindings(),
		s.clusterRoleBindings(),
		s.subjectAccessReviews(),
		s.localSubjectAccessReviews(),
		s.selfSubjectAccessReviews(),
		s.selfSubjectRulesReviews(),
		selfSubjectReviews(),
		s.Issuer.TokenReviews(s.Tokens, s.Authorizer),
		admissionregistration.ValidatingPolicyKind(s.Store, s.Directory),
		admissionregistration.ValidatingBindingKind(s.Store),
		admissionregistration.MutatingPolicyKind(s.Store),
		admissionregistration.MutatingBindingKind(s.Store),
		admissionregistration.ValidatingWebhookKind(s.Store),
		admissionregistration.MutatingWebhookKind(s.Store),

		// The control plane.
		s.Workspaces.Workspaces(),
		s.Workspaces.LogicalClusters(),
		s.Workspaces.WorkspaceTypes(),
		s.Issuers.Configurations(),
		workspace.Shards(),
		s.Exports.CRDs(),
		s.Exports.APIResourceSchemas(),
		s.Exports.APIExports(),
		s.Exports.EndpointSlices(),
		s.Exports.APIBindings(),
		s.Exports.CachedResources(),
		s.Exports.CachedSlices(),

		// Trees of workspaces.
		tree.WorkspaceQuotas(),
		s.Trees.WorkspaceUsages(),
		s.Trees.InheritedBindings(),
		s.Trees.AccessibleWorkspaces(),
		s.Trees.AvailableExports(),
		s.Workspaces.Moves(),
		s.Workspaces.DeletedWorkspaces(),
		s.Workspaces.Undeletes(),
	}
}
