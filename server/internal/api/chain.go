package api

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/gorilla/mux"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"
	serverfilters "k8s.io/apiserver/pkg/server/filters"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/site"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/store"
)

const requestTimeout = time.Minute

// router leaves paths as they were sent: kubectl writes * as %2A, and cleaning
// a path would redirect out of a workspace.
func (a *API) router(gate *gate) *mux.Router {
	metrics := newMetrics(a.store, a.directory, &a.leading, map[string]cache{
		"schemas": gate.custom, "documents": gate.documents, "policies": a.rbac, "encodings": a.encodings,
	})
	tenants := a.chain(gate, gate, metrics)
	router := mux.NewRouter().SkipClean(true).UseEncodedPath()
	router.PathPrefix("/clusters").Handler(tenants)
	router.PathPrefix("/services").Handler(tenants)
	for path, handler := range a.publicRoutes() {
		router.Path(path).Handler(readOnly(handler))
	}
	router.Path(metricsPath).Handler(a.chain(a.grantedInRoot(readOnly(metrics)), gate, metrics))
	router.PathPrefix(profilesPath).Handler(a.chain(a.grantedInRoot(readOnly(http.HandlerFunc(serveProfile))), gate, metrics))
	router.Path(snapshotPath).Handler(a.chain(readOnly(http.HandlerFunc(a.serveSnapshot)), gate, metrics))
	router.NotFoundHandler = tenants
	return router
}

// chain lists the filters from the innermost out, so a request meets them from the bottom up.
func (a *API) chain(handler http.Handler, gate *gate, metrics *metrics) http.Handler {
	resolver := tenancy.Resolver{Serves: servedAnywhere}
	handler = a.rights.WithImpersonation(handler)
	handler = a.config.Audit.Record(handler, a.directory, isLongRunning)
	handler = withSiteReading(handler)
	handler = a.config.Users.Require(handler, a.config.Audit.RecordFailures(filters.Unauthorized(scheme.Codecs), a.directory), a.accounts)
	// Warnings are recorded inside the timeout, whose writer makes that safe.
	handler = filters.WithWarningRecorder(handler)
	handler = withGrownStack(handler) // the timeout starts a goroutine
	handler = serverfilters.WithTimeoutForNonLongRunningRequests(handler, isLongRunning)
	handler = filters.WithRequestDeadline(handler, nil, nil, isLongRunning, scheme.Codecs, requestTimeout)
	handler = withEnding(a.draining, handler)
	handler = filters.WithCacheControl(handler)
	handler = metrics.record(handler)
	handler = filters.WithRequestInfo(handler, resolver)
	handler = filters.WithRequestReceivedTimestamp(handler)
	handler = serverfilters.WithPanicRecovery(handler, resolver)
	handler = filters.WithAuditInit(handler)
	// The address comes first, because all that follows depends on the workspace.
	return a.withSite(handler, gate.find)
}

// withSite reads the address and looks up what it leads to. Whether that exists
// is for the gate to tell, once it knows who asks. A replica first catches up.
func (a *API) withSite(next http.Handler, find site.Finder) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// EscapedPath alone would spell a path anew if it holds a character such as {.
		address, err := tenancy.ParseAddress(cmp.Or(r.URL.RawPath, r.URL.EscapedPath()))
		if err == nil && r.URL.Path != metricsPath { // which are needed most when etcd is away
			err = a.store.Sync(r.Context())
		}
		if err != nil {
			status.Write(w, r, err)
			return
		}
		address = a.accounts.AtHome(r, address)
		next.ServeHTTP(w, r.WithContext(site.With(tenancy.WithAddress(r.Context(), address), find(address))))
	})
}

// servedAnywhere reads a path that has two readings in the same way whatever it
// leads to. Otherwise a stranger could tell what exists by how ?timeout= is answered.
func servedAnywhere(_ *http.Request, name schema.GroupVersionResource) (served, namespaced bool) {
	return name.GroupResource() == store.Namespaces.Resource(), false
}

// withSiteReading reads such a path again, by what its site serves, for a caller who may know that.
func withSiteReading(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if info, _ := request.RequestInfoFrom(r.Context()); tenancy.HasTwoReadings(info) {
			info, _ = tenancy.Resolver{Serves: servedAtSite}.NewRequestInfo(r) // it never fails
			r = r.WithContext(request.WithRequestInfo(r.Context(), info))
		}
		next.ServeHTTP(w, r)
	})
}

func servedAtSite(r *http.Request, name schema.GroupVersionResource) (served, namespaced bool) {
	if at := site.From(r.Context()); enter(r.Context(), at) == nil {
		if resource := at.APIs().Find(name); resource != nil {
			return true, resource.Namespaced
		}
	}
	return false, false
}

func isLongRunning(r *http.Request, info *request.RequestInfo) bool {
	return info.IsResourceRequest && info.Verb == "watch" || isStream(r, info) || r.URL.Path == snapshotPath
}

// withEnding ends long-running requests when the server drains.
func withEnding(draining context.Context, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if info, _ := request.RequestInfoFrom(r.Context()); isLongRunning(r, info) {
			ctx, cancel := context.WithCancelCause(r.Context())
			defer cancel(nil)
			defer context.AfterFunc(draining, func() { cancel(http.ErrServerClosed) })()
			if r.Method == http.MethodHead && info.Verb == "watch" {
				cancel(nil) // the headers are all there is to send
			}
			if info.Verb == "watch" {
				w = droppingStalls(w)
			}
			r = r.WithContext(ctx)
		}
		next.ServeHTTP(w, r)
	})
}

// withGrownStack makes a new goroutine's stack grow at once, while there is little
// to move. Growing step by step, deep in the handlers, took a fifth of a get.
func withGrownStack(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		useStack(len(r.Method))
		next.ServeHTTP(w, r)
	})
}

// useStack takes an argument and has a result so that the compiler keeps its array.
//
//go:noinline
func useStack(i int) byte {
	var room [12 << 10]byte
	return room[i%len(room)]
}
