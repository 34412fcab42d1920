package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// headroom is how much garbage may gather. A small heap gets twice its size, up to cheapBytes, as
// collecting it each time that it doubles takes a fifth of a busy server's CPU.
func headroom(live, scanned uint64) uint64 {
	const cheapBytes = 256 << 20
	return max(min(2*live, cheapBytes), min(live, scanned*3/2))
}

// pace is the headroom as a percentage of what the last collection found live.
type pace struct {
	live    uint64
	percent int
}

// changes heeds only the first look after a collection, because Go adds all that is allocated from then on to scanned.
func (p *pace) changes(live, scanned uint64) bool {
	const leastPercent = 5 // at zero it would collect without pause
	if live == p.live {
		return false
	}
	before := p.percent
	p.live, p.percent = live, max(int(100*headroom(live, scanned)/live), leastPercent)
	return p.percent != before
}

const paceInterval = 250 * time.Millisecond

// lull finds when work has stopped. Go would keep its garbage for two minutes, and give the room back over several more.
type lull struct {
	// These are how much had been allocated at the last look, and when a lull last began.
	looked, began uint64
	// quiet counts the looks since the last work.
	quiet int
}

// begins is true only after more has been allocated than is live, so the collection that follows costs no more than those during the work.
func (l *lull) begins(live, allocated uint64) bool {
	const quietBytes, leastBytes = 256 << 10, 64 << 20
	needed := int(5 * time.Second / paceInterval) // so that bursts of work do not pay for their memory each time
	if l.began == 0 {                             // whereas the garbage of the start will not come again
		needed = 1
	}
	if l.quiet++; allocated-l.looked >= quietBytes {
		l.quiet = 0
	}
	if l.looked = allocated; l.quiet < needed || allocated-l.began < max(live, leastBytes) {
		return false
	}
	l.began = allocated
	return true
}

// paceCollector lets garbage grow with the part of the heap that a collection has to scan, until ctx ends.
// By default Go lets it grow as large as all that is live, which doubles the cache though its values hold no pointers.
func paceCollector(ctx context.Context, started *atomic.Bool) {
	if os.Getenv("GOGC") != "" {
		return
	}
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}, {Name: "/gc/heap/allocs:bytes"}}
	var lull lull
	var pace pace
	wait.UntilWithContext(ctx, func(context.Context) {
		metrics.Read(heap)
		if started.Load() && lull.begins(heap[0].Value.Uint64(), heap[2].Value.Uint64()) { // a start that waits for the disk is no lull
			debug.FreeOSMemory()
		}
		if pace.changes(heap[0].Value.Uint64(), heap[1].Value.Uint64()) {
			debug.SetGCPercent(pace.percent) // it stops the world
		}
	}, paceInterval)
}
