package kinds

import (
	"context"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/validation"
	"k8s.io/apiextensions-apiserver/pkg/registry/customresourcedefinition"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/registry"
)

type crd = apiextensionsv1.CustomResourceDefinition

// CustomResourceDefinition describes CRDs, with the rules of the Kubernetes library.
func CustomResourceDefinition() *registry.Kind[*crd] {
	status := registry.Status[*crd]()
	status.Validate = func(ctx context.Context, object, old *crd) field.ErrorList {
		return withInternal(ctx, object, old, validation.ValidateUpdateCustomResourceDefinitionStatus)
	}
	return &registry.Kind[*crd]{
		Resource:          apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions"),
		List:              &apiextensionsv1.CustomResourceDefinitionList{},
		ShortNames:        []string{"crd", "crds"},
		Categories:        []string{"api-extensions"},
		Subresources:      []registry.Subresource[*crd]{status},
		CountsGenerations: true,
		BareFinalizers:    true,
		RequireVersion:    true,
		Default:           apiextensionsv1.SetObjectDefaults_CustomResourceDefinition,
		Prepare:           func(_ context.Context, object, _ *crd) { recordStorageVersion(object) },
		Validate:          validateCRD,
		Warn: func(ctx context.Context, object, _ *crd) []string {
			internal, err := toInternal(object)
			if err != nil {
				return nil // validation has reported it
			}
			return customresourcedefinition.NewStrategy(nil).WarningsOnCreate(ctx, internal)
		},
	}
}

func recordStorageVersion(object *crd) {
	if version, err := apihelpers.GetCRDStorageVersion(object); err == nil && !slices.Contains(object.Status.StoredVersions, version) {
		object.Status.StoredVersions = append(object.Status.StoredVersions, version)
	}
}

func validateCRD(ctx context.Context, object, old *crd) field.ErrorList {
	if errs := validateGroup(object.Spec.Group); errs != nil {
		return errs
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

func withInternal(ctx context.Context, object, old *crd, validate func(ctx context.Context, object, old *apiextensions.CustomResourceDefinition) field.ErrorList) field.ErrorList {
	var converted [2]*apiextensions.CustomResourceDefinition
	for i, external := range []*crd{object, old} {
		var err error
		if converted[i], err = toInternal(external); err != nil {
			return field.ErrorList{field.Invalid(field.NewPath("spec"), field.OmitValueType{}, err.Error())}
		}
	}
	return validate(ctx, converted[0], converted[1])
}

// toInternal converts a copy, because the library's conversion shares memory and then edits it.
func toInternal(external *crd) (*apiextensions.CustomResourceDefinition, error) {
	if external == nil {
		return nil, nil
	}
	internal := &apiextensions.CustomResourceDefinition{}
	return internal, apiextensionsv1.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(external.DeepCopy(), internal, nil)
}
