package customresource

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"

	"github.com/warren-gateway/warren/server/internal/admission"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// patience is how long a consumer that is leaving waits for its provider's schema and conversion webhook.
const patience = 15 * time.Second

// finalAnswers are no fault of a schema.
var finalAnswers = []int{http.StatusForbidden, http.StatusNotFound, http.StatusConflict, http.StatusTooManyRequests}

// WhileLeaving keeps a provider's schema and conversion webhook from holding a consumer
// that is leaving. What fails with them is tried again without, and can then only
// read objects as they are stored and remove their finalizers. ctx is the request's.
func (h *Handlers) WhileLeaving(ctx context.Context, ordinary http.Handler, index *directory.Directory, rbac *authz.Authorizer) http.Handler {
	info, _ := request.RequestInfoFrom(ctx)
	cluster, resource := index.Cluster(tenancy.ClusterFrom(ctx)), schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}
	source, _ := cluster.Source(resource)
	if source.Binding == nil || tenancy.AddressFrom(ctx).Service == tenancy.ExportService || !authz.MayRelease(info.Verb, info.Subresource) {
		return ordinary
	}
	if leaving, err := rbac.Leaving(cluster, resource, info.Namespace); err != nil {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { status.Write(w, r, err) })
	} else if !leaving {
		return ordinary
	}
	ordinary = filters.WithWarningRecorder(ordinary) // its warnings stay with its answer
	if source.Definition.WebhookCluster != "" {      // a call to it cannot be cancelled
		ordinary = http.TimeoutHandler(ordinary, patience, "the provider's conversion webhook did not answer in time")
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(io.LimitReader(r.Body, registry.MaxBodyBytes+1))
		if err != nil {
			status.Write(w, r, apierrors.NewBadRequest("cannot read the body: "+err.Error()))
			return
		}
		answer := attempt(r.Context(), ordinary, r, body)
		if answer.Code >= http.StatusBadRequest && !slices.Contains(finalAnswers, answer.Code) {
			stored := h.shared.Store.Get(source.Collection().Key(cluster.ID, info.Namespace, info.Name))
			bare, err := h.withoutSchema(r, source.Definition, stored)
			if err != nil {
				status.Write(w, r, err)
				return
			}
			if second := attempt(admission.ReleaseOnly(r.Context()), bare, r, body); second.Code < http.StatusBadRequest {
				warning.AddWarning(r.Context(), "", "the provider's schema or conversion webhook failed, so objects are shown as they are stored, unconverted")
				answer = second
			}
		}
		send(w, answer)
	})
}

// withoutSchema returns a handler of the same names and versions that validates and
// converts nothing. It leaves an object, which may be nil, in the version that it is stored in.
func (h *Handlers) withoutSchema(r *http.Request, definition *apiset.Definition, object *storage.Record) (http.Handler, error) {
	storage := definition.StorageVersion
	var stored metav1.TypeMeta
	if object != nil && object.Read(func(value []byte) error { return json.Unmarshal(value, &stored) }) == nil && slices.Contains(definition.Versions, stored.GroupVersionKind().Version) {
		storage = stored.GroupVersionKind().Version
	}
	bare, err := apiset.Schemaless(definition.Group, definition.Names, definition.Namespaced, definition.Versions, storage)
	if err != nil {
		return nil, err
	}
	return h.For(r, bare)
}

func attempt(ctx context.Context, handler http.Handler, r *http.Request, body []byte) *objectstore.Recorder {
	r = r.Clone(ctx)
	r.Body = io.NopCloser(bytes.NewReader(body))
	answer := objectstore.NewRecorder()
	handler.ServeHTTP(answer, r)
	return answer
}
