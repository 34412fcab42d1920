package export

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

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
