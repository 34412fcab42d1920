package handler

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/util/flowcontrol"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/server/internal/handler/fairness"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// maxSelectorBytes bounds what a list costs, as every term is tried on every object.
const maxSelectorBytes = 64 << 10

// limits applies [config.Limits].
type limits struct {
	config.Limits
	directory *directory.Directory

	queue                      *fairness.Queue // nil if fairness is off
	requests, watches, proxied *fairness.Cap
	// starting counts the watches and proxied requests that have yet to end their turn in the queue.
	starting                            *fairness.Cap
	allRequests, allLongRunning, bodies *fairness.Cap
	// Watches have their own, so that those that stall hold up no get or list.
	answers, events *fairness.Budget
}

func newLimits(options config.Limits, index *directory.Directory, registry prometheus.Registerer) *limits {
	metrics := fairness.NewMetrics(registry)
	l := &limits{
		Limits: options, directory: index,
		requests: fairness.NewCap(metrics, "requests queued or running", "--max-requests-per-workspace", options.MaxRequestsPerWorkspace),
		watches:  fairness.NewCap(metrics, "open watches", "--max-watches-per-workspace", options.MaxWatchesPerWorkspace),
		proxied:  fairness.NewCap(metrics, "proxied connections", "--max-proxied-connections-per-workspace", options.MaxProxiedConnectionsPerWorkspace),
		starting: fairness.NewTally(),

		allRequests:    fairness.NewTotal(metrics, "requests", "--max-requests-inflight", options.MaxRequestsInflight),
		allLongRunning: fairness.NewTotal(metrics, "watches and proxied connections", "--max-long-running-requests-inflight", options.MaxLongRunningRequestsInflight),
		bodies:         fairness.NewTotal(metrics, "bytes of request bodies", "--max-body-bytes-inflight", options.MaxBodyBytesInflight),
		answers:        fairness.NewBudget(options.MaxAnswerBytesInflight),
		events:         fairness.NewBudget(options.MaxAnswerBytesInflight),
	}
	if !options.DisableFairness {
		l.queue = fairness.NewQueue(metrics)
	}
	return l
}

// tenantOf names whose share a request uses. A virtual workspace has its own, so that a
// provider and its consumers cannot use up each other's.
func (l *limits) tenantOf(r *http.Request) string {
	address, cluster := tenancy.AddressFrom(r.Context()), tenancy.ClusterFrom(r.Context())
	if owner := l.directory.Resolve(address.Owner); owner != nil {
		return fmt.Sprint(address.Service, " ", owner.ID, " ", address.Name)
	}
	if cluster == tenancy.Root { // everyone can enter it, so each has a share
		caller, _ := request.UserFrom(r.Context())
		return fmt.Sprint(cluster, " ", authz.GlobalName(caller))
	}
	if cluster == "" { // a mount, which is paid for by the workspace that holds it
		parent, _ := address.Workspace.Split()
		if holder := l.directory.Resolve(parent); holder != nil {
			return holder.ID.String()
		}
	}
	return cluster.String()
}

// groupsOf names the workspaces on the way to the tenant from below root, the tenant too if it is one. Anyone can
// make workspaces, exports and service accounts without end, but only below their own, so each level has one share.
func (l *limits) groupsOf(r *http.Request) []string {
	address := tenancy.AddressFrom(r.Context())
	id := tenancy.ClusterFrom(r.Context())
	path := logicalcluster.None
	switch caller, _ := request.UserFrom(r.Context()); {
	case !address.Owner.Empty():
		path = address.Owner
	case id == tenancy.Root:
		id = authz.Home(caller)
	case id == "": // a mount
		path, _ = address.Workspace.Split()
	}
	if holder := l.directory.Resolve(path); holder != nil {
		id = holder.ID
	}
	lineage := l.directory.Lineage(id).BelowRoot()
	groups := make([]string, len(lineage))
	for i, cluster := range lineage {
		groups[len(groups)-1-i] = cluster.ID.String()
	}
	return groups
}

// above leaves the tenant out of its groups.
func above(groups []string, tenant string) []string {
	if last := len(groups) - 1; last >= 0 && groups[last] == tenant {
		return groups[:last]
	}
	return groups
}

// inTurn serves a request in its turn, or refuses it.
func (l *limits) inTurn(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	info, _ := request.RequestInfoFrom(r.Context())
	tenant, own, all := l.tenantOf(r), l.requests, l.allRequests
	switch {
	case isStream(r, info):
		own, all = l.proxied, l.allLongRunning
	case isLongRunning(r, info):
		own, all = l.watches, l.allLongRunning
	}
	open, err := own.Take(tenant, 1)
	if err != nil {
		return err
	}
	defer own.Release(tenant, 1)
	tree := l.groupsOf(r)
	if _, err := all.Take(tenant, 1, above(tree, tenant)...); err != nil {
		return err
	}
	defer all.Release(tenant, 1, above(tree, tenant)...)
	switch {
	case l.queue == nil:
		next.ServeHTTP(w, r)
		return nil
	case own == l.requests:
		return l.queue.Run(r.Context(), fairness.Request{Tenant: tenant, Groups: tree, Open: open, Reads: r.Method == http.MethodGet}, func(idle func()) error {
			if r.Method != http.MethodGet {
				r = r.WithContext(storage.WithIdleSignal(r.Context(), idle))
			}
			next.ServeHTTP(w, r)
			return nil
		})
	}
	open, _ = l.starting.Take(tenant, 1) // it only counts
	endTurn, err := l.queue.Start(r.Context(), fairness.Request{Tenant: tenant, Groups: tree, Open: open, Reads: true})
	started := sync.OnceFunc(func() {
		endTurn()
		l.starting.Release(tenant, 1)
	})
	defer started()
	return passUnless(err, w, r.WithContext(flowcontrol.WithInitializationSignal(r.Context(), onStart{started: started})), next)
}

// onStart is told when a watch has sent what it begins with, or a request is forwarded.
type onStart struct {
	flowcontrol.InitializationSignal
	started func()
}

func (o onStart) Signal() { o.started() }

// countBody counts what is read of a request's body, until it is answered.
// A length that is only announced costs nothing, and so keeps nobody out.
func (l *limits) countBody(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			counted := &countedBody{ReadCloser: r.Body, cap: l.bodies, tenant: l.tenantOf(r)}
			counted.tree = above(l.groupsOf(r), counted.tenant)
			defer func() { l.bodies.Release(counted.tenant, counted.taken, counted.tree...) }()
			r = r.WithContext(r.Context())
			r.Body = counted
		}
		next.ServeHTTP(w, r)
	})
}

// withAllowance lets storage take memory for the answer from the tenant's share.
func (l *limits) withAllowance(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		budget := l.answers
		if info, _ := request.RequestInfoFrom(r.Context()); info.Verb == "watch" {
			budget = l.events
		}
		ctx, release := objectstore.WithAllowance(r.Context(), func(ctx context.Context, bytes int64) (func(), error) {
			tenant := l.tenantOf(r)
			return budget.Take(ctx, bytes, tenant, append(l.groupsOf(r), tenant)[0])
		})
		defer release()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

type countedBody struct {
	io.ReadCloser
	cap    *fairness.Cap
	tenant string
	tree   []string
	taken  int64
}

func (c *countedBody) Read(into []byte) (int, error) {
	n, err := c.ReadCloser.Read(into)
	if n > 0 {
		if _, refusal := c.cap.Take(c.tenant, int64(n), c.tree...); refusal != nil {
			return 0, refusal
		}
		c.taken += int64(n)
	}
	return n, err
}

// checkSelectors refuses selectors that would make each object of a list or watch slow to judge.
func (l *limits) checkSelectors(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	return passUnless(l.judgeSelectors(r), w, r, next)
}

func (l *limits) judgeSelectors(r *http.Request) error {
	if int64(len(r.URL.RawQuery)) <= min(l.MaxSelectorTerms, maxSelectorBytes) {
		return nil
	}
	query := r.URL.Query()
	byLabel, byField := query.Get("labelSelector"), query.Get("fieldSelector")
	if len(byLabel)+len(byField) > maxSelectorBytes {
		return apierrors.NewBadRequest(fmt.Sprintf("the selectors are longer than the limit of %d bytes", maxSelectorBytes))
	}
	labelTerms, _ := labels.ParseToRequirements(byLabel) // the handler describes a malformed one
	terms := len(labelTerms) + len(strings.FieldsFunc(byField, func(c rune) bool { return c == ',' }))
	if int64(terms) > l.MaxSelectorTerms {
		return apierrors.NewBadRequest(fmt.Sprintf("the selectors have %d terms, and the server's --max-selector-terms allows %d", terms, l.MaxSelectorTerms))
	}
	return nil
}
