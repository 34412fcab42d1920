package tree

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// AccessibleWorkspaces describes AccessibleWorkspaces.
func (m *Manager) AccessibleWorkspaces() *registry.Kind[*treeapi.AccessibleWorkspace] {
	type accessible = treeapi.AccessibleWorkspace
	kind := newKind[*accessible]("accessibleworkspaces", &treeapi.AccessibleWorkspaceList{})
	kind.Compute = m.accessible
	kind.Order = func(w *accessible) string { return w.Spec.Path }
	kind.Columns = []registry.Column[*accessible]{
		{Name: "Path", Text: kind.Order},
		{Name: "Phase", Text: func(w *accessible) string { return w.Spec.Phase }},
		{Name: "URL", Text: func(w *accessible) string { return w.Spec.URL }},
	}
	return kind
}

// inRoot reports whether a request is where the whole server's lists are.
func inRoot(ctx context.Context) bool {
	if tenancy.ClusterFrom(ctx) != tenancy.Root {
		warning.AddWarning(ctx, "", "this list is empty everywhere but in root: ask at /clusters/root")
	}
	return tenancy.ClusterFrom(ctx) == tenancy.Root
}

func (m *Manager) accessible(ctx context.Context, names registry.Names, take func(*treeapi.AccessibleWorkspace) bool) error {
	if !inRoot(ctx) {
		return nil
	}
	m = m.at(ctx)
	caller, _ := request.UserFrom(ctx)
	candidates, err := m.candidates(caller, m.Directory.IDs)
	if err != nil {
		return err
	}
	for _, id := range candidates {
		if !names.Holds(id.String()) {
			continue
		}
		cluster := m.Directory.Cluster(id)
		if enters, err := m.Authorizer.WithoutWebhook().CanAccess(cluster, caller); storage.IsUnavailable(err) || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), err)
		} else if !enters {
			continue
		}
		lineage, phase := m.Directory.Lineage(id), string(cluster.Phase)
		if lineage.Suspended() != nil { // which only a server admin is shown
			phase = "Suspended"
		}
		path := lineage.Path()
		found := &treeapi.AccessibleWorkspace{Spec: treeapi.AccessibleWorkspaceSpec{Path: path.String(), URL: m.ExternalURL + path.RequestPath(), Phase: phase}}
		if found.Name = id.String(); !take(found) {
			break
		}
	}
	return nil
}

// candidates returns, in order, the workspaces in which a caller may have any right. For a server admin that is all of some set.
func (m *Manager) candidates(caller user.Info, all func() []logicalcluster.Name) ([]logicalcluster.Name, error) {
	if authz.IsServerAdmin(caller) {
		return all(), nil
	}
	found, err := m.Authorizer.Reach(caller)
	return sets.List(found), err
}

// AvailableExports describes AvailableExports.
func (m *Manager) AvailableExports() *registry.Kind[*treeapi.AvailableExport] {
	type available = treeapi.AvailableExport
	kind := newKind[*available]("availableexports", &treeapi.AvailableExportList{})
	kind.Compute = m.available
	kind.Order = func(e *available) string { return e.Spec.Path + " " + e.Spec.Name }
	kind.Columns = []registry.Column[*available]{
		{Name: "Path", Text: func(e *available) string { return e.Spec.Path }},
		{Name: "Export", Text: func(e *available) string { return e.Spec.Name }},
		{Name: "Kinds", Text: func(e *available) string { return strings.Join(e.Spec.Kinds, ",") }},
		{Name: "Claims", Text: func(e *available) string { return strings.Join(e.Spec.Claimed(), ",") }},
	}
	return kind
}

func (m *Manager) available(ctx context.Context, names registry.Names, take func(*treeapi.AvailableExport) bool) error {
	if !inRoot(ctx) {
		return nil
	}
	m = m.at(ctx)
	caller, _ := request.UserFrom(ctx)
	candidates, err := m.candidates(caller, func() []logicalcluster.Name { return slices.Collect(m.Directory.Providers()) })
	if err != nil {
		return err
	}
	for _, id := range candidates {
		for _, export := range m.Directory.Cluster(id).Exports() {
			name := id.String() + "." + export.ID.Name
			if !names.Holds(name) {
				continue
			}
			if may, err := m.Authorizer.WithoutWebhook().MayBind(export.ID, caller); cmp.Or(err, ctx.Err()) != nil {
				return cmp.Or(err, ctx.Err())
			} else if may && !take(m.describe(name, export)) {
				return nil
			}
		}
	}
	return nil
}

func (m *Manager) describe(name string, export *directory.Export) *treeapi.AvailableExport {
	spec := treeapi.AvailableExportSpec{Path: m.Directory.Path(export.ID.Cluster).String(), Name: export.ID.Name}
	for _, definition := range export.Definitions {
		spec.Kinds = append(spec.Kinds, schema.GroupKind{Group: definition.Group, Kind: definition.Names.Kind}.String())
	}
	for _, claim := range export.Object.Spec.PermissionClaims {
		spec.Claims = append(spec.Claims, treeapi.AvailableClaim{Group: claim.Group, Resource: claim.Resource, IdentityHash: claim.IdentityHash, Verbs: claim.Verbs})
	}
	return &treeapi.AvailableExport{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
}
