package kinds

import (
	"context"
	"encoding/json"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// review describes a kind whose status fill writes.
func review[T storage.Object](version schema.GroupVersion, resource string, fill func(context.Context, T) error) *registry.Action[T] {
	return &registry.Action[T]{Resource: version.WithResource(resource), Answer: func(ctx context.Context, _ string, asked T) (T, error) {
		return asked, fill(ctx, asked)
	}}
}

func (s Server) subjectAccessReviews() registry.API {
	return review(authorizationv1.SchemeGroupVersion, "subjectaccessreviews", func(ctx context.Context, asked *authorizationv1.SubjectAccessReview) (err error) {
		asked.Status, err = s.reviewSubject(ctx, asked, asked.Spec)
		return err
	})
}

func (s Server) localSubjectAccessReviews() registry.API {
	local := review(authorizationv1.SchemeGroupVersion, "localsubjectaccessreviews", func(ctx context.Context, asked *authorizationv1.LocalSubjectAccessReview) (err error) {
		if asked.Spec.NonResourceAttributes != nil {
			return invalidReview(field.Forbidden(field.NewPath("spec", "nonResourceAttributes"), "a URL is in no namespace"))
		}
		if about := asked.Spec.ResourceAttributes; about == nil || about.Namespace != asked.Namespace {
			return invalidReview(field.Invalid(field.NewPath("spec", "resourceAttributes", "namespace"), field.OmitValueType{}, "must be the namespace of the review"))
		}
		asked.Status, err = s.reviewSubject(ctx, asked, asked.Spec)
		return err
	})
	local.Namespaced = true
	return local
}

func (s Server) selfSubjectAccessReviews() registry.API {
	return review(authorizationv1.SchemeGroupVersion, "selfsubjectaccessreviews", func(ctx context.Context, asked *authorizationv1.SelfSubjectAccessReview) error {
		caller, _ := request.UserFrom(ctx)
		deciding, err := s.reviewAccess(ctx, asked, caller, asked.Spec.ResourceAttributes, asked.Spec.NonResourceAttributes)
		if asked.Status = reviewStatus(deciding); !deciding.Passed {
			asked.Status.Reason = "" // kubectl auth can-i would print it after its "no", which scripts compare
		}
		return err
	})
}

func (s Server) selfSubjectRulesReviews() registry.API {
	return review(authorizationv1.SchemeGroupVersion, "selfsubjectrulesreviews", s.reviewRules)
}

func selfSubjectReviews() registry.API {
	return review(authenticationv1.SchemeGroupVersion, "selfsubjectreviews", func(ctx context.Context, asked *authenticationv1.SelfSubjectReview) error {
		caller, _ := request.UserFrom(ctx)
		asked.CreationTimestamp = metav1.Now()
		asked.Status.UserInfo = authz.Describe(authz.KnownIn(tenancy.ClusterFrom(ctx), caller))
		return nil
	})
}

func invalidReview(problem *field.Error) error {
	return apierrors.NewInvalid(schema.GroupKind{Group: authorizationv1.GroupName, Kind: "SubjectAccessReview"}, "", field.ErrorList{problem})
}

func (s Server) reviewSubject(ctx context.Context, review metav1.Object, spec authorizationv1.SubjectAccessReviewSpec) (authorizationv1.SubjectAccessReviewStatus, error) {
	if spec.User == "" && len(spec.Groups) == 0 {
		return authorizationv1.SubjectAccessReviewStatus{}, invalidReview(field.Required(field.NewPath("spec", "user"), "name a user or a group"))
	}
	subject := &user.DefaultInfo{Name: spec.User, UID: spec.UID, Groups: spec.Groups, Extra: map[string][]string{}}
	for key, values := range spec.Extra {
		subject.Extra[key] = values
	}
	authz.Complete(subject, tenancy.ClusterFrom(ctx))
	deciding, err := s.reviewAccess(ctx, review, subject, spec.ResourceAttributes, spec.NonResourceAttributes)
	return reviewStatus(deciding), err
}

func reviewStatus(deciding authz.Step) authorizationv1.SubjectAccessReviewStatus {
	answer := authorizationv1.SubjectAccessReviewStatus{Allowed: deciding.Passed, Reason: deciding.String()}
	if !deciding.Passed && strings.HasSuffix(deciding.Reason, authz.NoAnswer) {
		answer.EvaluationError = "the server's authorization webhook does not answer"
	}
	return answer
}

// reviewAccess returns the step that would decide at the workspace's own URL, and notes all steps on a review that asks for them.
func (s Server) reviewAccess(ctx context.Context, review metav1.Object, subject user.Info, resource *authorizationv1.ResourceAttributes,
	nonResource *authorizationv1.NonResourceAttributes,
) (answer authz.Step, err error) {
	if resource != nil && nonResource != nil {
		return answer, invalidReview(field.Forbidden(field.NewPath("spec", "nonResourceAttributes"), "set either this or resourceAttributes"))
	}
	if resource == nil && nonResource == nil {
		return answer, invalidReview(field.Required(field.NewPath("spec", "resourceAttributes"), "set either this or nonResourceAttributes"))
	}
	asked := authorizer.AttributesRecord{User: subject, ResourceRequest: resource != nil}
	if resource == nil {
		asked.Verb, asked.Path = nonResource.Verb, nonResource.Path
	} else {
		asked.Verb, asked.Namespace, asked.Name = resource.Verb, resource.Namespace, resource.Name
		asked.APIGroup, asked.APIVersion, asked.Resource, asked.Subresource = tenancy.RuleGroup(resource.Group), resource.Version, resource.Resource, resource.Subresource
	}
	cluster := s.Directory.Cluster(tenancy.ClusterFrom(ctx))
	if cluster == nil {
		return authz.Step{Name: "workspace", Reason: "it has been deleted"}, nil
	}
	viewer, _ := request.UserFrom(ctx)
	steps, err := s.Authorizer.Explain(cluster, asked, viewer)
	if err != nil {
		return answer, err
	}
	if _, wanted := review.GetAnnotations()[authz.StepsAnnotation]; wanted {
		encoded, _ := json.Marshal(steps) // strings always encode
		tenancy.Annotate(review, authz.StepsAnnotation, string(encoded))
	}
	return steps.Deciding(), nil
}

func (s Server) reviewRules(ctx context.Context, asked *authorizationv1.SelfSubjectRulesReview) error {
	if asked.Spec.Namespace == "" {
		return apierrors.NewBadRequest("a rules review needs spec.namespace")
	}
	caller, _ := request.UserFrom(ctx)
	rules, err := s.Authorizer.Rules(tenancy.ClusterFrom(ctx), caller, asked.Spec.Namespace)
	if err != nil {
		return err
	}
	answer := authorizationv1.SubjectRulesReviewStatus{ResourceRules: []authorizationv1.ResourceRule{}, NonResourceRules: []authorizationv1.NonResourceRule{}}
	if s.Authorizer.Webhook != nil {
		answer.Incomplete, answer.EvaluationError = true, "the server's authorization webhook may allow more"
	}
	for _, rule := range rules {
		if len(rule.NonResourceURLs) > 0 {
			answer.NonResourceRules = append(answer.NonResourceRules, authorizationv1.NonResourceRule{Verbs: rule.Verbs, NonResourceURLs: rule.NonResourceURLs})
		} else {
			answer.ResourceRules = append(answer.ResourceRules,
				authorizationv1.ResourceRule{Verbs: rule.Verbs, APIGroups: rule.APIGroups, Resources: rule.Resources, ResourceNames: rule.ResourceNames})
		}
	}
	*asked = authorizationv1.SelfSubjectRulesReview{Status: answer}
	return nil
}
