package api

import (
	"io"
	"net/http"

	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy/authz"
	"github.com/warren-gateway/warren/tenancy/status"
)

const snapshotPath = "/snapshot"

// serveSnapshot streams the embedded etcd's database. That is every tenant's
// data, so no grant in root is enough.
func (a *API) serveSnapshot(w http.ResponseWriter, r *http.Request) {
	if caller, _ := request.UserFrom(r.Context()); !authz.IsServerAdmin(caller) {
		status.Write(w, r, status.Forbidden("only a server admin may take a snapshot"))
		return
	}
	if a.config.Replica {
		status.Write(w, r, status.Unsupported("a replica holds no data; back up its etcd cluster with etcdctl"))
		return
	}
	database, err := a.config.Etcd.Snapshot(r.Context())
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
