package fairness

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// party is clients that each send one request after another.
type party struct {
	tenants, clientsEach int
	inOneGroup           bool
	takes                time.Duration
}

// run returns how long the party has held seats, once ctx has ended and clients are done.
func (p party) run(ctx context.Context, q *Queue, name string, clients *sync.WaitGroup) *atomic.Int64 {
	var held atomic.Int64
	for i := range p.tenants * p.clientsEach {
		r := Request{Tenant: fmt.Sprint(name, i%p.tenants), Open: 1}
		if r.Groups = []string{r.Tenant}; p.inOneGroup {
			r.Groups = []string{name}
		}
		clients.Go(func() {
			for ctx.Err() == nil {
				_ = q.Run(ctx, r, func(func()) error { // the last is refused
					time.Sleep(p.takes)
					held.Add(int64(p.takes))
					return nil
				})
			}
		})
	}
	return &held
}

func TestSeatsAreSharedByTimeAndByGroup(t *testing.T) {
	const ms = time.Millisecond
	many := 2 * seatsPerCPU * runtime.GOMAXPROCS(0)
	for name, tc := range map[string]struct {
		other    party
		from, to float64 // the part of the time that one tenant with many short requests gets
	}{
		"beside more clients":           {party{1, 10 * many, false, ms}, 0.45, 0.55},
		"beside longer requests":        {party{1, many, false, 20 * ms}, 0.45, 0.55},
		"beside three tenants":          {party{3, many, false, ms}, 0.2, 0.3},
		"beside a group of many":        {party{many, 5, true, ms}, 0.45, 0.55},
		"beside many that come and go":  {party{many, 1, false, ms}, 0.5 / float64(many), 0.5},
		"beside a group that does that": {party{many, 1, true, ms}, 0.45, 0.55},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, stop := context.WithTimeout(t.Context(), 2*time.Second)
				defer stop()
				q := newQueue(t)
				var clients sync.WaitGroup
				own, other := party{1, many, false, ms}.run(ctx, q, "own", &clients), tc.other.run(ctx, q, "other", &clients)
				clients.Wait()
				if part := float64(own.Load()) / float64(own.Load()+other.Load()); part < tc.from || part > tc.to {
					t.Errorf("it got %.3f of the time, want %.3f to %.3f", part, tc.from, tc.to)
				}
			})
		})
	}
}

func TestARequestThatWaitsTooLongIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, r := newQueue(t), Request{Open: crowd + 1, Reads: true}
		startLoad(t, q, r, 2*runtime.GOMAXPROCS(0)*int(maxWait/seatTime))
		began := time.Now()
		err := q.Run(t.Context(), r, func(func()) error { return nil })
		if !apierrors.IsTooManyRequests(err) || time.Since(began) != maxWait {
			t.Errorf("after %v it got %v, want 429 after %v", time.Since(began), err, maxWait)
		}
	})
}
