package trees

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
)

const (
	deletedState, mountState, suspendedState = "Deleted", "Mount", "Suspended"
	// readers is how many workspaces are read at once.
	readers = 8
)

// Node is one workspace in a tree. What the caller may not read of it is empty.
type Node struct {
	Path    string `json:"path"`
	Cluster string `json:"cluster,omitempty"`
	Owner   string `json:"owner,omitempty"`
	// State is the phase, or Suspended, Deleted or Mount.
	State string `json:"state,omitempty"`
	// Reason is that of a suspension, and PurgeAt is when a deleted workspace is gone for good.
	Reason  string                        `json:"reason,omitempty"`
	PurgeAt *metav1.Time                  `json:"purgeAt,omitempty"`
	Usage   *treeapi.WorkspaceUsageStatus `json:"usage,omitempty"`
}

func (n Node) mayHaveChildren() bool {
	return n.State != deletedState && n.State != mountState && (n.Usage == nil || n.Usage.Used[treeapi.AmountNames[treeapi.Workspaces]] != "0")
}

// Tree returns a workspace and those below it, by path. It has each that the caller may enter, or can see in its parent.
func (c *Client) Tree(ctx context.Context, path string) ([]Node, error) {
	top, err := parse(path)
	if err != nil {
		return nil, err
	}
	var level []Node
	if parent, _, err := split(path); err == nil {
		if level, err = c.children(ctx, parent); err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
		level = slices.DeleteFunc(level, func(sibling Node) bool { return sibling.Path != path })
	}
	all, skipped, err := c.descend(ctx, level)
	if err == nil && (skipped || len(level) == 0) {
		all, err = c.addAccessible(ctx, top, all)
	}
	if err == nil && len(all) == 0 {
		err = fmt.Errorf("workspace %s does not exist or is suspended, or you have no access to it or to any below it", path)
	}
	slices.SortStableFunc(all, func(a, b Node) int { return comparePaths(a.Path, b.Path) })
	return all, err
}

// addAccessible finds the workspaces that the caller may enter though their parents do not show them.
func (c *Client) addAccessible(ctx context.Context, top logicalcluster.Path, all []Node) ([]Node, error) {
	accessible, err := c.Accessible(ctx)
	known := sets.New[string]()
	for _, node := range all {
		known.Insert(node.Cluster)
	}
	below := top.String() + ":"
	for _, workspace := range accessible { // parents come first
		if workspace.Name == top.String() { // an ID
			below = workspace.Spec.Path + ":"
		}
		if err != nil || known.Has(workspace.Name) || !strings.HasPrefix(workspace.Spec.Path+":", below) {
			continue
		}
		var found []Node
		found, _, err = c.descend(ctx, []Node{{Path: workspace.Spec.Path, Cluster: workspace.Name, State: workspace.Spec.Phase}})
		for _, node := range found {
			all, known = append(all, node), known.Insert(node.Cluster)
		}
	}
	return all, err
}

// descend returns some nodes and all that they show below them, and whether any refused to.
func (c *Client) descend(ctx context.Context, level []Node) (all []Node, skipped bool, err error) {
	for len(level) > 0 {
		all = append(all, level...)
		children, refusals := make([][]Node, len(level)), make([]bool, len(level))
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(readers)
		for i, node := range level {
			group.Go(func() error {
				path, err := parse(node.Path)
				if err == nil && node.mayHaveChildren() {
					children[i], err = c.children(ctx, path)
				}
				for j := range children[i] {
					if child := &children[i][j]; node.State == suspendedState && child.State != deletedState {
						child.State = suspendedState
					}
				}
				if refusals[i] = apierrors.IsForbidden(err); refusals[i] {
					return nil
				}
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return nil, false, err
		}
		level, skipped = slices.Concat(children...), skipped || slices.Contains(refusals, true)
	}
	return all, skipped, nil
}

func (c *Client) children(ctx context.Context, parent logicalcluster.Path) (nodes []Node, err error) {
	workspaces, err := list[tenancyv1alpha1.Workspace](ctx, c, parent, workspacesAt)
	if err != nil {
		return nil, err
	}
	usages, err := list[treeapi.WorkspaceUsage](ctx, c, parent, treesAt+"workspaceusages")
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	deleted, err := list[treeapi.DeletedWorkspace](ctx, c, parent, treesAt+"deletedworkspaces")
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	used := map[string]*treeapi.WorkspaceUsageStatus{}
	for _, usage := range usages {
		used[usage.Name] = &usage.Status
	}
	for _, workspace := range workspaces {
		node := nodeOf(parent, workspace)
		node.Usage = used[workspace.Name]
		nodes = append(nodes, node)
	}
	for _, d := range deleted {
		var workspace tenancyv1alpha1.Workspace
		_ = json.Unmarshal(d.Spec.Workspace.Raw, &workspace) // it is only for the owner
		nodes = append(nodes, Node{Path: parent.Join(d.Spec.WorkspaceName).String(), Cluster: d.Name, Owner: ownerOf(workspace), State: deletedState, PurgeAt: &d.Spec.PurgeAt})
	}
	return nodes, nil
}

func nodeOf(parent logicalcluster.Path, workspace tenancyv1alpha1.Workspace) Node {
	node := Node{
		Path: parent.Join(workspace.Name).String(), Cluster: workspace.Spec.Cluster, Owner: ownerOf(workspace),
		State: string(workspace.Status.Phase), Reason: workspace.Annotations[treeapi.SuspendedAnnotation],
	}
	switch {
	case workspace.Spec.Mount != nil:
		node.State = mountState
	case node.Reason != "" && workspace.DeletionTimestamp == nil:
		node.State = suspendedState
	}
	return node
}

func ownerOf(workspace tenancyv1alpha1.Workspace) string {
	var owner authenticationv1.UserInfo
	_ = json.Unmarshal([]byte(workspace.Annotations[tenancyv1alpha1.ExperimentalWorkspaceOwnerAnnotationKey]), &owner) // then it is unknown
	return owner.Username
}
