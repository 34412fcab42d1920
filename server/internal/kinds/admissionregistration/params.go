package admissionregistration

import (
	"cmp"
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission/plugin/policy/generic"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/controlplane/destination"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// ParamResource returns the resource that serves a policy's params, or nil.
func ParamResource(apis *apiset.Set, kind *v1.ParamKind) *apiset.Resource {
	wanted := schema.FromAPIVersionAndKind(kind.APIVersion, kind.Kind)
	for _, resource := range apis.Resources() {
		if resource.Kind == wanted.Kind && resource.GroupVersion() == wanted.GroupVersion() && slices.Contains(resource.Verbs, "get") {
			return resource
		}
	}
	return nil
}

func validateParamKind(at *field.Path, kind *v1.ParamKind) field.ErrorList {
	if kind == nil {
		return nil
	}
	return slices.Concat(
		named(at.Child("apiVersion"), kind.APIVersion, func(apiVersion string) []string {
			parsed, err := schema.ParseGroupVersion(apiVersion)
			if err != nil {
				return []string{err.Error()}
			}
			return append(validation.IsDNS1123Subdomain(cmp.Or(parsed.Group, "core")), validation.IsDNS1035Label(parsed.Version)...)
		}),
		named(at.Child("kind"), kind.Kind, func(kind string) []string { return validation.IsDNS1035Label(strings.ToLower(kind)) }),
	)
}

func validateParamRef(at *field.Path, ref *v1.ParamRef) field.ErrorList {
	if ref == nil {
		return nil
	}
	errs := slices.Concat(
		validate.That(ref.Name != "" || ref.Selector != nil, field.Required(at, "give a name or a selector")),
		validate.That(ref.Name == "" || ref.Selector == nil, field.Forbidden(at.Child("selector"), "cannot be given together with a name")),
		validateSelector(at.Child("selector"), ref.Selector),
		choice(at.Child("parameterNotFoundAction"), ref.ParameterNotFoundAction, v1.AllowAction, v1.DenyAction),
	)
	if ref.Name != "" {
		errs = append(errs, named(at.Child("name"), ref.Name, content.IsPathSegmentName)...)
	}
	if ref.Namespace != "" {
		errs = append(errs, named(at.Child("namespace"), ref.Namespace, validation.IsDNS1123Label)...)
	}
	return errs
}

// withParamKind completes the kind of a policy. Its messages can repeat its
// params, so whoever chooses their kind must be able to read all of that kind.
func withParamKind[P storage.Object](kind *registry.Kind[P], describe func(P) generic.PolicyAccessor) *registry.Kind[P] {
	kind.Check = func(ctx context.Context, policy, old P) error {
		var none P
		params := describe(policy).GetParamKind()
		if params == nil || old != none && equality.Semantic.DeepEqual(params, describe(old).GetParamKind()) {
			return nil
		}
		return mayRead(ctx, params, &v1.ParamRef{})
	}
	kind.Columns = append(kind.Columns, registry.Column[P]{Name: "ParamKind", Text: func(policy P) string {
		if params := describe(policy).GetParamKind(); params != nil {
			return params.APIVersion + "/" + params.Kind
		}
		return "<unset>"
	}})
	return kind
}

// withParamRef completes the kind of a binding, whose author must be able to read the params that it names.
func withParamRef[P, B storage.Object](kind *registry.Kind[B], describe func(B) generic.BindingAccessor,
	data *storage.Store, policies storage.Table[P], describePolicy func(P) generic.PolicyAccessor,
) *registry.Kind[B] {
	kind.Check = func(ctx context.Context, object, old B) error {
		var noBinding B
		var noPolicy P
		binding := describe(object)
		ref := binding.GetParamRef()
		if ref == nil || old != noBinding && binding.GetPolicyName() == describe(old).GetPolicyName() && equality.Semantic.DeepEqual(ref, describe(old).GetParamRef()) {
			return nil
		}
		policy, err := policies.Get(data, tenancy.ClusterFrom(ctx), "", binding.GetPolicyName().Name)
		if err != nil {
			return err
		}
		var params *v1.ParamKind
		if policy != noPolicy {
			params = describePolicy(policy).GetParamKind()
		}
		return mayRead(ctx, params, ref)
	}
	kind.Columns = []registry.Column[B]{
		{Name: "PolicyName", Text: func(binding B) string { return describe(binding).GetPolicyName().Name }},
		{Name: "ParamRef", Text: func(binding B) string {
			if ref := describe(binding).GetParamRef(); ref != nil {
				return cmp.Or(ref.Namespace, "*") + "/" + cmp.Or(ref.Name, "*")
			}
			return "<unset>"
		}},
	}
	return kind
}

// mayRead refuses a caller who cannot read some params. A kind that is not
// known yet could turn out to be any resource.
func mayRead(ctx context.Context, kind *v1.ParamKind, ref *v1.ParamRef) error {
	if tenancy.AddressFrom(ctx).Service == tenancy.ExportService {
		return status.Forbidden("params cannot be chosen through an export's virtual workspace, because a policy would read them past the limits of its claims")
	}
	at := destination.From(ctx)
	caller, _ := request.UserFrom(ctx)
	read := authorizer.AttributesRecord{
		User: caller, Verb: "get", ResourceRequest: true, APIGroup: "*", APIVersion: "*", Resource: "*", Namespace: ref.Namespace, Name: ref.Name,
	}
	if ref.Selector != nil {
		read.Verb = "list"
	}
	if kind != nil {
		if resource := ParamResource(at.APIs(), kind); resource != nil {
			read.APIGroup, read.APIVersion, read.Resource = resource.Stored.Group, resource.Version, resource.Resource
		}
	}
	if refusal := at.Authorize(ctx, read); storage.IsUnavailable(refusal) {
		return refusal
	} else if refusal != nil {
		return status.Forbidden("only somebody who can read the params may choose them: %v", refusal)
	}
	return nil
}
