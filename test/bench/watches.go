package main

import (
	"context"
	"fmt"
)

// watches measures a write with and without one watch open in each idle workspace.
func (b *bench) watches(ctx context.Context) error {
	open := b.scaled(10_000)
	s, err := b.startPopulated(ctx, open)
	if err != nil {
		return err
	}
	write := operation{"patch", configMaps}.on(s)
	// Their stacks make collections rare and long, and a round must hold its share of them.
	long := *b
	long.window *= 3
	var without, with []sample
	for range b.rounds {
		if _, err := s.settle(ctx); err != nil {
			return err
		}
		measured, err := long.measure(ctx, write)
		if err != nil {
			return err
		}
		without = append(without, measured)
		if measured, err = long.measureBesideWatches(ctx, open, write); err != nil {
			return err
		}
		with = append(with, measured)
	}
	within(&b.report, fmt.Sprintf("a write with %s watches open in other workspaces, against none: CPU", count(open)), medianSample(with).cpu, medianSample(without).cpu, 1.2)
	return nil
}

func (b *bench) measureBesideWatches(ctx context.Context, open int, c contender) (sample, error) {
	s := c.server
	c.name += " beside watches"
	life, end := context.WithCancel(ctx)
	defer end()
	watcher := s.user.reconnected()
	if err := each(ctx, open, func(_ context.Context, i int) error {
		_, err := watcher.open(life, get(configMaps.path(s.idlePrefix(i), "default")+"?watch=true&allowWatchBookmarks=true"))
		return err
	}); err != nil {
		return sample{}, err
	}
	measured, err := b.measure(ctx, c)
	if err != nil {
		return sample{}, err
	}
	still, err := s.metric(ctx, "apiserver_longrunning_requests")
	if err == nil && still != open {
		err = fmt.Errorf("%d watches were open at the end, not %d", still, open)
	}
	return measured, err
}
