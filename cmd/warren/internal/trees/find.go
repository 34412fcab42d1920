package trees

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
)

// Accessible returns the workspaces that the caller may enter, by path.
func (c *Client) Accessible(ctx context.Context) ([]treeapi.AccessibleWorkspace, error) {
	found, err := list[treeapi.AccessibleWorkspace](ctx, c, tenancy.Root.Path(), treesAt+"accessibleworkspaces")
	slices.SortFunc(found, func(a, b treeapi.AccessibleWorkspace) int { return comparePaths(a.Spec.Path, b.Spec.Path) })
	return found, err
}

// Available returns the exports that the caller may bind, by path and name.
func (c *Client) Available(ctx context.Context) ([]treeapi.AvailableExport, error) {
	found, err := list[treeapi.AvailableExport](ctx, c, tenancy.Root.Path(), treesAt+"availableexports")
	slices.SortFunc(found, func(a, b treeapi.AvailableExport) int {
		return cmp.Or(comparePaths(a.Spec.Path, b.Spec.Path), cmp.Compare(a.Spec.Name, b.Spec.Name))
	})
	return found, err
}

// Complete returns paths that start as typed, and go one level further at most. With deleted, they end in a workspace that can be brought back.
func (c *Client) Complete(ctx context.Context, typed string, deleted bool) []string {
	paths := sets.New[string]()
	if parent, err := parse(typed[:max(strings.LastIndex(typed, ":"), 0)]); err == nil {
		children, _ := c.children(ctx, parent) // what cannot be read is not offered
		for _, child := range children {
			if (child.State == deletedState) == deleted {
				paths.Insert(child.Path)
			}
		}
	}
	accessible, _ := c.Accessible(ctx)
	for _, workspace := range accessible {
		rest, matches := strings.CutPrefix(workspace.Spec.Path, typed)
		if next, _, deeper := strings.Cut(rest, ":"); matches && (deeper || deleted) {
			paths.Insert(typed + next + ":")
		} else if matches {
			paths.Insert(workspace.Spec.Path)
		}
	}
	return slices.DeleteFunc(sets.List(paths), func(path string) bool {
		_, err := parse(strings.TrimSuffix(path, ":"))
		return err != nil || !strings.HasPrefix(path, typed)
	})
}
