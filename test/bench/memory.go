package main

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/procfs"
)

// peakAnonymous returns the most memory, apart from mapped files, that a warren has while do runs, which
// may start it. The kernel keeps no peak of that, so it is sampled.
func (s *server) peakAnonymous(ctx context.Context, do func(context.Context) error) (peak float64, err error) {
	done := make(chan error, 1)
	go func() { done <- do(ctx) }()
	ticker := time.NewTicker(20 * time.Millisecond)
	defer ticker.Stop()
	for {
		select {
		case err := <-done:
			last, readErr := anonymousOf(int(s.pid.Load()))
			return max(peak, last), errors.Join(err, readErr)
		case <-ticker.C:
			now, _ := anonymousOf(int(s.pid.Load())) // it may not have started, and the last reading tells if it has died
			peak = max(peak, now)
		}
	}
}

func anonymousOf(pid int) (float64, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	status, err := proc.NewStatus()
	return float64(status.RssAnon), err
}
