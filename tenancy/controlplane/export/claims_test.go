package export

import (
	"slices"
	"strings"
	"testing"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/storage"
)

type (
	claims  = []apisv1alpha2.PermissionClaim
	answers = []apisv1alpha2.AcceptablePermissionClaim
)

func claimOn(resource string, verbs ...string) apisv1alpha2.PermissionClaim {
	return apisv1alpha2.PermissionClaim{GroupResource: apisv1alpha2.GroupResource{Resource: resource}, Verbs: verbs}
}

func accept(resource string, verbs ...string) apisv1alpha2.AcceptablePermissionClaim {
	return apisv1alpha2.AcceptablePermissionClaim{State: apisv1alpha2.ClaimAccepted, ScopedPermissionClaim: apisv1alpha2.ScopedPermissionClaim{
		PermissionClaim: claimOn(resource, verbs...), Selector: apisv1alpha2.PermissionClaimSelector{MatchAll: true},
	}}
}

func reject(resource string, verbs ...string) apisv1alpha2.AcceptablePermissionClaim {
	answer := accept(resource, verbs...)
	answer.State = apisv1alpha2.ClaimRejected
	return answer
}

func byLabel(answer apisv1alpha2.AcceptablePermissionClaim) apisv1alpha2.AcceptablePermissionClaim {
	answer.Selector = apisv1alpha2.PermissionClaimSelector{LabelSelector: metav1.LabelSelector{MatchLabels: map[string]string{"shared": "yes"}}}
	return answer
}

func answering(given answers) *apisv1alpha2.APIBinding {
	return &apisv1alpha2.APIBinding{Spec: apisv1alpha2.APIBindingSpec{PermissionClaims: given}}
}

func appliedIn(binding *apisv1alpha2.APIBinding) string {
	var applied []string
	for _, claim := range binding.Status.AppliedPermissionClaims {
		applied = append(applied, claim.Resource+":"+strings.Join(claim.Verbs, ","))
	}
	return strings.Join(applied, " ")
}

func TestAClaimHoldsAsFarAsBothSidesAgree(t *testing.T) {
	foreign := accept("secrets", "get")
	foreign.IdentityHash = "other"
	for _, tc := range []struct {
		name  string
		asked claims
		given answers
		want  string
		valid bool
	}{
		{"no answer", claims{claimOn("secrets", "get")}, nil, "", true},
		{"rejected", claims{claimOn("secrets", "get")}, answers{reject("secrets", "get")}, "", true},
		{"some verbs in common", claims{claimOn("secrets", "get", "list")}, answers{accept("secrets", "list", "delete")}, "secrets:list", true},
		{"no verb in common", claims{claimOn("secrets", "get")}, answers{accept("secrets", "list")}, "", true},
		{"all verbs asked", claims{claimOn("secrets", "*")}, answers{accept("secrets", "get")}, "secrets:get", true},
		{"all verbs accepted", claims{claimOn("secrets", "get")}, answers{accept("secrets", "*")}, "secrets:get", true},
		{"one that is not asked", claims{claimOn("secrets", "get")}, answers{accept("events", "*"), accept("secrets", "get")}, "secrets:get", false},
		{"a misspelt resource", claims{claimOn("secrts", "get")}, answers{accept("secrts", "get")}, "", true},
		{"another identity", claims{claimOn("secrets", "get")}, answers{foreign}, "", false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			binding := answering(tc.given)
			binding.Status.ExportPermissionClaims = tc.asked
			binding.Status.AppliedPermissionClaims = []apisv1alpha2.ScopedPermissionClaim{accept("earlier", "*").ScopedPermissionClaim}
			index := directory.New()
			index.Serve(apiset.New(&apiset.Resource{GroupVersionResource: storage.Secrets.Resource().WithVersion("v1")}))
			(&Manager{Directory: index}).applyClaims("consumer", binding, controller.Never)
			if got, valid := appliedIn(binding), conditions.IsTrue(binding, apisv1alpha2.PermissionClaimsValid); got != tc.want || valid != tc.valid {
				t.Errorf("applied %q, valid: %v; want %q and %v", got, valid, tc.want, tc.valid)
			}
		})
	}
}

func TestWhatCountsAsAWithdrawal(t *testing.T) {
	secrets, events := accept("secrets", "get", "list"), accept("events", "*")
	for _, tc := range []struct {
		name              string
		now               answers
		withdraws, passes bool
	}{
		{"the same in another order", answers{events, secrets}, false, false},
		{"one dropped", answers{secrets}, true, true},
		{"one rejected", answers{secrets, reject("events", "*")}, true, true},
		{"fewer verbs", answers{accept("secrets", "get"), events}, true, true},
		{"a longer verb for the star", answers{secrets, accept("events", "get")}, true, false},
		{"a star for the verbs", answers{accept("secrets", "*"), events}, false, false},
		{"one dropped and a verb added", answers{accept("secrets", "get", "list", "watch")}, false, false},
		{"one swapped for another", answers{secrets, accept("pods", "*")}, false, false},
		{"one dropped and a selector changed", answers{byLabel(secrets)}, false, false},
		{"a new rejection alone", answers{secrets, events, reject("pods", "*")}, false, false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			binding, old := answering(tc.now), answering(answers{secrets, events})
			if withdraws, passes := Withdraws(binding, old), withdrawsWithoutGrowing(binding, old); withdraws != tc.withdraws || passes != tc.passes {
				t.Errorf("withdraws: %v, passes the limits on size: %v; want %v and %v", withdraws, passes, tc.withdraws, tc.passes)
			}
		})
	}
}

func TestWhichAnswersAreValid(t *testing.T) {
	undecided, unselected := accept("secrets", "get"), accept("secrets", "get")
	undecided.State, unselected.Selector.MatchAll = "Maybe", false
	for _, tc := range []struct {
		name     string
		now, old answers
		want     string
	}{
		{"good ones", answers{accept("secrets", "get"), byLabel(reject("events", "*"))}, nil, ""},
		{"an unknown state", answers{undecided}, nil, "[0].state: Unsupported"},
		{"two for one claim", answers{accept("secrets", "get"), reject("secrets", "list")}, nil, "[1]: Duplicate"},
		{"no verbs", answers{accept("secrets")}, nil, "[0].verbs: Required"},
		{"no selector", answers{unselected}, nil, "set either matchAll"},
		{"a changed selector", answers{accept("secrets", "get")}, answers{byLabel(accept("secrets", "get"))}, "immutable"},
		{"a bad name", answers{reject("No Name", "get")}, nil, "[0].resource: Invalid"},
		{"rejecting a bad one that is stored", answers{reject("No Name", "get")}, answers{accept("No Name", "get")}, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if got := textOf(validateAnswers(tc.now, tc.old).ToAggregate()); !says(got, tc.want) {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}

func TestAClaimOnAnotherExportIsProvenByTheRightToBindIt(t *testing.T) {
	t.Parallel()
	m := newManager(t)
	provider, owner := newProvider(t, m, schemaOf("a", "cows", "Cow", "v1"))
	write(t, m, func(txn *storage.Txn) error {
		return storage.ClusterRoleBindings.Put(txn, provider, &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: "ann"}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "ann"}},
		})
	})
	known := claimOn("cows", "get")
	known.Group, known.IdentityHash = group, owner.Status.IdentityHash
	unknown := known
	unknown.IdentityHash = "other"
	claiming := func(claim apisv1alpha2.PermissionClaim, listed bool) *apisv1alpha2.APIExport {
		export := &apisv1alpha2.APIExport{Spec: apisv1alpha2.APIExportSpec{PermissionClaims: claims{claim}}}
		if listed {
			tenancy.Annotate(export, directory.UnprovenClaimsAnnotation, claim.String())
		}
		return export
	}
	ann, eve := &user.DefaultInfo{Name: "ann"}, &user.DefaultInfo{Name: "eve"}
	for _, tc := range []struct {
		name        string
		caller      user.Info
		export, old *apisv1alpha2.APIExport
		proven      bool
	}{
		{"with the right", ann, claiming(known, false), nil, true},
		{"without the right", eve, claiming(known, false), nil, false},
		{"a built-in resource", eve, claiming(claimOn("secrets", "get"), false), nil, true},
		{"an unknown identity", ann, claiming(unknown, false), nil, false},
		{"an unknown identity, by a server admin", admin, claiming(unknown, false), nil, true},
		{"proven before", eve, claiming(known, false), claiming(known, false), true},
		{"unlisted without the right", eve, claiming(known, false), claiming(known, true), false},
		{"unlisted with the right", ann, claiming(known, false), claiming(known, true), true},
		{"left listed by a server admin", admin, claiming(known, true), claiming(known, true), false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if err := m.markUnprovenClaims(as(t, tc.caller, "vet"), tc.export, tc.old); err != nil {
				t.Fatal(err)
			}
			if unproven := directory.UnprovenClaims(tc.export); slices.Contains(unproven, tc.export.Spec.PermissionClaims[0].String()) == tc.proven {
				t.Errorf("the unproven claims are %q, want proven: %v", unproven, tc.proven)
			}
		})
	}
}

func TestATypeNeverAcceptsAWithdrawnClaimAgain(t *testing.T) {
	t.Parallel()
	m := newManager(t)
	provider, export := newProvider(t, m)
	consumer, reference := newWorkspace(t, m), apisv1alpha2.ExportBindingReference{Path: provider.String(), Name: export.Name}
	stored := func(t *testing.T) *apisv1alpha2.APIBinding {
		binding, err := storage.Bindings.Get(m.Store, consumer, "", defaultBindingName(consumer, reference))
		must(t, err)
		return binding
	}
	events, secrets := claimOn("events", "get"), claimOn("secrets", "get")
	regrouped, identified := events, events
	regrouped.Group, identified.IdentityHash = "events.k8s.io", "new"
	// Each step builds on those before it.
	for _, step := range []struct {
		name  string
		asked claims
		given answers // nil if the consumer writes nothing
		want  string
	}{
		{"the first claim", claims{events}, nil, "events:get"},
		{"its answer is removed", claims{events}, answers{}, ""},
		{"it comes back in another group", claims{regrouped}, nil, ""},
		{"it comes back with an identity", claims{identified}, nil, ""},
		{"a new claim", claims{events, secrets}, nil, "secrets:get"},
		{"the consumer changes its mind on both", claims{events, secrets}, answers{accept("events", "get"), reject("secrets", "get")}, "events:get"},
		{"the rejection is removed", claims{events, secrets}, answers{accept("events", "get")}, "events:get"},
		{"more verbs are asked", claims{claimOn("events", "*")}, nil, "events:get"},
	} {
		t.Run(step.name, func(t *testing.T) {
			export.Spec.PermissionClaims = step.asked
			commit(t, m, m.APIExports(), provider, export)
			if step.given != nil {
				binding := stored(t)
				binding.Spec.PermissionClaims = step.given
				if got := appliedIn(commit(t, m, m.APIBindings(), consumer, binding)); got != step.want {
					t.Errorf("the consumer's write applied %q, want %q", got, step.want)
				}
			}
			write(t, m, func(txn *storage.Txn) error {
				return m.BindDefault(txn, consumer, reference, m.Directory.Cluster(provider).Export(export.Name))
			})
			if got := appliedIn(stored(t)); got != step.want {
				t.Errorf("the type applied %q, want %q", got, step.want)
			}
		})
	}
}
