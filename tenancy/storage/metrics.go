package storage

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// metrics are those that the store counts as it goes.
type metrics struct {
	commits                                   prometheus.Histogram
	conflicts, events, expirations            prometheus.Counter
	misses, reloads, throttled, refusedAsFull prometheus.Counter
	watches                                   prometheus.Gauge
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
		conflicts:     counter("warren_storage_conflicts_total", "Transactions that were built again, because something that they read had changed."),
		events:        counter("warren_watch_changes_total", "Changes that watches have read, before their selectors."),
		expirations:   counter("warren_watch_expirations_total", "Watches that got 410, because a change that they needed had left the history."),
		misses:        counter("warren_storage_cache_misses_total", "Values that were read from the database, because the cache lacked them."),
		reloads:       counter("warren_storage_reloads_total", "Times that all keys were loaded again, because the database was compacted past this server or restored."),
		throttled:     counter("warren_storage_throttled_writes_total", "Writes refused with 429, because their workspace had had its share of the database."),
		refusedAsFull: counter("warren_storage_full_writes_total", "Writes refused with 507, because the database was full."),
		watches:       prometheus.NewGauge(prometheus.GaugeOpts{Name: "warren_watches", Help: "Watches that are open."}),
	}
}

// Register adds the metrics of storage and watches.
func (s *Store) Register(registry prometheus.Registerer) {
	m, add := s.metrics, promauto.With(registry)
	registry.MustRegister(m.commits, m.conflicts, m.events, m.expirations, m.watches, m.misses, m.reloads, m.throttled, m.refusedAsFull, backendCollector{s})
	add.NewCounterFunc(prometheus.CounterOpts{Name: "warren_damaged_values_total", Help: "Stored values that were found unreadable, in whole or part. The log names each."},
		func() float64 { return float64(s.Damaged()) })
	add.NewGaugeFunc(prometheus.GaugeOpts{Name: "warren_stored_keys", Help: "Objects in all workspaces, and the server's own records."},
		func() float64 { return float64(s.Snapshot().byKey.Len()) })
	add.NewGaugeFunc(prometheus.GaugeOpts{Name: "warren_watch_history_changes", Help: "Changes from which a watch can resume."}, func() float64 {
		return float64(s.Snapshot().history.byCluster.Len())
	})
	add.NewGaugeFunc(prometheus.GaugeOpts{Name: "warren_storage_cache_bytes", Help: "Estimated size of the values and encodings in memory."},
		func() float64 { return float64(s.cache.size()) })
	add.NewGaugeFunc(prometheus.GaugeOpts{Name: "warren_stale_encrypted_values", Help: "Values that are not yet encrypted with this server's first key."},
		func() float64 { return float64(s.Snapshot().stale) })
}

var (
	upDesc    = prometheus.NewDesc("warren_storage_up", "1 if the database answered this scrape.", nil, nil)
	lagDesc   = prometheus.NewDesc("warren_storage_lag_revisions", "Revisions that the database has and this server has not applied.", nil, nil)
	sizeDesc  = prometheus.NewDesc("warren_storage_database_bytes", "Size of the database.", nil, nil)
	usedDesc  = prometheus.NewDesc("warren_storage_database_used_bytes", "Part of the database that is not free for reuse. This counts against the quota.", nil, nil)
	quotaDesc = prometheus.NewDesc("warren_storage_database_quota_bytes", "Used size at which writes are refused, if there is one.", nil, nil)
)

// backendCollector asks the database at each scrape.
type backendCollector struct{ store *Store }

func (backendCollector) Describe(to chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{upDesc, lagDesc, sizeDesc, usedDesc, quotaDesc} {
		to <- desc
	}
}

func (c backendCollector) Collect(to chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int64) {
		to <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value))
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	state, err := c.store.backend.Status(ctx)
	if err != nil {
		gauge(upDesc, 0)
		return
	}
	gauge(upDesc, 1)
	gauge(lagDesc, max(state.Revision-c.store.Revision(), 0))
	gauge(sizeDesc, state.Bytes)
	gauge(usedDesc, state.UsedBytes)
	if state.QuotaBytes > 0 {
		gauge(quotaDesc, state.QuotaBytes)
	}
}
