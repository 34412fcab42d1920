package admissionregistration

import (
	"slices"

	v1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission/plugin/webhook"
	webhookutil "k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/utils/ptr"

	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/storage"
)

const (
	defaultTimeoutSeconds = 10
	maxTimeoutSeconds     = 30
	defaultPort           = 443
)

// ValidatingWebhookKind describes ValidatingWebhookConfigurations.
func ValidatingWebhookKind(data *storage.Store) registry.API {
	type configuration = *v1.ValidatingWebhookConfiguration
	kind := newKind(data, ValidatingWebhooks, &v1.ValidatingWebhookConfigurationList{}, func(c configuration) field.ErrorList {
		names := seen{}
		return each(field.NewPath("webhooks"), c.Webhooks, func(at *field.Path, hook v1.ValidatingWebhook) field.ErrorList {
			return validateWebhook(at, webhook.NewValidatingWebhookAccessor("", c.Name, &hook), names)
		})
	})
	kind.Default = func(c configuration) {
		for i := range c.Webhooks {
			hook := &c.Webhooks[i]
			defaultCall(hook.ClientConfig.Service, &hook.FailurePolicy, &hook.TimeoutSeconds)
			defaultWebhookMatch(hook.Rules, &hook.MatchPolicy, &hook.NamespaceSelector, &hook.ObjectSelector)
		}
	}
	kind.Columns = []registry.Column[configuration]{{Name: "Webhooks", Count: func(c configuration) int { return len(c.Webhooks) }}}
	return kind
}

// MutatingWebhookKind describes MutatingWebhookConfigurations.
func MutatingWebhookKind(data *storage.Store) registry.API {
	type configuration = *v1.MutatingWebhookConfiguration
	kind := newKind(data, MutatingWebhooks, &v1.MutatingWebhookConfigurationList{}, func(c configuration) field.ErrorList {
		names := seen{}
		return each(field.NewPath("webhooks"), c.Webhooks, func(at *field.Path, hook v1.MutatingWebhook) field.ErrorList {
			return append(validateWebhook(at, webhook.NewMutatingWebhookAccessor("", c.Name, &hook), names), validateReinvocation(at, hook.ReinvocationPolicy)...)
		})
	})
	kind.Default = func(c configuration) {
		for i := range c.Webhooks {
			hook := &c.Webhooks[i]
			setDefault(&hook.ReinvocationPolicy, v1.NeverReinvocationPolicy)
			defaultCall(hook.ClientConfig.Service, &hook.FailurePolicy, &hook.TimeoutSeconds)
			defaultWebhookMatch(hook.Rules, &hook.MatchPolicy, &hook.NamespaceSelector, &hook.ObjectSelector)
		}
	}
	kind.Columns = []registry.Column[configuration]{{Name: "Webhooks", Count: func(c configuration) int { return len(c.Webhooks) }}}
	return kind
}

func defaultCall(service *v1.ServiceReference, onFailure **v1.FailurePolicyType, timeoutSeconds **int32) {
	setDefault(onFailure, v1.Fail)
	setDefault(timeoutSeconds, defaultTimeoutSeconds)
	if service != nil {
		setDefault(&service.Port, defaultPort)
	}
}

func defaultWebhookMatch(rules []v1.RuleWithOperations, policy **v1.MatchPolicyType, namespaces, objects **metav1.LabelSelector) {
	defaultSelection(policy, namespaces, objects)
	for i := range rules {
		setDefault(&rules[i].Scope, v1.AllScopes)
	}
}

func validateReinvocation(at *field.Path, policy *v1.ReinvocationPolicyType) field.ErrorList {
	return choice(at.Child("reinvocationPolicy"), policy, v1.IfNeededReinvocationPolicy, v1.NeverReinvocationPolicy)
}

func validateWebhook(at *field.Path, hook webhook.WebhookAccessor, names seen) field.ErrorList {
	seconds := ptr.Deref(hook.GetTimeoutSeconds(), defaultTimeoutSeconds)
	errs := slices.Concat(
		validation.IsFullyQualifiedName(at.Child("name"), hook.GetName()),
		names.once(at.Child("name"), hook.GetName()),
		validateClient(at.Child("clientConfig"), hook.GetClientConfig()),
		each(at.Child("rules"), hook.GetRules(), anyOperation.validateRule),
		validateSelection(at, hook.GetMatchPolicy(), hook.GetNamespaceSelector(), hook.GetObjectSelector()),
		choice(at.Child("failurePolicy"), hook.GetFailurePolicy(), v1.Fail, v1.Ignore),
		choice(at.Child("sideEffects"), hook.GetSideEffects(), v1.SideEffectClassNone, v1.SideEffectClassNoneOnDryRun),
		validate.That(seconds >= 1 && seconds <= maxTimeoutSeconds, field.Invalid(at.Child("timeoutSeconds"), seconds, validation.InclusiveRangeError(1, maxTimeoutSeconds))),
		validateReviewVersions(at.Child("admissionReviewVersions"), hook.GetAdmissionReviewVersions()),
	)
	if len(hook.GetMatchConditions()) == 0 {
		return errs
	}
	return append(errs, withExpressions(nil, func(e expressions) field.ErrorList {
		return e.validateConditions(at.Child("matchConditions"), hook.GetMatchConditions())
	})...)
}

func validateClient(at *field.Path, client v1.WebhookClientConfig) field.ErrorList {
	switch service := client.Service; {
	case (client.URL == nil) == (service == nil):
		return field.ErrorList{field.Required(at, "give either a url or a service")}
	case service != nil:
		return webhookutil.ValidateWebhookService(at.Child("service"), service.Namespace, service.Name, service.Path, ptr.Deref(service.Port, defaultPort))
	}
	return webhookutil.ValidateWebhookURL(at.Child("url"), *client.URL, true)
}

func validateReviewVersions(at *field.Path, versions []string) field.ErrorList {
	listed := seen{}
	return append(
		validate.That(slices.Contains(versions, "v1") || slices.Contains(versions, "v1beta1"), field.Invalid(at, versions, "must include v1 or v1beta1")),
		each(at, versions, func(at *field.Path, version string) field.ErrorList {
			return append(named(at, version, validation.IsDNS1035Label), listed.once(at, version)...)
		})...)
}
