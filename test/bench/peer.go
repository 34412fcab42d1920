package main

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// The parts that compare warren with the peer.

// empty times the first start of each, and weighs it once it is idle.
func (b *bench) empty(ctx context.Context) error {
	var ready [2][]time.Duration
	var resident [2][]float64
	for range b.rounds {
		for i, create := range []func() (*server, error){func() (*server, error) { return b.newWarren() }, b.newPeer} {
			s, err := create()
			if err != nil {
				return err
			}
			took, err := s.start(ctx)
			if err != nil {
				return err
			}
			idle, err := s.settle(ctx)
			if err != nil {
				return err
			}
			s.stop()
			ready[i], resident[i] = append(ready[i], took), append(resident[i], idle.resident)
		}
	}
	timesLess(&b.report, "empty: time to ready", median(ready[0]), median(ready[1]), short, 2)
	timesLess(&b.report, "empty: resident memory", median(resident[0]), median(resident[1]), size, 2)
	return nil
}

func (b *bench) requests(ctx context.Context) error {
	warren, err := b.startPopulated(ctx, b.scaled(10_000))
	if err != nil {
		return err
	}
	peer, err := b.startPeer(ctx)
	if err != nil {
		return err
	}
	if err := peer.furnish(ctx); err != nil {
		return err
	}
	details := b.table("request", "server", "CPU each", "a second", "p50", "p99", "resident")
	for _, o := range operations {
		if !b.match.MatchString(o.String()) {
			continue
		}
		medians, err := b.alternate(ctx, o.on(warren), o.on(peer))
		if err != nil {
			return err
		}
		for i, name := range []string{"warren", "peer"} {
			m := medians[i]
			details.add(o.String(), name, short(m.cpu), count(m.perSecond), short(m.p50), short(m.p99), size(m.resident))
		}
		goal := map[string]float64{"get": 4.5, "list": 5, "create": 2.5, "patch": 2.5}[o.verb]
		timesLess(&b.report, fmt.Sprintf("%v: CPU", o), medians[0].cpu, medians[1].cpu, short, goal)
	}
	return nil
}

// openAPI times a new CRD from its create until a client has read it in both documents.
func (b *bench) openAPI(ctx context.Context) error {
	warren, err := b.startWarren(ctx)
	if err != nil {
		return err
	}
	peer, err := b.startPeer(ctx)
	if err != nil {
		return err
	}
	servers, present := []*server{warren, peer}, b.scaled(300)
	group := func(i int) string { return fmt.Sprintf("g%d.%s", i, widgetGroup) }
	for _, s := range servers {
		if err := each(ctx, present-1, func(ctx context.Context, i int) error { return s.admin.send(ctx, createCRD(s.root, group(i))) }); err != nil {
			return err
		}
		if _, err := s.publish(ctx, group(present-1)); err != nil { // so that both have built their documents once
			return err
		}
	}
	var times [2][]time.Duration
	for round := range b.rounds {
		for i, s := range servers {
			if _, err := s.settle(ctx); err != nil {
				return err
			}
			took, err := s.publish(ctx, group(present+round))
			if err != nil {
				return err
			}
			times[i] = append(times[i], took)
		}
	}
	timesLess(&b.report, fmt.Sprintf("a CRD beside %d others: time until OpenAPI v2 and v3 have it", present), median(times[0]), median(times[1]), short, 5)
	return nil
}

func (s *server) publish(ctx context.Context, group string) (time.Duration, error) {
	began := time.Now()
	if err := s.admin.send(ctx, createCRD(s.root, group)); err != nil {
		return 0, err
	}
	for _, path := range []string{"/openapi/v3/apis/" + group + "/v1", "/openapi/v2"} {
		if err := poll(ctx, func() (bool, error) {
			document, err := s.admin.read(ctx, s.root+path)
			return strings.Contains(document, "/apis/"+group+"/v1/widgets"), exceptNotFound(err)
		}); err != nil {
			return 0, err
		}
	}
	return time.Since(began), nil
}
