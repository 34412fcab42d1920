package handler

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/destination"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// The failures of withDestination and withSecondReading wait in the context for the steps that answer with them.
type (
	malformedKey struct{}
	staleKey     struct{}
)

// withDestination reads the address and looks up what it leads to. A replica first catches up with the others' writes.
func (h *Handler) withDestination(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		// EscapedPath alone would encode a path anew if it holds a character such as {.
		address, err := tenancy.ParseAddress(cmp.Or(r.URL.RawPath, r.URL.EscapedPath()))
		if err != nil {
			next.ServeHTTP(w, r.WithContext(context.WithValue(ctx, malformedKey{}, err)))
			return
		}
		if path := r.URL.Path; path != metricsPath && path != topPath && !strings.HasPrefix(path, profilesPath) { // which are needed most when etcd is away
			if err := h.Store.Sync(ctx); err != nil {
				ctx = context.WithValue(ctx, staleKey{}, err)
			}
		}
		address, ctx = h.Accounts.AtHome(r, address), h.Store.Pin(ctx)
		next.ServeHTTP(w, r.WithContext(destination.With(tenancy.WithAddress(ctx, address), h.find(ctx, address))))
	})
}

func (h *Handler) find(ctx context.Context, address tenancy.Address) destination.Interface {
	if find := h.finders[address.Service]; find != nil {
		return find(h.Store.For(ctx), address)
	}
	return nil
}

func requireAddress(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	malformed, _ := r.Context().Value(malformedKey{}).(error)
	return passUnless(malformed, w, r, next)
}

// requireCurrentData also stands before a 401, as a replica that is behind may not know a new token.
func requireCurrentData(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	stale, _ := r.Context().Value(staleKey{}).(error)
	return passUnless(stale, w, r, next)
}

// servedAnywhere reads a path that has two readings in the same way whatever it
// leads to. Otherwise a stranger could tell what exists by how ?timeout= is answered.
func servedAnywhere(_ *http.Request, name schema.GroupVersionResource) (served, namespaced bool) {
	return name.GroupResource() == storage.Namespaces.Resource(), false
}

// withSecondReading reads such a path again, by what its destination serves, for a caller who may know that.
func withSecondReading(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if info, _ := request.RequestInfoFrom(r.Context()); tenancy.HasTwoReadings(info) {
			ctx, at, serves := r.Context(), destination.From(r.Context()), servedNowhere
			if refusal := enter(ctx, at); refusal == nil {
				serves = servedAtDestination
			} else if storage.IsUnavailable(refusal) { // the gate may have more luck, and would then act on the wrong reading
				ctx = context.WithValue(ctx, staleKey{}, refusal)
			}
			info, _ = tenancy.Resolver{Serves: serves}.NewRequestInfo(r) // it never fails
			r = r.WithContext(request.WithRequestInfo(ctx, info))
		}
		next.ServeHTTP(w, r)
	})
}

func servedNowhere(*http.Request, schema.GroupVersionResource) (served, namespaced bool) {
	return false, false
}

func servedAtDestination(r *http.Request, name schema.GroupVersionResource) (served, namespaced bool) {
	resource := destination.From(r.Context()).APIs().Find(name)
	return resource != nil, resource != nil && resource.Namespaced
}
