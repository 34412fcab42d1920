package storage

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// metrics are those that the store counts as it goes.
type metrics struct {
	commits                        prometheus.Histogram
	conflicts, events, expirations prometheus.Counter
	watches                        prometheus.Gauge
}

func newMetrics() metrics {
	counter := func(name, help string) prometheus.Counter {
		return prometheus.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	return metrics{
		commits: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "warren_storage_commit_duration_seconds", Help: "Time from sending a transaction until readers see its outcome.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 2, 15),
		}),
		conflicts:   counter("warren_storage_conflicts_total", "Transactions that were built again, because something that they read had changed."),
		events:      counter("warren_watch_changes_total", "Changes that watches have read, before their selectors."),
		expirations: counter("warren_watch_expirations_total", "Watches that got 410, because a change that they needed had left the history."),
		watches:     prometheus.NewGauge(prometheus.GaugeOpts{Name: "warren_watches", Help: "Watches that are open."}),
	}
}

// Register adds the metrics of storage and watches.
func (s *Store) Register(registry prometheus.Registerer) {
	m, add := s.metrics, promauto.With(registry)
	registry.MustRegister(m.commits, m.conflicts, m.events, m.expirations, m.watches, backendCollector{s})
	add.NewCounterFunc(prometheus.CounterOpts{Name: "warren_damaged_values_total", Help: "Stored values that were found unreadable, in whole or part. The log names each."},
		func() float64 { return float64(s.Damaged()) })
	add.NewGaugeFunc(prometheus.GaugeOpts{Name: "warren_stored_keys", Help: "Objects in all workspaces, and the server's own records."},
		func() float64 { return float64(s.Len()) })
	add.NewGaugeFunc(prometheus.GaugeOpts{Name: "warren_watch_history_changes", Help: "Changes from which a watch can resume."}, func() float64 {
		s.mu.RLock()
		defer s.mu.RUnlock()
		return float64(len(s.history.changes))
	})
}

var (
	upDesc    = prometheus.NewDesc("warren_storage_up", "1 if the database answered this scrape.", nil, nil)
	lagDesc   = prometheus.NewDesc("warren_storage_lag_revisions", "Revisions that the database has and this server has not applied.", nil, nil)
	sizeDesc  = prometheus.NewDesc("warren_storage_database_bytes", "Size of the database.", nil, nil)
	quotaDesc = prometheus.NewDesc("warren_storage_database_quota_bytes", "Size at which the database refuses writes, if it tells.", nil, nil)
)

// backendCollector asks the database at each scrape.
type backendCollector struct{ store *Store }

func (backendCollector) Describe(to chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{upDesc, lagDesc, sizeDesc, quotaDesc} {
		to <- desc
	}
}

func (c backendCollector) Collect(to chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int64) {
		to <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value))
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	maintenance := c.store.etcd.Maintenance
	if connection := c.store.etcd.ActiveConnection(); connection != nil { // or each call would dial anew
		maintenance = clientv3.NewMaintenanceFromMaintenanceClient(etcdserverpb.NewMaintenanceClient(connection), c.store.etcd)
	}
	state, err := maintenance.Status(ctx, "")
	if err != nil {
		gauge(upDesc, 0)
		return
	}
	gauge(upDesc, 1)
	gauge(lagDesc, max(state.Header.Revision-c.store.Revision(), 0))
	gauge(sizeDesc, state.DbSize)
	if state.DbSizeQuota > 0 {
		gauge(quotaDesc, state.DbSizeQuota)
	}
}
