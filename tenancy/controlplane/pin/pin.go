// Package pin keeps a reference to another workspace from leading to whoever
// takes that workspace's path later.
//
// The write that adds a reference records the ID that its path leads to, and no
// later write changes that while the reference stays. Pins lie beside their
// object in a collection that nothing serves, so no client can read, set or copy one.
//
// It is not for use outside warren.
package pin

import (
	"context"
	"fmt"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Pin is what was decided about one reference. The zero Pin leads nowhere,
// unless the path is one that cannot change hands.
type Pin struct {
	Cluster logicalcluster.Name `json:"cluster,omitempty"`
	// Maker is set while the path has led nowhere yet. Only a workspace that they make can fill it.
	Maker Maker `json:"maker,omitempty"`
	// Unauthorized says that whoever wrote the reference had no right to its target.
	Unauthorized bool `json:"unauthorized,omitempty"`
}

// Set holds the pins of one object.
type Set map[Reference]Pin

// Maker tells apart those who make workspaces.
type Maker string

// ServerAdmins count as one Maker.
const ServerAdmins Maker = "server admins"

func makerOf(caller user.Info) Maker {
	if authz.IsServerAdmin(caller) {
		return ServerAdmins
	}
	// The confinement tells a user from a tenant who impersonates them.
	return Maker(directory.Digest(fmt.Sprintf("%q %q", authz.GlobalName(caller), caller.GetExtra()[authz.ConfinementKey])))
}

// Pins makes and follows the pins of one server.
type Pins struct {
	Store     *storage.Store
	Directory *directory.Directory
	// AnyMaker lets the first workspace at a free path fill the references to it, whoever makes it.
	AnyMaker bool
}

// To returns the pin of a reference that a request adds.
// target is where its path led when it was authorized, and may be empty.
func To(ctx context.Context, path string, target logicalcluster.Name) Pin {
	switch {
	case lasts(path):
		return Pin{}
	case target != "":
		return Pin{Cluster: target}
	}
	caller, _ := request.UserFrom(ctx)
	return Pin{Maker: makerOf(caller)}
}

// Follow returns the workspace that a reference of an object in here leads to,
// or nothing. That workspace may have been deleted.
func (p *Pins) Follow(here logicalcluster.Name, reference Reference, pin Pin, await controller.Await) (logicalcluster.Name, error) {
	switch {
	case pin.Cluster != "":
		return pin.Cluster, nil
	case lasts(reference.Path), pin == Pin{} && p.leadsUp(here, reference.Path):
		if found := p.Directory.ResolveFrom(here, reference.Path); found != nil {
			return found.ID, nil
		}
		return p.watch(reference.Path, await), nil
	case pin.Maker == "":
		return "", nil
	}
	found := p.watch(reference.Path, await)
	if found == "" || p.AnyMaker {
		return found, nil
	}
	self, err := storage.LogicalClusters.Get(p.Store, found, "", corev1alpha1.LogicalClusterName)
	if storage.IsUnavailable(err) { // whereas a damaged one fills nothing
		return "", err
	}
	if self == nil || self.Spec.CreatedBy == nil || makerOf(authz.Creator(self.Spec.CreatedBy)) != pin.Maker {
		return "", nil
	}
	return found, nil
}

// lasts reports whether a path can lead to only one workspace: it is empty, an ID or a home. Most references are such, and cost no record.
func lasts(path string) bool {
	return !strings.Contains(path, ":") || directory.HomeID(logicalcluster.NewPath(path)) != ""
}

// leadsUp reports whether a path is that of here or an ancestor. A replica of a release without moves stores no pin for that.
func (p *Pins) leadsUp(here logicalcluster.Name, path string) bool {
	target := p.Directory.Resolve(logicalcluster.NewPath(path))
	return target != nil && p.Directory.Lineage(here).Has(target.ID)
}

// watch resolves a path, and awaits only the workspaces along it.
func (p *Pins) watch(path string, await controller.Await) logicalcluster.Name {
	names := strings.Split(path, ":")
	top, below := logicalcluster.Name(names[0]), names[1:]
	if len(below) > 0 {
		if home := directory.HomeID(top.Path().Join(below[0])); home != "" {
			top, below = home, below[1:]
		}
	}
	await(storage.LogicalClusters.Prefix(top, ""))
	at := p.Directory.Cluster(top)
	for ; at != nil && len(below) > 0; below = below[1:] {
		await(storage.Workspaces.Key(at.ID, "", below[0]))
		at = p.Directory.Child(at.ID, below[0])
	}
	if at == nil {
		return ""
	}
	return at.ID
}
