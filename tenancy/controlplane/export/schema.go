package export

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// APIResourceSchemas describes APIResourceSchemas.
func (m *Manager) APIResourceSchemas() *registry.Kind[*kcpapi.APIResourceSchema] {
	kind := kcpapi.NewKind[*kcpapi.APIResourceSchema](apisv1alpha1.SchemeGroupVersion, "apiresourceschemas", &kcpapi.APIResourceSchemaList{})
	kind.Equivalents = []registry.Equivalent{registry.Alias[*kcpapi.APIResourceSchema](kcpDev, kind.List)}
	kind.Default = defaultSchema
	kind.Validate = m.validateSchema
	kind.Check = func(ctx context.Context, object, old *kcpapi.APIResourceSchema) error {
		if old != nil {
			return nil
		}
		return m.warnOfNamedSchema(ctx, object)
	}
	kind.Commit = func(ctx context.Context, txn *storage.Txn, object, old *kcpapi.APIResourceSchema) error {
		if old != nil {
			return nil // the spec is immutable
		}
		copied := &kcpapi.APIResourceSchema{Spec: object.Spec}
		copied.Name = object.Name
		tenancy.Annotate(copied, logicalcluster.AnnotationKey, tenancy.ClusterFrom(ctx).String())
		value, err := runtime.Encode(storage.Codec{}, copied)
		if err != nil {
			return err
		}
		return txn.Put(kcpapi.SchemaCopies+string(object.UID), value, 0)
	}
	kind.Controllers = []controller.Controller{{Name: "schema copies", Prefix: kcpapi.SchemaCopies, Reconcile: m.dropCopy}}
	return kind
}

// dropCopy removes the copy of a deleted schema once no binding uses it. None can
// start to, because binding depends on the schema itself.
func (m *Manager) dropCopy(ctx context.Context, key string, await controller.Await) error {
	uid := types.UID(strings.TrimPrefix(key, kcpapi.SchemaCopies))
	copied, _ := m.Directory.Schema(uid)
	if copied == nil {
		return nil
	}
	await(kcpapi.Schemas.Key(copied.Cluster, "", copied.Name))
	if m.Directory.Cluster(copied.Cluster).Schema(copied.Name) == copied {
		return nil
	}
	// One user is enough to wait for, once it is seen to bind the schema after the await.
	for {
		_, user := m.Directory.Schema(uid)
		if user == "" {
			break
		}
		if await(storage.Bindings.Prefix(user, "")); m.Directory.Cluster(user).Binds(uid) {
			return nil
		}
	}
	_, err := m.Store.Do(ctx, func(txn *storage.Txn) error {
		txn.Delete(key)
		return nil
	})
	return err
}

const subdomainNames = "DNS1123Subdomain"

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

func (m *Manager) validateSchema(ctx context.Context, object, old *kcpapi.APIResourceSchema) field.ErrorList {
	at := field.NewPath("spec")
	if old != nil {
		return validate.That(sameJSON(&object.Spec, &old.Spec), field.Forbidden(at, "field is immutable: create a schema of another name, and point the export at it"))
	}
	spec, err := kcpapi.CRDSpec(object)
	if err != nil {
		return field.ErrorList{field.Invalid(at.Child("versions"), field.OmitValueType{}, err.Error())}
	}
	resource := apiset.CRDName(schema.GroupResource{Group: spec.Group, Resource: spec.Names.Plural})
	_, nameAfterPrefix, _ := strings.Cut(object.Name, ".")
	errs := slices.Concat(
		validate.That(nameAfterPrefix == resource, field.Invalid(field.NewPath("metadata", "name"), object.Name, "must be <prefix>."+resource)),
		validate.That(object.Spec.NameValidation == subdomainNames, field.NotSupported(at.Child("nameValidation"), object.Spec.NameValidation, []string{subdomainNames})),
		validate.That(len(spec.Versions) < 2 || object.Spec.Conversion != nil, field.Required(at.Child("conversion"), "there are several versions")),
	)

	// The approval that Kubernetes asks of CRDs in its own groups is not asked of schemas.
	equivalent := &crdObject{Spec: *spec, ObjectMeta: metav1.ObjectMeta{Name: resource, Annotations: map[string]string{apiextensionsv1.KubeAPIApprovedAnnotation: "unapproved"}}}
	recordStorageVersion(equivalent)
	asSchema := strings.NewReplacer("spec.validation.openAPIV3Schema", "spec.versions[0].schema", ".openAPIV3Schema", "")
	for _, problem := range m.validateCRD(ctx, equivalent, nil) {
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
