package access

import (
	"context"
	"maps"
	"net/http"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters/impersonation"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/authz"
	"github.com/warren-gateway/warren/tenancy/status"
)

// pretence is what one request's caller asked to be.
type pretence struct {
	caller user.Info
	parts  []authorizer.Attributes
}

type pretenceKey struct{}

// WithImpersonation lets a server admin be anyone anywhere, and a tenant be
// someone else inside one workspace. The stock constrained filter will not do:
// it caches grants with no workspace in the key.
func (r *Rights) WithImpersonation(next http.Handler) http.Handler {
	confine := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		asked, _ := request.UserFrom(ctx)
		assumed := &user.DefaultInfo{Name: asked.GetName(), UID: asked.GetUID(), Groups: asked.GetGroups(), Extra: map[string][]string{}}
		maps.Copy(assumed.Extra, asked.GetExtra())
		settleHome(assumed, r.placeOf(ctx))
		if !authz.IsServerAdmin(ctx.Value(pretenceKey{}).(*pretence).caller) {
			assumed.Extra[authz.ScopeKey] = []string{authz.Scope(r.placeOf(ctx))}
		}
		next.ServeHTTP(w, req.WithContext(request.WithUser(ctx, assumed)))
	})
	decide := authorizer.AuthorizerFunc(func(ctx context.Context, part authorizer.Attributes) (authorizer.Decision, string, error) {
		if !r.mayImpersonate(ctx, part) {
			return authorizer.DecisionDeny, "", nil
		}
		asked := ctx.Value(pretenceKey{}).(*pretence)
		asked.parts = append(asked.parts, part)
		return authorizer.DecisionAllow, "", nil
	})
	pretending := impersonation.WithImpersonation(confine, decide, scheme.Codecs)
	honest := impersonation.WithImpersonation(next, decide, scheme.Codecs) // refuses groups that come without a user
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get(authenticationv1.ImpersonateUserHeader) == "" {
			honest.ServeHTTP(w, req)
			return
		}
		caller, _ := request.UserFrom(req.Context())
		pretending.ServeHTTP(w, req.WithContext(context.WithValue(req.Context(), pretenceKey{}, &pretence{caller: caller})))
	})
}

// placeOf is the workspace whose RBAC judges a request: for a view, that of its owner.
func (r *Rights) placeOf(ctx context.Context) logicalcluster.Name {
	if owner := r.Directory.Resolve(tenancy.AddressFrom(ctx).Owner); owner != nil {
		return owner.ID
	}
	return tenancy.ClusterFrom(ctx)
}

func (r *Rights) mayImpersonate(ctx context.Context, part authorizer.Attributes) bool {
	caller, id, name := part.GetUser(), tenancy.ClusterFrom(ctx), part.GetName()
	switch {
	case authz.IsServerAdmin(caller):
		return true
	case tenancy.AddressFrom(ctx).Service != tenancy.WorkspaceService || !r.Authorizer.Admits(r.Directory.Cluster(id), caller):
		return false
	}
	var serverWide bool
	switch part.GetResource() {
	case "users":
		serverWide = strings.HasPrefix(name, authz.GlobalAccountPrefix) && !strings.HasPrefix(name, authz.GlobalAccountPrefix+id.String()+":")
	case "groups":
		serverWide = name == user.SystemPrivilegedGroup || strings.HasPrefix(name, "system:kcp:") ||
			strings.HasPrefix(name, authz.ClusterGroupPrefix) && name != authz.ClusterGroupPrefix+id.String()
	case "userextras":
		serverWide = part.GetSubresource() == authz.ScopeKey || part.GetSubresource() == authz.HomeKey && name != id.String()
	}
	return !serverWide && r.Authorizer.Allows(id, part)
}

// StillImpersonating fails once the caller of a long-running request may no longer be who it is.
func (r *Rights) StillImpersonating(ctx context.Context) error {
	asked, _ := ctx.Value(pretenceKey{}).(*pretence)
	if asked == nil {
		return nil
	}
	for _, part := range asked.parts {
		if !r.mayImpersonate(ctx, part) {
			return status.Forbidden("user %q may no longer impersonate %q", asked.caller.GetName(), part.GetName())
		}
	}
	return nil
}
