package storage

import (
	"testing"
	"time"
)

func TestHowLongPastRevisionsAreKept(t *testing.T) {
	// least is the age of a revision when it is compacted, and most that at the end of any round but the first that compacts.
	for name, tc := range map[string]struct{ takes, pause, least, most time.Duration }{
		"a small database": {takes: time.Second, least: 270 * time.Second, most: keptFor},
		"a server on hold": {takes: time.Second, pause: 100 * time.Second, least: 245 * time.Second, most: keptFor + 100*time.Second},
		"a large database": {takes: 65 * time.Second, least: 175 * time.Second, most: keptFor},
		"a very large one": {takes: 100 * time.Second, least: keptFor / 2, most: keptFor},
		"a huge one":       {takes: 400 * time.Second, least: keptFor / 2, most: 800 * time.Second},
	} {
		var plan schedule
		var now, compacted time.Duration // a revision is written each nanosecond
		for i := range 100 {
			isFirst, lasts := plan.took == 0, compactInterval
			if due := plan.begin(time.Time{}.Add(now), int64(now)+1); due != 0 {
				compacted, plan.took, lasts = time.Duration(due-1), tc.takes, max(tc.takes, compactInterval)
				if now-compacted < tc.least {
					t.Fatalf("%s: at %v it keeps only %v, want %v", name, now, now-compacted, tc.least)
				}
			}
			if now += lasts; i%20 == 1 {
				now += tc.pause
			}
			if !isFirst && now-compacted > tc.most {
				t.Fatalf("%s: at %v it keeps %v, want %v at most", name, now, now-compacted, tc.most)
			}
		}
		if compacted == 0 {
			t.Errorf("%s: nothing is compacted", name)
		}
	}
}
