package admissionregistration

import (
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	"k8s.io/apiserver/pkg/cel/environment"

	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/bounds"
)

const maxMatchConditions = 64

var identifier = regexp.MustCompile(`^[_a-zA-Z][_a-zA-Z0-9]*$`)

// expressions checks the CEL of one object. An expression can use the variables that were checked before it.
type expressions struct {
	compiler *cel.CompositedCompiler
	declared cel.OptionalVariableDeclarations
	bound    *bounds.CEL
}

func withExpressions(params *v1.ParamKind, check func(expressions) field.ErrorList) field.ErrorList {
	compiler, err := cel.NewCompositedCompiler(environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()))
	if err != nil {
		return field.ErrorList{field.InternalError(nil, err)}
	}
	return check(expressions{compiler, cel.OptionalVariableDeclarations{HasParams: params != nil, HasAuthorizer: true}, &bounds.CEL{}})
}

func (e expressions) check(at *field.Path, expression cel.ExpressionAccessor) field.ErrorList {
	if err := e.bound.Check(expression.GetExpression()); err != nil {
		return field.ErrorList{field.Forbidden(at, err.Error())}
	}
	return compileErrors(at, expression, e.compiler.CompileCELExpression(expression, e.declared, environment.NewExpressions))
}

func compileErrors(at *field.Path, expression cel.ExpressionAccessor, result cel.CompilationResult) field.ErrorList {
	switch source := expression.GetExpression(); {
	case strings.TrimSpace(source) == "":
		return field.ErrorList{field.Required(at, "")}
	case result.Error != nil:
		return field.ErrorList{field.Invalid(at, source, result.Error.Detail)}
	}
	return nil
}

func (e expressions) validateConditions(at *field.Path, conditions []v1.MatchCondition) field.ErrorList {
	if len(conditions) > maxMatchConditions {
		return field.ErrorList{field.TooMany(at, len(conditions), maxMatchConditions)}
	}
	names := seen{}
	return each(at, conditions, func(at *field.Path, condition v1.MatchCondition) field.ErrorList {
		return slices.Concat(
			named(at.Child("name"), condition.Name, content.IsLabelKey),
			names.once(at.Child("name"), condition.Name),
			e.check(at.Child("expression"), (*matchconditions.MatchCondition)(&condition)),
		)
	})
}

func (e expressions) validateVariables(at *field.Path, variables []v1.Variable) field.ErrorList {
	names := seen{}
	return each(at, variables, func(at *field.Path, variable v1.Variable) field.ErrorList {
		if err := e.bound.CheckVariable(variable.Name, variable.Expression); err != nil {
			return field.ErrorList{field.Forbidden(at.Child("expression"), err.Error())}
		}
		expression := &validating.Variable{Name: variable.Name, Expression: variable.Expression}
		return slices.Concat(
			validate.That(identifier.MatchString(variable.Name), field.Invalid(at.Child("name"), variable.Name, "must be a CEL identifier")),
			names.once(at.Child("name"), variable.Name),
			compileErrors(at.Child("expression"), expression, e.compiler.CompileAndStoreVariable(expression, e.declared, environment.NewExpressions)),
		)
	})
}
