package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// metric returns the value of one of warren's series.
func (s *server) metric(ctx context.Context, series string) (int, error) {
	text, err := s.admin.read(ctx, "/metrics")
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(text) {
		if value, found := strings.CutPrefix(line, series+" "); found {
			number, err := strconv.ParseFloat(strings.TrimSpace(value), 64) // a million is 1e+06
			return int(number), err
		}
	}
	return 0, fmt.Errorf("/metrics has no series %s", series)
}

func (s *server) builds(ctx context.Context, cache string) (int, error) {
	return s.metric(ctx, fmt.Sprintf("warren_cache_builds_total{cache=%q}", cache))
}

// consumers counts what the consumers of one export share, and the events that its provider gets.
func (b *bench) consumers(ctx context.Context) error {
	s, err := b.startWarren(ctx)
	if err != nil {
		return err
	}
	n := b.scaled(10_000)
	if err := s.admin.send(ctx, append(grant(s.root), exportWidgets(s.root)...)...); err != nil {
		return err
	}
	if err := s.populate(ctx, 0, n); err != nil {
		return err
	}
	events, err := s.admin.open(ctx, get("/services/apiexport/root/widgets/clusters/*"+widgets.groupPath+"/widgets?watch=true&timeoutSeconds=900"))
	if err != nil {
		return err
	}
	defer events.Close()
	heard := make(chan int, 1)
	go func() { heard <- countAdditions(bufio.NewScanner(events), n) }()

	documents := []string{"/openapi/v2", "/openapi/v3" + widgets.groupPath}
	if err := each(ctx, n, func(ctx context.Context, i int) error {
		prefix := s.idlePrefix(i)
		steps := []request{bindWidgets(prefix, "root"), widgets.create(prefix, "default", "one")}
		for _, path := range documents {
			steps = append(steps, request{method: http.MethodHead, path: prefix + path})
		}
		return s.admin.send(ctx, steps...)
	}); err != nil {
		return err
	}
	schemas, err := s.builds(ctx, "schemas")
	if err != nil {
		return err
	}
	built, err := s.builds(ctx, "documents")
	if err != nil {
		return err
	}
	added := <-heard
	b.goal(fmt.Sprintf("%s consumers of one export, each creating an object and asking for %d OpenAPI documents", count(n), len(documents)),
		fmt.Sprintf("schemas compiled: %d; documents built: %d; consumers heard by a wildcard watch: %s", schemas, built, count(added)),
		"one for reading and one for writing; one of each; every event", schemas == 2 && built == len(documents) && added == n)
	return nil
}

// countAdditions reads a watch until it ends, or has told of a new object in that many workspaces.
func countAdditions(lines *bufio.Scanner, enough int) int {
	clusters := map[string]bool{}
	for len(clusters) < enough && lines.Scan() {
		var event struct {
			Type   string
			Object metav1.PartialObjectMetadata
		}
		if json.Unmarshal(lines.Bytes(), &event) == nil && event.Type == "ADDED" {
			clusters[event.Object.Annotations["kcp.io/cluster"]] = true
		}
	}
	return len(clusters)
}

// crds gives each workspace a CRD of its own, and goes round them all, writing and reading.
func (b *bench) crds(ctx context.Context) error {
	s, err := b.startWarren(ctx)
	if err != nil {
		return err
	}
	n := b.scaled(10_000)
	group := func(i int) string { return fmt.Sprintf("g%d.%s", i, widgetGroup) }
	if err := s.admin.send(ctx, grant(s.root)...); err != nil {
		return err
	}
	if err := s.populate(ctx, 0, n); err != nil {
		return err
	}
	if err := each(ctx, n, func(ctx context.Context, i int) error { return s.user.send(ctx, createCRD(s.idlePrefix(i), group(i))) }); err != nil {
		return err
	}
	for round := range 2 { // the second finds every schema evicted
		if err := each(ctx, n, func(ctx context.Context, i int) error {
			k := widgetsIn(group(i))
			return s.user.send(ctx, k.create(s.idlePrefix(i), "default", fmt.Sprint("round-", round)), get(k.path(s.idlePrefix(i), "default")))
		}); err != nil {
			return err
		}
	}
	used, err := s.usage()
	if err != nil {
		return err
	}
	b.goal(fmt.Sprintf("%s different CRDs in as many workspaces, all used in turn: peak resident memory", count(n)), size(used.peakResident), "under 1 GB", used.peakResident < 1e9)
	return nil
}
