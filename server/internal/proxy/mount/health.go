package mount

import "time"

const (
	probeInterval = 10 * time.Second
	// maxProbeInterval is reached by doubling, while a mount fails.
	maxProbeInterval = 2 * time.Minute
	// maxPatience is the most probes that a change of status waits for.
	maxPatience = 32
	// calmProbes in a row that confirm the status halve the patience.
	calmProbes = 2 * maxPatience
)

// health turns the verdicts on one kubeconfig into a status and a pace. The
// first verdict and the first change show at once. Each further change needs
// twice as many probes in a row, so a server that flaps soon causes no writes.
type health struct {
	shown, last verdict
	// patience is how many probes in a row change shown. It is zero before the first.
	patience int
	// streak counts the latest probes that say the same about shown.
	streak   int
	interval time.Duration
}

func (h *health) record(found verdict) {
	if found.ready() || h.last.ready() {
		h.interval = probeInterval
	} else {
		h.interval = min(2*h.interval, maxProbeInterval)
	}
	// Against a status of ready, one failure says the same as another.
	if found != h.last && (!h.shown.ready() || found.ready() || h.last.ready()) {
		h.streak = 0
	}
	h.streak, h.last = h.streak+1, found

	needed := h.patience
	if found.ready() == h.shown.ready() {
		needed = max(needed, 2) // only the cause would change, so it must at least repeat
	}
	switch {
	case h.patience == 0:
		h.shown, h.patience, h.streak = found, 1, 0
	case found != h.shown && h.streak >= needed:
		h.shown, h.patience, h.streak = found, min(2*h.patience, maxPatience), 0
	case found == h.shown && h.streak >= calmProbes:
		h.patience, h.streak = max(h.patience/2, 1), 0
	}
}
