package telemetry

import (
	"fmt"
	"reflect"
	"testing"
	"time"
)

func TestTopForgetsRequestsButNotOpenWatches(t *testing.T) {
	now := time.Unix(0, 0)
	counted := newTop(func() time.Time { return now })
	after := func(wait time.Duration, seconds int, requests, rejections, watches []Count) {
		t.Helper()
		now = now.Add(wait)
		if got, want := counted.report(), (Top{seconds, requests, rejections, watches}); !reflect.DeepEqual(got, want) {
			t.Errorf("at %ds the top is %+v, want %+v", now.Unix(), got, want)
		}
	}
	none, a, b := []Count{}, []Count{{"a", 1}}, []Count{{"b", 1}}
	after(0, 0, none, none, none)

	for _, tenant := range []string{"b", "a", ""} {
		counted.arrive(tenant)
	}
	counted.reject("a")
	counted.addWatches("b", +1)
	after(29*time.Second, 29, []Count{{"a", 1}, {"b", 1}}, a, b)
	after(2*time.Second, 31, []Count{{"a", 1}, {"b", 1}}, a, b)
	counted.arrive("b")
	after(28*time.Second, 59, []Count{{"b", 2}, {"a", 1}}, a, b)
	after(time.Second, 30, b, none, b)

	counted.arrive("a")
	after(time.Hour, 30, none, none, b)
	counted.addWatches("b", -1)
	after(0, 30, none, none, none)
}

func TestTopFindsALateHeavyUserAmongMoreWorkspacesThanItKeeps(t *testing.T) {
	counted := newTop(func() time.Time { return time.Unix(0, 0) })
	const others, heavy = 20 * maxCounted, maxCounted
	for i := range others {
		counted.arrive(fmt.Sprint("light-", i))
		if i >= others/2 && i%10 == 0 {
			counted.arrive("heavy")
		}
		if kept := len(counted.current.requests); kept > maxCounted {
			t.Fatalf("%d workspaces are kept", kept)
		}
	}
	got := counted.report().Requests
	if least := int64(heavy - (others+heavy)/maxCounted); len(got) != topLength || got[0].Workspace != "heavy" || got[0].Count < least || got[0].Count > heavy {
		t.Errorf("want %d, led by heavy with %d to %d, got %v", topLength, least, heavy, got)
	}
}
