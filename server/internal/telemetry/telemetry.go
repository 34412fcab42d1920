// Package telemetry lets an operator see inside: metrics of requests and caches, the
// request log, the top workspaces and traces. Other packages keep their own metrics.
//
// No label of a metric holds a name that a tenant chooses. That is why Kubernetes'
// own metrics are left unregistered, and why the top workspaces are not metrics.
package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/lru"
)

// NewRegistry returns the registry of one server.
func NewRegistry(index *directory.Directory) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	promauto.With(registry).NewGaugeFunc(prometheus.GaugeOpts{Name: "warren_workspaces", Help: "Workspaces, root included."},
		func() float64 { return float64(index.Len()) })
	return registry
}

// Cache is anything that keeps an [lru.Cache].
type Cache interface{ Usage() lru.Usage }

// RegisterCache adds the metrics of a cache.
func RegisterCache(registry prometheus.Registerer, name string, cache Cache) {
	add, labels := promauto.With(registry), prometheus.Labels{"cache": name}
	add.NewGaugeFunc(prometheus.GaugeOpts{Name: "warren_cache_bytes", Help: "Estimated size of what a cache holds.", ConstLabels: labels},
		func() float64 { return float64(cache.Usage().Bytes) })
	add.NewCounterFunc(prometheus.CounterOpts{Name: "warren_cache_builds_total", Help: "Values built because a cache lacked them.", ConstLabels: labels},
		func() float64 { return float64(cache.Usage().Built) })
}
