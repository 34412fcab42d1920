package trial

import (
	"context"
	"errors"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
)

// judge applies one version's schema as the server would.
type judge struct {
	structure *structuralschema.Structural
	values    validation.SchemaValidator
	rules     *cel.Validator
}

func newJudge(version apiextensionsv1.CustomResourceDefinitionVersion) (*judge, error) {
	if version.Schema == nil {
		return nil, errors.New("it has no schema")
	}
	var internal apiextensions.JSONSchemaProps
	err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(version.Schema.OpenAPIV3Schema, &internal, nil)
	j := &judge{}
	if err == nil {
		j.structure, err = structuralschema.NewStructural(&internal)
	}
	if err == nil {
		err = structuralschema.ValidateStructural(nil, j.structure).ToAggregate()
	}
	if err == nil {
		j.values, _, err = validation.NewSchemaValidator(&internal)
		j.rules = cel.NewValidator(j.structure, true, celconfig.PerCallLimit)
	}
	return j, err
}

// try returns the fields that an object would lose, and why it would be invalid. It changes the object.
func (j *judge) try(ctx context.Context, object *unstructured.Unstructured) (lost []string, invalid field.ErrorList) {
	content := object.Object
	lost = pruning.PruneWithOptions(content, j.structure, true, structuralschema.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})
	defaulting.PruneNonNullableNullsWithoutDefaults(content, j.structure)
	defaulting.Default(content, j.structure)
	invalid = append(validation.ValidateCustomResource(nil, content, j.values), listtype.ValidateListSetsAndMaps(nil, j.structure, content)...)
	if len(invalid) == 0 { // a rule takes the types for granted
		invalid, _ = j.rules.Validate(ctx, nil, j.structure, content, nil, celconfig.RuntimeCELCostBudget)
	}
	return lost, invalid
}
