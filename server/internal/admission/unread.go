package admission

import (
	"net/url"
	"sync/atomic"

	"k8s.io/apiserver/pkg/util/webhook"

	"github.com/warren-gateway/warren/server/internal/proxy/egress"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// unread keeps the latest failure to get a stored value. The library would take that for
// a "no", or for a fault that a failure policy may ignore, but it has to refuse the write.
//
// Each write has its own. So has each cached client of webhooks, because the library does not tell
// its authorizer and resolver which write they serve. Its failure refuses the writes that are using it.
type unread struct{ last atomic.Pointer[error] }

// note returns its argument.
func (u *unread) note(err error) error {
	if storage.IsUnavailable(err) {
		u.last.Store(new(err))
	}
	return err
}

// during returns a failure that is noted while work runs, or else the result of work.
func (u *unread) during(work func() error) error {
	before := u.last.Load()
	err := work()
	if after := u.last.Load(); after != before {
		return *after
	}
	return err
}

// cachedClient is something that many writes share, with the reads that have failed it.
type cachedClient[T any] struct {
	client T
	unread *unread
}

// services finds the Services of a workspace's webhooks.
func (w workspace) services() webhook.ServiceResolver { return serviceResolver{w} }

type serviceResolver struct{ at workspace }

func (s serviceResolver) ResolveEndpoint(namespace, name string, port int32) (*url.URL, error) {
	address, err := s.at.Webhooks.Services(s.at.id).ResolveEndpoint(namespace, name, port)
	if egress.HasNoEndpoint(err) { // which is the webhook's own failure
		return nil, err
	}
	return address, s.at.unread.note(err)
}
