// Package tree limits whole trees of workspaces, and has the kinds that tell of them: what a
// child uses, what holds here from above, and where the caller may go.
//
// A limit lives in the parent, where its tenant cannot edit it. Nothing that these kinds show is stored.
//
// It is not for use outside warren.
package tree

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Manager serves those kinds.
type Manager struct {
	Store      *storage.Store
	Directory  *directory.Directory
	Authorizer *authz.Authorizer
	// ExternalURL starts every published URL.
	ExternalURL string
}

func newKind[T storage.Object](resource string, list runtime.Object) *registry.Kind[T] {
	return &registry.Kind[T]{Resource: treeapi.GroupVersion.WithResource(resource), List: list}
}

// at returns the Manager as a request's snapshot has it.
func (m *Manager) at(ctx context.Context) *Manager {
	snapshot, pinned := m.Store.For(ctx).Snapshot(), *m
	pinned.Directory, pinned.Authorizer = m.Directory.At(snapshot), m.Authorizer.At(snapshot)
	return &pinned
}
