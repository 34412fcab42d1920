package main

import "testing"

func TestHeadroomFollowsWhatACollectionScans(t *testing.T) {
	const mib = 1 << 20
	for name, tc := range map[string]struct{ live, scanned, want uint64 }{
		"a small heap":               {50 * mib, 40 * mib, 100 * mib},
		"a full cache":               {600 * mib, 100 * mib, 256 * mib},
		"many objects, many values":  {2000 * mib, 400 * mib, 600 * mib},
		"many objects, small values": {2000 * mib, 1800 * mib, 2000 * mib},
	} {
		if got := headroom(tc.live, tc.scanned); got != tc.want {
			t.Errorf("%s: %d MiB, want %d", name, got/mib, tc.want/mib)
		}
	}
}

func TestALullBeginsOnceAfterMuchWork(t *testing.T) {
	const mib = 1 << 20
	var l lull
	for i, step := range []struct {
		allocated    uint64
		looks, lulls int
	}{{10, 30, 0}, {500, 2, 1}, {500, 30, 0}, {590, 30, 0}, {700, 5, 0}, {800, 30, 1}} {
		var lulls int
		for range step.looks {
			if l.begins(100*mib, step.allocated*mib) {
				lulls++
			}
		}
		if lulls != step.lulls {
			t.Errorf("step %d, at %d MiB: %d lulls, want %d", i, step.allocated, lulls, step.lulls)
		}
	}
}

func TestGarbageEarnsNoHeadroom(t *testing.T) {
	const mib = 1 << 20
	var p pace
	for i, look := range []struct {
		live, scanned uint64
		percent       int
	}{{0, 2, 0}, {800, 200, 37}, {800, 400, 37}, {800, 600, 37}, {900, 600, 100}} {
		before := p.percent
		if changed := p.changes(look.live*mib, look.scanned*mib); p.percent != look.percent || changed != (before != look.percent) {
			t.Errorf("look %d: %d%% and changed is %t, want %d%%", i, p.percent, changed, look.percent)
		}
	}
}
