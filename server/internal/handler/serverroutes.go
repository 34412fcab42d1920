package handler

import (
	"cmp"
	"io"
	"net/http"
	httppprof "net/http/pprof"
	"runtime/pprof"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

const (
	metricsPath  = "/metrics"
	profilesPath = "/debug/pprof/"
	topPath      = "/debug/top"
	compactPath  = "/compact"
	rotatePath   = "/rotate-token"
	snapshotPath = "/snapshot"
)

func readOnly(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		return status.MethodNotAllowed(r.Method, r.URL.Path, http.MethodGet, http.MethodHead)
	}
	next.ServeHTTP(w, r)
	return nil
}

func postOnly(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	if storage.Unpin(r.Context()); r.Method != http.MethodPost {
		return status.MethodNotAllowed(r.Method, r.URL.Path, http.MethodPost)
	}
	next.ServeHTTP(w, r)
	return nil
}

// requireNoGrant is for what everyone who has signed in may read.
func requireNoGrant(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	return passUnless(authz.Decided(r.Context(), nil, nil), w, r, next)
}

// requireGrantInRoot guards what is about the whole server: root's RBAC must allow the path.
func (h *Handler) requireGrantInRoot(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	caller, _ := request.UserFrom(r.Context())
	asked := authorizer.AttributesRecord{User: caller, Verb: "get", Path: r.URL.Path}
	why := func() string { return h.Authorizer.Why(tenancy.Root, asked) }
	if allowed, err := h.Authorizer.Allows(tenancy.Root, asked); !allowed {
		return authz.Decided(r.Context(), cmp.Or(err, authz.Refuse(asked, "")), why)
	}
	return passUnless(authz.Decided(r.Context(), nil, why), w, r, next)
}

// requireServerAdmin guards what tells of every tenant, for which no grant in root is enough.
func requireServerAdmin(deed string) step {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) error {
		if caller, _ := request.UserFrom(r.Context()); !authz.IsServerAdmin(caller) {
			return authz.Decided(r.Context(), status.Forbidden("only a server admin may %s", deed), nil)
		}
		return passUnless(authz.Decided(r.Context(), nil, nil), w, r, next)
	}
}

func (h *Handler) serveVersion(w http.ResponseWriter, _ *http.Request) {
	responsewriters.WriteRawJSON(http.StatusOK, h.Version, w)
}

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

func (h *Handler) serveSnapshot(w http.ResponseWriter, r *http.Request) {
	if h.Snapshot == nil {
		status.Write(w, r, status.Unsupported("a replica holds no data; back up its database with etcdctl or pg_dump"))
		return
	}
	database, err := h.Snapshot(r.Context())
	if err != nil {
		status.Write(w, r, err)
		return
	}
	defer database.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	if _, err := io.Copy(w, database); err != nil {
		panic(http.ErrAbortHandler) // or the client would take a part for the whole
	}
}

// serveCompact frees the space of all past revisions, and answers with the database's size before and after.
func (h *Handler) serveCompact(w http.ResponseWriter, r *http.Request) {
	before, after, err := h.Store.Reclaim(r.Context())
	if err != nil {
		status.Write(w, r, err)
		return
	}
	responsewriters.WriteRawJSON(http.StatusOK, map[string]int64{"bytesBefore": before, "bytesAfter": after}, w)
}

// serveRotate does not answer with the new token, or whoever had stolen the old one could keep ahead of its owner.
func (h *Handler) serveRotate(w http.ResponseWriter, r *http.Request) {
	if err := h.RotateToken(r.Context()); err != nil {
		status.Write(w, r, apierrors.NewInternalError(err))
		return
	}
	w.WriteHeader(http.StatusNoContent)
}
