package authn

import (
	"cmp"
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

// attempt is one request to impersonate. The stock filter answers 403 even if it gets
// an error in place of a decision, so as its writer an attempt that has failed drops that.
type attempt struct {
	http.ResponseWriter
	// caller sent the request.
	caller  user.Info
	failure error
}

type attemptKey struct{}

func (a *attempt) WriteHeader(code int) {
	if a.failure == nil {
		a.ResponseWriter.WriteHeader(code)
	}
}

func (a *attempt) Write(part []byte) (int, error) {
	if a.failure != nil {
		return len(part), nil
	}
	return a.ResponseWriter.Write(part)
}

// Filter follows the Impersonate headers. The stock constrained filter will not do:
// it caches grants with no workspace in the key.
func (i Impersonation) Filter(next http.Handler) http.Handler {
	confine := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		passed := ctx.Value(attemptKey{}).(*attempt)
		asked, _ := request.UserFrom(ctx)
		assumed := &user.DefaultInfo{Name: asked.GetName(), UID: asked.GetUID(), Groups: asked.GetGroups(), Extra: map[string][]string{}}
		maps.Copy(assumed.Extra, asked.GetExtra())
		place := placeOf(ctx, i.Directory)
		authz.Complete(assumed, place)
		if issuer := authz.IssuerOf(passed.caller); issuer != "" && !authz.IsAccountName(assumed.Name) {
			assumed = authz.Issued(issuer, place, assumed) // another of the same issuer's users, and none of the server's
		} else if !authz.IsServerAdmin(passed.caller) {
			assumed.Extra[authz.ConfinementKey] = []string{authz.ConfinedTo(place)}
		}
		next.ServeHTTP(passed.ResponseWriter, r.WithContext(request.WithUser(ctx, assumed)))
	})
	decide := authorizer.AuthorizerFunc(func(ctx context.Context, part authorizer.Attributes) (authorizer.Decision, string, error) {
		if may, err := i.mayImpersonate(ctx, part); !may {
			ctx.Value(attemptKey{}).(*attempt).failure = err
			_ = authz.Decided(ctx, cmp.Or(err, authz.Refuse(part, "")), func() string { return "impersonation" }) // the stock filter answers
			return authorizer.DecisionDeny, "", err
		}
		authz.OnRecheck(ctx, func() error {
			if may, err := i.mayImpersonate(ctx, part); !may {
				return cmp.Or(err, status.Forbidden("user %q may no longer impersonate %q", part.GetUser().GetName(), part.GetName()))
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
		tried := &attempt{ResponseWriter: w, caller: caller}
		if pretending.ServeHTTP(tried, r.WithContext(context.WithValue(r.Context(), attemptKey{}, tried))); tried.failure != nil {
			status.Write(w, r, tried.failure)
		}
	})
}

// placeOf is the workspace whose RBAC judges a request: for a virtual workspace, that of its owner.
func placeOf(ctx context.Context, index *directory.Directory) logicalcluster.Name {
	if owner := index.Resolve(tenancy.AddressFrom(ctx).Owner); owner != nil {
		return owner.ID
	}
	return tenancy.ClusterFrom(ctx)
}

func (i Impersonation) mayImpersonate(ctx context.Context, part authorizer.Attributes) (bool, error) {
	caller, id, name := part.GetUser(), tenancy.ClusterFrom(ctx), part.GetName()
	switch {
	case authz.IsServerAdmin(caller):
		return true, nil
	case tenancy.AddressFrom(ctx).Service != tenancy.WorkspaceService:
		return false, nil
	}
	if enters, err := i.Authorizer.CanEnterFor(i.Directory.Cluster(id), part); !enters {
		return false, err
	}
	var serverWide bool
	switch part.GetResource() {
	case "users":
		serverWide = strings.HasPrefix(name, authz.IssuedUserPrefix) ||
			strings.HasPrefix(name, authz.GlobalAccountPrefix) && !strings.HasPrefix(name, authz.GlobalAccountPrefix+id.String()+":")
	case "groups":
		serverWide = name == user.SystemPrivilegedGroup || strings.HasPrefix(name, "system:kcp:") ||
			strings.HasPrefix(name, authz.ClusterGroupPrefix) && name != authz.ClusterGroupPrefix+id.String()
	case "userextras":
		serverWide = part.GetSubresource() == authz.ConfinementKey || part.GetSubresource() == authz.IssuerKey ||
			part.GetSubresource() == authz.HomeKey && name != id.String()
	}
	if serverWide {
		return false, nil
	}
	return i.Authorizer.Allows(id, part)
}
