package authz

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// StepsAnnotation on an access review asks for every step. It comes back holding them as JSON.
const StepsAnnotation = "authorization.warren.dev/steps"

// Step is one of the checks that a request must pass.
type Step struct {
	Name   string `json:"step"`
	Passed bool   `json:"passed"`
	Reason string `json:"reason"`
}

// PermissionStep is the name of the step that RBAC or the webhook decides.
const PermissionStep = "permission"

// NoAnswer ends the reason of a step at which the webhook has failed.
const NoAnswer = "webhook: no answer"

// Explanation has every step that applies to a request, in the order of the decision. Those after a refusal show what else would stand in the way.
type Explanation []Step

// Deciding returns the first step that refuses, or else the one that grants.
func (e Explanation) Deciding() Step {
	if i := slices.IndexFunc(e, func(step Step) bool { return !step.Passed }); i >= 0 {
		return e[i]
	}
	return e[max(0, slices.IndexFunc(e, func(step Step) bool { return step.Name == PermissionStep }))]
}

// String is how the audit log and reviews name a step. A grant has the form that Kubernetes gives it.
func (s Step) String() string {
	if s.Name == PermissionStep {
		return s.Reason
	}
	return s.Name + ": " + s.Reason
}

// Explain takes the steps of [Authorizer.CanEnterFor] and [Authorizer.Authorize] one by one. It leaves out the
// names that the viewer could not read in the workspace. That is nil for the audit log, which may hold them all.
func (a *Authorizer) Explain(cluster *directory.Cluster, request authorizer.Attributes, viewer user.Info) (steps Explanation, failure error) {
	sees := func(verb string, resource schema.GroupResource) bool {
		if viewer == nil {
			return true
		}
		may, _ := a.WithoutWebhook().May(cluster.ID, viewer, verb, resource, "") // in doubt, less is shown
		return may
	}
	caller, lineage := request.GetUser(), a.directory.Lineage(cluster.ID)
	admin, atHome := IsServerAdmin(caller), Home(caller) == cluster.ID
	if Origin(caller) != "" && a.CheckHome(caller) != nil {
		steps = append(steps, Step{"sign-in", false, "the workspace of the service account, or of the user's issuer, is suspended or deleted"})
	}
	if cluster.RequiredGroups != "" && !admin && !atHome {
		step := Step{"required groups", true, "the user is in the groups that the workspace requires"}
		if !hasRequiredGroups(cluster, caller) {
			step.Passed, step.Reason = false, "the user lacks the groups that the workspace requires"
		}
		if sees("get", storage.LogicalClusters.Resource()) {
			step.Reason += fmt.Sprintf(", %q", cluster.RequiredGroups)
		}
		steps = append(steps, step)
	}

	inherited := sees("list", schema.GroupResource{Group: treeapi.GroupVersion.Group, Resource: "inheritedbindings"})
	entry := Step{"entry", true, "a service account may enter its own workspace"}
	if !atHome {
		if entry, failure = a.grantOf(cluster.ID, entering(caller), inherited, func() verdict { return a.askForEntry(cluster.ID, request) }); failure != nil {
			return nil, failure
		}
		entry.Name = "entry"
	}
	steps = append(steps, entry)
	switch {
	case lineage.Retained():
		steps = append(steps, Step{"workspace", false, "it, or one above it, has been deleted"})
	case admin:
	case lineage.Broken():
		steps = append(steps, Step{"workspace", false, "its record, or that of one above it, is damaged"})
	case lineage.Suspended() != nil:
		steps = append(steps, Step{"suspension", false, fmt.Sprintf("workspace %s is suspended", lineage.Suspended().Path())})
	}

	permission, failure := a.grantOf(cluster.ID, request, inherited, func() verdict { return a.askWebhook(cluster.ID, request) })
	if failure != nil {
		return nil, failure
	}
	maximum, failure := a.explainMaximum(cluster, request)
	return append(append(steps, permission), maximum...), failure
}

// explainMaximum names no binding, as those are the provider's.
func (a *Authorizer) explainMaximum(cluster *directory.Cluster, request authorizer.Attributes) ([]Step, error) {
	source, _ := cluster.Source(resourceOf(request))
	if source.Binding == nil || IsServerAdmin(request.GetUser()) {
		return nil, nil
	}
	export := a.directory.Export(source.Binding.Export)
	if export == nil || export.Object.Spec.MaximalPermissionPolicy == nil {
		return nil, nil
	}
	refusal := a.WithinMaximumOrLeaving(cluster, request)
	if storage.IsUnavailable(refusal) {
		return nil, refusal
	}
	step := Step{"provider's maximum", true, fmt.Sprintf("the maximal permission policy of APIExport %q allows it", export.ID.Name)}
	if refusal != nil {
		step.Passed, step.Reason = false, fmt.Sprintf("the maximal permission policy of APIExport %q does not allow it", export.ID.Name)
	}
	return []Step{step}, nil
}

// grantOf is [Authorizer.Allows] with its reason.
func (a *Authorizer) grantOf(cluster logicalcluster.Name, request authorizer.Attributes, nameInherited bool, askWebhook func() verdict) (Step, error) {
	if IsServerAdmin(request.GetUser()) {
		return Step{PermissionStep, true, "allowed to a server admin"}, nil
	}
	for from, err := range a.sources(cluster, request.GetUser()) {
		if err != nil {
			return Step{}, err
		}
		switch by, found := from.policy.allowedBy(from.who, request); {
		case !found:
		case by.source == "":
			return Step{PermissionStep, true, "RBAC: allowed to everyone who has signed in"}, nil
		case from.from == "":
			return Step{PermissionStep, true, fmt.Sprintf("RBAC: allowed by %s to %s", by.source, by.subject)}, nil
		case nameInherited:
			return Step{PermissionStep, true, fmt.Sprintf("RBAC: allowed by %s to %s, inherited from workspace %s", by.source, by.subject, a.directory.Path(from.from))}, nil
		default:
			return Step{PermissionStep, true, "RBAC: allowed by an inherited binding"}, nil
		}
	}
	unbound := "RBAC: no binding allows it"
	if request.GetVerb() == "access" && !request.IsResourceRequest() {
		unbound = "RBAC: no binding gives the verb access on the URL /"
	}
	switch said := askWebhook(); {
	case !said.asked:
		return Step{PermissionStep, false, unbound}, nil
	case said.failed:
		return Step{PermissionStep, false, unbound + "; " + NoAnswer}, nil
	case said.allowed:
		return Step{PermissionStep, true, "webhook: " + cmp.Or(said.reason, "allowed")}, nil
	default:
		return Step{PermissionStep, false, unbound + "; webhook: " + cmp.Or(said.reason, "not allowed")}, nil
	}
}

// Why tells the audit log how [Authorizer.Allows] has decided. It is empty if that cannot be read just now.
func (a *Authorizer) Why(cluster logicalcluster.Name, request authorizer.Attributes) string {
	step, _ := a.grantOf(cluster, request, true, func() verdict { return a.askWebhook(cluster, request) })
	return step.Reason
}

// WhyEntered does the same for [Authorizer.CanEnterFor], which has let a caller in.
func (a *Authorizer) WhyEntered(cluster *directory.Cluster, request authorizer.Attributes) string {
	steps, _ := a.Explain(cluster, request, nil)
	for _, step := range steps {
		if step.Name == "entry" {
			return step.String()
		}
	}
	return ""
}

// WhyNot does the same for a request that has been refused at any step.
func (a *Authorizer) WhyNot(cluster *directory.Cluster, request authorizer.Attributes) string {
	if steps, err := a.Explain(cluster, request, nil); err == nil && !steps.Deciding().Passed {
		return steps.Deciding().String()
	}
	return ""
}
