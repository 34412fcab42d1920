package handler

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// healthCheck has the name that Kubernetes gives it, which scripts and probes use. So "etcd" is any database.
type healthCheck struct {
	name string
	run  func(context.Context) error
}

// newProbes returns them by path. Each check also has a path of its own.
func (h *Handler) newProbes() map[string]http.Handler {
	ping := healthCheck{"ping", func(context.Context) error { return nil }}
	shutdown := healthCheck{"shutdown", func(context.Context) error {
		if h.stopping.Load() {
			return errors.New("the server is shutting down")
		}
		return nil
	}}
	probes := map[string]http.Handler{}
	for path, checks := range map[string][]healthCheck{"/livez": {ping}, "/healthz": {ping}, "/readyz": {ping, shutdown, {"etcd", h.Store.Check}}} {
		probes[path] = probe{path[1:], checks}
		for _, check := range checks {
			probes[path+"/"+check.name] = probe{path[1:], []healthCheck{check}}
		}
	}
	return probes
}

type probe struct {
	name   string
	checks []healthCheck
}

func (p probe) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	var lines strings.Builder
	var failure error
	for _, check := range p.checks {
		if slices.Contains(query["exclude"], check.name) {
			fmt.Fprintf(&lines, "[+]%s excluded: ok\n", check.name)
		} else if err := check.run(r.Context()); err == nil {
			fmt.Fprintf(&lines, "[+]%s ok\n", check.name)
		} else {
			fmt.Fprintf(&lines, "[-]%s failed: %v\n", check.name, err)
			failure = errors.Join(failure, err)
		}
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	switch verbose := query.Has("verbose"); {
	case failure != nil && verbose:
		http.Error(w, lines.String()+p.name+" check failed", http.StatusServiceUnavailable)
	case failure != nil:
		http.Error(w, failure.Error(), http.StatusServiceUnavailable)
	case verbose:
		_, _ = fmt.Fprintln(w, lines.String()+p.name+" check passed") // a probe that has left needs no answer
	default:
		_, _ = fmt.Fprint(w, "ok")
	}
}
