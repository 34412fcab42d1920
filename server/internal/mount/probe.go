package mount

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/controller"
	"github.com/warren-gateway/warren/tenancy/store"
)

const (
	probeInterval = 10 * time.Second
	probeTimeout  = 5 * time.Second
)

// Controllers returns the loop that keeps each mount's status true. Requests are
// forwarded whatever the status says, so a server that is back works at once.
func (m *Mounts) Controllers() []controller.Controller {
	return []controller.Controller{{Name: "probing mounts", Prefix: string(store.Workspaces.Collection), Workers: 16, Reconcile: m.reconcile}}
}

func (m *Mounts) reconcile(ctx context.Context, key string, await controller.Await) error {
	workspace, err := store.Workspaces.Decode(m.store.Get(key))
	if !isLive(workspace) {
		return err
	}
	parent, reference := store.PlaceOf(key).Cluster, workspace.Spec.Mount.Reference
	await(store.Secrets.Key(parent, reference.Namespace, reference.Name))
	reason := "SecretUnusable"
	to, problem := m.target(parent, reference)
	if problem == nil {
		reason, problem = "TargetUnreachable", to.probe(ctx)
	}
	if err := store.Workspaces.Update(ctx, m.store, key, func(_ *store.Txn, current *tenancyv1alpha1.Workspace) error {
		if isLive(current) && current.UID == workspace.UID {
			report(current, reason, problem)
		}
		return nil
	}); err != nil {
		return err
	}
	return controller.Again(probeInterval)
}

// isLive reports whether a Workspace, which may be nil, is a mount and not being deleted.
func isLive(workspace *tenancyv1alpha1.Workspace) bool {
	return workspace != nil && workspace.Spec.Mount != nil && workspace.DeletionTimestamp == nil
}

func report(workspace *tenancyv1alpha1.Workspace, reason string, problem error) {
	if problem == nil {
		workspace.Status.Phase = corev1alpha1.LogicalClusterPhaseReady
		conditions.MarkTrue(workspace, tenancyv1alpha1.MountConditionReady)
	} else {
		workspace.Status.Phase = corev1alpha1.LogicalClusterPhaseUnavailable
		conditions.MarkFalse(workspace, tenancyv1alpha1.MountConditionReady, reason, conditionsv1alpha1.ConditionSeverityError, "%v", problem)
	}
	metav1.SetMetaDataLabel(&workspace.ObjectMeta, tenancyv1alpha1.WorkspacePhaseLabel, string(workspace.Status.Phase))
}

// probe asks for the server's version, which takes a valid credential and no rights.
func (t *target) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, t.url.JoinPath("version").String(), nil)
	if err != nil {
		return errors.New(whyUnreachable(err))
	}
	request.Header = t.credential.Clone()
	answer, err := t.transport.RoundTrip(request)
	if err != nil {
		return errors.New(whyUnreachable(err))
	}
	defer answer.Body.Close()
	_, _ = io.CopyN(io.Discard, answer.Body, 4<<10) // so that the connection is used again
	switch answer.StatusCode {
	case http.StatusOK, http.StatusTooManyRequests:
		return nil
	case http.StatusUnauthorized:
		return errCredentialRefused
	}
	return fmt.Errorf("its server answers a request for /version with status %d", answer.StatusCode)
}
