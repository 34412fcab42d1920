package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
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

// restartMigration keeps an earlier migration's end from passing for that of the one which a write has made necessary.
func restartMigration(export *apisv1alpha2.APIExport) {
	if asksToMigrate(export) {
		inform(export, storageMigrated, false, migratingReason, startingMessage)
	} else {
		conditions.Delete(export, storageMigrated)
	}
}

func (m *Manager) migrateExport(ctx context.Context, at storage.Place, g *migration) error {
	provider := m.Directory.Cluster(at.Cluster)
	export := provider.Export(at.Name)
	if export == nil || !asksToMigrate(export.Object) {
		return nil
	}
	g.await(kcpapi.Schemas.Prefix(at.Cluster, ""))
	consumers := slices.Clone(m.Directory.Consumers(export.ID))
	var migrated, left int
	var awaited logicalcluster.Name
	for i := range consumers {
		consumer, failed := consumers[i], g.failure != nil
		// One that has never bound a resource, for a conflict of names, stores nothing of it.
		behind := slices.ContainsFunc(lacking(consumer, provider, export.Object, export.Canary), func(resource schema.GroupResource) bool {
			source, _ := consumer.Source(resource)
			return source.Binding != nil && source.Binding.Export == export.ID && source.Identity == export.Identity
		})
		if behind && (awaited == "" || consumer.ID < awaited) {
			awaited = consumer.ID
		}
		done := !export.Incomplete && !behind
		if !done && g.failure == nil {
			g.await(storage.Bindings.Prefix(consumer.ID, ""))
			if m.Directory.Cluster(consumer.ID) != consumer {
				g.pause = controller.Again(0)
			}
		}
		for _, source := range consumer.Sources {
			if !source.Mixed || source.Binding == nil || source.Binding.Export != export.ID || source.Identity != export.Identity {
				continue
			}
			if g.pause != nil {
				done = false
				continue
			}
			count, err := g.rewrite(ctx, consumer.ID, source)
			if err == nil && count == 0 {
				err = g.shrinkBinding(ctx, consumer.ID, source)
			}
			if g.fail(ctx, err, source.Key(consumer.ID), "APIBinding") != nil {
				return err
			}
			done, left = done && count == 0 && err == nil, left+count
		}
		if done {
			migrated++
		}
		if !failed && g.failure != nil {
			shuffle(consumers[i+1:])
		}
	}
	progress := fmt.Sprintf("consumers migrated: %d of %d", migrated, len(consumers))
	if left > 0 {
		progress += fmt.Sprintf("; objects left in those begun: %d", left)
	}
	if awaited != "" {
		progress += fmt.Sprintf("; workspace %s has not taken up its schema, and its APIBinding says why", m.Directory.Path(awaited))
	}
	var next error
	err := storage.Exports.Update(ctx, m.Store, storage.Exports.Key(at.Cluster, "", at.Name), func(_ *storage.Txn, object *apisv1alpha2.APIExport) error {
		if now := m.Directory.Export(export.ID); now == nil || now.Since != export.Since {
			return nil // that change starts another turn
		}
		var reason, message string
		reason, message, next = g.outcome(migrated == len(consumers), progress, conditions.GetMessage(object, storageMigrated))
		inform(object, storageMigrated, reason == migratedReason, reason, message)
		return nil
	})
	return cmp.Or(err, next)
}

func (g *migration) shrinkBinding(ctx context.Context, cluster logicalcluster.Name, source directory.Source) error {
	err := storage.Bindings.Update(ctx, g.Store, source.Key(cluster), func(txn *storage.Txn, binding *apisv1alpha2.APIBinding) error {
		for i, bound := range binding.Status.BoundResources {
			if bound.Group == source.Definition.Group && bound.Resource == source.Definition.Resource && IsStored(bound) {
				binding.Status.BoundResources[i].StorageVersions = []string{source.Definition.StorageVersion}
			}
		}
		return g.holdSchema(txn, cluster, source)
	})
	g.pause = cmp.Or(g.pause, controller.Wrote(ctx))
	return err
}

func setCRDMigration(crd *crdObject, reason, message string) {
	holds := apiextensionsv1.ConditionFalse
	if reason == migratedReason {
		holds = apiextensionsv1.ConditionTrue
	}
	apihelpers.SetCRDCondition(crd, apiextensionsv1.CustomResourceDefinitionCondition{Type: storageMigrated, Status: holds, Reason: reason, Message: message})
}

const objectsLeft = "objects left: %d"

func restartCRDMigration(crd *crdObject) {
	switch {
	case !asksToMigrate(crd):
		apihelpers.RemoveCRDCondition(crd, storageMigrated)
	case len(crd.Status.StoredVersions) == 1:
		setCRDMigration(crd, migratedReason, fmt.Sprintf(objectsLeft, 0))
	case !apihelpers.IsCRDConditionFalse(crd, storageMigrated):
		setCRDMigration(crd, migratingReason, startingMessage)
	}
}

func (m *Manager) migrateCRD(ctx context.Context, at storage.Place, g *migration) error {
	key := storage.CRDs.Key(at.Cluster, "", at.Name)
	record := m.Store.Get(key)
	if record == nil {
		return nil
	}
	if metadata, err := record.Metadata(); err != nil || !asksToMigrate(metadata) { // which is cheaper to tell than from the whole
		return unlessDamaged(err)
	}
	crd, err := storage.CRDs.Decode(record)
	if err != nil {
		return unlessDamaged(err)
	}
	source, served := m.Directory.Cluster(at.Cluster).Source(resourceOf(crd))
	if !served || source.Binding != nil || len(crd.Status.StoredVersions) == 1 {
		return nil
	}
	left, err := g.rewrite(ctx, at.Cluster, source)
	if err != nil {
		return err
	}
	var next error
	err = storage.CRDs.Update(ctx, m.Store, key, func(txn *storage.Txn, crd *crdObject) error {
		before := apihelpers.FindCRDCondition(crd, storageMigrated)
		if before == nil {
			return nil // it is no longer asked for
		}
		var reason, message string
		reason, message, next = g.outcome(left == 0, fmt.Sprintf(objectsLeft, left), before.Message)
		if setCRDMigration(crd, reason, message); left == 0 {
			crd.Status.StoredVersions = []string{source.Definition.StorageVersion}
		}
		return g.holdSchema(txn, at.Cluster, source)
	})
	return cmp.Or(err, next)
}

// unlessDamaged passes over an object that only a change can mend, which is then reconciled.
func unlessDamaged(err error) error {
	if storage.IsUnreadable(err) {
		return nil
	}
	return err
}
