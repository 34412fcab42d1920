package models

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/warren-gateway/warren/tenancy/apis/apiset"
)

var builtinNames = sync.OnceValue(func() sets.Set[string] { return sets.KeySet(generated(V3)) })

// Named returns a copy of a custom resource with its definitions' names filled
// in, as a built-in resource has them.
func Named(r *apiset.Resource) *apiset.Resource {
	named := *r
	named.Model, named.ListModel = customName(r, r.Kind), customName(r, listKind(r))
	named.Subresources = slices.Clone(r.Subresources)
	for i, sub := range named.Subresources {
		named.Subresources[i].Model = named.Model
		if sub.Name == "scale" {
			named.Subresources[i].Model = Scale
		}
	}
	return &named
}

func listKind(r *apiset.Resource) string { return cmp.Or(r.Definition.Names.ListKind, r.Kind+"List") }

// customName is the name that Kubernetes would use, unless the tenant's group
// makes that a built-in name. No kind holds an underscore, so the other is free.
func customName(r *apiset.Resource, kind string) string {
	labels := strings.Split(cmp.Or(r.Group, "core"), ".")
	slices.Reverse(labels)
	name := strings.Join(append(labels, r.Version, kind), ".")
	if builtinNames().Has(name) {
		return name + "_custom"
	}
	return name
}

// Custom returns the definitions of a [Named] resource and of its list. It changes crd.
func Custom(dialect Dialect, r *apiset.Resource, crd *apiextensionsv1.CustomResourceDefinition) (Schemas, error) {
	// The stock builder mixes the CRD's definitions with its own, by name, so
	// it is given a group that cannot collide.
	const group = "custom"
	crd.Spec.Group, crd.Spec.Names.ListKind = group, listKind(r)
	built, err := dialect.build(crd, r.Version)
	if err != nil {
		return nil, fmt.Errorf("describing %s: %w", r.GroupResource(), err)
	}
	prefix := group + "." + r.Version + "."
	object, list := built[prefix+r.Kind], built[prefix+listKind(r)]
	list.Properties["items"].Items.Schema = &spec.Schema{SchemaProps: spec.SchemaProps{Ref: dialect.Ref(r.Model)}}
	setKinds(object, r.GroupVersion().WithKind(r.Kind))
	setKinds(list, r.GroupVersion().WithKind(listKind(r)))
	return Schemas{r.Model: object, r.ListModel: list}, nil
}

func (d Dialect) build(crd *apiextensionsv1.CustomResourceDefinition, version string) (Schemas, error) {
	options := builder.Options{V2: d == V2, IncludeSelectableFields: true}
	if d == V3 {
		document, err := builder.BuildOpenAPIV3(crd, version, options)
		if err != nil {
			return nil, err
		}
		return document.Components.Schemas, nil
	}
	document, err := builder.BuildOpenAPIV2(crd, version, options)
	if err != nil {
		return nil, err
	}
	schemas := Schemas{}
	for name, definition := range document.Definitions {
		schemas[name] = withoutDefaults(&definition)
	}
	return schemas, nil
}
