package main

import (
	"context"
	"fmt"
	"net/http"
	"strings"
)

// The same work for either server. A tenant is a namespace of the peer, and a workspace of warren.
const (
	tenants    = 10
	listLength = 50
)

// prefixOf starts a tenant's paths.
func (s *server) prefixOf(tenant int) string {
	if s.root == "" {
		return ""
	}
	return fmt.Sprintf("%s:tenant-%d", s.root, tenant)
}

// Each tenant has one namespace whose objects are read and patched, and one that fills with new ones.
func steady(tenant int) string  { return fmt.Sprint("steady-", tenant) }
func growing(tenant int) string { return fmt.Sprint("growing-", tenant) }

// furnish makes the tenants and their objects.
func (s *server) furnish(ctx context.Context) error {
	if err := s.admin.send(ctx, grant(s.root)...); err != nil {
		return err
	}
	for tenant := range tenants {
		prefix := s.prefixOf(tenant)
		var steps []request
		if s.root != "" {
			steps = append([]request{createWorkspace(s.root, fmt.Sprint("tenant-", tenant))}, grant(prefix)...)
		}
		if s.root != "" || tenant == 0 {
			steps = append(steps, createCRD(prefix, widgetGroup))
		}
		if err := s.admin.send(ctx, append(steps, createNamespace(prefix, steady(tenant)), createNamespace(prefix, growing(tenant)))...); err != nil {
			return err
		}
		// The peer serves a CRD, and honours a grant, a little later.
		if err := poll(ctx, func() (bool, error) { return s.user.send(ctx, get(widgets.path(prefix, steady(tenant)))) == nil, nil }); err != nil {
			return err
		}
	}
	err := each(ctx, tenants*listLength, func(ctx context.Context, i int) error {
		tenant, name := pick(i)
		return s.user.send(ctx, configMaps.create(s.prefixOf(tenant), steady(tenant), name), widgets.create(s.prefixOf(tenant), steady(tenant), name))
	})
	if err != nil {
		return err
	}
	for _, k := range []kind{configMaps, widgets} {
		list, err := s.user.read(ctx, k.path(s.prefixOf(0), steady(0)))
		if n := strings.Count(list, `"name":"object-`); err == nil && n != listLength {
			err = fmt.Errorf("a list of %s has %d objects, not %d", k.plural, n, listLength)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// pick goes round all the steady objects.
func pick(n int) (tenant int, name string) {
	return n % tenants, fmt.Sprint("object-", n/tenants%listLength)
}

// operation is one verb on one kind.
type operation struct {
	verb string
	kind
}

var operations = []operation{
	{"get", configMaps}, {"get", widgets}, {"list", configMaps}, {"list", widgets},
	{"create", configMaps}, {"create", widgets}, {"patch", configMaps}, {"patch", widgets},
}

func (o operation) String() string { return o.verb + " " + o.title }

func (o operation) on(s *server) contender {
	return contender{o.String(), s, func(n int) request {
		tenant, name := pick(n)
		path := o.path(s.prefixOf(tenant), steady(tenant))
		switch o.verb {
		case "get":
			return get(path + "/" + name)
		case "list":
			return get(path)
		case "patch":
			return request{method: http.MethodPatch, path: path + "/" + name, body: fmt.Sprintf(o.patch, n)}
		}
		return o.create(s.prefixOf(tenant), growing(tenant), fmt.Sprint("new-", n))
	}}
}

// idlePrefix starts the paths of one of the workspaces that populate makes.
func (s *server) idlePrefix(i int) string { return fmt.Sprint(s.root, ":idle-", i) }

// populate has the user create the idle workspaces numbered from up to, but not including, to.
func (s *server) populate(ctx context.Context, from, to int) error {
	return each(ctx, to-from, func(ctx context.Context, i int) error {
		return s.user.send(ctx, createWorkspace(s.root, fmt.Sprint("idle-", from+i)))
	})
}

// startPopulated runs a warren that has the tenants and some idle workspaces.
func (b *bench) startPopulated(ctx context.Context, idle int, flags ...string) (*server, error) {
	s, err := b.startWarren(ctx, flags...)
	if err != nil {
		return nil, err
	}
	if err := s.furnish(ctx); err != nil {
		return nil, err
	}
	return s, s.populate(ctx, 0, idle)
}
