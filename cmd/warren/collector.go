package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// headroom is how much garbage may gather. A small heap gets twice its size, up to cheapBytes, as
// collecting it each time that it doubles takes a fifth of a busy server's CPU.
func headroom(live, scanned uint64) uint64 {
	const cheapBytes = 256 << 20
	return max(min(2*live, cheapBytes), min(live, scanned*3/2))
}

// paceCollector lets garbage grow with the part of the heap that a collection has to scan, until ctx ends.
// By default Go lets it grow as large as all that is live, which doubles the cache though its values hold no pointers.
func paceCollector(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}}
	const leastPercent = 5 // at zero it would collect without pause
	current := 100
	wait.UntilWithContext(ctx, func(context.Context) {
		metrics.Read(heap)
		live, scanned := max(heap[0].Value.Uint64(), 1), heap[1].Value.Uint64()
		if percent := max(int(100*headroom(live, scanned)/live), leastPercent); percent != current {
			current = percent
			debug.SetGCPercent(percent) // it stops the world
		}
	}, time.Second)
}
