package apiset

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// Definition is the schema of a custom or exported resource, in all its versions.
// It holds only what routing needs; [Definition.CRD] decodes the rest on demand.
type Definition struct {
	// Hash is equal for two Definitions only if they can share a handler and OpenAPI.
	Hash string
	// Size is the length of the encoded schema, a measure of what compiling it costs.
	Size int
	schema.GroupResource
	Names          apiextensionsv1.CustomResourceDefinitionNames
	Namespaced     bool
	StorageVersion string
	// Versions names all versions, served or not.
	Versions []string
	// Resources has one entry for each served version.
	Resources []*Resource
	// WebhookCluster is the workspace that defined the conversion webhook, if
	// there is one. Its Services are that workspace's, so it is part of Hash.
	WebhookCluster logicalcluster.Name

	// MetadataOnly says that it stands for many CRDs, of whose objects only the metadata can be told.
	MetadataOnly bool

	load SpecLoader
}

// SpecLoader returns a new copy of the same spec each time.
type SpecLoader func() (*apiextensionsv1.CustomResourceDefinitionSpec, error)

// Define describes the spec that load returns, defined in the given workspace. spec is
// the same, but may lack its versions' schemas if they are in schemas, in any encoding.
func Define(cluster logicalcluster.Name, spec *apiextensionsv1.CustomResourceDefinitionSpec, schemas []byte, load SpecLoader) (*Definition, error) {
	content, err := spec.Marshal()
	if err != nil {
		return nil, fmt.Errorf("hashing the schema of %s: %w", spec.Names.Plural, err)
	}
	d := &Definition{
		Size:          len(content) + len(schemas),
		GroupResource: schema.GroupResource{Group: spec.Group, Resource: spec.Names.Plural},
		Names:         spec.Names,
		Namespaced:    spec.Scope == apiextensionsv1.NamespaceScoped,
		load:          load,
	}
	if spec.Conversion != nil && spec.Conversion.Strategy == apiextensionsv1.WebhookConverter {
		d.WebhookCluster = cluster
	}
	d.Hash = hash(slices.Concat(content, []byte(hash(schemas)), []byte(d.WebhookCluster)))
	for _, version := range spec.Versions {
		d.Versions = append(d.Versions, version.Name)
		if version.Storage {
			d.StorageVersion = version.Name
		}
	}
	for _, version := range spec.Versions {
		if version.Served {
			d.Resources = append(d.Resources, d.resource(version))
		}
	}
	return d, nil
}

// Schemaless describes a resource whose objects can hold anything, and are the same in all its versions.
func Schemaless(group string, names apiextensionsv1.CustomResourceDefinitionNames, namespaced bool, versions []string, stored string) (*Definition, error) {
	spec := &apiextensionsv1.CustomResourceDefinitionSpec{
		Group: group, Names: names, Scope: apiextensionsv1.ClusterScoped,
		Conversion: &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.NoneConverter},
	}
	if namespaced {
		spec.Scope = apiextensionsv1.NamespaceScoped
	}
	for _, name := range versions {
		spec.Versions = append(spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{Name: name, Served: true, Storage: name == stored, Schema: AnyObject()})
	}
	return Define("", spec, nil, func() (*apiextensionsv1.CustomResourceDefinitionSpec, error) { return spec.DeepCopy(), nil })
}

// AnyObject is the schema that checks and prunes nothing.
func AnyObject() *apiextensionsv1.CustomResourceValidation {
	return &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}}
}

// MetadataOf describes the objects of all CRDs that have one resource, whatever their kinds, scopes and schemas.
func MetadataOf(name schema.GroupVersionResource) (*Definition, error) {
	names := apiextensionsv1.CustomResourceDefinitionNames{Plural: name.Resource, Singular: name.Resource, Kind: "Object", ListKind: "ObjectList"}
	d, err := Schemaless(name.Group, names, true, []string{name.Version}, name.Version)
	if err == nil {
		d.MetadataOnly, d.Hash = true, hash([]byte(d.Hash))
	}
	return d, err
}

func (d *Definition) resource(version apiextensionsv1.CustomResourceDefinitionVersion) *Resource {
	r := &Resource{
		GroupVersionResource: d.WithVersion(version.Name),
		Kind:                 d.Names.Kind,
		Singular:             d.Names.Singular,
		ShortNames:           d.Names.ShortNames,
		Categories:           d.Names.Categories,
		Namespaced:           d.Namespaced,
		Verbs:                AllVerbs,
		Stored:               d.GroupResource,
		StoredKind:           schema.GroupVersionKind{Group: d.Group, Version: d.StorageVersion, Kind: d.Names.Kind},
		Definition:           d,
	}
	if subresources := version.Subresources; subresources != nil {
		if subresources.Status != nil {
			r.Subresources = append(r.Subresources, Subresource{Name: "status", Kind: r.GroupVersion().WithKind(r.Kind), Verbs: SubresourceVerbs})
		}
		if subresources.Scale != nil {
			r.Subresources = append(r.Subresources, Subresource{Name: "scale", Kind: autoscalingv1.SchemeGroupVersion.WithKind("Scale"), Verbs: SubresourceVerbs})
		}
	}
	return r
}

// CRDName is the name of the CRD that defines a resource, which also ends that of its APIResourceSchema.
func CRDName(resource schema.GroupResource) string {
	return resource.Resource + "." + cmp.Or(resource.Group, "core")
}

// Reads says why objects that are stored under another schema of the same
// resource could not be read with this one, if that is so.
func (d *Definition) Reads(stored *Definition) error {
	switch {
	case d.Names.Kind != stored.Names.Kind:
		return fmt.Errorf("the kind would change from %s to %s", stored.Names.Kind, d.Names.Kind)
	case d.Namespaced != stored.Namespaced:
		return errors.New("the scope would change between Namespaced and Cluster")
	case !slices.Contains(d.Versions, stored.StorageVersion):
		return fmt.Errorf("the stored version %s would be dropped", stored.StorageVersion)
	}
	return nil
}

// CRD returns the schema as an established CRD that belongs to no workspace,
// which is the form that the Kubernetes libraries take.
func (d *Definition) CRD() (*apiextensionsv1.CustomResourceDefinition, error) {
	spec, err := d.load()
	if err != nil {
		return nil, err
	}
	return &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: d.Resource + "." + d.Group, UID: types.UID(d.Hash)},
		Spec:       *spec,
		Status: apiextensionsv1.CustomResourceDefinitionStatus{
			AcceptedNames: spec.Names,
			// With no transition time, or the stock handler would delay creates for two seconds.
			Conditions: []apiextensionsv1.CustomResourceDefinitionCondition{{Type: apiextensionsv1.Established, Status: apiextensionsv1.ConditionTrue}},
		},
	}, nil
}
