// Package callout is how the stock webhook clients, for admission and for
// conversion, reach addresses that tenants choose: through the egress guard,
// with no credentials, and within limits of time and size.
package callout

import (
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/rest"

	"github.com/warren-gateway/warren/server/internal/egress"
	"github.com/warren-gateway/warren/tenancy/store"
)

const (
	// timeout is the longest that an admission webhook can ask for. It is all that bounds a conversion.
	timeout = 30 * time.Second
	// An answer may be a multiple of the question, which can be a whole list to convert, plus a fixed amount.
	answerGrowth     = 4
	answerSlackBytes = 8 << 20
)

// Network is the way out of one server.
type Network struct {
	Store  *store.Store
	Egress *egress.Dialer
}

// Guard is a [webhook.AuthenticationInfoResolverWrapper]. It discards what it is to wrap.
func (n Network) Guard(webhook.AuthenticationInfoResolver) webhook.AuthenticationInfoResolver {
	return &webhook.AuthenticationInfoResolverDelegator{
		ClientConfigForFunc:        func(string) (*rest.Config, error) { return n.config(), nil },
		ClientConfigForServiceFunc: func(string, string, int) (*rest.Config, error) { return n.config(), nil },
	}
}

func (n Network) config() *rest.Config {
	return &rest.Config{
		Dial: n.Egress.DialContext,
		// Left nil, this would take a proxy from the environment, and the guard would see only that.
		Proxy:          func(*http.Request) (*url.URL, error) { return nil, nil },
		Timeout:        timeout,
		WarningHandler: rest.NoWarnings{},
		WrapTransport:  func(next http.RoundTripper) http.RoundTripper { return boundedAnswers{next} },
	}
}

// boundedAnswers keeps a webhook from filling the server's memory: the stock client reads an answer whole.
type boundedAnswers struct{ next http.RoundTripper }

func (b boundedAnswers) RoundTrip(request *http.Request) (*http.Response, error) {
	answer, err := b.next.RoundTrip(request)
	if err == nil {
		answer.Body = http.MaxBytesReader(nil, answer.Body, answerSlackBytes+answerGrowth*request.ContentLength)
	}
	return answer, err
}

// Services resolves references to one workspace's Services, anew for each call.
func (n Network) Services(cluster logicalcluster.Name) webhook.ServiceResolver {
	return services{n.Store, cluster}
}

type services struct {
	store   *store.Store
	cluster logicalcluster.Name
}

func (s services) ResolveEndpoint(namespace, name string, port int32) (*url.URL, error) {
	address, err := egress.Endpoint(s.store, s.cluster, namespace, name, strconv.Itoa(int(port)))
	if err != nil {
		return nil, err
	}
	return &url.URL{Scheme: "https", Host: address}, nil
}
