package export

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/warren-gateway/warren/tenancy/storage"
)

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
