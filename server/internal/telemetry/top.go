package telemetry

import (
	"cmp"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
)

const (
	topLength = 10
	// Requests are counted in spans of this length, and the current one is reported with the one before.
	topSpan = 30 * time.Second
	// maxCounted bounds the workspaces of one span.
	maxCounted = 1024
)

// Top is the workspaces that use one replica most.
type Top struct {
	// Seconds is how far back requests and rejections are counted.
	Seconds    int     `json:"seconds"`
	Requests   []Count `json:"requests"`
	Rejections []Count `json:"rejections"`
	// Watches are those that are open now.
	Watches []Count `json:"watches"`
}

// Count is one workspace's place in a [Top].
type Count struct {
	Workspace string `json:"workspace"`
	Count     int64  `json:"count"`
}

type counts map[string]int64

// add counts one, by Misra and Gries' method: when there is no room, every count goes
// down instead. So a count is short by at most one part in maxCounted of the total.
func (c counts) add(tenant string) {
	if _, known := c[tenant]; known || len(c) < maxCounted {
		c[tenant]++
		return
	}
	for other := range c {
		if c[other]--; c[other] == 0 {
			delete(c, other)
		}
	}
}

func highest(parts ...counts) []Count {
	sum, all := counts{}, []Count{}
	for _, part := range parts {
		for tenant, count := range part {
			sum[tenant] += count
		}
	}
	for tenant, count := range sum {
		all = append(all, Count{tenant, count})
	}
	slices.SortFunc(all, func(a, b Count) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Workspace, b.Workspace))
	})
	return all[:min(len(all), topLength)]
}

type span struct {
	began                time.Time
	requests, rejections counts
}

func newSpan(began time.Time) span { return span{began, counts{}, counts{}} }

type top struct {
	now func() time.Time

	mu                sync.Mutex
	previous, current span
	watches           counts
}

func newTop(now func() time.Time) *top {
	return &top{now: now, previous: newSpan(now()), current: newSpan(now()), watches: counts{}}
}

// update calls change with the spans brought up to now, unless there is no tenant.
func (t *top) update(tenant string, change func()) {
	if tenant == "" {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.advance()
	change()
}

func (t *top) advance() {
	switch now := t.now(); {
	case now.Sub(t.current.began) >= 2*topSpan:
		t.previous, t.current = newSpan(now.Add(-topSpan)), newSpan(now)
	case now.Sub(t.current.began) >= topSpan:
		t.previous, t.current = t.current, newSpan(t.current.began.Add(topSpan))
	}
}

func (t *top) arrive(tenant string) { t.update(tenant, func() { t.current.requests.add(tenant) }) }

func (t *top) reject(tenant string) { t.update(tenant, func() { t.current.rejections.add(tenant) }) }

func (t *top) addWatches(tenant string, step int64) {
	t.update(tenant, func() {
		if t.watches[tenant] += step; t.watches[tenant] == 0 {
			delete(t.watches, tenant)
		}
	})
}

func (t *top) report() Top {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.advance()
	return Top{
		Seconds:  int(t.now().Sub(t.previous.began).Seconds()),
		Requests: highest(t.previous.requests, t.current.requests), Rejections: highest(t.previous.rejections, t.current.rejections), Watches: highest(t.watches),
	}
}

// ServeTop answers with the current [Top].
func (q *Requests) ServeTop(w http.ResponseWriter, _ *http.Request) {
	responsewriters.WriteRawJSON(http.StatusOK, q.top.report(), w)
}
