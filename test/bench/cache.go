package main

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// The parts whose data does not fit the cache.

// hotObjects are few enough to stay in the cache.
const hotObjects = 20

func configMapsOf(bytes int) kind {
	return kind{
		title: "ConfigMap of " + size(float64(bytes)), groupPath: configMaps.groupPath, plural: configMaps.plural,
		object: `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q},"data":{"text":"` + strings.Repeat("0123456789abcdef", bytes/16) + `"}}`,
	}
}

// stock is some objects of one kind, spread over the tenants.
type stock struct {
	*server
	kind
	objects int
}

func (k stock) collection(tenant int) string { return k.path(k.prefixOf(tenant), growing(tenant)) }

func (k stock) get(i int) request { return get(fmt.Sprint(k.collection(i%tenants), "/stock-", i)) }

func (k stock) fill(ctx context.Context) error {
	return each(ctx, k.objects, func(ctx context.Context, i int) error {
		return k.user.send(ctx, k.create(k.prefixOf(i%tenants), growing(i%tenants), fmt.Sprint("stock-", i)))
	})
}

func (k stock) getAll(ctx context.Context) error {
	return each(ctx, k.objects, func(ctx context.Context, i int) error { return k.user.send(ctx, k.get(i)) })
}

// listAll asks for each tenant's objects in one answer.
func (k stock) listAll(ctx context.Context) error {
	for tenant := range tenants {
		if err := k.user.send(ctx, get(k.collection(tenant))); err != nil {
			return err
		}
	}
	return nil
}

// outgrow weighs a server that holds fifteen times its cache.
func (b *bench) outgrow(ctx context.Context) error {
	large, err := b.hold(ctx, "", 20_000, 4e9)
	if err != nil {
		return err
	}
	return b.missAgainstHit(ctx, large)
}

// hold weighs a server while it takes in large objects, serves them, and starts again.
func (b *bench) hold(ctx context.Context, where string, objectBytes, totalBytes int, flags ...string) (stock, error) {
	cacheBytes := max(b.scaled(256<<20), smallCacheBytes)
	s, err := b.startPopulated(ctx, 0, append(flags, fmt.Sprint("--cache-size=", cacheBytes))...)
	if err != nil {
		return stock{}, err
	}
	large := stock{s, configMapsOf(objectBytes), b.scaled(totalBytes / objectBytes)}
	restart := func(ctx context.Context) error {
		s.stop()
		_, err := s.start(ctx)
		return err
	}
	for _, phase := range []struct {
		name string
		do   func(context.Context) error
	}{{"creating them", large.fill}, {"getting each", large.getAll}, {"listing them", large.listAll}, {"restarting", restart}, {"listing them after the restart", large.listAll}} {
		began := time.Now()
		peak, err := s.peakAnonymous(ctx, phase.do)
		if err != nil {
			return stock{}, err
		}
		b.goal(fmt.Sprintf("%s of objects %swith a cache of %d MiB, %s (%s): peak anonymous memory",
			size(float64(large.objects*objectBytes)), where, cacheBytes>>20, phase.name, time.Since(began).Round(time.Second)), size(peak), "under 1 GB", peak < 1e9)
	}
	return large, nil
}

const smallCacheBytes = 2 << 20

// misses is about small objects, of which a miss has less to read and as much to look up.
func (b *bench) misses(ctx context.Context) error {
	s, err := b.startPopulated(ctx, 0, fmt.Sprint("--cache-size=", smallCacheBytes))
	if err != nil {
		return err
	}
	for _, k := range []kind{configMaps, widgets} {
		small := stock{s, k, 10_000}
		if err := small.fill(ctx); err != nil {
			return err
		}
		if err := b.missAgainstHit(ctx, small); err != nil {
			return err
		}
	}
	return nil
}

// missAgainstHit compares gets that go round all the objects with gets that go round a few.
func (b *bench) missAgainstHit(ctx context.Context, k stock) error {
	const series = "warren_storage_cache_misses_total"
	before, err := k.metric(ctx, series)
	if err != nil {
		return err
	}
	var asked atomic.Int64
	cold := contender{"miss " + k.title, k.server, func(int) request { return k.get(int(asked.Add(1)) % k.objects) }}
	hot := contender{"hit " + k.title, k.server, func(n int) request { return k.get(n % hotObjects) }}
	miss, hit, err := b.compare(ctx, cold, hot)
	if err != nil {
		return err
	}
	after, err := k.metric(ctx, series)
	if err != nil {
		return err
	}
	share := min(100, 100*float64(after-before)/float64(asked.Load())) // the count has the few misses of hot objects too
	within(&b.report, fmt.Sprintf("get %s, missing the cache %.0f%% of the time, against hitting it: CPU", k.title, share), miss, hit, 3)
	return nil
}

// longLists repeats a list of machines that fill much of the default cache, and one of a tenth as many.
func (b *bench) longLists(ctx context.Context) error {
	s, err := b.startPopulated(ctx, 0)
	if err != nil {
		return err
	}
	lengths := map[string]int{"long": b.scaled(50_000), "short": b.scaled(5000)}
	if err := s.addMachines(ctx, lengths); err != nil {
		return err
	}
	cost := map[string]time.Duration{}
	for _, namespace := range []string{"short", "long"} {
		list, times := get(machines.path(s.prefixOf(0), namespace)), b.rounds*lengths["long"]/lengths[namespace]
		if err := s.user.send(ctx, list); err != nil {
			return err
		}
		cpu, err := s.cpuFor(func() error { return s.user.send(ctx, slices.Repeat([]request{list}, times)...) })
		if err != nil {
			return err
		}
		cost[namespace] = cpu / time.Duration(times)
	}
	within(&b.report, fmt.Sprintf("a repeated list of %s, against one of %s: CPU", count(lengths["long"]), count(lengths["short"])), cost["long"], cost["short"], 15)
	return nil
}

// manySchemas gets one object in each of many workspaces in turn, each of which has a large CRD of its own.
func (b *bench) manySchemas(ctx context.Context) error {
	s, err := b.startPopulated(ctx, b.scaled(1000))
	if err != nil {
		return err
	}
	all, few := b.scaled(1000), b.scaled(100)
	if err := each(ctx, all, func(ctx context.Context, i int) error {
		schema := strings.Replace(machineSchema(95), "option0", fmt.Sprint("only", i), 1)
		return s.user.send(ctx, createMachinesCRD(s.idlePrefix(i), schema), createMachine(s.idlePrefix(i), "default", 0))
	}); err != nil {
		return err
	}
	inTurn := func(n int, accept string) contender {
		var asked atomic.Int64
		return contender{fmt.Sprint("get with ", n, " CRDs"), s, func(int) request {
			return request{method: http.MethodGet, path: machines.path(s.idlePrefix(int(asked.Add(1))%n), "default") + "/object-0", accept: accept}
		}}
	}
	round := inTurn(all, "")
	if err := each(ctx, all, func(ctx context.Context, i int) error { return s.user.send(ctx, round.work(i)) }); err != nil {
		return err
	}
	for _, form := range []struct{ name, accept string }{{"a repeated get", ""}, {"a get as a table", tableType}} {
		cost, base, err := b.compare(ctx, inTurn(all, form.accept), inTurn(few, form.accept))
		if err != nil {
			return err
		}
		within(&b.report, fmt.Sprintf("%s with %s distinct CRDs of 13 KB used in turn, against %s: CPU", form.name, count(all), count(few)), cost, base, 2)
	}
	return nil
}
