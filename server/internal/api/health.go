package api

import (
	"fmt"
	"net/http"
	httppprof "net/http/pprof"
	"runtime/pprof"
	"strings"

	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/authz"
	"github.com/warren-gateway/warren/tenancy/status"
)

func (a *API) probes() map[string]http.Handler {
	live := probe(func(*http.Request) error { return nil })
	return map[string]http.Handler{"/livez": live, "/healthz": live, "/readyz": probe(a.ready)}
}

// publicRoutes need no credentials, because probes have none.
func (a *API) publicRoutes() map[string]http.Handler {
	routes := a.probes()
	routes["/version"] = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		responsewriters.WriteRawJSON(http.StatusOK, a.config.Version, w)
	})
	return routes
}

func (a *API) ready(r *http.Request) error {
	if a.draining.Err() != nil {
		return fmt.Errorf("the server is shutting down")
	}
	return a.store.Check(r.Context())
}

func probe(check func(*http.Request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := check(r); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprint(w, "ok") // a probe that has left needs no answer
	})
}

func readOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			status.Write(w, r, status.MethodNotAllowed(r.Method, r.URL.Path, http.MethodGet, http.MethodHead))
			return
		}
		next.ServeHTTP(w, r)
	})
}

// grantedInRoot guards what is about the whole server: root's RBAC must allow the path.
func (a *API) grantedInRoot(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, _ := request.UserFrom(r.Context())
		if asked := (authorizer.AttributesRecord{User: caller, Verb: "get", Path: r.URL.Path}); !a.rbac.Allows(tenancy.Root, asked) {
			status.Write(w, r, authz.Refuse(asked, ""))
			return
		}
		next.ServeHTTP(w, r)
	})
}

const profilesPath = "/debug/pprof/"

func serveProfile(w http.ResponseWriter, r *http.Request) {
	switch name := strings.TrimPrefix(r.URL.Path, profilesPath); {
	case name == "profile":
		httppprof.Profile(w, r)
	case name == "" || pprof.Lookup(name) != nil:
		httppprof.Index(w, r)
	default:
		status.Write(w, r, status.Unsupported("there is no profile %s; %s lists them", status.Quote(name), profilesPath))
	}
}
