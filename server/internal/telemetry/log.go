package telemetry

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
)

// requestLevel is the -v from which every request is logged. Below it only a 500 is.
const requestLevel = 3

// log writes one line. It leaves out the query, which can hold a token.
func (q *Requests) log(r *http.Request, info *request.RequestInfo, answer *outcome, latency time.Duration) {
	logger := klog.Background()
	if logger.V(requestLevel).Enabled() {
		logger = logger.V(requestLevel)
	} else if answer.code != http.StatusInternalServerError || !q.failureLines.Allow() {
		return
	}
	ctx := r.Context()
	var caller string
	if known := answer.caller.Load(); known != nil {
		caller = (*known).GetName()
		if authz.Home(*known) != tenancy.ClusterFrom(ctx) {
			caller = authz.GlobalName(*known)
		}
	}
	logger = logger.WithValues("workspace", short(workspaceOf(ctx, q.directory)), "cluster", tenancy.ClusterFrom(ctx).String(), "user", caller,
		"verb", short(info.Verb), "path", short(r.URL.Path), "code", answer.code, "latency", latency.String(), "auditID", audit.GetAuditIDTruncated(ctx))
	if as := r.Header.Get(authenticationv1.ImpersonateUserHeader); as != "" {
		logger = logger.WithValues("as", short(as))
	}
	var failure metav1.Status
	if !answer.returned {
		logger = logger.WithValues("reason", "the answer was broken off")
	} else if answer.failure != nil && runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), answer.failure, &failure) == nil {
		// A refusal, a webhook's for one, may quote the object.
		if q.directory.Builtin().IsConfidential(info.APIGroup, info.Resource, info.Subresource) && r.Method != http.MethodGet {
			failure.Message = string(failure.Reason)
		}
		logger = logger.WithValues("reason", short(failure.Message))
	}
	logger.Info("HTTP")
}

// short bounds text that a client chose, and keeps it on one line.
func short(text string) string {
	return strings.ReplaceAll(fmt.Sprintf("%.500s", text), "\n", " ")
}
