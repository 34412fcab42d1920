package api

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/felixge/httpsnoop"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy/apiset"
	"github.com/warren-gateway/warren/tenancy/directory"
	"github.com/warren-gateway/warren/tenancy/store"
	"github.com/warren-gateway/warren/tenancy/weighted"
)

const metricsPath = "/metrics"

// metrics are one server's own. The stock ones are left unregistered, because
// their labels carry names that tenants choose.
type metrics struct {
	http.Handler
	builtin   *apiset.Set
	requests  *prometheus.CounterVec
	durations *prometheus.HistogramVec
	open      prometheus.Gauge
}

type cache interface{ Usage() weighted.Usage }

func newMetrics(data *store.Store, index *directory.Directory, leading *atomic.Bool, caches map[string]cache) *metrics {
	m := &metrics{
		builtin: index.Builtin(),
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "apiserver_request_total", Help: "Requests answered. All custom and exported resources count as the resource \"custom\".",
		}, []string{"verb", "group", "resource", "code"}),
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "apiserver_request_duration_seconds", Help: "Time to answer a request that is not long-running.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 3, 11),
		}, []string{"verb", "group", "resource"}),
		open: prometheus.NewGauge(prometheus.GaugeOpts{Name: "apiserver_longrunning_requests", Help: "Watches and other long-running requests that are open."}),
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.requests, m.durations, m.open,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "warren_leader", Help: "1 while this server runs the controllers."}, func() float64 {
			if leading.Load() {
				return 1
			}
			return 0
		}),
		prometheus.NewCounterFunc(prometheus.CounterOpts{Name: "warren_damaged_values_total", Help: "Stored values that were found unreadable, in whole or part. The log names each."},
			func() float64 { return float64(data.Damaged()) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "warren_stored_keys", Help: "Objects in all workspaces, and the server's own records."},
			func() float64 { return float64(data.Len()) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "warren_workspaces", Help: "Workspaces, root included."},
			func() float64 { return float64(index.Len()) }))
	for name, c := range caches {
		labels := prometheus.Labels{"cache": name}
		registry.MustRegister(
			prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "warren_cache_bytes", Help: "Estimated size of what a cache holds.", ConstLabels: labels},
				func() float64 { return float64(c.Usage().Weight) }),
			prometheus.NewCounterFunc(prometheus.CounterOpts{Name: "warren_cache_builds_total", Help: "Values built because a cache lacked them.", ConstLabels: labels},
				func() float64 { return float64(c.Usage().Built) }))
	}
	m.Handler = promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	return m
}

func (m *metrics) record(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		info, _ := request.RequestInfoFrom(r.Context())
		longRunning := isLongRunning(r, info)
		if longRunning {
			m.open.Inc()
			defer m.open.Dec()
		}
		result := httpsnoop.CaptureMetrics(next, w, r)
		verb, group, resource := m.labels(info)
		m.requests.WithLabelValues(verb, group, resource, strconv.Itoa(result.Code)).Inc()
		if !longRunning {
			m.durations.WithLabelValues(verb, group, resource).Observe(result.Duration.Seconds())
		}
	})
}

// labels come from fixed lists, whatever the request says.
func (m *metrics) labels(info *request.RequestInfo) (verb, group, resource string) {
	if verb = "OTHER"; slices.Contains(apiset.AllVerbs, info.Verb) {
		verb = strings.ToUpper(info.Verb)
	}
	switch {
	case !info.IsResourceRequest:
		return verb, "", ""
	case m.builtin.Find(schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}) == nil:
		return verb, "", "custom"
	}
	return verb, info.APIGroup, info.Resource
}
