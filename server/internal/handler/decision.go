package handler

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/warren-gateway/warren/tenancy/controlplane/destination"
)

const decisionAnnotation, reasonAnnotation = "authorization.k8s.io/decision", "authorization.k8s.io/reason"

// decided records in the audit log what became of a request's authorization, and returns the refusal.
// granted, if set, says why it was allowed. An error that is no 403 has come before any decision.
func decided(ctx context.Context, refusal error, granted func() string) error {
	switch level := audit.AuditContextFrom(ctx).GetEventLevel(); {
	case level == "" || level == auditapi.LevelNone:
	case refusal == nil && granted == nil:
		audit.AddAuditAnnotations(ctx, decisionAnnotation, "allow", reasonAnnotation, "")
	case refusal == nil:
		audit.AddAuditAnnotations(ctx, decisionAnnotation, "allow", reasonAnnotation, granted())
	case apierrors.IsForbidden(refusal):
		audit.AddAuditAnnotations(ctx, decisionAnnotation, "forbid", reasonAnnotation, refusal.Error())
	}
	return refusal
}

func whyAllowed(at destination.Interface, request authorizer.Attributes) string {
	if explainer, ok := at.(destination.Explainer); ok {
		return explainer.Why(request)
	}
	return ""
}
