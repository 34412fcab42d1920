package admission

import (
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/bounds"
)

// paramSchema is what it takes to show a stored custom object as a get would.
type paramSchema struct {
	versions map[string]*structuralschema.Structural
	bound    bounds.Defaults
}

// applySchema prunes and defaults the object in a stored value, whose schema may have changed since it was written.
func (w workspace) applySchema(definition *apiset.Definition, value []byte, object *unstructured.Unstructured) error {
	known, err := w.schemas.Get(definition.Hash, func() (paramSchema, int, error) {
		compiled, err := compileSchema(definition)
		return compiled, growthOnCompiling * definition.Size, err
	})
	if err != nil {
		return w.unread.note(err)
	}
	if err := known.bound.Check(value); err != nil {
		return err
	}
	if structure := known.versions[object.GroupVersionKind().Version]; structure != nil {
		pruning.Prune(object.Object, structure, true)
		defaulting.PruneNonNullableNullsWithoutDefaults(object.Object, structure)
		defaulting.Default(object.Object, structure)
	}
	return nil
}

func compileSchema(definition *apiset.Definition) (paramSchema, error) {
	crd, err := definition.CRD()
	if err != nil {
		return paramSchema{}, err
	}
	compiled := paramSchema{versions: map[string]*structuralschema.Structural{}, bound: bounds.DefaultsOf(&crd.Spec)}
	for _, version := range crd.Spec.Versions {
		var internal apiextensions.JSONSchemaProps
		if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(version.Schema.OpenAPIV3Schema, &internal, nil); err != nil {
			return paramSchema{}, err
		}
		if compiled.versions[version.Name], err = structuralschema.NewStructural(&internal); err != nil {
			return paramSchema{}, err
		}
	}
	return compiled, nil
}
