package etcd

import "testing"

func TestTheQuotaShrinksToTheDisk(t *testing.T) {
	const mib = 1 << 20
	for name, tc := range map[string]struct{ file, used, free, want int64 }{
		"a write takes room in the file and the log": {100 * mib, 100 * mib, reservedBytes + 60*mib, 130 * mib},
		"unused pages are filled first":              {120 * mib, 100 * mib, reservedBytes + 60*mib, 140 * mib},
		"but do not help the log":                    {900 * mib, 100 * mib, reservedBytes + 60*mib, 160 * mib},
		"within the reserve it is full":              {900 * mib, 100 * mib, reservedBytes - mib, 99 * mib},
		"and never has no limit":                     {mib, mib, 0, 1},
	} {
		if got := quotaOnDisk(tc.file, tc.used, tc.free); got != tc.want {
			t.Errorf("%s: %d, want %d", name, got, tc.want)
		}
	}
}
