package api

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/util/flowcontrol"

	"github.com/warren-gateway/warren/server/internal/mount"
	"github.com/warren-gateway/warren/server/internal/serviceaccount"
	"github.com/warren-gateway/warren/tenancy"
)

// recheckInterval is how long a forwarded stream can outlast its caller's rights.
const recheckInterval = 5 * time.Second

// isStream reports whether a request is for a subresource that can stay open,
// here or on a mounted cluster. It goes by the request alone: were mounts
// treated differently, a stranger could find them by how ?timeout= is answered.
func isStream(r *http.Request, info *request.RequestInfo) bool {
	switch {
	case tenancy.IsProxy(info):
		return true
	case info.APIGroup == "" && (info.Resource == "pods" || info.Resource == "nodes"):
		return slices.Contains([]string{"attach", "exec", "log", "portforward", "proxy"}, info.Subresource)
	}
	// warren's own subresources never upgrade, and a header must not free them of the timeout.
	return r.Header.Get("Upgrade") != "" && !slices.Contains([]string{"", "finalize", "scale", "status", "token"}, info.Subresource)
}

// forward hands a request to the service proxy or a mount, and ends it once it would no longer be let in.
func (g *gate) forward(w http.ResponseWriter, r *http.Request, serve func(w http.ResponseWriter, r *http.Request, prefix string) error) error {
	flowcontrol.WatchInitialized(r.Context()) // the rest is another server's work
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	go func() {
		cancel(wait.PollUntilContextCancel(ctx, recheckInterval, false, func(context.Context) (bool, error) {
			return false, g.stillForwards(ctx, r.Method)
		}))
	}()
	return serve(w, r.WithContext(ctx), publicPrefix(r))
}

func (g *gate) stillForwards(ctx context.Context, method string) error {
	at := g.find(tenancy.AddressFrom(ctx))
	if err := cmp.Or(serviceaccount.Recheck(ctx), g.rights.StillImpersonating(ctx), enter(ctx, at)); err != nil {
		return err
	}
	if _, mounted := at.(*mount.Site); mounted {
		return nil
	}
	info, _ := request.RequestInfoFrom(ctx)
	_, _, err := decide(ctx, at, method, info)
	return err
}
