// Package workspace has the kinds Workspace, LogicalCluster and WorkspaceType, and moves, retains and brings back trees.
//
// A Workspace is the parent's record of a child, and the LogicalCluster the
// child's record of itself. One transaction writes both, so a workspace is
// never half made, and routing trusts only the LogicalCluster, whose fields no
// client can set.
//
// It is not for use outside warren.
package workspace

import (
	"context"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"

	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/export"
	"github.com/warren-gateway/warren/tenancy/controlplane/pin"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Manager makes workspaces and keeps their records current.
type Manager struct {
	Store      *storage.Store
	Directory  *directory.Directory
	Authorizer *authz.Authorizer
	Pins       *pin.Pins
	// Exports makes the bindings that a type brings.
	Exports *export.Manager
	// CheckMount decides whether the caller may create a Workspace with that mount.
	CheckMount func(context.Context, *tenancyv1alpha1.Workspace) error
	// Admit puts a Workspace that arrives in a parent, or else the old one that leaves it, to the rules there.
	Admit func(ctx context.Context, parent logicalcluster.Name, workspace, old *tenancyv1alpha1.Workspace) error
	// GuardCreate is that of every object that a client creates, and CheckRoom what a dry run asks in place of a commit.
	GuardCreate func(*storage.Txn, storage.Place) error
	CheckRoom   func(*storage.Txn) error
	// Retention is how long a deleted tree is kept.
	Retention time.Duration
	NoHomes   bool
	// ExternalURL starts every published URL.
	ExternalURL string
}

func (m *Manager) url(path logicalcluster.Path) string { return m.ExternalURL + path.RequestPath() }
