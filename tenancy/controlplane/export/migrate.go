package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// A migration writes stored objects again in their storage version. It passes no rule, so no tenant can hold it up. All that
// it has done shows in the data, as a binding's or CRD's list of stored versions shrinks last, so it goes on after any stop.

const (
	// MigrateAnnotation on an export or a CRD has its objects migrated, now and whenever the storage version changes.
	MigrateAnnotation = "apis.warren.dev/migrate"

	storageMigrated                                = "StorageMigrated"
	migratedReason, migratingReason, blockedReason = "Migrated", "Migrating", "Blocked"
	startingMessage                                = "the migration is about to start"
	// These are how long a turn goes on past an object that cannot be converted, in its workspace and in all. What
	// is left is tried in a random order, so that no such objects keep the same others waiting turn after turn.
	failingTimeInOne = time.Second
	failingTime      = 5 * time.Second
)

func asksToMigrate(object metav1.Object) bool {
	return object.GetAnnotations()[MigrateAnnotation] == "true" && object.GetDeletionTimestamp() == nil
}

func (m *Manager) migrations(name string, of storage.Collection, migrate func(context.Context, storage.Place, *migration) error) controller.Controller {
	return controller.Controller{
		Name: name, Prefix: string(of), Workers: 4, PerTree: 1,
		Wants: func(change *storage.Change) bool { return !m.Directory.OnlyStatus(change) },
		Reconcile: func(ctx context.Context, key string, await controller.Await) error {
			return migrate(ctx, storage.PlaceOf(key), &migration{Manager: m, await: await})
		},
	}
}

// migration is one turn of one.
type migration struct {
	*Manager
	await controller.Await
	// failedAt is when the first object could not be written, and wrote says whether any could.
	failedAt time.Time
	wrote    bool
	// pause ends the turn, and failure is the first object that could not be written.
	pause, failure error
}

// rewrite returns how many of a workspace's objects of one resource are still in another version.
func (g *migration) rewrite(ctx context.Context, cluster logicalcluster.Name, source directory.Source) (left int, err error) {
	var stale []string
	for record := range storage.Prefetched(g.Store.Scan(storage.Range{Prefix: source.Collection().Prefix(cluster, "")})) {
		if version, err := storedVersion(record.Latest()); err != nil {
			return 0, err
		} else if version != "" && version != source.Definition.StorageVersion {
			stale = append(stale, record.Key)
		}
	}
	left = len(stale)
	var failedAt time.Time
	for i := 0; i < len(stale) && g.pause == nil && (failedAt.IsZero() || time.Since(failedAt) < failingTimeInOne); i++ {
		key := stale[i]
		_, err := g.Store.Do(ctx, func(txn *storage.Txn) error { return g.rewriteOne(txn, txn.Get(key), source) })
		if err == nil {
			left, g.pause, g.wrote = left-1, controller.Wrote(ctx), true
		} else if g.fail(ctx, err, key, source.Definition.Names.Kind) != nil {
			return 0, err
		} else if failedAt.IsZero() {
			failedAt = time.Now()
			shuffle(stale[i+1:])
		}
	}
	return left, nil
}

func shuffle[T any](list []T) {
	rand.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
}

// fail notes an error, which may be nil, that is one object's own, so that the turn can go on to others. It returns any other.
func (g *migration) fail(ctx context.Context, err error, key, kind string) error {
	if err == nil || storage.IsUnavailable(err) || ctx.Err() != nil || errors.Is(err, errSchemaChanged) {
		return err
	}
	if g.failure == nil {
		g.await(key)
		g.failedAt = time.Now()
		g.failure = fmt.Errorf("%s %s cannot be written: %.500s", kind, g.describe(key), err.Error())
	}
	if time.Since(g.failedAt) > failingTime {
		g.pause = cmp.Or(g.pause, g.retry())
	}
	return nil
}

// retry follows a turn with a failure: at once while others get through, and otherwise at growing intervals.
func (g *migration) retry() error {
	if g.wrote {
		return controller.Again(0)
	}
	return controller.Refused{Cause: g.failure}
}

var errSchemaChanged = controller.Again(0)

// holdSchema makes a transaction depend on a workspace's still having a resource's schema.
func (g *migration) holdSchema(txn *storage.Txn, cluster logicalcluster.Name, source directory.Source) error {
	txn.Get(source.Key(cluster))
	if now, served := g.Directory.Cluster(cluster).Source(source.Definition.GroupResource); !served || now.Definition.Hash != source.Definition.Hash {
		return errSchemaChanged
	}
	return nil
}

func (g *migration) rewriteOne(txn *storage.Txn, record *storage.Record, source directory.Source) error {
	if record == nil {
		return nil
	}
	value, err := record.Value()
	if err = cmp.Or(err, g.holdSchema(txn, record.Cluster, source)); err != nil {
		return err
	}
	definition, object := source.Definition, &unstructured.Unstructured{}
	if definition.WebhookCluster == "" {
		err = object.UnmarshalJSON(value)
		object.SetAPIVersion(schema.GroupVersion{Group: definition.Group, Version: definition.StorageVersion}.String())
	} else {
		var converted runtime.Object
		converted, err = g.Convert(definition, value)
		object, _ = converted.(*unstructured.Unstructured)
	}
	if err != nil {
		return err
	}
	tenancy.Annotate(object, logicalcluster.AnnotationKey, record.Cluster.String()) // a webhook can rewrite annotations
	if value, err = object.MarshalJSON(); err != nil {
		return err
	}
	if bounds.Measure(value).Depth > bounds.MaxDepth {
		return bounds.ErrTooDeep
	}
	return cmp.Or(txn.PutWith(storage.ForStatus, record.Key, value, 0), g.Store.GuardUpkeep(record, len(value)))
}

// outcome words a turn's progress as a condition. A failure that only differs in its words keeps the
// message that it has, or writing that would start the next turn at once.
func (g *migration) outcome(done bool, progress, before string) (reason, message string, next error) {
	switch {
	case done:
		return migratedReason, progress, nil
	case g.failure == nil:
		return migratingReason, progress, g.pause
	}
	what, _, _ := strings.Cut(g.failure.Error(), ": ")
	if message = progress + "; " + g.failure.Error(); strings.HasPrefix(before, progress+"; "+what) {
		message = before
	}
	return blockedReason, message, cmp.Or(g.pause, g.retry())
}

// unlessDamaged passes over an object that only a change can mend, which is then reconciled.
func unlessDamaged(err error) error {
	if storage.IsUnreadable(err) {
		return nil
	}
	return err
}
