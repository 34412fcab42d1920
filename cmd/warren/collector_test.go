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
