package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

var floods = []struct {
	name string
	work func(*server) work
}{
	{"lists of 300", reading("")},
	{"lists that select none of 300", reading("?labelSelector=app%3Dother")},
	{"gets", reading("/listed-0")},
	{"creates", func(s *server) work {
		return func(n int) request { return configMaps.create(s.prefixOf(0), steady(0), fmt.Sprint("new-", n)) }
	}},
}

func reading(rest string) func(*server) work {
	return func(s *server) work {
		return func(int) request { return get(configMaps.path(s.prefixOf(0), growing(0)) + rest) }
	}
}

// fairness times one client's gets while 100 others work in another workspace as fast as they can.
func (b *bench) fairness(ctx context.Context) error {
	var servers []*server
	for _, fair := range []bool{true, false} {
		s, err := b.startPopulated(ctx, 0, fmt.Sprint("--enable-priority-and-fairness=", fair))
		if err != nil {
			return err
		}
		if err := each(ctx, 300, func(ctx context.Context, i int) error {
			return s.user.send(ctx, configMaps.create(s.prefixOf(0), growing(0), fmt.Sprint("listed-", i)))
		}); err != nil {
			return err
		}
		servers = append(servers, s)
	}
	for _, f := range floods {
		var p99 [2][]time.Duration
		for range b.rounds {
			for i, s := range servers {
				durations, err := b.getInFlood(ctx, s, f.work(s))
				if err != nil {
					return err
				}
				p99[i] = append(p99[i], percentile(durations, 99))
			}
		}
		timesLess(&b.report, "a quiet tenant beside a flood of "+f.name+", against the same without fairness: p99", median(p99[0]), median(p99[1]), short, 5)
	}
	return nil
}

func (b *bench) getInFlood(ctx context.Context, s *server, next work) ([]time.Duration, error) {
	const floodClients, lead = 100, time.Second
	var flood errgroup.Group
	for range floodClients {
		flood.Go(func() error {
			own := s.user.reconnected()
			defer own.http.CloseIdleConnections()
			_, err := repeat(ctx, own, 1, lead+b.window, next)
			return err
		})
	}
	if err := sleep(ctx, lead); err != nil {
		return nil, err
	}
	durations, err := repeat(ctx, s.user, 1, b.window, func(int) request { return get(configMaps.path(s.prefixOf(1), steady(1)) + "/object-0") })
	return durations, errors.Join(err, flood.Wait())
}
