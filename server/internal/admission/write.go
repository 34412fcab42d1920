package admission

import (
	"context"
	"fmt"
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"

	"github.com/warren-gateway/warren/server/internal/kinds/admissionregistration"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// write is one request in one phase of admission. It decides whose rules have a say.
type write struct {
	admission.Attributes
	at       workspace
	mutating bool
	// byProvider says that it came through an export's virtual workspace.
	byProvider bool
	exit       exit
}

func (r *Rules) newWrite(ctx context.Context, attributes admission.Attributes, mutating bool) (w write, err error) {
	w = write{Attributes: attributes, at: workspace{Rules: r, id: tenancy.ClusterFrom(ctx), unread: new(unread)}, mutating: mutating, byProvider: throughExport(ctx)}
	w.exit, err = w.findExit()
	return w, err
}

func throughExport(ctx context.Context) bool {
	return tenancy.AddressFrom(ctx).Service == tenancy.ExportService
}

// checks returns those of some stages that have work to do.
func (w write) checks(stages []stage) ([]check, error) {
	if w.GetResource().Group == admissionregistrationv1.GroupName && !w.mutating {
		stages = []stage{w.at.inherited} // an ancestor's broken rule is removed in the ancestor
	} else if w.exit == withdrawal || slices.Contains(exemptGroups, w.GetResource().Group) {
		return nil, nil
	}
	var checks []check
	for _, prepare := range stages {
		found, err := prepare(w)
		if err != nil {
			return nil, err
		}
		if found != nil {
			checks = append(checks, func(ctx context.Context, objects admission.ObjectInterfaces) error {
				return w.at.unread.during(func() error { return found(ctx, objects) })
			})
		}
	}
	return checks, nil
}

// heeds reports whether one of the workspace's policies, bindings or webhook configurations applies to a write that it matches.
func (w write) heeds(ctx context.Context, rule metav1.Object) bool {
	if w.isConsumersAlone() {
		if author, _ := admissionregistration.AuthorOf(rule); author.Provider {
			return false
		}
	}
	if !w.mutating {
		return true
	}
	verbs := []string{"update", "patch"}
	if w.GetOperation() == admission.Create {
		verbs = []string{"create"}
	}
	if w.GetObject() == nil || slices.ContainsFunc(verbs, func(verb string) bool { return w.at.authorWithinMaximum(ctx, rule, w.question(verb)) }) {
		return true
	}
	if w.at.unread.last.Load() == nil { // or else the write is refused
		warning.AddWarning(ctx, "", fmt.Sprintf("the mutating rule %q was skipped: the provider's maximal permission policy does not let its author make this write", rule.GetName()))
	}
	return false
}

// isConsumersAlone is true of the writes in which a rule that a provider put into the workspace has no say.
func (w write) isConsumersAlone() bool {
	if w.byProvider || w.at.Options.ProvidersHoldConsumers {
		return false
	}
	ofBinding := tenancy.RuleGroup(w.GetResource().Group) == storage.Bindings.Resource().Group && w.GetResource().Resource == storage.Bindings.Resource().Resource
	return w.exit != notLeaving || ofBinding && (w.mutating || w.GetOperation() != admission.Create)
}

// question asks whether the caller may use a verb on what is written.
func (w write) question(verb string) authorizer.AttributesRecord {
	return authorizer.AttributesRecord{
		User: w.GetUserInfo(), Verb: verb, ResourceRequest: true, APIGroup: w.GetResource().Group, Resource: w.GetResource().Resource,
		Subresource: w.GetSubresource(), Namespace: w.GetNamespace(), Name: w.GetName(),
	}
}

// authorWithinMaximum reports whether a rule's author could do something as far as
// a provider cares. A rule without an author stands for the caller, unless that is a provider.
func (w workspace) authorWithinMaximum(ctx context.Context, rule metav1.Object, deed authorizer.AttributesRecord) bool {
	if w.Options.AdmissionTrustRules {
		return true
	}
	switch author, known := admissionregistration.AuthorOf(rule); {
	case known:
		deed.User = authz.Recorded(author.UserInfo)
	case throughExport(ctx):
		deed.User = &user.DefaultInfo{Name: user.Anonymous, Groups: []string{user.AllAuthenticated}}
	default:
		deed.User, _ = request.UserFrom(ctx)
	}
	return w.unread.note(w.RBAC.WithinProvidersMaximum(w.Directory.Cluster(w.id), deed)) == nil
}
