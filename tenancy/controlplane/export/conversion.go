package export

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// The SDK's conversions keep what a version cannot express in annotations with
// this prefix. Of them, only olderClaims is ever stored.
const (
	keptPrefix  = "apis.v1alpha2.kcp.io/"
	olderClaims = apisv1alpha2.PermissionClaimsV1Alpha1Annotation
)

// maxPairs bounds the work of the SDK, which compares each claim in an annotation
// with each in the object, and does so before anything is validated.
const maxPairs = 20_000_000

// convert runs a conversion of the SDK on an object that lists some claims. Annotations that it
// cannot read, or not in time, are passed on for validateKept to refuse, because apply answers a failed conversion with a 500.
func convert[In, Out storage.Object](in In, claims int, sdk func(In, Out, conversion.Scope) error) (Out, error) {
	var mostKept int
	for key, value := range in.GetAnnotations() {
		if strings.HasPrefix(key, keptPrefix) {
			mostKept += strings.Count(value, ",")
		}
	}
	out := storage.New[Out]()
	if int64(mostKept)*int64(claims) <= maxPairs && sdk(in, out, nil) == nil {
		return out, nil
	}
	bare, out := in.DeepCopyObject().(In), storage.New[Out]()
	bare.SetAnnotations(nil)
	err := sdk(bare, out, nil)
	out.SetAnnotations(maps.Clone(in.GetAnnotations()))
	return out, err
}

// kept reads the claims in an annotation. One that is absent holds none.
func kept[Claim any](object metav1.Object, key string) (claims []Claim, err error) {
	if text, ok := object.GetAnnotations()[key]; ok {
		err = json.Unmarshal([]byte(text), &claims)
	}
	return claims, err
}

// keep writes claims to an annotation, or removes it if there are none.
func keep[Claim any](object metav1.Object, key string, claims []Claim) {
	var text []byte
	if len(claims) > 0 {
		text, _ = json.Marshal(claims) // claims hold only strings and booleans
	}
	tenancy.Annotate(object, key, string(text))
}

// validateKept refuses annotations that would make an object unreadable in
// v1alpha1, or change its meaning when it is written back from there.
func validateKept(object, old metav1.Object) field.ErrorList {
	var errs field.ErrorList
	at := field.NewPath("metadata", "annotations")
	for _, key := range slices.Sorted(maps.Keys(object.GetAnnotations())) {
		errs = append(errs, validate.That(key == olderClaims || !strings.HasPrefix(key, keptPrefix),
			field.Forbidden(at.Key(key), "the server writes this into v1alpha1 objects; send it back unchanged in that version, or leave it out"))...)
	}
	claims, err := kept[apisv1alpha1.AcceptablePermissionClaim](object, olderClaims)
	if err != nil {
		errs = append(errs, field.Invalid(at.Key(olderClaims), field.OmitValueType{}, err.Error()))
	}
	before, _ := kept[apisv1alpha1.AcceptablePermissionClaim](old, olderClaims) // it was checked when it was stored
	return append(errs, validate.Count(at.Key(olderClaims), len(claims), len(before), maxAnswers)...)
}

func hasResourceSelector(claim apisv1alpha1.PermissionClaim) bool {
	return len(claim.ResourceSelector) > 0
}

// needsKeeping is true of a claim that v1alpha1 cannot express. The SDK overlooks the default selector.
func needsKeeping(claim apisv1alpha2.PermissionClaim) bool {
	return !slices.Equal(claim.Verbs, []string{"*"}) || claim.DefaultSelector != nil
}

func exportFromV1alpha1(in *apisv1alpha1.APIExport) (*apisv1alpha2.APIExport, error) {
	// The SDK fails on a malformed schema name, which is for validation to explain.
	rest := *in
	rest.Spec.LatestResourceSchemas = nil
	out, err := convert(&rest, len(in.Spec.PermissionClaims), apisv1alpha2.Convert_v1alpha1_APIExport_To_v1alpha2_APIExport)
	virtual := out.Spec.Resources // which the SDK has kept in an annotation
	out.Spec.Resources = nil
	for _, name := range in.Spec.LatestResourceSchemas {
		_, afterPrefix, _ := strings.Cut(name, ".")
		plural, group, _ := strings.Cut(afterPrefix, ".")
		if group == "core" {
			group = ""
		}
		out.Spec.Resources = append(out.Spec.Resources, apisv1alpha2.ResourceSchema{Name: plural, Group: group, Schema: name})
	}
	out.Spec.Resources = append(out.Spec.Resources, virtual...)
	defaultExport(out)
	if !slices.ContainsFunc(in.Spec.PermissionClaims, hasResourceSelector) {
		delete(out.Annotations, olderClaims) // there is nothing for it to keep
	}
	return out, err
}

func exportToV1alpha1(in *apisv1alpha2.APIExport) (*apisv1alpha1.APIExport, error) {
	// Apply converts objects that lack their defaults, and the SDK would not list a resource without storage.
	in = in.DeepCopy()
	defaultExport(in)
	out, err := convert(in, len(in.Spec.PermissionClaims), apisv1alpha2.Convert_v1alpha2_APIExport_To_v1alpha1_APIExport)
	for i, claim := range out.Spec.PermissionClaims {
		out.Spec.PermissionClaims[i].All = !hasResourceSelector(claim)
	}
	if claims := slices.DeleteFunc(in.Spec.PermissionClaims, func(claim apisv1alpha2.PermissionClaim) bool { return !needsKeeping(claim) }); len(claims) > 0 {
		keep(out, apisv1alpha2.PermissionClaimsAnnotation, claims)
	}
	return out, err
}

func bindingFromV1alpha1(in *apisv1alpha1.APIBinding) (*apisv1alpha2.APIBinding, error) {
	claims := len(in.Spec.PermissionClaims) + len(in.Status.ExportPermissionClaims) + len(in.Status.AppliedPermissionClaims)
	out, err := convert(in, claims, apisv1alpha2.Convert_v1alpha1_APIBinding_To_v1alpha2_APIBinding)
	answers, _ := kept[apisv1alpha2.PermissionClaim](in, apisv1alpha2.AcceptablePermissionClaimsAnnotation) // validateKept reports it
	byKey := indexClaims(answers)
	for i, answer := range out.Spec.PermissionClaims {
		out.Spec.PermissionClaims[i].DefaultSelector = byKey[keyOf(answer.PermissionClaim)].DefaultSelector
	}
	forgetOutdatedClaims(out)
	return out, err
}

func bindingToV1alpha1(in *apisv1alpha2.APIBinding) (*apisv1alpha1.APIBinding, error) {
	claims := len(in.Spec.PermissionClaims) + len(in.Status.ExportPermissionClaims) + len(in.Status.AppliedPermissionClaims)
	out, err := convert(in, claims, apisv1alpha2.Convert_v1alpha2_APIBinding_To_v1alpha1_APIBinding)
	if answers := slices.DeleteFunc(slices.Clone(in.Spec.PermissionClaims), func(answer apisv1alpha2.AcceptablePermissionClaim) bool {
		return answer.Selector.MatchAll && !needsKeeping(answer.PermissionClaim)
	}); len(answers) > 0 {
		keep(out, apisv1alpha2.AcceptablePermissionClaimsAnnotation, answers)
	}
	return out, err
}

// forgetOutdatedClaims drops what was kept of the status, which the server
// writes, and of rejected v1alpha1 claims that v1alpha2 has since accepted.
func forgetOutdatedClaims(binding *apisv1alpha2.APIBinding) {
	delete(binding.Annotations, apisv1alpha2.StatusPermissionClaimsV1Alpha1Annotation)
	delete(binding.Annotations, apisv1alpha2.StatusAppliedClaimsV1Alpha1Annotation)
	answers, err := kept[apisv1alpha1.AcceptablePermissionClaim](binding, olderClaims)
	if err != nil {
		return // validateKept reports it
	}
	accepted := map[claimKey]bool{}
	for _, now := range binding.Spec.PermissionClaims {
		accepted[keyOf(now.PermissionClaim)] = now.State == apisv1alpha2.ClaimAccepted
	}
	keep(binding, olderClaims, slices.DeleteFunc(answers, func(older apisv1alpha1.AcceptablePermissionClaim) bool {
		return older.State != apisv1alpha1.ClaimAccepted && accepted[claimKey{older.Group, older.Resource, older.IdentityHash}]
	}))
}

// validateConsent refuses an accepted resourceSelector. The SDK turns it into
// matchAll, which would widen the consumer's consent.
func validateConsent(binding *apisv1alpha2.APIBinding) field.ErrorList {
	answers, _ := kept[apisv1alpha1.AcceptablePermissionClaim](binding, olderClaims) // validateKept reports it
	widened := slices.ContainsFunc(answers, func(answer apisv1alpha1.AcceptablePermissionClaim) bool {
		return answer.State == apisv1alpha1.ClaimAccepted && hasResourceSelector(answer.PermissionClaim)
	})
	return validate.That(!widened, field.Forbidden(field.NewPath("spec", "permissionClaims"),
		"a claim with a resourceSelector cannot be accepted; use apis.kcp.io/v1alpha2, whose selector has matchLabels and matchExpressions"))
}

func bindingFromKcpDev(in *kcpapi.APIBinding) (*apisv1alpha2.APIBinding, error) {
	between := &apisv1alpha1.APIBinding{ObjectMeta: in.ObjectMeta, Status: in.Status}
	between.Spec.PermissionClaims = in.Spec.PermissionClaims
	if reference := in.Spec.Reference.Workspace; reference != nil {
		between.Spec.Reference.Export = &apisv1alpha1.ExportBindingReference{Path: reference.Path, Name: reference.ExportName}
	}
	return bindingFromV1alpha1(between)
}

func bindingToKcpDev(in *apisv1alpha2.APIBinding) (*kcpapi.APIBinding, error) {
	between, err := bindingToV1alpha1(in)
	out := &kcpapi.APIBinding{ObjectMeta: between.ObjectMeta, Status: between.Status}
	out.Spec.PermissionClaims = between.Spec.PermissionClaims
	if reference := between.Spec.Reference.Export; reference != nil {
		out.Spec.Reference.Workspace = &kcpapi.WorkspaceExportReference{Path: reference.Path, ExportName: reference.Name}
	}
	return out, err
}

// kcpDev is the older group and version that is equivalent to apis.kcp.io/v1alpha1.
var kcpDev = schema.GroupVersion{Group: "apis.kcp.dev", Version: "v1alpha1"}
