package audit

import (
	"net/http"

	"github.com/kcp-dev/logicalcluster/v3"
	authenticationv1 "k8s.io/api/authentication/v1"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
)

const (
	// workspaceAnnotation is kcp's second name for the workspace's ID.
	workspaceAnnotation = "tenancy.kcp.io/workspace"

	// claimedPath holds a workspace that a request to a virtual workspace named, and that the virtual workspace does not lead to.
	claimedPath = "client.warren.dev/path"
)

// withFacts names a request's workspace in its events, and keeps what the server knows apart from what it was told.
func (l Log) withFacts(next http.Handler) http.Handler {
	if l.sink == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		address, id := tenancy.AddressFrom(ctx), tenancy.ClusterFrom(ctx)
		switch cluster := l.directory.Cluster(id); {
		case cluster != nil:
			audit.AddAuditAnnotation(ctx, tenancy.PathAnnotation, l.directory.Path(id).String())
		case address.Workspace.Empty():
		case id == tenancy.Wildcard || address.Service == tenancy.WorkspaceService:
			audit.AddAuditAnnotation(ctx, tenancy.PathAnnotation, address.Workspace.String())
		default:
			audit.AddAuditAnnotation(ctx, claimedPath, address.Workspace.String())
		}
		if !id.Empty() {
			audit.AddAuditAnnotations(ctx, logicalcluster.AnnotationKey, id.String(), workspaceAnnotation, id.String())
		}
		next.ServeHTTP(w, r)
	})
}

// attributingSink corrects what the stock filter says of who sent a request.
type attributingSink struct{ next audit.Sink }

func (s attributingSink) ProcessEvents(events ...*auditapi.Event) bool {
	corrected := make([]*auditapi.Event, len(events))
	for i, shared := range events {
		event := *shared
		cluster := logicalcluster.Name(event.Annotations[logicalcluster.AnnotationKey])
		event.User = knownIn(cluster, event.User)
		if assumed := event.ImpersonatedUser; assumed != nil {
			event.ImpersonatedUser = new(knownIn(cluster, *assumed))
		}
		corrected[i] = &event
	}
	return s.next.ProcessEvents(corrected...)
}

// knownIn gives a service account its global name outside its own workspace.
func knownIn(cluster logicalcluster.Name, who authenticationv1.UserInfo) authenticationv1.UserInfo {
	if account := authz.Recorded(who); authz.IsAccountName(who.Username) && authz.Home(account) != "" && !authz.IsConfined(account) {
		return authz.Describe(authz.KnownIn(cluster, account))
	}
	return who
}
