package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren-gateway/warren/test/testserver"
)

// BenchmarkQuietTenantInAFlood times one client's gets while 100 others list
// 300 ConfigMaps in another workspace as fast as they can.
func BenchmarkQuietTenantInAFlood(b *testing.B) {
	for _, fair := range []bool{false, true} {
		b.Run(fmt.Sprint("fairness=", fair), func(b *testing.B) {
			_, server := testserver.StartProcess(b, b.TempDir(), fmt.Sprint("--enable-priority-and-fairness=", fair))
			noisy, quiet := server.NewTenant(b), server.NewTenant(b)
			for i := range 300 {
				noisy.Create(b, testserver.ConfigMapsPath, fmt.Sprintf(`{"metadata": {"name": "c%d"}, "data": {"text": "%s"}}`, i, strings.Repeat("x", 100)))
			}
			path := quiet.CreateConfigMap(b, "plans")

			ctx, stop := context.WithCancel(b.Context())
			var flood sync.WaitGroup
			defer flood.Wait()
			defer stop()
			client := noisy.Typed(b).CoreV1().RESTClient() // on other connections than the quiet client's
			for range 100 {
				flood.Go(func() {
					for ctx.Err() == nil {
						_, _ = client.Get().AbsPath(testserver.ConfigMapsPath).SetHeader("Accept", "application/json").DoRaw(ctx) // the flood's own fate does not matter
					}
				})
			}
			var times []time.Duration
			for b.Loop() {
				began := time.Now()
				quiet.Get(b, path).Expect(b, http.StatusOK)
				times = append(times, time.Since(began))
			}
			slices.Sort(times)
			b.ReportMetric(times[len(times)/2].Seconds()*1000, "p50-ms")
			b.ReportMetric(times[len(times)*99/100].Seconds()*1000, "p99-ms")
		})
	}
}
