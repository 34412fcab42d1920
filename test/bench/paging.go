package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// paging compares lists of one collection with those of another that is ten times as large.
func (b *bench) paging(ctx context.Context) error {
	// Their costs are meant to be equal, and this much is noise.
	const same = 1.25
	s, err := b.startPopulated(ctx, 0)
	if err != nil {
		return err
	}
	lengths := [2]int{10 * b.scaled(2000), b.scaled(2000)}
	var paths [2]string
	var firsts [2]contender
	for i, n := range lengths {
		if err := each(ctx, n, func(ctx context.Context, j int) error {
			return s.user.send(ctx, configMaps.create(s.prefixOf(i), growing(i), fmt.Sprint("paged-", j)))
		}); err != nil {
			return err
		}
		paths[i] = configMaps.path(s.prefixOf(i), growing(i))
		firsts[i] = contender{fmt.Sprint("first of ", n), s, func(int) request { return get(paths[i] + "?limit=1") }}
	}
	among := fmt.Sprintf("%s objects, against %s", count(lengths[0]), count(lengths[1]))
	long, brief, err := b.compare(ctx, firsts[0], firsts[1])
	if err != nil {
		return err
	}
	within(&b.report, "a list with limit=1 of "+among+": CPU", long, brief, same)

	var spent [2]time.Duration
	for round := range 1 + b.requestRounds {
		for i, n := range lengths {
			cpu, err := s.cpuFor(func() error {
				for range lengths[0] / n { // so that both read as many objects
					if err := s.user.page(ctx, paths[i], n); err != nil {
						return err
					}
				}
				return nil
			})
			if err != nil {
				return err
			}
			if round > 0 { // the first makes each object's JSON
				spent[i] += cpu
			}
		}
	}
	pages := time.Duration(b.requestRounds * lengths[0] / pageLength)
	within(&b.report, fmt.Sprintf("paging by %d through %s: CPU for each page", pageLength, among), spent[0]/pages, spent[1]/pages, same)
	return nil
}

const pageLength = 50

// page reads a collection to its end, and fails unless it has so many objects.
func (c *client) page(ctx context.Context, path string, want int) error {
	var list struct {
		Metadata metav1.ListMeta
		Items    []struct{}
	}
	var got int
	for more := true; more; more = list.Metadata.Continue != "" {
		text, err := c.read(ctx, fmt.Sprintf("%s?limit=%d&continue=%s", path, pageLength, url.QueryEscape(list.Metadata.Continue)))
		if err != nil {
			return err
		}
		list.Metadata.Continue = ""
		if err := json.Unmarshal([]byte(text), &list); err != nil {
			return err
		}
		got += len(list.Items)
	}
	if got != want {
		return fmt.Errorf("the pages of %s have %d objects, not %d", path, got, want)
	}
	return nil
}
