package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// minHeadroom keeps collections rare in a heap that has few pointers.
const minHeadroom = 256 << 20

// paceCollector lets garbage grow with the part of the heap that a collection has to scan, until ctx ends.
// By default Go lets it grow as large as all that is live, which doubles the cache though its values hold no pointers.
func paceCollector(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}}
	current := 100
	wait.UntilWithContext(ctx, func(context.Context) {
		metrics.Read(heap)
		live, scanned := heap[0].Value.Uint64(), heap[1].Value.Uint64()
		if percent := int(min(100, 100*max(minHeadroom, scanned*3/2)/max(live, 1))); percent != current {
			current = percent
			debug.SetGCPercent(percent) // it stops the world
		}
	}, time.Second)
}
