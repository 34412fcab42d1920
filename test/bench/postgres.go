package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/warren-gateway/warren/test/testpostgres"
)

// The parts on PostgreSQL, which has its default settings, and so syncs each commit to disk as etcd does.

const manyWriters = 64

// startPostgres returns the flag for a server that runs until ctx ends.
func (b *bench) startPostgres(ctx context.Context) (flag string, err error) {
	if b.postgres == "" {
		return "", errors.New("PostgreSQL is missing: install it, name its programs with -postgres, or leave this part out with -only")
	}
	ports, err := freePorts(1)
	if err != nil {
		return "", err
	}
	database, err := testpostgres.New(b.postgres, ports[0])
	if err != nil {
		return "", err
	}
	running.Go(func() {
		<-ctx.Done()
		database.Remove()
	})
	return "--postgres-url=" + database.URL(), nil
}

// startEtcd is the same for an etcd of one member.
func (b *bench) startEtcd(ctx context.Context) (flag string, err error) {
	command, url, err := b.etcdCommand()
	if err == nil {
		_, err = launch(ctx, b.dir, command[0], command[1:]...)
	}
	return "--etcd-servers=" + url, err
}

// replicas are two warrens on one database.
type replicas struct{ writer, watcher *server }

// databases compares PostgreSQL with an external etcd.
func (b *bench) databases(ctx context.Context) error {
	var on [2]replicas
	for i, start := range []func(context.Context) (string, error){b.startPostgres, b.startEtcd} {
		flag, err := start(ctx)
		if err != nil {
			return err
		}
		if on[i].writer, err = b.startPopulated(ctx, 0, flag); err != nil {
			return err
		}
		if on[i].watcher, err = b.startWarren(ctx, flag); err != nil {
			return err
		}
	}
	if err := b.compareDelays(ctx, on); err != nil {
		return err
	}
	for _, o := range []operation{{"patch", configMaps}, {"create", configMaps}} {
		var rates [2][]float64
		for turn := range 2 * b.requestRounds {
			i, began := (turn+1)/2%2, time.Now()
			durations, err := repeat(ctx, on[i].writer.user, manyWriters, b.window, o.on(on[i].writer).work)
			if err != nil {
				return err
			}
			rates[i] = append(rates[i], float64(len(durations))/time.Since(began).Seconds())
		}
		postgres, etcd := median(rates[0]), median(rates[1])
		b.goal(fmt.Sprintf("%v with %d writers, on PostgreSQL against etcd: writes a second", o, manyWriters),
			fmt.Sprintf("%.2f×: %s against %s", postgres/etcd, count(postgres), count(etcd)), "at least as many", postgres >= etcd)
	}
	return nil
}

func (b *bench) compareDelays(ctx context.Context, on [2]replicas) error {
	var delays [2][]time.Duration
	for turn := range 2 * b.requestRounds {
		i := (turn + 1) / 2 % 2
		measured, err := on[i].delays(ctx, b.window)
		if err != nil {
			return err
		}
		delays[i] = append(delays[i], measured...)
	}
	slices.Sort(delays[0])
	slices.Sort(delays[1])
	for _, p := range []int{50, 99} {
		within(&b.report, fmt.Sprintf("from a write on one replica to a watch on another, on PostgreSQL against etcd: p%d", p), percentile(delays[0], p), percentile(delays[1], p), 2)
	}
	return nil
}

// delays patches one object again and again, and times each patch from when it is sent until the other replica's watch has it.
func (r replicas) delays(ctx context.Context, window time.Duration) (delays []time.Duration, err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	_, name := pick(0)
	stream, err := r.watcher.user.open(ctx, get(configMaps.path(r.watcher.prefixOf(0), steady(0))+"?watch=true&fieldSelector=metadata.name%3D"+name))
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	events, patch := bufio.NewReader(stream), operation{"patch", configMaps}.on(r.writer)
	if _, err := events.ReadString('\n'); err != nil { // the object as it is
		return nil, err
	}
	for end := time.Now().Add(window); time.Now().Before(end); {
		sent, began := make(chan error, 1), time.Now()
		go func() {
			err := patch.user.send(ctx, patch.work(int(serial.Add(1))*tenants*listLength))
			if sent <- err; err != nil {
				stop()
			}
		}()
		event, err := events.ReadString('\n')
		delays = append(delays, time.Since(began))
		if err := errors.Join(<-sent, err); err != nil {
			return nil, err
		}
		if !strings.HasPrefix(event, `{"type":"MODIFIED"`) {
			return nil, fmt.Errorf("the watch got %s", event)
		}
	}
	return delays, nil
}

// beyondEtcd holds more than etcd's quota would.
func (b *bench) beyondEtcd(ctx context.Context) error {
	flag, err := b.startPostgres(ctx)
	if err != nil {
		return err
	}
	s, err := b.hold(ctx, "in PostgreSQL ", 100_000, 12e9, flag, "--max-stored-bytes-per-workspace=2000000000")
	if err != nil {
		return err
	}
	bytes, err := s.metric(ctx, "warren_storage_database_bytes")
	if err == nil {
		b.goal("PostgreSQL's size with those objects", size(float64(bytes)), "over etcd's 8.6 GB", bytes > 8<<30)
	}
	return err
}
