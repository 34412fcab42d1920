package authz

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
)

// How Kubernetes' audit events tell what became of a request's authorization.
const (
	DecisionAnnotation = "authorization.k8s.io/decision"
	Forbid             = "forbid"

	reasonAnnotation = "authorization.k8s.io/reason"
)

// Decided records that in the audit log, and returns the refusal. why, if set, names the step that has
// decided, which the caller may have no right to know. An error that is no 403 has come before any decision.
func Decided(ctx context.Context, refusal error, why func() string) error {
	if level := audit.AuditContextFrom(ctx).GetEventLevel(); level == "" || level == auditapi.LevelNone || refusal != nil && !apierrors.IsForbidden(refusal) {
		return refusal
	}
	var reason string
	if why != nil {
		reason = why()
	}
	switch {
	case refusal == nil:
		audit.AddAuditAnnotations(ctx, DecisionAnnotation, "allow", reasonAnnotation, reason)
	case reason == "":
		audit.AddAuditAnnotations(ctx, DecisionAnnotation, Forbid, reasonAnnotation, refusal.Error())
	default:
		audit.AddAuditAnnotations(ctx, DecisionAnnotation, Forbid, reasonAnnotation, refusal.Error()+" ("+reason+")")
	}
	return refusal
}
