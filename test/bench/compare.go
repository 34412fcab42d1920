package main

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
)

// turnsPerRound cuts a round into turns so short that a change in the machine's speed meets both contenders.
const turnsPerRound = 6

// spending is the CPU time that a server took for some requests.
type spending struct {
	cpu      time.Duration
	requests int
}

func (s spending) each() time.Duration { return s.cpu / time.Duration(s.requests) }

// compare returns the CPU time for each request of two contenders. It divides totals,
// because a median of short turns would leave out the garbage collector.
func (b *bench) compare(ctx context.Context, first, second contender) (time.Duration, time.Duration, error) {
	contenders := [2]contender{first, second}
	for _, c := range contenders {
		if err := b.warm(ctx, c); err != nil {
			return 0, 0, err
		}
	}
	var spent [2]spending
	for turn := range 2 * turnsPerRound * b.requestRounds {
		i := (turn + 1) / 2 % 2 // 0, 1, 1, 0, so that neither always follows the other
		c := contenders[i]
		cpu, err := c.cpuFor(func() error {
			durations, err := repeat(ctx, c.user, clients, b.window/turnsPerRound, c.work)
			spent[i].requests += len(durations)
			return err
		})
		if err != nil {
			return 0, 0, err
		}
		spent[i].cpu += cpu
	}
	return spent[0].each(), spent[1].each(), nil
}

// warm runs a turn that is not counted, or a whole round if a profile is to be taken of it.
func (b *bench) warm(ctx context.Context, c contender) error {
	window := b.window / turnsPerRound
	if b.profileDir != "" && c.root != "" {
		window = b.window
	}
	_, err := b.repeatProfiled(ctx, c, window)
	return err
}

// repeatProfiled repeats a contender's work, and saves a profile of it if that is asked for and the server is a warren.
func (b *bench) repeatProfiled(ctx context.Context, c contender, window time.Duration) ([]time.Duration, error) {
	var profiling errgroup.Group
	if b.profileDir != "" && c.root != "" {
		profiling.Go(func() error { return b.profile(ctx, c) })
	}
	durations, err := repeat(ctx, c.user, clients, window, c.work)
	return durations, errors.Join(err, profiling.Wait())
}

// cpuFor returns the CPU time that the server takes while do runs.
func (s *server) cpuFor(do func() error) (time.Duration, error) {
	before, err := s.usage()
	if err != nil {
		return 0, err
	}
	if err := do(); err != nil {
		return 0, err
	}
	after, err := s.usage()
	return after.cpu - before.cpu, err
}
