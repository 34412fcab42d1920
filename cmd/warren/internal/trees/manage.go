package trees

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
)

// Suspend closes a tree, or opens it again if the reason is empty, and returns its Workspace.
func (c *Client) Suspend(ctx context.Context, path, reason string) (*tenancyv1alpha1.Workspace, error) {
	parent, name, err := split(path)
	if err != nil {
		return nil, err
	}
	var patch struct {
		Metadata struct {
			Annotations map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	if patch.Metadata.Annotations = map[string]*string{treeapi.SuspendedAnnotation: nil}; reason != "" {
		patch.Metadata.Annotations[treeapi.SuspendedAnnotation] = &reason
	}
	body, _ := json.Marshal(patch) // strings always encode
	return send[*tenancyv1alpha1.Workspace](ctx, c, c.request(http.MethodPatch, parent, workspacesAt, name).SetHeader("Content-Type", string(types.MergePatchType)).Body(body))
}

// Move gives a tree a new path.
func (c *Client) Move(ctx context.Context, from, to string, dryRun bool) (treeapi.Placement, error) {
	parent, name, err := split(from)
	if _, _, malformed := split(to); cmp.Or(err, malformed) != nil {
		return treeapi.Placement{}, cmp.Or(err, malformed)
	}
	request := c.request(http.MethodPost, parent, treesAt, "workspacemoves")
	if dryRun {
		request.Param("dryRun", metav1.DryRunAll)
	}
	moved, err := post(ctx, c, request, treeapi.WorkspaceMove{Spec: treeapi.WorkspaceMoveSpec{WorkspaceName: name, To: to}})
	return moved.Status, err
}

// Undelete brings back the tree that had a path: the one with an ID, or the only one if that is empty.
func (c *Client) Undelete(ctx context.Context, path, id string) (none treeapi.Placement, _ error) {
	parent, name, err := split(path)
	if err != nil {
		return none, err
	}
	deleted, err := list[treeapi.DeletedWorkspace](ctx, c, parent, treesAt+"deletedworkspaces")
	if err != nil {
		return none, err
	}
	var choices []string
	deleted = slices.DeleteFunc(deleted, func(d treeapi.DeletedWorkspace) bool { return d.Spec.WorkspaceName != name || id != "" && d.Name != id })
	for _, d := range deleted {
		choices = append(choices, fmt.Sprintf("%s (deleted at %s)", d.Name, d.CreationTimestamp.UTC().Format(time.RFC3339)))
	}
	switch len(deleted) {
	case 0:
		return none, fmt.Errorf("%s keeps no such deleted workspace: it was never there, has been purged or still waits for a finalizer, "+
			"or the server has no --deleted-workspace-retention", parent)
	case 1:
		back, err := post(ctx, c, c.request(http.MethodPost, parent, treesAt, "deletedworkspaces", deleted[0].Name, "undelete"), treeapi.Undelete{})
		return back.Status, err
	}
	return none, fmt.Errorf("%d deleted workspaces had the path %s; choose one with --id: %s", len(deleted), path, strings.Join(choices, ", "))
}
