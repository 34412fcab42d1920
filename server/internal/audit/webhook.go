package audit

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/wait"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/audit"
	webhookutil "k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/apiserver/plugin/pkg/audit/buffered"
	"k8s.io/apiserver/plugin/pkg/audit/truncate"
	"k8s.io/apiserver/plugin/pkg/audit/webhook"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/config"
)

// These bound what waits for a webhook that is down. A larger event loses its bodies.
const (
	bufferedEvents = 10_000
	batchEvents    = 400
	maxEventBytes  = 100 << 10
	maxBatchBytes  = 10 << 20
	// flushTime is how long a server that is stopping goes on sending.
	flushTime = 5 * time.Second
)

// webhookSink sends events to the operator's server.
type webhookSink struct {
	audit.Backend
	sender *sender
	stop   chan struct{}
}

func openWebhook(options config.Audit, failures prometheus.Counter) (*webhookSink, error) {
	retries := wait.Backoff{Steps: 1} // while a request waits
	if options.AuditWebhookMode == config.AuditBatch {
		retries = webhookutil.DefaultRetryBackoffWithInitialDelay(options.AuditWebhookInitialBackoff)
	}
	stock, err := webhook.NewBackend(options.AuditWebhookConfigFile, auditv1.SchemeGroupVersion, retries, nil)
	if err != nil {
		return nil, err
	}
	w := &webhookSink{sender: &sender{Backend: stock, failures: failures}, stop: make(chan struct{})}
	if w.Backend = w.sender; options.AuditWebhookMode == config.AuditBatch {
		// One batch at a time: the stock default starts a goroutine for each, however many are failing.
		w.Backend = buffered.NewBackend(w.sender, buffered.BatchConfig{BufferSize: bufferedEvents, MaxBatchSize: batchEvents, MaxBatchWait: options.AuditWebhookBatchMaxWait})
	}
	w.Backend = truncate.NewBackend(w.Backend, truncate.Config{MaxEventSize: maxEventBytes, MaxBatchSize: maxBatchBytes}, auditv1.SchemeGroupVersion)
	return w, w.Run(w.stop)
}

// close sends what is left, unless that takes too long.
func (w *webhookSink) close() {
	close(w.stop)
	flushed := make(chan struct{})
	go func() { w.Shutdown(); close(flushed) }()
	select {
	case <-flushed:
	case <-time.After(flushTime):
		w.sender.abandoned.Store(true)
		klog.ErrorS(nil, "The audit webhook has not taken the last events, and they are lost")
	}
}

// sender counts the batches that are lost. The library logs their events.
type sender struct {
	audit.Backend
	failures  prometheus.Counter
	abandoned atomic.Bool
}

func (s *sender) ProcessEvents(events ...*auditapi.Event) bool {
	sent := !s.abandoned.Load() && s.Backend.ProcessEvents(events...)
	if !sent {
		s.failures.Inc()
	}
	return sent
}
