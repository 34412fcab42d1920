package authz

import (
	"cmp"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Suspension is the refusal of a workspace in a suspended tree, and nil for any other. It is only for those who could otherwise enter.
func Suspension(lineage directory.Lineage) error {
	if at := lineage.Suspended(); at != nil {
		return status.Forbidden("workspace %s, with everything below it, is suspended by its parent: %q", at.Path(), at[0].Suspended)
	}
	return nil
}

// Origin returns the workspace that vouches for a caller: that of a service account, or of a tenant's issuer.
func Origin(caller user.Info) logicalcluster.Name { return cmp.Or(Home(caller), IssuerOf(caller)) }

// CheckHome refuses a caller whose [Origin] is closed, wherever they act.
func (a *Authorizer) CheckHome(caller user.Info) error {
	home := Origin(caller)
	if home == "" {
		return nil
	}
	lineage := a.directory.Lineage(home)
	if lineage.Retained() {
		return status.Forbidden("the workspace of this service account, or of this user's issuer, has been deleted")
	}
	return Suspension(lineage)
}

// MayTakeUp reports whether a caller may begin to use one of a workspace's exports or types, which a closed tree offers to no one new.
func (a *Authorizer) MayTakeUp(cluster logicalcluster.Name, caller user.Info, verb string, resource schema.GroupResource, name string) (bool, error) {
	if lineage := a.directory.Lineage(cluster); lineage.Retained() || !lineage.Open() && !IsServerAdmin(caller) {
		return false, nil
	}
	return a.May(cluster, caller, verb, resource, name)
}

// MayBind is [Authorizer.MayTakeUp] for an export.
func (a *Authorizer) MayBind(export tenancy.ExportID, caller user.Info) (bool, error) {
	return a.MayTakeUp(export.Cluster, caller, "bind", storage.Exports.Resource(), export.Name)
}

// Administers reports whether a caller may do anything in a workspace, were it open.
func (a *Authorizer) Administers(cluster *directory.Cluster, caller user.Info) (bool, error) {
	if member, err := a.isMember(cluster, entering(caller)); !member {
		return false, err
	}
	return a.May(cluster.ID, caller, "*", schema.GroupResource{Group: "*", Resource: "*"}, "")
}
