package export

import (
	"testing"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/diff"

	"github.com/warren-gateway/warren/tenancy/storage"
)

// roundTrip expects an object to be the same after two conversions, which leave their input alone.
func roundTrip[A, B storage.Object](t *testing.T, object A, there func(A) (B, error), back func(B) (A, error)) {
	t.Helper()
	input := object.DeepCopyObject().(A)
	between, err := there(input)
	must(t, err)
	got, err := back(between)
	must(t, err)
	for what, after := range map[string]A{"result": got, "input": input} {
		if !equality.Semantic.DeepEqual(after, object) {
			t.Errorf("the %s differs:\n%s", what, diff.Diff(object, after))
		}
	}
}

func TestOlderVersionsLoseNothing(t *testing.T) {
	defaulted, foreign := accept("secrets", "*"), accept("cows", "get")
	defaulted.DefaultSelector = new(byLabel(defaulted).Selector)
	foreign.Group, foreign.IdentityHash = group, "key"
	for _, tc := range []struct {
		name  string
		given answers
	}{
		{"no claims", nil},
		{"what every version can say", answers{accept("secrets", "*"), reject("events", "*")}},
		{"some verbs", answers{accept("secrets", "get", "list"), accept("events", "*"), reject("configmaps", "get")}},
		{"a selector", answers{byLabel(accept("secrets", "*"))}},
		{"a default selector", answers{defaulted}},
		{"an identity", answers{foreign}},
	} {
		binding := answering(tc.given)
		binding.ObjectMeta = metav1.ObjectMeta{Name: "farm", Annotations: map[string]string{"own": "kept"}}
		binding.Spec.Reference.Export = &apisv1alpha2.ExportBindingReference{Path: "root:farm", Name: "cows"}
		export := &apisv1alpha2.APIExport{ObjectMeta: binding.ObjectMeta}
		export.Spec.Resources = []apisv1alpha2.ResourceSchema{{Group: group, Name: "cows", Schema: "a.cows.farm.dev"}, {Name: "pods", Schema: "a.pods.core"}}
		for _, answer := range tc.given {
			export.Spec.PermissionClaims = append(export.Spec.PermissionClaims, answer.PermissionClaim)
		}
		defaultExport(export)
		t.Run(tc.name+" in an export", func(t *testing.T) { roundTrip(t, export, exportToV1alpha1, exportFromV1alpha1) })
		t.Run(tc.name+" in a binding", func(t *testing.T) { roundTrip(t, binding, bindingToV1alpha1, bindingFromV1alpha1) })
		t.Run(tc.name+" in a binding of kcp.dev", func(t *testing.T) { roundTrip(t, binding, bindingToKcpDev, bindingFromKcpDev) })
	}
}

func TestAnOlderBindingCannotWidenConsent(t *testing.T) {
	named := apisv1alpha1.PermissionClaim{GroupResource: apisv1alpha1.GroupResource{Resource: "secrets"}, ResourceSelector: []apisv1alpha1.ResourceSelector{{Name: "one"}}}
	whole := apisv1alpha1.PermissionClaim{GroupResource: named.GroupResource, All: true}
	for _, tc := range []struct {
		name        string
		claim       apisv1alpha1.PermissionClaim
		state       apisv1alpha1.AcceptablePermissionClaimState
		annotations map[string]string
		refusal     string
	}{
		{"all accepted", whole, apisv1alpha1.ClaimAccepted, nil, ""},
		{"one object rejected", named, apisv1alpha1.ClaimRejected, nil, ""},
		{"one object accepted", named, apisv1alpha1.ClaimAccepted, nil, "resourceSelector cannot be accepted"},
		{"damaged verbs", whole, apisv1alpha1.ClaimAccepted, map[string]string{apisv1alpha2.AcceptablePermissionClaimsAnnotation: "["}, "send it back unchanged"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			older := &apisv1alpha1.APIBinding{ObjectMeta: metav1.ObjectMeta{Annotations: tc.annotations}}
			older.Spec.Reference.Export = &apisv1alpha1.ExportBindingReference{Name: "cows"}
			older.Spec.PermissionClaims = []apisv1alpha1.AcceptablePermissionClaim{{PermissionClaim: tc.claim, State: tc.state}}
			binding, err := bindingFromV1alpha1(older)
			must(t, err)
			if got := textOf(validateBinding(t.Context(), binding, nil).ToAggregate()); !says(got, tc.refusal) {
				t.Errorf("the refusal is %q, want %q", got, tc.refusal)
			}
			if tc.refusal != "" {
				return
			}
			back, err := bindingToV1alpha1(binding)
			must(t, err)
			if !equality.Semantic.DeepEqual(back.Spec, older.Spec) {
				t.Errorf("it reads back otherwise:\n%s", diff.Diff(older.Spec, back.Spec))
			}
		})
	}
}
