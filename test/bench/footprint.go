package main

import (
	"context"
	"fmt"
	"log"
	"os/exec"
	"time"
)

// The parts that weigh tenants by the memory that is no mapped file, and that time a restart.

const smallestCache = "--cache-size=1Mi"

// restarted returns the median time that a restart takes, and the anonymous memory of the idle server after it.
func (b *bench) restarted(ctx context.Context, s *server) (took time.Duration, anonymous float64, err error) {
	var times []time.Duration
	var weights []float64
	for range b.rounds {
		s.stop()
		if took, err = s.start(ctx); err != nil {
			return 0, 0, err
		}
		if _, err = s.settle(ctx); err != nil {
			return 0, 0, err
		}
		if anonymous, err = anonymousOf(int(s.pid.Load())); err != nil {
			return 0, 0, err
		}
		times, weights = append(times, took), append(weights, anonymous)
	}
	return median(times), median(weights), nil
}

// furnished weighs tenants that each have a binding, a role with its binding, and 20 objects.
func (b *bench) furnished(ctx context.Context) error {
	s, err := b.startPopulated(ctx, 0, smallestCache)
	if err == nil {
		err = s.admin.send(ctx, exportWidgets(s.root)...)
	}
	if err != nil {
		return err
	}
	_, empty, err := b.restarted(ctx, s)
	if err != nil {
		return err
	}
	n := b.scaled(5000)
	if err := each(ctx, n, func(ctx context.Context, i int) error {
		prefix := s.idlePrefix(i)
		steps := append([]request{createWorkspace(s.root, fmt.Sprint("idle-", i)), bindWidgets(prefix, "root")}, grant(prefix)...)
		for object := range 10 {
			steps = append(steps, widgets.create(prefix, "default", fmt.Sprint("object-", object)), configMaps.create(prefix, "default", fmt.Sprint("object-", object)))
		}
		return s.admin.send(ctx, steps...)
	}); err != nil {
		return err
	}
	_, full, err := b.restarted(ctx, s)
	each := (full - empty) / float64(n)
	b.goal(fmt.Sprintf("a tenant with a binding, RBAC and 20 objects, at %s, after a restart with the smallest cache: anonymous memory", count(n)), size(each), "60 kB", each <= 60e3)
	return err
}

// idle weighs idle workspaces, and has the baseline start on the same ones: while their creation is still in the history, and once it has been compacted.
func (b *bench) idle(ctx context.Context) error {
	s, took, err := b.weighIdle(ctx, b.scaled(40_000))
	if err != nil || b.baseline == "" {
		return err
	}
	compare := func(when string) error {
		s.commands[0][0] = b.baseline
		base, _, err := b.restarted(ctx, s)
		if s.commands[0][0] = b.warren; err == nil {
			timesLess(&b.report, fmt.Sprintf("restart with %s workspaces %s, against the baseline", count(b.scaled(40_000)), when), took, base, short, 2)
		}
		return err
	}
	if err := compare("that have just been created"); err != nil {
		return err
	}
	s.stop()
	if output, err := exec.CommandContext(ctx, b.warren, "compact", "--root-directory="+s.file("warren")).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	if took, _, err = b.restarted(ctx, s); err != nil {
		return err
	}
	return compare("and no history to rebuild")
}

func (b *bench) weighIdle(ctx context.Context, n int) (*server, time.Duration, error) {
	s, err := b.startPopulated(ctx, 0)
	if err != nil {
		return nil, 0, err
	}
	_, empty, err := b.restarted(ctx, s)
	if err != nil {
		return nil, 0, err
	}
	const step = 100_000
	for from := 0; from < n; from += step {
		log.Println("workspaces so far:", count(from))
		if err := s.populate(ctx, from, min(from+step, n)); err != nil {
			return nil, 0, err
		}
	}
	took, full, err := b.restarted(ctx, s)
	each := (full - empty) / float64(n)
	b.goal(fmt.Sprintf("an idle workspace, at %s, after a restart of %s: anonymous memory", count(n), short(took)), size(each), "6 kB", each <= 6e3)
	return s, took, err
}

func (b *bench) million(ctx context.Context) error {
	n := b.scaled(1_000_000)
	big, _, err := b.weighIdle(ctx, n)
	if err != nil {
		return err
	}
	return b.againstFew(ctx, big, n)
}
