package faults

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
)

// history is what clients saw. Each write has a value of its own, which starts with its tenant's name.
type history struct {
	mu         sync.Mutex
	operations []operation
	watches    []*segment
	// final is each ConfigMap's value once all faults have healed.
	final map[object]string
	// workspaces says, for each name, what was acknowledged and what was found at the end.
	workspaces map[string]*workspaceRecord
	// strays counts the logical clusters that no Workspace accounts for.
	strays int
}

type object struct{ tenant, name string }

// operation is a read or a write of one ConfigMap. A write without a revision was never answered.
type operation struct {
	object
	write      bool
	value      string
	revision   int64
	start, end int64
}

// segment is what a watcher saw from one list onwards, across any number of reconnections.
type segment struct {
	tenant string
	from   int64
	events []event
}

type event struct {
	revision int64
	value    string
}

type workspaceRecord struct {
	created, deleteSent, deleted bool
	listed, whole                bool
}

var guarantees = map[string]func(*history) error{
	"no acknowledged write is lost":     (*history).checkDurable,
	"reads are linearizable":            (*history).checkLinearizable,
	"watches are ordered, without gaps": (*history).checkWatches,
	"no workspace is half made":         (*history).checkWorkspaces,
	"no tenant sees another's object":   (*history).checkIsolated,
}

func (h *history) checkDurable() error {
	last := map[object]operation{}
	unanswered := map[string]bool{}
	for _, op := range h.operations {
		if op.write && op.revision == 0 {
			unanswered[op.value] = true
		} else if op.write && op.revision > last[op.object].revision {
			last[op.object] = op
		}
	}
	for name, op := range last {
		if got := h.final[name]; got != op.value && !unanswered[got] {
			return fmt.Errorf("%v holds %q, but %q was acknowledged at revision %d", name, got, op.value, op.revision)
		}
	}
	return nil
}

func (h *history) checkLinearizable() error {
	read := map[string]bool{}
	for _, op := range h.operations {
		read[op.value] = read[op.value] || !op.write
	}
	registers := map[object][]porcupine.Operation{}
	for _, op := range h.operations {
		if op.write && op.revision == 0 {
			if !read[op.value] {
				continue // it may as well not have happened
			}
			op.end = math.MaxInt64
		}
		registers[op.object] = append(registers[op.object], porcupine.Operation{Input: op, Call: op.start, Return: op.end})
	}
	register := porcupine.Model{
		Init: func() any { return "" },
		Step: func(state, input, _ any) (bool, any) {
			op := input.(operation)
			return op.write || op.value == state, op.value
		},
	}
	for name, operations := range registers {
		if result := porcupine.CheckOperationsTimeout(register, operations, time.Minute); result != porcupine.Ok {
			return fmt.Errorf("the %d operations on %v are %s", len(operations), name, result)
		}
	}
	return nil
}

func (h *history) checkWatches() error {
	for _, s := range h.watches {
		seen, latest := map[int64]string{}, s.from
		for _, e := range s.events {
			if e.revision <= latest {
				return fmt.Errorf("a watch of %s got revision %d after %d", s.tenant, e.revision, latest)
			}
			seen[e.revision], latest = e.value, e.revision
		}
		for _, op := range h.operations {
			if op.write && op.tenant == s.tenant && op.revision > s.from && op.revision <= latest && seen[op.revision] != op.value {
				return fmt.Errorf("a watch of %s from %d to %d missed %q at %d", s.tenant, s.from, latest, op.value, op.revision)
			}
		}
	}
	return nil
}

func (h *history) checkWorkspaces() error {
	for name, w := range h.workspaces {
		if w.listed && !w.whole || w.created && !w.deleteSent && !w.listed || w.deleted && w.listed {
			return fmt.Errorf("workspace %s: %+v", name, *w)
		}
	}
	if h.strays != 0 {
		return fmt.Errorf("%d logical clusters have no Workspace", h.strays)
	}
	return nil
}

func (h *history) checkIsolated() error {
	var errs []error
	check := func(tenant, value string) {
		if value != "" && !strings.HasPrefix(value, tenant+"/") {
			errs = append(errs, fmt.Errorf("%s saw %q", tenant, value))
		}
	}
	for _, op := range h.operations {
		check(op.tenant, op.value)
	}
	for _, s := range h.watches {
		for _, e := range s.events {
			check(s.tenant, e.value)
		}
	}
	return errors.Join(errs...)
}

func TestEachGuaranteeFailsOnAHistoryThatBreaksIt(t *testing.T) {
	t.Parallel()
	register := object{"a", "register"}
	sound := func() *history {
		return &history{
			operations: []operation{
				{object: register, write: true, value: "a/1", revision: 11, start: 1, end: 2},
				{object: register, write: true, value: "a/2", revision: 12, start: 3, end: 4},
				{object: register, value: "a/2", start: 5, end: 6},
			},
			watches:    []*segment{{tenant: "a", from: 10, events: []event{{11, "a/1"}, {12, "a/2"}}}},
			final:      map[object]string{register: "a/2"},
			workspaces: map[string]*workspaceRecord{"w": {created: true, listed: true, whole: true}},
		}
	}
	for _, tc := range []struct {
		fault, breaks string
		damage        func(*history)
	}{
		{"none", "", func(*history) {}},
		{"a lost write", "no acknowledged write is lost", func(h *history) { h.final[register] = "a/1" }},
		{"a stale read", "reads are linearizable", func(h *history) { h.operations[2].value = "a/1" }},
		{"a gap", "watches are ordered, without gaps", func(h *history) { h.watches[0].events = h.watches[0].events[1:] }},
		{"a swap", "watches are ordered, without gaps", func(h *history) { slices.Reverse(h.watches[0].events) }},
		{"a missing namespace", "no workspace is half made", func(h *history) { h.workspaces["w"].whole = false }},
		{"a lost workspace", "no workspace is half made", func(h *history) { h.workspaces["w"].listed = false }},
		{"a stray", "no workspace is half made", func(h *history) { h.strays = 1 }},
		{"a leak", "no tenant sees another's object", func(h *history) { h.watches[0].events = append(h.watches[0].events, event{13, "b/1"}) }},
	} {
		h := sound()
		tc.damage(h)
		for name, check := range guarantees {
			if err := check(h); (err != nil) != (name == tc.breaks) {
				t.Errorf("with %s, %q gives %v", tc.fault, name, err)
			}
		}
	}
}
