package mount

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/openapi"
	"github.com/warren-gateway/warren/server/internal/proxy"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/destination"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Each mount adds via to a request, so that mounts that lead in a circle come to an end.
const (
	via     = "1.1 warren"
	maxHops = 8
)

// Destination is one mount. To a caller without access it acts as no destination at all,
// with no cluster and no APIs, so a stranger cannot tell that it is there.
type Destination struct {
	mounts    *Mounts
	parent    logicalcluster.Name
	workspace *tenancyv1alpha1.Workspace
}

// Beside returns a Finder of the mounts, for the addresses where workspaces finds nothing.
func (m *Mounts) Beside(workspaces destination.Finder) destination.Finder {
	return func(source storage.Source, address tenancy.Address) destination.Interface {
		if found := workspaces(source, address); found != nil {
			return found
		}
		parentPath, name := address.Workspace.Split()
		parent := m.directory.At(source).Resolve(parentPath)
		if parent == nil {
			return nil
		}
		workspace, err := storage.Workspaces.Get(source.Snapshot(), parent.ID, "", name)
		if storage.IsUnavailable(err) { // whereas a damaged one is not found
			return destination.Unknown(err)
		}
		if isLive(workspace) {
			return &Destination{mounts: m, parent: parent.ID, workspace: workspace}
		}
		return nil
	}
}

// Cluster is empty: nothing is stored for a mount, and no tenant may impersonate there.
func (*Destination) Cluster() logicalcluster.Name { return "" }

// APIs is empty, because only the target knows them.
func (*Destination) APIs() *apiset.Set { return nil }

// CanAccess asks for the verb access on the Workspace, and for the groups that a child in its place would require.
func (s *Destination) CanAccess(_ context.Context, caller user.Info) (bool, error) {
	if !authz.InGroupsOnMount(caller, s.workspace.Annotations[tenancy.RequiredGroupsAnnotation]) {
		return false, nil
	}
	own := &directory.Cluster{Parent: s.parent, Name: s.workspace.Name, Suspended: s.workspace.Annotations[treeapi.SuspendedAnnotation]}
	lineage := append(directory.Lineage{own}, s.mounts.directory.Lineage(s.parent)...)
	if lineage.Retained() || authz.IsServerAdmin(caller) {
		return !lineage.Retained(), nil
	}
	if may, err := s.mounts.access.May(s.parent, caller, "access", storage.Workspaces.Resource(), s.workspace.Name); !may || lineage.Broken() {
		return false, err
	}
	err := authz.Suspension(lineage)
	return err == nil, err
}

// Why names the grant in the parent.
func (s *Destination) Why(request authorizer.Attributes) string {
	return "for the verb access on the Workspace, " + s.mounts.access.Why(s.parent, authz.Question(request.GetUser(), "access", storage.Workspaces.Resource(), s.workspace.Name))
}

// WhyNot names the step of [Destination.CanAccess] that refuses.
func (s *Destination) WhyNot(request authorizer.Attributes) string {
	if required := s.workspace.Annotations[tenancy.RequiredGroupsAnnotation]; !authz.InGroupsOnMount(request.GetUser(), required) {
		return fmt.Sprintf("required groups: the user lacks the groups that the mount requires, %q", required)
	}
	return s.Why(request)
}

// Unusable says that warren serves nothing here itself; see [Destination.Serve].
func (s *Destination) Unusable() error {
	return status.Forbidden("workspace %q is a mount, which only forwards requests", s.workspace.Name)
}

// Open opens nothing.
func (s *Destination) Open(schema.GroupVersionResource, string) (*apiset.Resource, objectstore.Subset, error) {
	return nil, objectstore.Subset{}, s.Unusable()
}

// Authorize allows nothing: the target decides.
func (s *Destination) Authorize(context.Context, authorizer.Attributes) error { return s.Unusable() }

// Serve forwards the request of a caller with access, who sees the mount at prefix.
func (s *Destination) Serve(w http.ResponseWriter, r *http.Request, prefix string) error {
	address := tenancy.AddressFrom(r.Context())
	info, _ := request.RequestInfoFrom(r.Context())
	caller, _ := request.UserFrom(r.Context())
	name := "mounted workspace " + status.Quote(address.Workspace.String())
	if proxy.Climbs(address.Rest) { // out of the kubeconfig's URL
		return apierrors.NewBadRequest("a path in " + name + ` cannot have a ".." segment`)
	}
	if strings.EqualFold(r.Method, http.MethodTrace) || strings.EqualFold(r.Method, "TRACK") {
		return status.Forbidden("%s takes no %s request, whose answer would repeat the kubeconfig's credential", name, r.Method)
	}
	if strings.Count(strings.Join(r.Header["Via"], ","), via) >= maxHops {
		return status.New(http.StatusLoopDetected, metav1.StatusReasonInternalError, "the request has passed %d mounts, which probably lead in a circle", maxHops)
	}
	if openapi.WithholdIndex(w, r, info.Path) {
		return nil
	}
	to, err := s.mounts.target(s.parent, s.workspace.Spec.Mount.Reference)
	if err != nil {
		return apierrors.NewServiceUnavailable(name + " is unavailable: " + err.Error())
	}
	header := to.credential.Clone()
	header.Set("Via", via)
	if err := impersonate(header, caller); err != nil {
		return err
	}
	proxy.Route{
		Transport: to.transport, Backend: to.url, Base: prefix, Rest: address.Rest, Header: header, Allow: s.mounts.Allow,
		Check: func(answer *http.Response) error {
			// Passed on, it would tell the caller that their own login has failed.
			if answer.StatusCode == http.StatusUnauthorized && info.Subresource != "proxy" {
				return errCredentialRefused
			}
			if answer.StatusCode == http.StatusMovedPermanently && r.Method == http.MethodGet &&
				strings.HasPrefix(info.Path, "/openapi/v3/") && r.URL.Query().Has("hash") {
				return to.fetchCurrent(answer)
			}
			return nil
		},
		Explain: func(err error) error {
			if isRefusal(err) {
				return status.Forbidden("%s is unavailable: %s", name, whyUnreachable(err))
			}
			if errors.Is(err, proxy.ErrRedirectLeaves) {
				return proxy.BadGateway("the answer of %s is withheld: %v", name, err)
			}
			return proxy.BadGateway("%s is unavailable: %s", name, whyUnreachable(err))
		},
	}.ServeHTTP(w, r)
	return nil
}

// fetchCurrent puts the current OpenAPI document in place of the redirect that
// answers a stale hash, which would lose the prefix of a proxy that does not announce it.
func (t *target) fetchCurrent(redirect *http.Response) error {
	again := redirect.Request.Clone(redirect.Request.Context())
	again.URL.RawQuery, again.Body, again.ContentLength = "", nil, 0
	current, err := t.transport.RoundTrip(again) //nolint:bodyclose // the proxy closes it, as the redirect's
	if err != nil {
		return err
	}
	_ = redirect.Body.Close() // nothing in it is needed
	*redirect = *current
	return nil
}

// impersonate names the caller to the target. UID and extras are left out, so
// that the right to impersonate users and groups is enough there.
func impersonate(header http.Header, caller user.Info) error {
	name, groups := authz.IdentityOnMount(caller)
	// A header loses the spaces around its value, and with no name the credential would act as itself.
	if slices.ContainsFunc(append([]string{name}, groups...), func(word string) bool { return word == "" || word != strings.TrimSpace(word) }) {
		return status.Forbidden("user %s cannot use a mount: another server would misread the name or one of the groups", status.Quote(caller.GetName()))
	}
	header.Set(authenticationv1.ImpersonateUserHeader, name)
	header[authenticationv1.ImpersonateGroupHeader] = groups
	return nil
}
