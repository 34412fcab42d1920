package authn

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
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/status"
)

// Impersonation lets a server admin be anyone anywhere, and a tenant be someone else inside one workspace.
type Impersonation struct {
	Directory  *directory.Directory
	Authorizer *authz.Authorizer
}

// callerKey holds who sent a request, beside whom they impersonate.
type callerKey struct{}

// Filter follows the Impersonate headers. The stock constrained filter will not do:
// it caches grants with no workspace in the key.
func (i Impersonation) Filter(next http.Handler) http.Handler {
	confine := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		asked, _ := request.UserFrom(ctx)
		assumed := &user.DefaultInfo{Name: asked.GetName(), UID: asked.GetUID(), Groups: asked.GetGroups(), Extra: map[string][]string{}}
		maps.Copy(assumed.Extra, asked.GetExtra())
		authz.DefaultHome(assumed, i.placeOf(ctx))
		if !authz.IsServerAdmin(ctx.Value(callerKey{}).(user.Info)) {
			assumed.Extra[authz.ConfinementKey] = []string{authz.ConfinedTo(i.placeOf(ctx))}
		}
		next.ServeHTTP(w, r.WithContext(request.WithUser(ctx, assumed)))
	})
	decide := authorizer.AuthorizerFunc(func(ctx context.Context, part authorizer.Attributes) (authorizer.Decision, string, error) {
		if !i.mayImpersonate(ctx, part) {
			return authorizer.DecisionDeny, "", nil
		}
		authz.OnRecheck(ctx, func() error {
			if !i.mayImpersonate(ctx, part) {
				return status.Forbidden("user %q may no longer impersonate %q", part.GetUser().GetName(), part.GetName())
			}
			return nil
		})
		return authorizer.DecisionAllow, "", nil
	})
	pretending := impersonation.WithImpersonation(confine, decide, scheme.Codecs)
	honest := impersonation.WithImpersonation(next, decide, scheme.Codecs) // refuses groups that come without a user
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(authenticationv1.ImpersonateUserHeader) == "" {
			honest.ServeHTTP(w, r)
			return
		}
		caller, _ := request.UserFrom(r.Context())
		pretending.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, caller)))
	})
}

// placeOf is the workspace whose RBAC judges a request: for a virtual workspace, that of its owner.
func (i Impersonation) placeOf(ctx context.Context) logicalcluster.Name {
	if owner := i.Directory.Resolve(tenancy.AddressFrom(ctx).Owner); owner != nil {
		return owner.ID
	}
	return tenancy.ClusterFrom(ctx)
}

func (i Impersonation) mayImpersonate(ctx context.Context, part authorizer.Attributes) bool {
	caller, id, name := part.GetUser(), tenancy.ClusterFrom(ctx), part.GetName()
	switch {
	case authz.IsServerAdmin(caller):
		return true
	case tenancy.AddressFrom(ctx).Service != tenancy.WorkspaceService || !i.Authorizer.CanAccess(i.Directory.Cluster(id), caller):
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
		serverWide = part.GetSubresource() == authz.ConfinementKey || part.GetSubresource() == authz.HomeKey && name != id.String()
	}
	return !serverWide && i.Authorizer.Allows(id, part)
}
