package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// The part that compares warren with the peer at what kubectl and controllers send.

const (
	many, some = 3000, 500
	watchers   = 100

	metadataType = protobufType + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
)

// read is one request that each client repeats, and how many objects its answer must have.
type read struct {
	name string
	request
	objects int
}

var reads = []read{
	{"a label selector that picks 1% of 3,000", get(machines.path("", "many") + "?labelSelector=zone%3Dz7"), many / 100},
	{"a field selector that picks 1% of 3,000", get(machines.path("", "many") + "?fieldSelector=spec.zone%3Dz7"), many / 100},
	{"a table of 3,000 in pages of 500", request{method: http.MethodGet, path: machines.path("", "many") + "?limit=500", accept: tableType, paged: true}, some},
	{"a list of 500 ConfigMaps as protobuf", request{method: http.MethodGet, path: configMaps.path("", "some"), accept: protobufType}, some},
	{"a list of 500 as metadata only", request{method: http.MethodGet, path: machines.path("", "some"), accept: metadataType}, some},
	{"a watch with 500 initial events", request{
		method: http.MethodGet, until: "k8s.io/initial-events-end",
		path: machines.path("", "some") + "?watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true&timeoutSeconds=3",
	}, some},
}

func (r read) on(s *server) contender {
	asked := r.request
	asked.path = s.prefixOf(0) + r.path
	return contender{r.name, s, func(int) request { return asked }}
}

// check counts the names in an answer, so that neither server wins by leaving something out. A table has each twice.
func (r read) check(ctx context.Context, s *server) error {
	var answer strings.Builder
	err := s.user.copy(ctx, &answer, r.on(s).work(0))
	if n := strings.Count(answer.String(), "object-"); err == nil && n != r.objects && (n != 2*r.objects || !r.paged) {
		err = fmt.Errorf("%s: the answer names %d objects, not %d", r.name, n, r.objects)
	}
	return err
}

func patchMachine(s *server, namespace string, i, value int) request {
	return request{method: http.MethodPatch, path: fmt.Sprint(machines.path(s.prefixOf(0), namespace), "/object-", i), body: fmt.Sprintf(machines.patch, value)}
}

func (b *bench) realClients(ctx context.Context) error {
	warren, err := b.startPopulated(ctx, 0)
	if err != nil {
		return err
	}
	peer, err := b.startPeer(ctx)
	if err == nil {
		err = peer.furnish(ctx)
	}
	if err != nil {
		return err
	}
	servers, large := []*server{warren, peer}, configMapsOf(2000)
	for _, s := range servers {
		if err := s.addMachines(ctx, map[string]int{"many": many, "some": some}); err != nil {
			return err
		}
		if err := each(ctx, some, func(ctx context.Context, i int) error {
			return s.user.send(ctx, large.create(s.prefixOf(0), "some", fmt.Sprint("object-", i)))
		}); err != nil {
			return err
		}
	}
	for _, r := range reads {
		if !b.match.MatchString(r.name) {
			continue
		}
		for _, s := range servers {
			if err := r.check(ctx, s); err != nil {
				return err
			}
		}
		cost, base, err := b.compare(ctx, r.on(warren), r.on(peer))
		if err != nil {
			return err
		}
		timesLess(&b.report, r.name+": CPU", cost, base, short, 2)
	}
	for _, watched := range [][2]string{{"a patch with 100 watchers", ""}, {"a patch with 100 watchers whose selectors match nothing", "&labelSelector=zone%3Dnone"}} {
		if err := b.writeWatched(ctx, watched[0], watched[1], warren, peer); err != nil {
			return err
		}
	}
	return b.readAfterWrite(ctx, warren, peer)
}

func (b *bench) writeWatched(ctx context.Context, name, selector string, servers ...*server) error {
	if !b.match.MatchString(name) {
		return nil
	}
	life, end := context.WithCancel(ctx)
	defer end()
	var contenders []contender
	for _, s := range servers {
		watcher := s.user.reconnected()
		for range watchers {
			events, err := watcher.open(life, get(machines.path(s.prefixOf(0), "some")+"?watch=true&sendInitialEvents=false&resourceVersionMatch=NotOlderThan"+selector))
			if err != nil {
				return err
			}
			go func() { _, _ = io.Copy(io.Discard, events) }() // until life ends
		}
		contenders = append(contenders, contender{name, s, func(n int) request { return patchMachine(s, "some", n%some, n) }})
	}
	// Events trail their writes, so each server is given the time to send them all.
	var spent [2]spending
	for range b.requestRounds {
		for i, c := range contenders {
			cpu, err := c.cpuFor(func() error {
				durations, err := b.repeatProfiled(ctx, c, b.window)
				if spent[i].requests += len(durations); err == nil {
					_, err = c.settle(ctx)
				}
				return err
			})
			if err != nil {
				return err
			}
			spent[i].cpu += cpu
		}
	}
	timesLess(&b.report, name+": CPU", spent[0].each(), spent[1].each(), short, 1.5)
	return nil
}

// readAfterWrite gets each object for the first time since it was patched. Only the gets are counted.
func (b *bench) readAfterWrite(ctx context.Context, servers ...*server) error {
	const name = "the first get after a write"
	if !b.match.MatchString(name) {
		return nil
	}
	var cost [2]time.Duration
	for i, s := range servers {
		if err := each(ctx, many, func(ctx context.Context, n int) error { return s.user.send(ctx, patchMachine(s, "many", n, 1)) }); err != nil {
			return err
		}
		cpu, err := s.cpuFor(func() error {
			return each(ctx, many, func(ctx context.Context, n int) error {
				return s.user.send(ctx, get(patchMachine(s, "many", n, 0).path))
			})
		})
		if err != nil {
			return err
		}
		cost[i] = cpu / many
	}
	timesLess(&b.report, name+": CPU", cost[0], cost[1], short, 2)
	return nil
}
