package egress

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/storage"
)

const (
	// timeout is the longest that an admission webhook can ask for. It is all that bounds a conversion.
	webhookTimeout = 30 * time.Second
	// An answer may be a multiple of the question, which can be a whole list to convert, plus a fixed amount.
	answerGrowth     = 4
	answerSlackBytes = 8 << 20
	maxErrorBytes    = 1 << 10
)

// Webhooks is how the stock webhook clients, for admission and for conversion, reach addresses that
// tenants choose: through the Dialer, with no credentials, and within limits of time and size.
type Webhooks struct {
	// Admission and Conversion discard the resolver that they are to wrap.
	Admission, Conversion webhook.AuthenticationInfoResolverWrapper

	store      *storage.Store
	unresolved prometheus.Counter
}

// NewWebhooks returns the Webhooks of one server.
func NewWebhooks(data *storage.Store, dialer *Dialer, registry prometheus.Registerer) Webhooks {
	add, label := promauto.With(registry), []string{"type"}
	failures := add.NewCounterVec(prometheus.CounterOpts{Name: "warren_webhook_failures_total", Help: "Calls to webhooks that got no answer, or an HTTP error."}, label)
	durations := add.NewHistogramVec(prometheus.HistogramOpts{
		Name: "warren_webhook_duration_seconds", Help: "Time until a webhook began to answer, or the call failed.", Buckets: prometheus.ExponentialBuckets(0.002, 3, 10),
	}, label)
	guard := func(kind string) webhook.AuthenticationInfoResolverWrapper {
		measured := calls{failures: failures.WithLabelValues(kind), durations: durations.WithLabelValues(kind)}
		return func(webhook.AuthenticationInfoResolver) webhook.AuthenticationInfoResolver {
			return &webhook.AuthenticationInfoResolverDelegator{
				ClientConfigForFunc:        func(string) (*rest.Config, error) { return measured.config(dialer), nil },
				ClientConfigForServiceFunc: func(string, string, int) (*rest.Config, error) { return measured.config(dialer), nil },
			}
		}
	}
	return Webhooks{Admission: guard("admission"), Conversion: guard("conversion"), store: data, unresolved: add.NewCounter(prometheus.CounterOpts{
		Name: "warren_webhook_unresolved_total", Help: "Calls to webhooks that were not made, because their Service had no endpoint.",
	})}
}

// calls measures a webhook, and checks its answers.
type calls struct {
	next      http.RoundTripper
	failures  prometheus.Counter
	durations prometheus.Observer
}

func (c calls) config(dialer *Dialer) *rest.Config {
	return &rest.Config{
		Dial: dialer.DialContext,
		// Left nil, this would take a proxy from the environment, and the guard would see only that.
		Proxy:          func(*http.Request) (*url.URL, error) { return nil, nil },
		Timeout:        webhookTimeout,
		WarningHandler: rest.NoWarnings{},
		WrapTransport:  func(next http.RoundTripper) http.RoundTripper { return calls{next, c.failures, c.durations} },
	}
}

func (c calls) RoundTrip(request *http.Request) (*http.Response, error) {
	defer prometheus.NewTimer(c.durations).ObserveDuration()
	answer, err := c.next.RoundTrip(request)
	if err == nil {
		err = makeSafe(answer, answerSlackBytes+answerGrowth*request.ContentLength)
	}
	if err != nil || answer.StatusCode >= http.StatusBadRequest {
		c.failures.Inc()
	}
	if err != nil {
		return nil, err
	}
	return answer, nil
}

// makeSafe leaves the stock client JSON of a bounded size and depth, or a short text. The
// client decodes any kind that it knows, and tells protobuf and YAML by their content.
func makeSafe(answer *http.Response, maxBytes int64) error {
	defer answer.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, answer.Body, maxBytes))
	switch {
	case err != nil:
	case json.Valid(body):
		err = bounds.CheckJSON(body)
	case answer.StatusCode >= http.StatusMultipleChoices:
		body = body[:min(len(body), maxErrorBytes)]
	default:
		if err = bounds.CheckYAML(body); err == nil {
			body, err = yaml.YAMLToJSON(body)
		}
		answer.Header.Set("Content-Type", runtime.ContentTypeJSON)
	}
	if err != nil {
		return fmt.Errorf("its answer cannot be used: %w", err)
	}
	answer.Body, answer.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return nil
}

// Services resolves references to one workspace's Services, anew for each call.
func (w Webhooks) Services(cluster logicalcluster.Name) webhook.ServiceResolver {
	return serviceResolver{w, cluster}
}

type serviceResolver struct {
	Webhooks
	cluster logicalcluster.Name
}

func (s serviceResolver) ResolveEndpoint(namespace, name string, port int32) (*url.URL, error) {
	address, err := Endpoint(s.store, s.cluster, namespace, name, strconv.Itoa(int(port)))
	if err != nil {
		s.unresolved.Inc()
		return nil, err
	}
	return &url.URL{Scheme: "https", Host: address}, nil
}
