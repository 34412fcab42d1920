package fairness

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Metrics are those of one server's Queue and Caps.
type Metrics struct {
	waiting  prometheus.Gauge
	waits    prometheus.Histogram
	rejected *prometheus.CounterVec
}

// NewMetrics registers them, unless registry is nil.
func NewMetrics(registry prometheus.Registerer) Metrics {
	add := promauto.With(registry)
	return Metrics{
		waiting: add.NewGauge(prometheus.GaugeOpts{Name: "warren_queue_waiting_requests", Help: "Requests that wait for their turn in the fair queue."}),
		waits: add.NewHistogram(prometheus.HistogramOpts{
			Name: "warren_queue_wait_duration_seconds", Help: "Time that a request waited for its turn.", Buckets: prometheus.ExponentialBuckets(0.0005, 3, 11),
		}),
		rejected: add.NewCounterVec(prometheus.CounterOpts{
			Name: "warren_rejected_requests_total", Help: "Requests refused with 429, by the flag that sets the limit, or queue for too long a wait.",
		}, []string{"limit"}),
	}
}

func (m Metrics) rejections(flag string) prometheus.Counter {
	return m.rejected.WithLabelValues(strings.TrimPrefix(flag, "--"))
}
