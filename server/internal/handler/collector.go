package handler

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/cleanup"
	"github.com/warren-gateway/warren/tenancy/controlplane/destination"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// The garbage collector's deletes join the chain at its end, so that rules see them as they see a client's.

// collectorPatience is how long a tenant's webhooks can keep one of the collector's workers.
const collectorPatience = 10 * time.Second

var _ cleanup.Admission = (*Handler)(nil)

// RulesOver is as in [cleanup.Admission].
func (h *Handler) RulesOver(place storage.Place) (prefixes []string) {
	if h.Options.AdmissionSkipCollector || h.servedAt(place) == nil {
		return nil
	}
	return h.Admission.Rules.OverDeletes(place.Cluster, place.Collection.Resource())
}

// servedAt returns a version in which an object is served, if possible the one that it is stored in, or nil.
func (h *Handler) servedAt(place storage.Place) *apiset.Resource {
	cluster := h.Directory.Cluster(place.Cluster)
	if cluster == nil {
		return nil
	}
	versions := slices.DeleteFunc(cluster.APIs().Resources(), func(r *apiset.Resource) bool { return r.GroupResource() != place.Collection.Resource() })
	if len(versions) == 0 || !slices.Contains(versions[0].Verbs, "delete") {
		return nil
	}
	return versions[max(0, slices.IndexFunc(versions, func(r *apiset.Resource) bool { return r.Version == r.StoredKind.Version }))]
}

// Delete is as in [cleanup.Admission].
func (h *Handler) Delete(ctx context.Context, place storage.Place, options metav1.DeleteOptions) error {
	address := tenancy.Address{Service: tenancy.WorkspaceService, Workspace: place.Cluster.Path()}
	at, served := h.find(ctx, address), h.servedAt(place)
	if at == nil || served == nil {
		return fmt.Errorf("%s are no longer served", place.Collection.Resource())
	}
	resource, subset, err := at.Open(served.GroupVersionResource, "delete")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(audit.WithAuditContext(ctx), collectorPatience)
	defer cancel()
	ctx = withResource(destination.With(tenancy.WithAddress(ctx, address), at), resource, subset)
	ctx = request.WithRequestInfo(ctx, &request.RequestInfo{
		IsResourceRequest: true, Verb: "delete", APIGroup: resource.Group, APIVersion: resource.Version, Resource: resource.Resource, Namespace: place.Namespace, Name: place.Name,
	})
	ctx = request.WithUser(ctx, &user.DefaultInfo{ // as in Kubernetes, whose policies name it
		Name:   serviceaccount.MakeUsername(metav1.NamespaceSystem, "generic-garbage-collector"),
		Groups: append(serviceaccount.MakeGroupNames(metav1.NamespaceSystem), user.AllAuthenticated),
		Extra:  map[string][]string{authz.HomeKey: {place.Cluster.String()}},
	})
	body, _ := json.Marshal(options) // they always encode
	r, err := http.NewRequestWithContext(ctx, http.MethodDelete, "/", bytes.NewReader(body))
	if err != nil {
		return err
	}
	answer := objectstore.NewRecorder()
	if h.serveResource(answer, r); answer.Code < http.StatusBadRequest {
		return nil
	}
	var refusal apierrors.StatusError
	if err := json.Unmarshal(answer.Bytes(), &refusal.ErrStatus); err != nil {
		return fmt.Errorf("the delete was answered with %d", answer.Code)
	}
	return &refusal
}
