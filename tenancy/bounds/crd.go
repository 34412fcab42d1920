package bounds

import (
	"cmp"
	"maps"
	"regexp/syntax"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const (
	// maxListed bounds a CRD's versions, short names and categories, and each version's columns.
	maxListed = 100
	// maxPatternSteps bounds the compiled size of a CRD's patterns, where a{1000} takes a thousand.
	maxPatternSteps = 250_000
)

type (
	crdSpec = apiextensionsv1.CustomResourceDefinitionSpec
	schema  = apiextensionsv1.JSONSchemaProps
)

// CheckCRD refuses a spec that would be too costly to validate, index or serve.
func CheckCRD(at *field.Path, spec *crdSpec) *field.Error {
	count := func(at *field.Path, n int) *field.Error {
		if n > maxListed {
			return field.TooMany(at, n, maxListed)
		}
		return nil
	}
	problem := cmp.Or(count(at.Child("versions"), len(spec.Versions)),
		count(at.Child("names", "shortNames"), len(spec.Names.ShortNames)), count(at.Child("names", "categories"), len(spec.Names.Categories)))
	path := func(at *field.Path, path string) {
		if err := CheckJSONPath(path); err != nil && problem == nil {
			problem = field.Invalid(at, field.OmitValueType{}, err.Error())
		}
	}
	budget := schemaBudget{left: maxPatternSteps, seen: map[string]bool{}}
	for i, version := range spec.Versions {
		at := at.Child("versions").Index(i)
		if problem = cmp.Or(problem, count(at.Child("additionalPrinterColumns"), len(version.AdditionalPrinterColumns))); problem != nil {
			break
		}
		for j, column := range version.AdditionalPrinterColumns {
			path(at.Child("additionalPrinterColumns").Index(j).Child("jsonPath"), column.JSONPath)
		}
		for j, selectable := range version.SelectableFields {
			path(at.Child("selectableFields").Index(j).Child("jsonPath"), selectable.JSONPath)
		}
		for _, scalePath := range scalePaths(version) {
			path(at.Child("subresources", "scale"), scalePath)
		}
		if version.Schema != nil && !budget.spend(version.Schema.OpenAPIV3Schema) {
			if budget.costlyRule != nil {
				return field.Invalid(at.Child("schema"), field.OmitValueType{}, "a validation rule is refused: "+budget.costlyRule.Error())
			}
			return field.Invalid(at.Child("schema"), field.OmitValueType{}, "its patterns are too large to compile; use fewer, or smaller counts in {}")
		}
	}
	return problem
}

// DropUnsafePaths removes from a stored spec whatever has a path that [CheckCRD] would refuse.
func DropUnsafePaths(spec *crdSpec) {
	unsafe := func(path string) bool { return CheckJSONPath(path) != nil }
	for i := range spec.Versions {
		version := &spec.Versions[i]
		version.AdditionalPrinterColumns = slices.DeleteFunc(version.AdditionalPrinterColumns,
			func(column apiextensionsv1.CustomResourceColumnDefinition) bool { return unsafe(column.JSONPath) })
		version.SelectableFields = slices.DeleteFunc(version.SelectableFields,
			func(selectable apiextensionsv1.SelectableField) bool { return unsafe(selectable.JSONPath) })
		if slices.ContainsFunc(scalePaths(*version), unsafe) {
			version.Subresources.Scale = nil
		}
	}
}

func scalePaths(version apiextensionsv1.CustomResourceDefinitionVersion) []string {
	if version.Subresources == nil || version.Subresources.Scale == nil {
		return nil
	}
	scale := version.Subresources.Scale
	return []string{scale.SpecReplicasPath, scale.StatusReplicasPath, *cmp.Or(scale.LabelSelectorPath, new(""))}
}

type schemaBudget struct {
	left  int
	seen  map[string]bool
	rules CEL
	// costlyRule is set once the rules pass their bound.
	costlyRule error
}

// spend reports whether the patterns and rules in a schema, which may be nil, still fit.
func (b *schemaBudget) spend(s *schema) bool {
	if s == nil {
		return true
	}
	if s.Pattern != "" && !b.seen[s.Pattern] {
		b.seen[s.Pattern] = true
		if b.left -= len(s.Pattern); b.left >= 0 {
			if parsed, err := syntax.Parse(s.Pattern, syntax.Perl); err == nil { // validation describes a malformed one
				b.left -= steps(parsed)
			}
		}
	}
	for _, rule := range s.XValidations {
		if b.costlyRule = cmp.Or(b.rules.Check(rule.Rule), b.rules.Check(rule.MessageExpression)); b.costlyRule != nil {
			return false
		}
	}
	below := append(repeatedIn(s), s.Not)
	if s.AdditionalItems != nil {
		below = append(below, s.AdditionalItems.Schema)
	}
	if s.Items != nil {
		below = appendEach(below, s.Items.JSONSchemas)
	}
	for _, dependency := range s.Dependencies {
		below = append(below, dependency.Schema)
	}
	for _, named := range []map[string]schema{s.Properties, s.PatternProperties, s.Definitions} {
		below = appendEach(below, slices.Collect(maps.Values(named)))
	}
	below = appendEach(below, slices.Concat(s.AllOf, s.AnyOf, s.OneOf))
	return b.left >= 0 && !slices.ContainsFunc(below, func(s *schema) bool { return !b.spend(s) })
}

func appendEach(to []*schema, schemas []schema) []*schema {
	for i := range schemas {
		to = append(to, &schemas[i])
	}
	return to
}

// repeatedIn returns the schemas of a list's items and of a map's values.
func repeatedIn(s *schema) []*schema {
	var repeated []*schema
	if s.Items != nil && s.Items.Schema != nil {
		repeated = append(repeated, s.Items.Schema)
	}
	if s.AdditionalProperties != nil && s.AdditionalProperties.Schema != nil {
		repeated = append(repeated, s.AdditionalProperties.Schema)
	}
	return repeated
}

func steps(pattern *syntax.Regexp) int {
	n := 1
	if pattern.Op == syntax.OpLiteral {
		n = len(pattern.Rune)
	}
	for _, part := range pattern.Sub {
		n += steps(part)
	}
	return n * max(pattern.Min, pattern.Max, 1)
}
