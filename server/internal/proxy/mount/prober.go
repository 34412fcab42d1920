package mount

import (
	"context"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/storage"
)

const (
	probeTimeout = 5 * time.Second
	// firstRetry is how soon a probe that could not start is tried again. It doubles up to probeInterval.
	firstRetry = 50 * time.Millisecond
)

// Controllers returns the loop that keeps each mount's status true. Requests are
// forwarded whatever the status says, so a server that is back works at once.
func (m *Mounts) Controllers() []controller.Controller {
	return []controller.Controller{{
		Name: "probing mounts", Prefix: string(storage.Workspaces.Collection), Workers: 2, Reconcile: m.prober.reconcile,
		// spec.mount cannot change, so no update is of interest, least of all the probe's own.
		Wants: func(change *storage.Change) bool {
			return change.Record().MayHold(storage.Mount) && (change.Old == nil || change.New == nil)
		},
	}}
}

// subject is what a probe is about. When it changes, what is known of a mount no longer counts.
type subject struct {
	uid    types.UID
	parent logicalcluster.Name
	secret tenancyv1alpha1.ObjectReference
	// revision is the Secret's, or zero if there is none.
	revision int64
}

// schedule is what is kept for a mount. Other workspaces have none.
type schedule struct {
	subject subject
	health  health
	due     time.Time
	retry   time.Duration
	probing bool
	// unhook keeps the end of the controller from dropping the schedule.
	unhook func() bool
}

// prober decides when each mount is probed. A probe has a goroutine of its own,
// so that a slow server holds one of its tenant's slots and no worker.
type prober struct {
	store   *storage.Store
	pathOf  func(logicalcluster.Name) logicalcluster.Path
	examine func(context.Context, subject) verdict
	now     func() time.Time
	running sync.WaitGroup

	mu        sync.Mutex
	schedules map[string]*schedule // by the Workspace's key
	slots     slots
}

// reconcile needs a ctx that lasts as long as the controller, because a probe outlives the call.
func (p *prober) reconcile(ctx context.Context, key string, await controller.Await) error {
	workspace, err := storage.Workspaces.Decode(p.store.Get(key))
	if !isLive(workspace) {
		p.forget(key)
		return err
	}
	current := subject{uid: workspace.UID, parent: storage.PlaceOf(key).Cluster, secret: workspace.Spec.Mount.Reference}
	secretKey := storage.Secrets.Key(current.parent, current.secret.Namespace, current.secret.Name)
	await(secretKey)
	if secret := p.store.Get(secretKey); secret != nil {
		current.revision = secret.Revision
	}
	return controller.Again(p.startIfDue(ctx, key, current, p.pathOf(current.parent)))
}

// startIfDue returns how long it is until the mount should be looked at again.
func (p *prober) startIfDue(ctx context.Context, key string, current subject, parent logicalcluster.Path) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.schedules[key]
	if s == nil {
		// A replica that no longer leads does not hear of deletions.
		s = &schedule{unhook: context.AfterFunc(ctx, func() { p.forget(key) })}
		p.schedules[key] = s
	}
	now := p.now()
	if s.subject == current && now.Before(s.due) {
		return s.due.Sub(now)
	}
	if s.probing || !p.slots.take(parent) {
		s.retry = min(max(2*s.retry, firstRetry), probeInterval)
		return wait.Jitter(s.retry, 1) // so that those who wait do not all come back together
	}
	if s.subject != current {
		s.subject, s.health = current, health{}
	}
	s.probing, s.retry, s.due = true, 0, now.Add(probeInterval)
	before := s.health
	p.running.Go(func() {
		after := p.probe(ctx, key, current, before)
		p.mu.Lock()
		defer p.mu.Unlock()
		s.probing, s.health, s.due = false, after, now.Add(after.interval)
		p.slots.release(parent)
	})
	return probeInterval
}

func (p *prober) probe(ctx context.Context, key string, subject subject, known health) health {
	brief, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	known.record(p.examine(brief, subject))
	// This writes nothing if the status says so already, and makes up for a write that failed.
	if err := storage.Workspaces.Update(ctx, p.store, key, func(_ *storage.Txn, workspace *tenancyv1alpha1.Workspace) error {
		if isLive(workspace) && workspace.UID == subject.uid {
			known.shown.report(workspace)
		}
		return nil
	}); err != nil && ctx.Err() == nil {
		place := storage.PlaceOf(key)
		klog.ErrorS(err, "Writing a mount's status failed; the next probe tries again", "workspace", p.pathOf(place.Cluster).String(), "cluster", place.Cluster, "name", place.Name)
	}
	return known
}

func (p *prober) forget(key string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.schedules[key]; s != nil {
		s.unhook()
		delete(p.schedules, key)
	}
}

// isLive reports whether a Workspace, which may be nil, is a mount and not being deleted.
func isLive(workspace *tenancyv1alpha1.Workspace) bool {
	return workspace != nil && workspace.Spec.Mount != nil && workspace.DeletionTimestamp == nil
}
