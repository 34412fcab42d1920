package telemetry

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/felixge/httpsnoop"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/controlplane/destination"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
)

// Requests observes every request of one server.
type Requests struct {
	directory     *directory.Directory
	isLongRunning request.LongRunningRequestCheck

	total     *prometheus.CounterVec
	durations *prometheus.HistogramVec
	open      prometheus.Gauge
	top       *top
	// failureLines bounds what tenants can write to the log by making requests fail.
	failureLines *rate.Limiter
}

// NewRequests registers the metrics of requests.
func NewRequests(registry prometheus.Registerer, index *directory.Directory, isLongRunning request.LongRunningRequestCheck) *Requests {
	add := promauto.With(registry)
	return &Requests{
		directory: index, isLongRunning: isLongRunning, top: newTop(time.Now), failureLines: rate.NewLimiter(10, 100),
		total: add.NewCounterVec(prometheus.CounterOpts{
			Name: "apiserver_request_total", Help: "Requests answered. All custom and exported resources count as the resource \"custom\".",
		}, []string{"verb", "group", "resource", "code"}),
		durations: add.NewHistogramVec(prometheus.HistogramOpts{
			Name: "apiserver_request_duration_seconds", Help: "Time to answer a request that is not long-running.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 3, 11),
		}, []string{"verb", "group", "resource"}),
		open: add.NewGauge(prometheus.GaugeOpts{Name: "apiserver_longrunning_requests", Help: "Watches and other long-running requests that are open."}),
	}
}

// Observe counts, times and logs the requests that it passes on. They must have a RequestInfo.
func (q *Requests) Observe(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		info, _ := request.RequestInfoFrom(r.Context())
		longRunning, tenant := q.isLongRunning(r, info), q.tenantOf(r.Context())
		if longRunning {
			q.open.Inc()
			defer q.open.Dec()
		}
		q.top.arrive(tenant)
		if info.Verb == "watch" {
			q.top.addWatches(tenant, +1)
			defer q.top.addWatches(tenant, -1)
		}
		answer := &outcome{code: http.StatusOK}
		defer q.record(r, info, answer, tenant, longRunning) // also after a panic, which is how an answer is broken off
		next.ServeHTTP(answer.follow(w), r.WithContext(context.WithValue(r.Context(), outcomeKey{}, answer)))
		answer.returned = true
	})
}

func (q *Requests) record(r *http.Request, info *request.RequestInfo, answer *outcome, tenant string, longRunning bool) {
	if !answer.returned && !answer.begun {
		answer.code = http.StatusInternalServerError // which the recovery from a panic sends
	}
	received, _ := request.ReceivedTimestampFrom(r.Context())
	latency := time.Since(received)
	verb, group, resource := q.labels(info)
	q.total.WithLabelValues(verb, group, resource, strconv.Itoa(answer.code)).Inc()
	if !longRunning {
		q.durations.WithLabelValues(verb, group, resource).Observe(latency.Seconds())
	}
	if answer.code == http.StatusTooManyRequests {
		q.top.reject(tenant)
	}
	q.log(r, info, answer, latency)
}

// labels come from fixed lists, whatever the request says.
func (q *Requests) labels(info *request.RequestInfo) (verb, group, resource string) {
	if verb = "OTHER"; slices.Contains(apiset.AllVerbs, info.Verb) {
		verb = strings.ToUpper(info.Verb)
	}
	switch {
	case !info.IsResourceRequest:
		return verb, "", ""
	case q.directory.Builtin().Find(schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}) == nil:
		return verb, "", "custom"
	}
	return verb, info.APIGroup, info.Resource
}

// workspaceOf is the path of the workspace that a request acts in, or else the one that it names.
func workspaceOf(ctx context.Context, index *directory.Directory) string {
	if cluster := index.Cluster(tenancy.ClusterFrom(ctx)); cluster != nil {
		return index.Path(cluster.ID).String()
	}
	return tenancy.AddressFrom(ctx).Workspace.String()
}

// tenantOf names a workspace by its path, and a virtual one by its service too. It is empty for an address that leads nowhere.
func (q *Requests) tenantOf(ctx context.Context) string {
	if destination.From(ctx) == nil {
		return ""
	}
	address := tenancy.AddressFrom(ctx)
	if owner := q.directory.Resolve(address.Owner); owner != nil {
		return string(address.Service) + "/" + q.directory.Path(owner.ID).String() + "/" + address.Name
	}
	return workspaceOf(ctx, q.directory)
}

// maxKeptBytes is as much of a failure as is kept for the log.
const maxKeptBytes = 16 << 10

// outcome is what became of a request.
type outcome struct {
	code    int
	failure []byte
	// begun says that the client has been sent a code, and returned that the handler did not panic.
	begun, returned bool
	// caller is set in the goroutine that the timeout starts, which can outlast the request.
	caller atomic.Pointer[user.Info]
}

type outcomeKey struct{}

func (o *outcome) follow(w http.ResponseWriter) http.ResponseWriter {
	return httpsnoop.Wrap(w, httpsnoop.Hooks{
		WriteHeader: func(next httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(code int) {
				if code >= http.StatusOK {
					o.code, o.begun = code, true
				}
				next(code)
			}
		},
		Write: func(next httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(part []byte) (int, error) {
				o.begun = true
				if o.code >= http.StatusBadRequest && len(o.failure)+len(part) <= maxKeptBytes {
					o.failure = append(o.failure, part...)
				}
				return next(part)
			}
		},
	})
}

// NoteCaller follows authentication, and tells the request log who sent a request.
func NoteCaller(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, _ := request.UserFrom(r.Context())
		r.Context().Value(outcomeKey{}).(*outcome).caller.Store(&caller)
		next.ServeHTTP(w, r)
	})
}
