package export

import (
	"context"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apiserver/pkg/warning"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controller"
	"github.com/warren-gateway/warren/tenancy/kinds"
	"github.com/warren-gateway/warren/tenancy/registry"
	"github.com/warren-gateway/warren/tenancy/store"
)

func (m *Manager) crdKind() registry.API {
	kind := kinds.CustomResourceDefinition()
	kind.Container = true
	kind.Commit = func(ctx context.Context, txn *store.Txn, crd, old *apiextensionsv1.CustomResourceDefinition) error {
		if old != nil {
			// Routing rests on these, so the status subresource cannot set them.
			crd.Status.AcceptedNames = old.Status.AcceptedNames
			for _, owned := range []apiextensionsv1.CustomResourceDefinitionConditionType{apiextensionsv1.NamesAccepted, apiextensionsv1.Established} {
				if condition := apihelpers.FindCRDCondition(old, owned); condition != nil {
					apihelpers.SetCRDCondition(crd, *condition)
				}
			}
		}
		err := m.settleCRD(txn, tenancy.ClusterFrom(ctx), crd, controller.Never)
		if names := apihelpers.FindCRDCondition(crd, apiextensionsv1.NamesAccepted); names != nil && names.Status == apiextensionsv1.ConditionFalse {
			warning.AddWarning(ctx, "", names.Message)
		}
		return err
	}
	return kind
}

// settleCRD serves a CRD under its names once they are free. A CRD that is
// being served keeps its old names for as long as new ones are taken.
func (m *Manager) settleCRD(txn *store.Txn, cluster logicalcluster.Name, crd *apiextensionsv1.CustomResourceDefinition, await controller.Await) error {
	if crd.DeletionTimestamp != nil {
		return nil
	}
	set := func(condition apiextensionsv1.CustomResourceDefinitionConditionType, status apiextensionsv1.ConditionStatus, reason, message string) {
		apihelpers.SetCRDCondition(crd, apiextensionsv1.CustomResourceDefinitionCondition{Type: condition, Status: status, Reason: reason, Message: message})
	}
	if !equality.Semantic.DeepEqual(crd.Spec.Names, crd.Status.AcceptedNames) {
		if conflict := m.rivalNames(txn, cluster, store.CRDs.Key(cluster, "", crd.Name), await)(crd.Spec.Group, crd.Spec.Names); conflict != nil {
			set(apiextensionsv1.NamesAccepted, apiextensionsv1.ConditionFalse, "NamingConflict", conflict.Error())
			if !apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
				set(apiextensionsv1.Established, apiextensionsv1.ConditionFalse, "NotAccepted", "the resource is not served until its names are free")
			}
			return nil
		}
		crd.Status.AcceptedNames = crd.Spec.Names
	}
	set(apiextensionsv1.NamesAccepted, apiextensionsv1.ConditionTrue, "NoConflicts", "the names are free in this workspace")
	set(apiextensionsv1.Established, apiextensionsv1.ConditionTrue, "InitialNamesAccepted", "the resource is served")
	return nil
}
