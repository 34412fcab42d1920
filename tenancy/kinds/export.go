package kinds

import (
	"cmp"
	"context"
	"slices"
	"strings"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/registry"
)

// APIExport describes APIExports.
func APIExport() *registry.Kind[*apisv1alpha2.APIExport] {
	kind := kcpKind[*apisv1alpha2.APIExport](apisv1alpha2.SchemeGroupVersion, "apiexports", &apisv1alpha2.APIExportList{})
	older := registry.Spell(apisv1alpha1.SchemeGroupVersion, &apisv1alpha1.APIExportList{}, exportFromV1alpha1, exportToV1alpha1)
	oldest := older
	older.Categories, oldest.GroupVersion = kind.Categories, kcpDev
	kind.Spellings = []registry.Spelling{older, oldest}
	kind.Default = defaultExport
	kind.Validate = func(_ context.Context, export, _ *apisv1alpha2.APIExport) field.ErrorList {
		return append(validateExportSpec(field.NewPath("spec"), export.Spec), validateKept(export)...)
	}
	return kind
}

func defaultExport(export *apisv1alpha2.APIExport) {
	for i, resource := range export.Spec.Resources {
		if resource.Storage == (apisv1alpha2.ResourceSchemaStorage{}) {
			export.Spec.Resources[i].Storage.CRD = &apisv1alpha2.ResourceSchemaStorageCRD{}
		}
	}
}

func validateExportSpec(at *field.Path, spec apisv1alpha2.APIExportSpec) field.ErrorList {
	var errs field.ErrorList
	for i, resource := range spec.Resources {
		at, name := at.Child("resources").Index(i), resource.Name+"."+cmp.Or(resource.Group, "core")
		_, afterPrefix, _ := strings.Cut(resource.Schema, ".")
		repeated := slices.ContainsFunc(spec.Resources[:i], func(r apisv1alpha2.ResourceSchema) bool { return r.Name == resource.Name && r.Group == resource.Group })
		errs = slices.Concat(errs,
			check(afterPrefix == name && len(validation.IsDNS1123Subdomain(resource.Schema)) == 0, field.Invalid(at.Child("schema"), resource.Schema, "must be <prefix>.<plural>.<group>, naming this resource")),
			check(!slices.Contains(reservedGroups, resource.Group), field.Invalid(at.Child("group"), resource.Group, "warren itself serves this group")),
			check(!repeated, field.Duplicate(at, name)),
			check(resource.Storage.Virtual == nil, field.Forbidden(at.Child("storage", "virtual"), "operation not supported: the only storage is crd")))
	}
	if spec.Identity != nil && spec.Identity.SecretRef != nil {
		secret := spec.Identity.SecretRef
		errs = append(errs, check(tenancy.IsSegment(secret.Namespace) && tenancy.IsSegment(secret.Name),
			field.Invalid(at.Child("identity", "secretRef"), secret, "needs the namespace and name of a Secret"))...)
	}
	if policy := spec.MaximalPermissionPolicy; policy != nil && policy.Local == nil {
		errs = append(errs, field.Required(at.Child("maximalPermissionPolicy", "local"), ""))
	}
	for i, claim := range spec.PermissionClaims {
		at := at.Child("permissionClaims").Index(i)
		repeated := slices.ContainsFunc(spec.PermissionClaims[:i], func(c apisv1alpha2.PermissionClaim) bool { return c.GroupResource == claim.GroupResource })
		errs = slices.Concat(errs, validateClaim(at, claim), check(!repeated, field.Duplicate(at, claim.String())),
			check(claim.IdentityHash != "" || slices.Contains(reservedGroups, claim.Group),
				field.Required(at.Child("identityHash"), "a claim on another export's resource names that export's identity")))
	}
	return errs
}

func validateClaim(at *field.Path, claim apisv1alpha2.PermissionClaim) field.ErrorList {
	errs := slices.Concat(
		check(len(validation.IsDNS1035Label(claim.Resource)) == 0, field.Invalid(at.Child("resource"), claim.Resource, "must be the plural name of a resource")),
		check(claim.Group == "" || len(validation.IsDNS1123Subdomain(claim.Group)) == 0, field.Invalid(at.Child("group"), claim.Group, "must be an API group")),
		check(len(claim.Verbs) > 0, field.Required(at.Child("verbs"), "")))
	if claim.DefaultSelector != nil {
		errs = append(errs, validateClaimSelector(at.Child("defaultSelector"), *claim.DefaultSelector)...)
	}
	return errs
}

func validateClaimSelector(at *field.Path, selector apisv1alpha2.PermissionClaimSelector) field.ErrorList {
	byLabel := len(selector.MatchLabels)+len(selector.MatchExpressions) > 0
	return append(check(selector.MatchAll != byLabel, field.Invalid(at, selector, "set either matchAll, or matchLabels and matchExpressions")),
		metavalidation.ValidateLabelSelector(&selector.LabelSelector, metavalidation.LabelSelectorValidationOptions{}, at)...)
}

// APIExportEndpointSlice describes APIExportEndpointSlices.
func APIExportEndpointSlice() *registry.Kind[*apisv1alpha1.APIExportEndpointSlice] {
	type slice = apisv1alpha1.APIExportEndpointSlice
	kind := kcpKind[*slice](apisv1alpha1.SchemeGroupVersion, "apiexportendpointslices", &apisv1alpha1.APIExportEndpointSliceList{})
	kind.Spellings = []registry.Spelling{registry.Alias[*slice](kcpDev, kind.List)}
	kind.Validate = func(_ context.Context, object, old *slice) field.ErrorList {
		at, export := field.NewPath("spec", "export"), object.Spec.APIExport
		errs := append(validateReference(at, export.Path, "name", export.Name),
			check(object.Spec.Partition == "", field.Forbidden(field.NewPath("spec", "partition"), "operation not supported: there are no shards to partition"))...)
		if old != nil {
			errs = append(errs, apivalidation.ValidateImmutableField(export, old.Spec.APIExport, at)...)
		}
		return errs
	}
	kind.Columns = []registry.Column[*slice]{{Name: "Export", Text: func(s *slice) string { return s.Spec.APIExport.Name }}}
	return kind
}
