package virtual

import (
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/status"
)

// isOpen keeps a controller out of one workspace, which may be nil, whose tree is suspended or retained. The reason
// is not its business. One that is being deleted is open, as the controller may have to clean up.
func isOpen(index *directory.Directory, target *directory.Cluster, caller user.Info) (bool, error) {
	if target == nil || target.Deleting {
		return true, nil
	}
	if lineage := index.Lineage(target.ID); lineage.Open() || authz.IsServerAdmin(caller) && !lineage.Retained() {
		return true, nil
	}
	return false, status.Forbidden("workspace %s is closed for now, and its objects stay as they are", target.ID)
}
