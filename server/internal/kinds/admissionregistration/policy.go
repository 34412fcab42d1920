package admissionregistration

import (
	"cmp"
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"

	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/storage"
)

const (
	maxAuditAnnotations     = 20
	maxAuditExpressionBytes = 5 << 10
)

// ValidatingPolicyKind describes ValidatingAdmissionPolicies.
func ValidatingPolicyKind(data *storage.Store, index *directory.Directory) registry.API {
	kind := newKind(data, ValidatingPolicies, &v1.ValidatingAdmissionPolicyList{}, validateValidatingPolicy)
	kind.Default = func(policy *validating.Policy) {
		setDefault(&policy.Spec.FailurePolicy, v1.Fail)
		defaultMatch(policy.Spec.MatchConstraints)
	}
	status := registry.Status[*validating.Policy]()
	status.Validate = func(_ context.Context, policy, _ *validating.Policy) field.ErrorList {
		return metavalidation.ValidateConditions(policy.Status.Conditions, field.NewPath("status", "conditions"))
	}
	kind.Subresources = append(kind.Subresources, status)
	kind.Controllers = append(kind.Controllers, controller.For(data, ValidatingPolicies, typeChecking(index)))
	kind.Warn = warnIfInherited(index)
	kind.Columns = []registry.Column[*validating.Policy]{
		{Name: "Validations", Count: func(policy *validating.Policy) int { return len(policy.Spec.Validations) }},
	}
	return withParamKind(kind, validating.NewValidatingAdmissionPolicyAccessor)
}

func validateValidatingPolicy(policy *validating.Policy) field.ErrorList {
	at, spec := field.NewPath("spec"), policy.Spec
	return withExpressions(spec.ParamKind, func(e expressions) field.ErrorList {
		return slices.Concat(
			choice(at.Child("failurePolicy"), spec.FailurePolicy, v1.Fail, v1.Ignore),
			validateParamKind(at.Child("paramKind"), spec.ParamKind),
			anyOperation.validateConstraints(at.Child("matchConstraints"), spec.MatchConstraints),
			e.validateConditions(at.Child("matchConditions"), spec.MatchConditions),
			e.validateVariables(at.Child("variables"), spec.Variables),
			validate.That(len(spec.Validations)+len(spec.AuditAnnotations) > 0, field.Required(at.Child("validations"), "a policy needs a validation or an audit annotation")),
			each(at.Child("validations"), spec.Validations, e.validateValidation),
			e.validateAuditAnnotations(at.Child("auditAnnotations"), cmp.Or(policy.Name, "unnamed"), spec.AuditAnnotations),
		)
	})
}

func (e expressions) validateValidation(at *field.Path, rule v1.Validation) field.ErrorList {
	message := strings.TrimSpace(rule.Message)
	errs := slices.Concat(
		e.check(at.Child("expression"), &validating.ValidationCondition{Expression: rule.Expression}),
		validate.That(rule.Message == "" || message != "" && !strings.ContainsAny(message, "\r\n"), field.Invalid(at.Child("message"), rule.Message, "must be one line of text")),
	)
	if rule.Reason != nil {
		errs = append(errs, choice(at.Child("reason"), rule.Reason,
			metav1.StatusReasonForbidden, metav1.StatusReasonInvalid, metav1.StatusReasonRequestEntityTooLarge, metav1.StatusReasonUnauthorized)...)
	}
	if rule.MessageExpression != "" {
		e.declared.HasAuthorizer = false
		errs = append(errs, e.check(at.Child("messageExpression"), &validating.MessageExpressionCondition{MessageExpression: rule.MessageExpression})...)
	}
	return errs
}

func (e expressions) validateAuditAnnotations(at *field.Path, policy string, annotations []v1.AuditAnnotation) field.ErrorList {
	if len(annotations) > maxAuditAnnotations {
		return field.ErrorList{field.TooMany(at, len(annotations), maxAuditAnnotations)}
	}
	keys := seen{}
	return each(at, annotations, func(at *field.Path, annotation v1.AuditAnnotation) field.ErrorList {
		value := at.Child("valueExpression")
		return slices.Concat(
			named(at.Child("key"), annotation.Key, func(key string) []string { return content.IsLabelKey(policy + "/" + key) }),
			keys.once(at.Child("key"), annotation.Key),
			validate.That(len(annotation.ValueExpression) <= maxAuditExpressionBytes, field.TooLong(value, "", maxAuditExpressionBytes)),
			e.check(value, &validating.AuditAnnotationCondition{ValueExpression: annotation.ValueExpression}),
		)
	})
}

// ValidatingBindingKind describes ValidatingAdmissionPolicyBindings.
func ValidatingBindingKind(data *storage.Store) registry.API {
	kind := newKind(data, ValidatingBindings, &v1.ValidatingAdmissionPolicyBindingList{}, func(binding *validating.PolicyBinding) field.ErrorList {
		spec := binding.Spec
		return append(anyOperation.validateBinding(spec.PolicyName, spec.ParamRef, spec.MatchResources),
			validateActions(field.NewPath("spec", "validationActions"), spec.ValidationActions)...)
	})
	kind.Default = func(binding *validating.PolicyBinding) { defaultMatch(binding.Spec.MatchResources) }
	return withInheritance(withParamRef(kind, validating.NewValidatingAdmissionPolicyBindingAccessor, data, ValidatingPolicies, validating.NewValidatingAdmissionPolicyAccessor), data)
}

func (o operations) validateBinding(policy string, params *v1.ParamRef, match *v1.MatchResources) field.ErrorList {
	at := field.NewPath("spec")
	return slices.Concat(
		named(at.Child("policyName"), policy, validation.IsDNS1123Subdomain),
		validateParamRef(at.Child("paramRef"), params),
		o.validateMatch(at.Child("matchResources"), match),
	)
}

func validateActions(at *field.Path, actions []v1.ValidationAction) field.ErrorList {
	listed := seen{}
	return slices.Concat(
		validate.That(len(actions) > 0, field.Required(at, "")),
		each(at, actions, func(at *field.Path, action v1.ValidationAction) field.ErrorList {
			return append(choice(at, &action, v1.Audit, v1.Deny, v1.Warn), listed.once(at, string(action))...)
		}),
		validate.That(!slices.Contains(actions, v1.Deny) || !slices.Contains(actions, v1.Warn), field.Invalid(at, actions, "Deny and Warn would report each failure twice; choose one")),
	)
}
