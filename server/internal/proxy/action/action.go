// Package action carries a call of a custom subresource to its provider's own server.
//
// That server is told who calls, and gets no credential. Any provider can name any URL,
// so each call is signed, and the signature names the export that it is for.
package action

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/server/internal/proxy"
	"github.com/warren-gateway/warren/server/internal/proxy/egress"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/lru"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// A transport is kept for each caBundle in use.
const transportBytes, bytesPerTransport = 16 << 20, 64 << 10

// Actions serves those of all exports.
type Actions struct {
	// Allow may be set before the first request.
	Allow config.Proxy

	store      *storage.Store
	directory  *directory.Directory
	dialer     *egress.Dialer
	transports *lru.Cache[*http.Transport]
}

// New returns the Actions of one server.
func New(data *storage.Store, index *directory.Directory, dialer *egress.Dialer) *Actions {
	return &Actions{store: data, directory: index, dialer: dialer, transports: lru.New[*http.Transport](transportBytes)}
}

// Call is one authorized request, for an object that exists.
type Call struct {
	// Rest is the escaped path below the action.
	Rest string

	actions *Actions
	export  *directory.Export
	// name is <resource>/<action>, and path where the action is in any workspace.
	name   schema.GroupResource
	path   string
	object types.UID
}

// Prepare checks the path of a request for which [apiset.Resource.IsAction] holds, and finds its object.
func (a *Actions) Prepare(ctx context.Context, resource *apiset.Resource) (*Call, error) {
	info, _ := request.RequestInfoFrom(ctx)
	id, subset := tenancy.ClusterFrom(ctx), objectstore.SubsetFrom(ctx)
	call := &Call{actions: a, name: schema.GroupResource{Group: resource.Group, Resource: resource.Resource + "/" + info.Subresource}}
	var err error
	if call.Rest, err = restOf(tenancy.AddressFrom(ctx).Rest, info.Parts[3:]); err != nil {
		return nil, err
	}
	if subset.Below != nil {
		subset.Filter = subset.Below(info.Subresource)
	}
	object, err := subset.Metadata(a.store.Snapshot(), id, info.Namespace, info.Name)
	if object == nil {
		return nil, cmp.Or(err, error(apierrors.NewNotFound(resource.Stored, info.Name)))
	}
	source, _ := a.directory.Cluster(id).Source(resource.Stored)
	call.export, call.object = a.directory.ExportOf(source), object.UID
	if call.path = path.Join("/", info.APIPrefix, info.APIGroup, info.APIVersion); info.Namespace != "" {
		call.path += "/namespaces/" + info.Namespace
	}
	call.path += "/" + resource.Resource + "/" + url.PathEscape(info.Name) + "/" + info.Subresource
	return call, nil
}

// restOf returns the end of an escaped path that has some segments. It refuses
// one by which a server could be led to another action, object or workspace than was authorized.
func restOf(escaped string, segments []string) (string, error) {
	for part := range strings.FieldsFuncSeq(strings.Join(segments, "/"), func(c rune) bool { return c == '/' || c == '\\' }) {
		if strings.HasPrefix(part, "..") || strings.Contains(part, "%") {
			return "", apierrors.NewBadRequest("the path below an action is malformed: it cannot hold .. or an escaped %")
		}
	}
	action := strings.TrimRight(escaped, "/")
	for range segments {
		action = action[:strings.LastIndex(action, "/")]
	}
	return escaped[len(action):], nil
}

// Serve forwards the call. prefix is the path at which the caller sees the workspace.
func (c *Call) Serve(w http.ResponseWriter, r *http.Request, prefix string) error {
	found, err := c.actions.endpointOf(c.export, c.name)
	if storage.IsUnavailable(err) {
		return err
	} else if err != nil {
		return apierrors.NewServiceUnavailable(fmt.Sprintf("the provider has no server for %s: %v", c.name, err))
	}
	consumer := tenancy.ClusterFrom(r.Context())
	caller, _ := request.UserFrom(r.Context())
	known := authz.KnownIn(c.export.ID.Cluster, caller)
	below := consumer.Path().RequestPath() + c.path
	signed, err := c.actions.sign(r.Context(), c.export.ID, known, claims{Cluster: consumer, Method: r.Method, Path: below + c.Rest, Object: c.object})
	if err != nil {
		return err
	}
	header := http.Header{signatureHeader: {signed}, "X-Remote-User": {known.GetName()}, "X-Remote-Group": known.GetGroups()}
	for key, values := range known.GetExtra() {
		header["X-Remote-Extra-"+url.QueryEscape(key)] = values
	}
	proxy.Route{
		Transport: found.transport, Backend: found.url.JoinPath(below), Base: prefix + c.path, Rest: c.Rest, Allow: c.actions.Allow, Header: header,
		Explain: func(err error) error { return proxy.Explain("the provider's server for "+c.name.String(), err) },
	}.ServeHTTP(w, r)
	return nil
}
