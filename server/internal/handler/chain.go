package handler

import (
	"net/http"
	"slices"
	"time"

	"github.com/gorilla/mux"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"
	serverfilters "k8s.io/apiserver/pkg/server/filters"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/warren-gateway/warren/server/internal/authn"
	"github.com/warren-gateway/warren/server/internal/handler/customresource"
	"github.com/warren-gateway/warren/server/internal/telemetry"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

const requestTimeout = time.Minute

// router leaves paths as they were sent: kubectl writes * as %2A, and cleaning
// a path would redirect out of a workspace.
func (h *Handler) router() *mux.Router {
	tenants := chain(slices.Concat(h.front(), h.gate()), h.serveResource)
	router := mux.NewRouter().SkipClean(true).UseEncodedPath()
	router.PathPrefix("/clusters").Handler(tenants)
	router.PathPrefix("/services").Handler(tenants)
	router.NotFoundHandler = tenants

	// The server's own routes. Probes have no credentials, so the first ones need none.
	for path, probe := range h.probes {
		router.Path(path).Handler(refusing(readOnly)(probe))
	}
	router.Path("/version").Handler(refusing(readOnly)(http.HandlerFunc(h.serveVersion)))
	guarded := func(guard step, serve http.HandlerFunc) http.Handler {
		return chain(append(h.front(), refusing(guard), refusing(readOnly)), func(w http.ResponseWriter, r *http.Request) {
			storage.Unpin(r.Context())
			serve(w, r)
		})
	}
	for path, document := range h.issuerDocuments {
		signedIn, open := guarded(requireNoGrant, document.ServeHTTP), refusing(readOnly)(document)
		router.Path(path).MatcherFunc(func(*http.Request, *mux.RouteMatch) bool { return h.Users.Opens(path) }).Handler(open)
		router.Path(path).Handler(signedIn)
	}
	router.Path(metricsPath).Handler(guarded(h.requireGrantInRoot, promhttp.HandlerFor(h.Metrics, promhttp.HandlerOpts{}).ServeHTTP))
	router.PathPrefix(profilesPath).Handler(guarded(h.requireGrantInRoot, serveProfile))
	router.Path(topPath).Handler(guarded(requireServerAdmin("see the top workspaces"), h.requests.ServeTop))
	router.Path(snapshotPath).Handler(guarded(requireServerAdmin("take a snapshot"), h.serveSnapshot))
	posted := func(deed string, serve http.HandlerFunc) http.Handler {
		return chain(append(h.front(), refusing(requireServerAdmin(deed)), refusing(postOnly)), serve)
	}
	router.Path(compactPath).Handler(posted("compact the database", h.serveCompact))
	router.Path(rotatePath).Handler(posted("rotate the admin's token", h.serveRotate))
	return router
}

// front finds out where a request goes, what it asks and who sent it. A request meets the filters from the top down.
func (h *Handler) front() []filter {
	resolver := tenancy.Resolver{Serves: servedAnywhere}
	unauthorized := h.Audit.RecordFailures(chain([]filter{refusing(requireCurrentData), refusing(requireVerdict)}, filters.Unauthorized(scheme.Codecs).ServeHTTP))
	return []filter{
		filters.WithRequestReceivedTimestamp,
		filters.WithAuditInit,

		// Where it goes, and what it asks. Whether that exists is for the gate to tell, once it knows who asks.
		h.withDestination,
		func(next http.Handler) http.Handler { return serverfilters.WithPanicRecovery(next, resolver) },
		func(next http.Handler) http.Handler { return filters.WithRequestInfo(next, resolver) },
		h.requests.Observe, // metrics and the request log see every answer from here on
		refusing(requireAddress),
		filters.WithCacheControl,

		// How long it may take.
		h.withEnding,
		func(next http.Handler) http.Handler {
			return filters.WithRequestDeadline(next, nil, nil, isLongRunning, scheme.Codecs, requestTimeout)
		},
		withTimeout,
		filters.WithWarningRecorder, // inside the timeout, whose writer makes that safe

		// Who sent it.
		func(next http.Handler) http.Handler { return h.Users.Require(next, unauthorized, h.Tokens) },
		telemetry.NoteCaller,
		h.Tracing.Filter, // after authentication, as only some callers may bring a trace of their own
		withSecondReading,
		func(next http.Handler) http.Handler { return h.Audit.Record(next, isLongRunning) },
		refusing(requireCurrentData), // after audit, so that an outage is on record
		authn.Impersonation{Directory: h.Directory, Authorizer: h.Authorizer}.Filter,
		refusing(h.requireOpenHome),
	}
}

// gate follows front on every tenant's route, and is closed unless the destination opens it.
func (h *Handler) gate() []filter {
	return []filter{
		refusing(h.requireService),
		refusing(requireAccess),   // up to here, nothing about the destination shapes the answer
		refusing(h.limits.inTurn), // the fair queue, where outsiders so use up nobody's share
		refusing(h.forwardToMount),
		refusing(h.serveDocuments), // discovery and OpenAPI
		refusing(h.authorize),      // the resource, its route, RBAC, and the subset of objects
		refusing(h.forwardToService),
		refusing(h.forwardToAction),
		refusing(h.limits.checkSelectors),
		h.limits.countBody,
		h.limits.withAllowance, // for the memory that the answer takes
	}
}

// serveResource ends the chain with the stock handler, which decodes, runs admission and calls storage.
func (h *Handler) serveResource(w http.ResponseWriter, r *http.Request) {
	ctx := r.Context()
	info, _ := request.RequestInfoFrom(ctx)
	resource := resourceFrom(ctx)
	maker := resource.Stored.String()
	if resource.Definition != nil {
		maker = customresource.Maker(resource.Definition, resource.Version)
	}
	if objectstore.ServeKept(w, r, h.Store, maker) {
		return
	}
	if resource.Definition == nil {
		h.Builtin[registry.Route{GroupVersionResource: resource.GroupVersionResource, Subresource: info.Subresource}].ServeHTTP(w, r)
	} else if custom, err := h.Custom.For(r, resource.Definition); err != nil {
		status.Write(w, r, err)
	} else {
		h.Custom.WhileLeaving(ctx, custom, h.Directory, h.Authorizer).ServeHTTP(w, r)
	}
}

type filter func(next http.Handler) http.Handler

// A step passes a request to next, answers it, or returns why it is refused.
type step func(w http.ResponseWriter, r *http.Request, next http.Handler) error

func refusing(do step) filter {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if err := do(w, r, next); err != nil {
				status.Write(w, r, err)
			}
		})
	}
}

// passUnless ends a step that only checks.
func passUnless(refusal error, w http.ResponseWriter, r *http.Request, next http.Handler) error {
	if refusal == nil {
		next.ServeHTTP(w, r)
	}
	return refusal
}

func chain(list []filter, last http.HandlerFunc) http.Handler {
	var handler http.Handler = last
	for _, wrap := range slices.Backward(list) {
		handler = wrap(handler)
	}
	return handler
}
