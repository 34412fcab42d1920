package admission

import (
	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	"k8s.io/apiserver/pkg/cel/environment"
)

// compiler compiles the expressions of one policy. One that does not compile fails when it is evaluated.
type compiler struct {
	*cel.CompositedCompiler
	declared cel.OptionalVariableDeclarations
}

func newCompiler(params *v1.ParamKind, variables []v1.Variable) (compiler, error) {
	composited, err := cel.NewCompositedCompiler(environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()))
	if err != nil {
		return compiler{}, err
	}
	c := compiler{composited, cel.OptionalVariableDeclarations{HasParams: params != nil, HasAuthorizer: true}}
	for _, variable := range variables {
		c.CompileAndStoreVariable(&validating.Variable{Name: variable.Name, Expression: variable.Expression}, c.declared, environment.StoredExpressions)
	}
	return c, nil
}

func (c compiler) conditions(expressions []cel.ExpressionAccessor) cel.ConditionEvaluator {
	return c.CompileCondition(expressions, c.declared, environment.StoredExpressions)
}

func (c compiler) matcher(conditions []v1.MatchCondition, onFailure *v1.FailurePolicyType) matchconditions.Matcher {
	if len(conditions) == 0 {
		return nil
	}
	var expressions []cel.ExpressionAccessor
	for _, condition := range conditions {
		expressions = append(expressions, (*matchconditions.MatchCondition)(&condition))
	}
	return matchconditions.NewMatcher(c.conditions(expressions), onFailure, "policy", "", "") // the rest only labels metrics
}

func compileValidating(policy *validating.Policy) (validating.Validator, error) {
	spec := policy.Spec
	c, err := newCompiler(spec.ParamKind, spec.Variables)
	if err != nil {
		return nil, err
	}
	var validations, annotations []cel.ExpressionAccessor
	messages := make([]cel.ExpressionAccessor, len(spec.Validations)) // by position, with gaps
	for i, rule := range spec.Validations {
		validations = append(validations, &validating.ValidationCondition{Expression: rule.Expression, Message: rule.Message, Reason: rule.Reason})
		if rule.MessageExpression != "" {
			messages[i] = &validating.MessageExpressionCondition{MessageExpression: rule.MessageExpression}
		}
	}
	for _, annotation := range spec.AuditAnnotations {
		annotations = append(annotations, &validating.AuditAnnotationCondition{Key: annotation.Key, ValueExpression: annotation.ValueExpression})
	}
	forMessages := c
	forMessages.declared.HasAuthorizer = false
	return validating.NewValidator(c.conditions(validations), c.matcher(spec.MatchConditions, spec.FailurePolicy),
		c.conditions(annotations), forMessages.conditions(messages), spec.FailurePolicy, nil), nil
}

func compileMutating(policy *mutating.Policy) (mutating.PolicyEvaluator, error) {
	spec := policy.Spec
	c, err := newCompiler(spec.ParamKind, spec.Variables)
	if err != nil {
		return mutating.PolicyEvaluator{}, err
	}
	evaluator := mutating.PolicyEvaluator{CompositedCompiler: c.CompositedCompiler, Matcher: c.matcher(spec.MatchConditions, spec.FailurePolicy)}
	for _, mutation := range spec.Mutations {
		evaluator.Mutators = append(evaluator.Mutators, boundedPatcher{c.patcher(mutation)})
	}
	return evaluator, nil
}

func (c compiler) patcher(mutation v1.Mutation) patch.Patcher {
	c.declared.HasPatchTypes = true
	compile := func(expression cel.ExpressionAccessor) cel.MutatingEvaluator {
		return checkedResults{c.CompileMutatingEvaluator(expression, c.declared, environment.StoredExpressions)}
	}
	if mutation.JSONPatch != nil {
		return patch.NewJSONPatcher(compile(&patch.JSONPatchCondition{Expression: mutation.JSONPatch.Expression}))
	}
	return patch.NewApplyConfigurationPatcher(compile(&patch.ApplyConfigurationCondition{Expression: mutation.ApplyConfiguration.Expression}))
}
