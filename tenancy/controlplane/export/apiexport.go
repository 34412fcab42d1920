package export

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// APIExports describes APIExports.
func (m *Manager) APIExports() *registry.Kind[*apisv1alpha2.APIExport] {
	kind := kcpapi.NewKind[*apisv1alpha2.APIExport](apisv1alpha2.SchemeGroupVersion, "apiexports", &apisv1alpha2.APIExportList{})
	older := registry.Converted(apisv1alpha1.SchemeGroupVersion, &apisv1alpha1.APIExportList{}, exportFromV1alpha1, exportToV1alpha1)
	oldest := older
	older.Categories, oldest.GroupVersion = kind.Categories, kcpDev
	kind.Equivalents = []registry.Equivalent{older, oldest}
	kind.Default = defaultExport
	kind.Validate = func(_ context.Context, export, old *apisv1alpha2.APIExport) field.ErrorList {
		old = cmp.Or(old, &apisv1alpha2.APIExport{})
		if errs := limitExport(export, old); len(errs) > 0 {
			return errs
		}
		return slices.Concat(m.validateExportSpec(field.NewPath("spec"), export.Spec, indexClaims(old.Spec.PermissionClaims)), validateKept(export, old), validateCanary(export))
	}
	kind.Subresources = []registry.Subresource[*apisv1alpha2.APIExport]{registry.ServerStatus[*apisv1alpha2.APIExport]()}
	kind.Columns = []registry.Column[*apisv1alpha2.APIExport]{
		{Name: "Resources", Text: func(export *apisv1alpha2.APIExport) string {
			return listed(export.Spec.Resources, func(r apisv1alpha2.ResourceSchema) schema.GroupResource {
				return schema.GroupResource{Group: r.Group, Resource: r.Name}
			})
		}},
		{Name: "Claims", Text: func(export *apisv1alpha2.APIExport) string {
			return listed(export.Spec.PermissionClaims, func(c apisv1alpha2.PermissionClaim) schema.GroupResource {
				return schema.GroupResource{Group: c.Group, Resource: c.Resource}
			})
		}},
		{Name: "Consumers", Volatile: true, Count: func(export *apisv1alpha2.APIExport) int {
			return len(m.Directory.Consumers(tenancy.ExportID{Cluster: logicalcluster.From(export), Name: export.Name}))
		}},
		{Name: "Identity", Wide: true, Text: func(export *apisv1alpha2.APIExport) string { return export.Status.IdentityHash }},
	}
	kind.Resolve = m.markUnprovenClaims
	kind.Prepare = func(ctx context.Context, export, old *apisv1alpha2.APIExport) {
		m.Directory.AnnotatePath(tenancy.ClusterFrom(ctx), export)
		if old == nil {
			tenancy.Annotate(export, directory.IdentitySinceAnnotation, "")
			return
		}
		tenancy.Annotate(export, directory.IdentitySinceAnnotation, old.Annotations[directory.IdentitySinceAnnotation])
		if export.Spec.Identity == nil || export.Spec.Identity.SecretRef == nil {
			export.Spec.Identity = old.Spec.Identity
		}
	}
	kind.Warn = m.warnOfExport
	kind.Check = m.checkEvolution
	kind.Authorized = func(_ context.Context, export *apisv1alpha2.APIExport) registry.Values {
		const unproven = directory.UnprovenClaimsAnnotation
		foreign := slices.DeleteFunc(slices.Clone(export.Spec.PermissionClaims), func(claim apisv1alpha2.PermissionClaim) bool { return !m.isForeign(claim) })
		return registry.Values{"a claim on another export's resource": foreign, "the annotation " + unproven: export.Annotations[unproven]}
	}
	kind.Commit = func(ctx context.Context, txn *storage.Txn, export, old *apisv1alpha2.APIExport) error {
		if old == nil || old.Generation != export.Generation || !maps.Equal(old.Annotations, export.Annotations) {
			restartMigration(export)
		}
		return m.reconcileExport(txn, tenancy.ClusterFrom(ctx), export, controller.Never)
	}
	exports := controller.For(m.Store, storage.Exports, m.reconcileExport)
	exports.Sums = exportOfChange
	kind.Controllers = []controller.Controller{exports, m.migrations("export migrations", storage.Exports.Collection, m.migrateExport)}
	return kind
}

// listed is the cell of a column that names resources.
func listed[T any](items []T, resource func(T) schema.GroupResource) string {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = resource(item).String()
	}
	return cmp.Or(strings.Join(names, ","), "<none>")
}

func defaultExport(export *apisv1alpha2.APIExport) {
	for i, resource := range export.Spec.Resources {
		if resource.Storage == (apisv1alpha2.ResourceSchemaStorage{}) {
			export.Spec.Resources[i].Storage.CRD = &apisv1alpha2.ResourceSchemaStorageCRD{}
		}
	}
}

func (m *Manager) validateExportSpec(at *field.Path, spec apisv1alpha2.APIExportSpec, oldClaims map[claimKey]apisv1alpha2.PermissionClaim) field.ErrorList {
	var errs field.ErrorList
	offered, claimed := validate.Seen[apisv1alpha2.GroupResource]{}, validate.Seen[apisv1alpha2.GroupResource]{}
	for i, resource := range spec.Resources {
		at, name := at.Child("resources").Index(i), apiset.CRDName(directory.DefinedAs(resource))
		_, afterPrefix, _ := strings.Cut(resource.Schema, ".")
		errs = append(errs, slices.Concat(
			validate.That(afterPrefix == name && len(validation.IsDNS1123Subdomain(resource.Schema)) == 0, field.Invalid(at.Child("schema"), resource.Schema, "must be <prefix>.<plural>.<group>, naming this resource")),
			validate.That(!m.isReserved(resource.Group, resource.Name), field.Invalid(at.Child("group"), resource.Group, "warren itself serves this group, or this resource of it")),
			validate.That(offered.First(apisv1alpha2.GroupResource{Group: resource.Group, Resource: resource.Name}), field.Duplicate(at, apiset.CRDName(directory.NameOf(resource)))),
			m.validateStorage(at, resource, spec.Resources))...)
	}
	if spec.Identity != nil && spec.Identity.SecretRef != nil {
		errs = append(errs, validateSecretRef(at, spec.Identity.SecretRef)...)
	}
	if policy := spec.MaximalPermissionPolicy; policy != nil && policy.Local == nil {
		errs = append(errs, field.Required(at.Child("maximalPermissionPolicy", "local"), ""))
	}
	for i, claim := range spec.PermissionClaims {
		at := at.Child("permissionClaims").Index(i)
		errs = append(errs, validate.That(claimed.First(claim.GroupResource), field.Duplicate(at, claim.String()))...)
		if before, known := oldClaims[keyOf(claim)]; known && reflect.DeepEqual(claim, before) {
			continue
		}
		errs = append(errs, validateClaim(at, claim)...)
		errs = append(errs, validate.That(claim.IdentityHash != "" || !m.isForeign(claim),
			field.Required(at.Child("identityHash"), "a claim on another export's resource names that export's identity"))...)
	}
	return errs
}

func (m *Manager) reconcileExport(txn *storage.Txn, cluster logicalcluster.Name, export *apisv1alpha2.APIExport, await controller.Await) error {
	if export.DeletionTimestamp != nil {
		return nil
	}
	found, err := m.identify(txn, cluster, export.Name, cmp.Or(export.Spec.Identity, &apisv1alpha2.Identity{}).SecretRef, export.Status.IdentityHash, await)
	if err != nil {
		return err
	}
	if found.secret != nil {
		export.Spec.Identity = &apisv1alpha2.Identity{SecretRef: found.secret}
	}
	if found.hash != export.Status.IdentityHash {
		export.Status.IdentityHash = found.hash
		tenancy.Annotate(export, directory.IdentitySinceAnnotation, time.Now().UTC().Format(time.RFC3339Nano))
	}
	report(export, apisv1alpha2.APIExportIdentityValid, apisv1alpha2.IdentityVerificationFailedReason, found.problem)
	m.reportOffer(cluster, export, await)
	return m.addSlice(txn, cluster, export, await)
}
