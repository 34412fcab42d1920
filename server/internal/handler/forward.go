package handler

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/util/flowcontrol"

	"github.com/warren-gateway/warren/server/internal/proxy/mount"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/destination"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// recheckInterval is how long a forwarded stream can outlast its caller's rights.
const recheckInterval = 5 * time.Second

func (h *Handler) forwardToMount(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	if mounted, ok := destination.From(r.Context()).(*mount.Destination); ok {
		_ = decided(r.Context(), nil, nil) // to enter is all that warren decides
		return h.forward(w, r, mounted.Serve)
	}
	next.ServeHTTP(w, r)
	return nil
}

func (h *Handler) forwardToService(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	if info, _ := request.RequestInfoFrom(r.Context()); tenancy.IsProxy(info) {
		if err := h.Admission.ConnectToService(r.Context()); err != nil {
			return err
		}
		return h.forward(w, r, h.Services.Serve)
	}
	next.ServeHTTP(w, r)
	return nil
}

func (h *Handler) forwardToAction(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	info, _ := request.RequestInfoFrom(r.Context())
	resource := resourceFrom(r.Context())
	if !resource.IsAction(info.Subresource) {
		next.ServeHTTP(w, r)
		return nil
	}
	call, err := h.Actions.Prepare(r.Context(), resource)
	if err == nil {
		err = h.Admission.ConnectToAction(r.Context(), resource, call.Rest)
	}
	if err != nil {
		return err
	}
	return h.forward(w, r, call.Serve)
}

// forward hands a request to the service proxy, an action or a mount, and ends it once it would no longer be let in.
func (h *Handler) forward(w http.ResponseWriter, r *http.Request, serve func(w http.ResponseWriter, r *http.Request, prefix string) error) error {
	storage.Unpin(r.Context())
	flowcontrol.WatchInitialized(r.Context()) // the rest is another server's work
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	go func() {
		cancel(wait.PollUntilContextCancel(ctx, recheckInterval, false, func(context.Context) (bool, error) {
			return false, h.stillForwards(ctx, r.Method)
		}))
	}()
	return serve(w, r.WithContext(ctx), publicPrefix(r))
}

func (h *Handler) stillForwards(ctx context.Context, method string) error {
	at := h.find(ctx, tenancy.AddressFrom(ctx))
	if err := cmp.Or(authz.Recheck(ctx), enter(ctx, at)); err != nil {
		return err
	}
	if _, mounted := at.(*mount.Destination); mounted {
		return nil
	}
	info, _ := request.RequestInfoFrom(ctx)
	_, _, err := decide(ctx, at, method, info)
	return err
}
