package mount

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The most that a probe reads of an answer. None of it but the code goes into a status.
const (
	probeHeaderBytes = 32 << 10
	probeBodyBytes   = 4 << 10
)

// verdict is what a probe found. The zero value says that all is well.
type verdict struct{ reason, message string }

func (v verdict) ready() bool { return v == verdict{} }

func (v verdict) report(workspace *tenancyv1alpha1.Workspace) {
	if v.ready() {
		workspace.Status.Phase = corev1alpha1.LogicalClusterPhaseReady
		conditions.MarkTrue(workspace, tenancyv1alpha1.MountConditionReady)
	} else {
		workspace.Status.Phase = corev1alpha1.LogicalClusterPhaseUnavailable
		conditions.MarkFalse(workspace, tenancyv1alpha1.MountConditionReady, v.reason, conditionsv1alpha1.ConditionSeverityError, "%s", v.message)
	}
	metav1.SetMetaDataLabel(&workspace.ObjectMeta, tenancyv1alpha1.WorkspacePhaseLabel, string(workspace.Status.Phase))
}

// examine probes the server that a mount leads to now.
func (m *Mounts) examine(ctx context.Context, subject subject) verdict {
	to, err := m.target(subject.parent, subject.secret)
	if err != nil {
		return verdict{"SecretUnusable", err.Error()}
	}
	if err := to.probe(ctx); err != nil {
		return verdict{"TargetUnreachable", err.Error()}
	}
	return verdict{}
}

// probe asks for the server's version, which takes a valid credential and no
// rights. It follows no redirect, which would take the credential along.
func (t *target) probe(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, t.url.JoinPath("version").String(), nil)
	if err != nil {
		return errors.New(whyUnreachable(err))
	}
	request.Header = t.credential.Clone()
	answer, err := t.probes.RoundTrip(request)
	if err != nil {
		t.probes.CloseIdleConnections() // or a dial goes on after the probe has given up
		return errors.New(whyUnreachable(err))
	}
	defer answer.Body.Close()
	_, _ = io.CopyN(io.Discard, answer.Body, probeBodyBytes) // so that the connection is used again
	switch answer.StatusCode {
	case http.StatusOK, http.StatusTooManyRequests:
		return nil
	case http.StatusUnauthorized:
		return errCredentialRefused
	}
	return fmt.Errorf("its server answers a request for /version with status %d", answer.StatusCode)
}
