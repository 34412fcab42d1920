package kinds

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"strings"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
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
	kind.Validate = func(_ context.Context, export, old *apisv1alpha2.APIExport) field.ErrorList {
		old = cmp.Or(old, &apisv1alpha2.APIExport{})
		if errs := limitExport(export, old); len(errs) > 0 {
			return errs
		}
		return append(validateExportSpec(field.NewPath("spec"), export.Spec, IndexClaims(old.Spec.PermissionClaims)), validateKept(export, old)...)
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

func validateExportSpec(at *field.Path, spec apisv1alpha2.APIExportSpec, oldClaims map[ClaimKey]apisv1alpha2.PermissionClaim) field.ErrorList {
	var errs field.ErrorList
	offered, claimed := seen[apisv1alpha2.GroupResource]{}, seen[apisv1alpha2.GroupResource]{}
	for i, resource := range spec.Resources {
		at, name := at.Child("resources").Index(i), resource.Name+"."+cmp.Or(resource.Group, "core")
		_, afterPrefix, _ := strings.Cut(resource.Schema, ".")
		errs = append(errs, slices.Concat(
			check(afterPrefix == name && len(validation.IsDNS1123Subdomain(resource.Schema)) == 0, field.Invalid(at.Child("schema"), resource.Schema, "must be <prefix>.<plural>.<group>, naming this resource")),
			check(!IsReservedGroup(resource.Group), field.Invalid(at.Child("group"), resource.Group, "warren itself serves this group")),
			check(offered.first(apisv1alpha2.GroupResource{Group: resource.Group, Resource: resource.Name}), field.Duplicate(at, name)),
			check(resource.Storage.Virtual == nil, field.Forbidden(at.Child("storage", "virtual"), "operation not supported: the only storage is crd")))...)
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
		errs = append(errs, check(claimed.first(claim.GroupResource), field.Duplicate(at, claim.String()))...)
		if before, known := oldClaims[KeyOf(claim)]; known && reflect.DeepEqual(claim, before) {
			continue
		}
		errs = append(errs, validateClaim(at, claim)...)
		errs = append(errs, check(claim.IdentityHash != "" || IsReservedGroup(claim.Group),
			field.Required(at.Child("identityHash"), "a claim on another export's resource names that export's identity"))...)
	}
	return errs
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
