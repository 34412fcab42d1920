package fairness

import (
	"fmt"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Cap limits how much of something each tenant holds.
type Cap struct {
	// refuse says why a tenant cannot go from holding one amount to another, when all of them hold total.
	refuse   func(held, wanted, total int64) string
	rejected prometheus.Counter

	mu    sync.Mutex
	held  map[string]int64
	total int64
}

// NewCap returns a Cap with the same limit for each tenant. Its refusals name what it counts and the flag that sets it.
func NewCap(metrics Metrics, what, flag string, limit int64) *Cap {
	return &Cap{held: map[string]int64{}, rejected: metrics.rejections(flag), refuse: func(held, wanted, _ int64) string {
		if held+wanted <= limit {
			return ""
		}
		return fmt.Sprintf("this workspace has %d %s, which is all that the server's %s allows", limit, what, flag)
	}}
}

// NewTotal returns a Cap on all tenants together. None may hold more than is
// still free, so one can take half, and greedy ones leave room for a modest one.
func NewTotal(metrics Metrics, what, flag string, limit int64) *Cap {
	return &Cap{held: map[string]int64{}, rejected: metrics.rejections(flag), refuse: func(held, wanted, total int64) string {
		if held+wanted <= limit-total {
			return ""
		}
		return fmt.Sprintf("the server is short of room for %s, of which its %s allows %d, and this workspace has its share", what, flag, limit)
	}}
}

// NewTally returns a Cap that only counts.
func NewTally() *Cap {
	return &Cap{held: map[string]int64{}, refuse: func(_, _, _ int64) string { return "" }}
}

// Take counts an amount until it is released, and returns what the tenant now holds. It also
// counts for each group that the tenant is in, so that more tenants in a group get it no more.
func (c *Cap) Take(tenant string, amount int64, groups ...string) (held int64, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	held = c.held[tenant]
	for _, group := range groups {
		held += c.held[group]
	}
	if why := c.refuse(held, amount, c.total); why != "" {
		c.rejected.Inc()
		return 0, apierrors.NewTooManyRequests(why, retryAfterSeconds)
	}
	c.add(tenant, amount, groups)
	return c.held[tenant], nil
}

// Release gives back an amount that was taken.
func (c *Cap) Release(tenant string, amount int64, groups ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.add(tenant, -amount, groups)
}

func (c *Cap) add(tenant string, amount int64, groups []string) {
	count := func(holder string) {
		if c.held[holder] += amount; c.held[holder] == 0 {
			delete(c.held, holder)
		}
	}
	c.total += amount
	count(tenant)
	for _, group := range groups {
		count(group)
	}
}
