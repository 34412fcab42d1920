package kinds

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/warren-gateway/warren/tenancy/kcpapi"
	"github.com/warren-gateway/warren/tenancy/registry"
)

const subdomainNames = "DNS1123Subdomain"

// APIResourceSchema describes APIResourceSchemas.
func APIResourceSchema() *registry.Kind[*kcpapi.APIResourceSchema] {
	kind := kcpKind[*kcpapi.APIResourceSchema](apisv1alpha1.SchemeGroupVersion, "apiresourceschemas", &kcpapi.APIResourceSchemaList{})
	kind.Spellings = []registry.Spelling{registry.Alias[*kcpapi.APIResourceSchema](kcpDev, kind.List)}
	kind.Default = defaultSchema
	kind.Validate = validateSchema
	return kind
}

func defaultSchema(object *kcpapi.APIResourceSchema) {
	spec := &object.Spec
	spec.NameValidation = cmp.Or(spec.NameValidation, subdomainNames)
	for i := range spec.Versions {
		version := &spec.Versions[i]
		version.Served = cmp.Or(version.Served, new(true))
		// The SDK's type sends this even when it is empty.
		if version.Subresources != nil && *version.Subresources == (apiextensionsv1.CustomResourceSubresources{}) {
			version.Subresources = nil
		}
	}
}

// CRDSpec returns the spec of the CRD that would define the same resource.
func CRDSpec(object *kcpapi.APIResourceSchema) (*apiextensionsv1.CustomResourceDefinitionSpec, error) {
	from := object.Spec
	spec := &apiextensionsv1.CustomResourceDefinitionSpec{Group: from.Group, Names: from.Names, Scope: from.Scope}
	for _, v := range from.Versions {
		version := apiextensionsv1.CustomResourceDefinitionVersion{
			Name: v.Name, Served: ptr.Deref(v.Served, true), Storage: v.Storage, Deprecated: v.Deprecated, DeprecationWarning: v.DeprecationWarning,
			Subresources: v.Subresources, AdditionalPrinterColumns: v.AdditionalPrinterColumns, SelectableFields: v.SelectableFields,
		}
		if v.Schema.Raw != nil {
			version.Schema = &apiextensionsv1.CustomResourceValidation{}
			if err := utiljson.Unmarshal(v.Schema.Raw, &version.Schema.OpenAPIV3Schema); err != nil {
				return nil, fmt.Errorf("the schema of version %s is malformed: %w", v.Name, err)
			}
		}
		spec.Versions = append(spec.Versions, version)
	}
	if conversion := from.Conversion; conversion != nil {
		spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.ConversionStrategyType(conversion.Strategy)}
		if webhook := conversion.Webhook; webhook != nil {
			spec.Conversion.Webhook = &apiextensionsv1.WebhookConversion{ConversionReviewVersions: webhook.ConversionReviewVersions}
			if client := webhook.ClientConfig; client != nil {
				spec.Conversion.Webhook.ClientConfig = &apiextensionsv1.WebhookClientConfig{URL: &client.URL, CABundle: client.CABundle}
			}
		}
	}
	apiextensionsv1.SetDefaults_CustomResourceDefinitionSpec(spec)
	return spec, nil
}

func validateSchema(ctx context.Context, object, old *kcpapi.APIResourceSchema) field.ErrorList {
	at := field.NewPath("spec")
	if old != nil {
		return check(sameJSON(&object.Spec, &old.Spec), field.Forbidden(at, "field is immutable: create a schema of another name, and point the export at it"))
	}
	spec, err := CRDSpec(object)
	if err != nil {
		return field.ErrorList{field.Invalid(at.Child("versions"), field.OmitValueType{}, err.Error())}
	}
	resource := spec.Names.Plural + "." + spec.Group
	_, nameAfterPrefix, _ := strings.Cut(object.Name, ".")
	errs := slices.Concat(
		check(nameAfterPrefix == resource, field.Invalid(field.NewPath("metadata", "name"), object.Name, "must be <prefix>."+resource)),
		check(object.Spec.NameValidation == subdomainNames, field.NotSupported(at.Child("nameValidation"), object.Spec.NameValidation, []string{subdomainNames})),
		check(len(spec.Versions) < 2 || object.Spec.Conversion != nil, field.Required(at.Child("conversion"), "there are several versions")),
	)

	// The approval that Kubernetes asks of CRDs in its own groups is not asked of schemas.
	equivalent := &crd{Spec: *spec, ObjectMeta: metav1.ObjectMeta{Name: resource, Annotations: map[string]string{apiextensionsv1.KubeAPIApprovedAnnotation: "unapproved"}}}
	recordStorageVersion(equivalent)
	asSchema := strings.NewReplacer("spec.validation.openAPIV3Schema", "spec.versions[0].schema", ".openAPIV3Schema", "")
	for _, problem := range validateCRD(ctx, equivalent, nil) {
		if strings.HasPrefix(problem.Field, "spec") {
			problem.Field = asSchema.Replace(problem.Field)
			errs = append(errs, problem)
		}
	}
	return errs
}

// sameJSON ignores how the raw schemas in two specs happen to be spaced and ordered.
func sameJSON(a, b *kcpapi.APIResourceSchemaSpec) bool {
	left, leftErr := runtime.DefaultUnstructuredConverter.ToUnstructured(a)
	right, rightErr := runtime.DefaultUnstructuredConverter.ToUnstructured(b)
	return leftErr == nil && rightErr == nil && reflect.DeepEqual(left, right)
}
