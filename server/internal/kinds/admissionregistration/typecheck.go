package admissionregistration

import (
	"fmt"
	"slices"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/cel/openapi/resolver"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/warren-gateway/warren/openapi"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Each expression is compiled anew for each of up to ten kinds, with all the policy's variables.
const (
	typeCheckTime   = 5 * time.Second
	maxTypeWarnings = 50
	maxWarningBytes = 4 << 10
	// maxTypeLookups bounds the combinations of groups, versions and resources, which the library tries one by one.
	maxTypeLookups = 10_000
)

// typeChecking reports, once for each generation of a policy, the expressions that cannot work on the kinds that it names.
func typeChecking(index *directory.Directory) controller.Reconciler[*validating.Policy] {
	return func(_ *storage.Txn, id logicalcluster.Name, policy *validating.Policy, _ controller.Await) error {
		cluster := index.Cluster(id)
		if cluster == nil || policy.Status.ObservedGeneration >= policy.Generation {
			return nil
		}
		types := &servedTypes{apis: cluster.APIs()}
		policy.Status.ObservedGeneration, policy.Status.TypeChecking = policy.Generation, &v1.TypeChecking{ExpressionWarnings: types.check(policy)}
		return types.unread
	}
}

// servedTypes is a workspace's APIs as the library's type checker asks about them.
type servedTypes struct {
	meta.RESTMapper // of which it uses only KindsFor
	apis            *apiset.Set
	// unread is a failure to read a schema, which the library would pass over.
	unread error
}

func (s *servedTypes) check(policy *validating.Policy) (warnings []v1.ExpressionWarning) {
	warn := func(at *field.Path, text string) {
		warnings = append(warnings, v1.ExpressionWarning{FieldRef: at.String(), Warning: fmt.Sprintf("%.*s", maxWarningBytes, text)})
	}
	lookups := 0
	for _, rule := range policy.Spec.MatchConstraints.ResourceRules {
		lookups += len(rule.APIGroups) * len(rule.APIVersions) * len(rule.Resources)
	}
	if lookups > maxTypeLookups {
		warn(field.NewPath("spec", "matchConstraints"), "it names too many resources for their types to be checked")
		return warnings
	}
	checker, began := &validating.TypeChecker{SchemaResolver: s, RestMapper: s}, time.Now()
	kinds := checker.CreateContext(policy)
	for i, rule := range policy.Spec.Validations {
		at := field.NewPath("spec", "validations").Index(i)
		if len(warnings) >= maxTypeWarnings || i > 0 && time.Since(began) > typeCheckTime {
			warn(at, "the types in this and the later validations have not been checked, as there are too many")
			break
		}
		for _, part := range [][2]string{{"expression", rule.Expression}, {"messageExpression", rule.MessageExpression}} {
			if part[1] == "" {
				continue
			}
			if faults := checker.CheckExpression(kinds, part[1]); len(faults) > 0 {
				warn(at.Child(part[0]), faults.String())
			}
		}
	}
	return warnings
}

func (s *servedTypes) KindsFor(name schema.GroupVersionResource) ([]schema.GroupVersionKind, error) {
	if resource := s.apis.Find(name); resource != nil {
		return []schema.GroupVersionKind{name.GroupVersion().WithKind(resource.Kind)}, nil
	}
	return nil, nil
}

func (s *servedTypes) ResolveSchema(kind schema.GroupVersionKind) (*spec.Schema, error) {
	served := s.apis.Resources()
	i := slices.IndexFunc(served, func(r *apiset.Resource) bool { return r.GroupVersion().WithKind(r.Kind) == kind })
	if i < 0 {
		return nil, resolver.ErrSchemaNotFound
	}
	found, err := openapi.SchemaOf(served[i])
	if storage.IsUnavailable(err) {
		s.unread = err
	}
	return found, err
}
