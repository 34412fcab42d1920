package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"
)

// step is one size of a growing server.
type step struct {
	workspaces int
	// grown is the idle server's memory after creating them, and restarted after loading them.
	grown, restarted float64
	restart          time.Duration
	get, patch       sample
}

// scale grows one server, and at the end compares it with another that stayed small.
func (b *bench) scale(ctx context.Context) error {
	big, err := b.startPopulated(ctx, 0)
	if err != nil {
		return err
	}
	empty, err := big.settle(ctx)
	if err != nil {
		return err
	}
	details := b.table("workspaces", "resident after creating", "after a restart", "restart takes", "get p50", "get p99", "patch p50", "patch p99")
	steps, reached := map[int]step{}, 0
	var ordered []step
	for _, n := range []int{100, 1000, 10_000, 20_000, 50_000, 100_000} {
		if err := big.populate(ctx, reached, b.scaled(n)); err != nil {
			return err
		}
		reached = b.scaled(n)
		at, err := b.survey(ctx, big, reached)
		if err != nil {
			return err
		}
		steps[n], ordered = at, append(ordered, at)
		details.add(count(reached), size(at.grown), size(at.restarted), short(at.restart), short(at.get.p50), short(at.get.p99), short(at.patch.p50), short(at.patch.p99))
	}
	for _, at := range []step{steps[20_000], steps[100_000]} {
		each := (max(at.grown, at.restarted) - empty.resident) / float64(at.workspaces)
		b.goal(fmt.Sprintf("resident memory for each idle workspace, at %s", count(at.workspaces)), size(each), "30 kB", each <= 30e3)
	}
	within(&b.report, fmt.Sprintf("restart with %s workspaces, against %s", count(reached), count(steps[10_000].workspaces)), steps[100_000].restart, steps[10_000].restart, 12)
	if b.chartFile != "" {
		if err := os.WriteFile(b.chartFile, chart(ordered), 0o644); err != nil {
			return err
		}
	}
	return b.againstFew(ctx, big, reached)
}

// againstFew compares every request on a server with many workspaces, and on one that has few.
func (b *bench) againstFew(ctx context.Context, big *server, workspaces int) error {
	small, err := b.startPopulated(ctx, b.scaled(100))
	if err != nil {
		return err
	}
	for _, o := range operations {
		cost, base, err := b.compare(ctx, o.on(big), o.on(small))
		if err != nil {
			return err
		}
		within(&b.report, fmt.Sprintf("%v at %s workspaces, against %s: CPU", o, count(workspaces), count(b.scaled(100))), cost, base, 1.25)
	}
	return nil
}

// survey weighs a server, times requests, and restarts it a few times.
func (b *bench) survey(ctx context.Context, s *server, workspaces int) (step, error) {
	grown, err := s.settle(ctx)
	if err != nil {
		return step{}, err
	}
	brief := *b
	brief.window, brief.requestRounds = b.window/3, b.rounds
	medians, err := brief.alternate(ctx, operation{"get", configMaps}.on(s), operation{"patch", configMaps}.on(s))
	if err != nil {
		return step{}, err
	}
	var times []time.Duration
	var resident []float64
	for range b.rounds {
		s.stop()
		took, err := s.start(ctx)
		if err != nil {
			return step{}, err
		}
		idle, err := s.settle(ctx)
		if err != nil {
			return step{}, err
		}
		times, resident = append(times, took), append(resident, idle.resident)
	}
	if served, err := s.metric(ctx, "warren_workspaces"); err != nil || served != workspaces+tenants+1 {
		return step{}, errors.Join(err, fmt.Errorf("%d workspaces came back from a restart, not %d", served, workspaces+tenants+1))
	}
	return step{workspaces: workspaces, grown: grown.resident, restarted: median(resident), restart: median(times), get: medians[0], patch: medians[1]}, nil
}
