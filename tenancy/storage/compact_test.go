package storage

import (
	"testing"
	"time"
)

func TestRevisionsAreKeptForFiveMinutesHoweverLongARoundTakes(t *testing.T) {
	// The ages are those of the oldest revision, at the start of a round and at its end.
	for _, tc := range []struct{ round, least, most time.Duration }{
		{compactInterval, 270 * time.Second, 300 * time.Second},
		{compactInterval + 100*time.Millisecond, 270 * time.Second, 301 * time.Second},
		{65 * time.Second, 195 * time.Second, 260 * time.Second},
		{140 * time.Second, 140 * time.Second, 280 * time.Second},
		{400 * time.Second, 400 * time.Second, 800 * time.Second}, // never the latest, which lists in pages need
	} {
		var past rounds
		var compacted time.Duration
		for now := time.Duration(0); now < time.Hour; now += tc.round {
			if due := past.begin(time.Time{}.Add(now), int64(now)+1); due != 0 { // a revision each nanosecond
				if compacted = time.Duration(due - 1); now-compacted < tc.least {
					t.Fatalf("rounds of %v: at %v it keeps only %v, want %v", tc.round, now, now-compacted, tc.least)
				}
			}
			if age := now + tc.round - compacted; age > tc.most {
				t.Fatalf("rounds of %v: the one from %v ends with %v kept, want %v at most", tc.round, now, age, tc.most)
			}
		}
	}
}
