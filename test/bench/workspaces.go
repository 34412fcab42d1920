package main

import (
	"context"
	"fmt"
	"net/http"
	"time"
)

// workspaces measures what they cost to create and delete.
func (b *bench) workspaces(ctx context.Context) error {
	s, err := b.startPopulated(ctx, 0)
	if err != nil {
		return err
	}
	if err := b.trees(ctx, s); err != nil {
		return err
	}
	return b.creation(ctx, s)
}

func (b *bench) creation(ctx context.Context, s *server) error {
	const depth = 8
	deep := s.root
	for range depth {
		if err := s.user.send(ctx, createWorkspace(deep, "nested")); err != nil {
			return err
		}
		deep += ":nested"
	}
	below := func(prefix string) contender {
		return contender{"create workspace", s, func(n int) request { return createWorkspace(prefix, fmt.Sprint("new-", n)) }}
	}
	medians, err := b.alternate(ctx, operation{"create", configMaps}.on(s), below(s.root), below(deep))
	if err != nil {
		return err
	}
	for i, where := range []string{"in root", fmt.Sprint(depth, " levels down")} {
		m := medians[i+1]
		within(&b.report, fmt.Sprintf("create a workspace %s (%s a second), against a ConfigMap: CPU", where, count(m.perSecond)), m.cpu, medians[0].cpu, 5)
	}
	return nil
}

// trees creates and deletes a workspace whose children have 99 children each.
func (b *bench) trees(ctx context.Context, s *server) error {
	const leaves = 99
	branches, top := b.scaled(100), s.root+":tree"
	var creating, deleting []time.Duration
	for range b.rounds {
		began := time.Now()
		if err := s.user.send(ctx, createWorkspace(s.root, "tree")); err != nil {
			return err
		}
		if err := each(ctx, branches, func(ctx context.Context, i int) error {
			return s.user.send(ctx, createWorkspace(top, fmt.Sprint("branch-", i)))
		}); err != nil {
			return err
		}
		if err := each(ctx, branches*leaves, func(ctx context.Context, i int) error {
			return s.user.send(ctx, createWorkspace(fmt.Sprint(top, ":branch-", i%branches), fmt.Sprint("leaf-", i)))
		}); err != nil {
			return err
		}
		creating = append(creating, time.Since(began))
		if _, err := s.settle(ctx); err != nil {
			return err
		}

		began = time.Now()
		path := s.root + workspacesPath + "/tree"
		if err := s.user.send(ctx, request{method: http.MethodDelete, path: path}); err != nil {
			return err
		}
		if err := poll(ctx, func() (bool, error) {
			err := s.user.send(ctx, get(path))
			return isNotFound(err), exceptNotFound(err)
		}); err != nil {
			return err
		}
		deleting = append(deleting, time.Since(began))
	}
	within(&b.report, fmt.Sprintf("delete a tree of %s, against creating it: time", count(branches*(leaves+1))), median(deleting), median(creating), 3)
	return nil
}
