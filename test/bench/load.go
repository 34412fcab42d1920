package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// clients is how many requests are in flight at once.
const clients = 8

// each calls do for 0 to n-1, from all clients at once.
func each(ctx context.Context, n int, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(clients)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}

// sample is one round of one request.
type sample struct {
	cpu       time.Duration // the server's, for each request
	perSecond float64
	p50, p99  time.Duration
	resident  float64
}

// serial numbers every request of a run, so that names and values never repeat.
var serial atomic.Int64

// A work returns the request with a serial number.
type work func(n int) request

// repeat sends requests from some clients until the window has passed, and returns their sorted durations.
func repeat(ctx context.Context, from *client, senders int, window time.Duration, next work) ([]time.Duration, error) {
	end := time.Now().Add(window)
	durations := make([][]time.Duration, senders)
	group, ctx := errgroup.WithContext(ctx)
	for sender := range senders {
		group.Go(func() error {
			for time.Now().Before(end) {
				r, began := next(int(serial.Add(1))), time.Now()
				if err := from.send(ctx, r); err != nil {
					return err
				}
				durations[sender] = append(durations[sender], time.Since(began))
			}
			return nil
		})
	}
	err := group.Wait()
	return slices.Sorted(slices.Values(slices.Concat(durations...))), err
}

func percentile(sorted []time.Duration, p int) time.Duration { return sorted[len(sorted)*p/100] }

// contender is some work for one server.
type contender struct {
	name string
	*server
	work
}

// measure runs one round, after a short one that is not counted.
func (b *bench) measure(ctx context.Context, c contender) (sample, error) {
	if _, err := repeat(ctx, c.user, clients, b.window/10, c.work); err != nil {
		return sample{}, err
	}
	before, err := c.usage()
	if err != nil {
		return sample{}, err
	}
	began := time.Now()
	durations, err := b.repeatProfiled(ctx, c, b.window)
	if err != nil {
		return sample{}, err
	}
	elapsed := time.Since(began)
	after, err := c.usage()
	return sample{
		cpu: (after.cpu - before.cpu) / time.Duration(len(durations)), perSecond: float64(len(durations)) / elapsed.Seconds(),
		p50: percentile(durations, 50), p99: percentile(durations, 99), resident: after.resident,
	}, err
}

func (b *bench) profile(ctx context.Context, c contender) error {
	profile, err := c.admin.read(ctx, fmt.Sprintf("/debug/pprof/profile?seconds=%.0f", max(b.window.Seconds(), 1)))
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(b.profileDir, strings.ReplaceAll(c.name, " ", "-")+".pprof"), []byte(profile), 0o644)
}

// alternate measures the contenders in turn, round after round, and returns the medians of each.
func (b *bench) alternate(ctx context.Context, contenders ...contender) ([]sample, error) {
	samples := make([][]sample, len(contenders))
	for range b.requestRounds {
		for i, c := range contenders {
			measured, err := b.measure(ctx, c)
			if err != nil {
				return nil, err
			}
			samples[i] = append(samples[i], measured)
		}
	}
	medians := make([]sample, len(contenders))
	for i, rounds := range samples {
		medians[i] = medianSample(rounds)
	}
	return medians, nil
}

func medianSample(rounds []sample) sample {
	return sample{
		cpu:       medianOf(rounds, func(s sample) time.Duration { return s.cpu }),
		perSecond: medianOf(rounds, func(s sample) float64 { return s.perSecond }),
		p50:       medianOf(rounds, func(s sample) time.Duration { return s.p50 }),
		p99:       medianOf(rounds, func(s sample) time.Duration { return s.p99 }),
		resident:  medianOf(rounds, func(s sample) float64 { return s.resident }),
	}
}

type figure interface{ ~int64 | ~float64 }

func median[T figure](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }

func medianOf[T figure](rounds []sample, pick func(sample) T) T {
	var values []T
	for _, round := range rounds {
		values = append(values, pick(round))
	}
	return median(values)
}
