package export

import (
	"context"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/validation"
	"k8s.io/apiextensions-apiserver/pkg/registry/customresourcedefinition"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/apiserver/pkg/warning"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/storage"
)

type crdObject = apiextensionsv1.CustomResourceDefinition

// CRDs describes CustomResourceDefinitions, with the rules of the Kubernetes library.
func (m *Manager) CRDs() *registry.Kind[*crdObject] {
	status := registry.Status[*crdObject](registry.WritableMetadata...)
	status.Unowned = true
	status.Validate = func(ctx context.Context, object, old *crdObject) field.ErrorList {
		return withInternal(ctx, object, old, validation.ValidateUpdateCustomResourceDefinitionStatus)
	}
	return &registry.Kind[*crdObject]{
		Resource:          apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions"),
		List:              &apiextensionsv1.CustomResourceDefinitionList{},
		ShortNames:        []string{"crd", "crds"},
		Categories:        []string{"api-extensions"},
		Subresources:      []registry.Subresource[*crdObject]{status},
		CountsGenerations: true,
		BareFinalizers:    true,
		RequireVersion:    true,
		Default:           apiextensionsv1.SetObjectDefaults_CustomResourceDefinition,
		Prepare:           func(_ context.Context, object, _ *crdObject) { recordStorageVersion(object) },
		Validate:          m.validateCRD,
		CheckDelete: func(ctx context.Context, crd *crdObject) error {
			m.warnOfLosing(ctx, func(_ apisv1alpha2.ResourceSchema, defined *apiset.Definition) bool {
				return defined.GroupResource == resourceOf(crd)
			})
			return nil
		},
		Container:   true,
		Commit:      m.commitCRD,
		Controllers: []controller.Controller{controller.For(m.Store, storage.CRDs, m.reconcileCRD), m.migrations("CRD migrations", storage.CRDs.Collection, m.migrateCRD)},
		Warn: func(ctx context.Context, object, old *crdObject) []string {
			if old != nil && m.hasObjects(tenancy.ClusterFrom(ctx), resourceOf(old), storage.LocalIdentity) {
				warnOfDrift(ctx, object.Name, &old.Spec, &object.Spec)
			}
			m.warnOfCatalogues(ctx, object)
			internal, err := toInternal(object)
			if err != nil {
				return nil // validation has reported it
			}
			return append(customresourcedefinition.NewStrategy(nil).WarningsOnCreate(ctx, internal), tenancy.WarnOfFlag(object, MigrateAnnotation)...)
		},
	}
}

func resourceOf(crd *crdObject) schema.GroupResource {
	return schema.GroupResource{Group: crd.Spec.Group, Resource: crd.Spec.Names.Plural}
}

func (m *Manager) commitCRD(ctx context.Context, txn *storage.Txn, crd, old *crdObject) error {
	if registry.MarkPlainly(crd, old); old != nil {
		// Routing rests on these, so the status subresource cannot set them.
		crd.Status.AcceptedNames = old.Status.AcceptedNames
		for _, owned := range []apiextensionsv1.CustomResourceDefinitionConditionType{apiextensionsv1.NamesAccepted, apiextensionsv1.Established} {
			if condition := apihelpers.FindCRDCondition(old, owned); condition != nil {
				apihelpers.SetCRDCondition(crd, *condition)
			}
		}
	}
	restartCRDMigration(crd)
	err := m.reconcileCRD(txn, tenancy.ClusterFrom(ctx), crd, controller.Never)
	if names := apihelpers.FindCRDCondition(crd, apiextensionsv1.NamesAccepted); names != nil && names.Status == apiextensionsv1.ConditionFalse {
		warning.AddWarning(ctx, "", names.Message)
	}
	return err
}

// reconcileCRD serves a CRD under its names once they are free. A CRD that is
// being served keeps its old names for as long as new ones are taken.
func (m *Manager) reconcileCRD(txn *storage.Txn, cluster logicalcluster.Name, crd *apiextensionsv1.CustomResourceDefinition, await controller.Await) error {
	if crd.DeletionTimestamp != nil {
		return nil
	}
	set := func(condition apiextensionsv1.CustomResourceDefinitionConditionType, status apiextensionsv1.ConditionStatus, reason, message string) {
		apihelpers.SetCRDCondition(crd, apiextensionsv1.CustomResourceDefinitionCondition{Type: condition, Status: status, Reason: reason, Message: message})
	}
	established := apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established)
	if !established || !equality.Semantic.DeepEqual(crd.Spec.Names, crd.Status.AcceptedNames) { // only what is served holds its names
		if conflict := m.rivalNames(txn, cluster, storage.CRDs.Key(cluster, "", crd.Name), await)(crd.Spec.Group, crd.Spec.Names); conflict != nil {
			set(apiextensionsv1.NamesAccepted, apiextensionsv1.ConditionFalse, "NamingConflict", conflict.Error())
			if !established {
				set(apiextensionsv1.Established, apiextensionsv1.ConditionFalse, "NotAccepted", "the resource is not served until its names are free")
			}
			return nil
		}
		crd.Status.AcceptedNames = crd.Spec.Names
	}
	set(apiextensionsv1.NamesAccepted, apiextensionsv1.ConditionTrue, "NoConflicts", "the names are free in this workspace")
	if !established && hasUnusableCA(crd.Spec.Conversion) {
		set(apiextensionsv1.Established, apiextensionsv1.ConditionFalse, "InvalidCABundle", "the resource is not served until the caBundle of its conversion webhook holds a certificate")
	} else {
		set(apiextensionsv1.Established, apiextensionsv1.ConditionTrue, "InitialNamesAccepted", "the resource is served")
	}
	return nil
}

// hasUnusableCA is true of a placeholder, which a certificate's injector has yet to replace.
func hasUnusableCA(conversion *apiextensionsv1.CustomResourceConversion) bool {
	return conversion != nil && conversion.Webhook != nil && conversion.Webhook.ClientConfig != nil &&
		len(webhook.ValidateCABundle(field.NewPath("caBundle"), conversion.Webhook.ClientConfig.CABundle)) > 0
}

func recordStorageVersion(object *crdObject) {
	if version, err := apihelpers.GetCRDStorageVersion(object); err == nil && !slices.Contains(object.Status.StoredVersions, version) {
		object.Status.StoredVersions = append(object.Status.StoredVersions, version)
	}
}

func (m *Manager) validateCRD(ctx context.Context, object, old *crdObject) field.ErrorList {
	if problem := m.validateGroup(&object.Spec); problem != nil {
		return field.ErrorList{problem}
	}
	if name := apiset.CRDName(resourceOf(object)); slices.Contains(workloadGroups, object.Spec.Group) && object.Name != name {
		return field.ErrorList{field.Invalid(field.NewPath("metadata", "name"), object.Name, "must be "+name+", after spec.names.plural and spec.group")}
	}
	// One that is stored over a limit can still have its metadata changed.
	if problem := bounds.CheckCRD(field.NewPath("spec"), &object.Spec); problem != nil && (old == nil || !equality.Semantic.DeepEqual(object.Spec, old.Spec)) {
		return field.ErrorList{problem}
	}
	return withInternal(ctx, object, old, func(ctx context.Context, object, old *apiextensions.CustomResourceDefinition) field.ErrorList {
		if old == nil {
			return validation.ValidateCustomResourceDefinition(ctx, object)
		}
		return validation.ValidateCustomResourceDefinitionUpdate(ctx, object, old)
	})
}

func withInternal(ctx context.Context, object, old *crdObject, validate func(ctx context.Context, object, old *apiextensions.CustomResourceDefinition) field.ErrorList) field.ErrorList {
	var converted [2]*apiextensions.CustomResourceDefinition
	for i, external := range []*crdObject{object, old} {
		var err error
		if converted[i], err = toInternal(external); err != nil {
			return field.ErrorList{field.Invalid(field.NewPath("spec"), field.OmitValueType{}, err.Error())}
		}
		inDomain(converted[i])
	}
	return validate(ctx, converted[0], converted[1])
}

// toInternal converts a copy, because the library's conversion shares memory and then edits it.
func toInternal(external *crdObject) (*apiextensions.CustomResourceDefinition, error) {
	if external == nil {
		return nil, nil
	}
	internal := &apiextensions.CustomResourceDefinition{}
	return internal, apiextensionsv1.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(external.DeepCopy(), internal, nil)
}
