package kcpapi

import (
	"fmt"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"

	"github.com/warren-gateway/warren/tenancy/storage"
)

// Schemas is the table of APIResourceSchemas.
var Schemas = storage.TableOf[*APIResourceSchema]("apis.kcp.io", "apiresourceschemas")

// SchemaCopies is the prefix of a copy, by UID, of each APIResourceSchema.
// It lies outside the provider's workspace and stays while any binding uses
// it, so that consumers outlive their provider.
const SchemaCopies = storage.SystemPrefix + "schemas/"

// CRDSpec returns the spec of the CRD that would define the same resource.
func CRDSpec(object *APIResourceSchema) (*apiextensionsv1.CustomResourceDefinitionSpec, error) {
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
