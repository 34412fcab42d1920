package admission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// inherited is the stage of the validating policies that a workspace's ancestors have marked, from the top down.
func inherited(policies *policyKind[*validating.Policy, *validating.PolicyBinding, validating.Validator]) stage {
	return func(w write) (check, error) {
		index := w.at.Directory.At(w.at.Store.Snapshot())
		ancestors := index.Lineage(w.at.id).Ancestors()
		var checks []check
		for i, ancestor := range slices.Backward(ancestors) {
			if !ancestor.PassesRules() {
				continue
			}
			bindings, err := decodeAll(policies.bindings, index.Passed(ancestor.ID, policies.bindings.Collection))
			if err != nil {
				return nil, err
			}
			judge := policies.check(w, workspace{Rules: w.at.Rules, id: ancestor.ID, unread: w.at.unread, above: true}, bindings)
			checks = append(checks, func(ctx context.Context, objects admission.ObjectInterfaces) error {
				err := judge(ctx, objects)
				if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok && !storage.IsUnavailable(err) {
					from := fmt.Sprintf(" (inherited from workspace %s)", ancestors[i:].Path())
					if refusal.ErrStatus.Message += from; refusal.ErrStatus.Details != nil && len(refusal.ErrStatus.Details.Causes) > 0 {
						refusal.ErrStatus.Details.Causes[0].Message += from // which is what kubectl shows
					}
				}
				return err
			})
		}
		if len(checks) == 0 {
			return nil, nil
		}
		return func(ctx context.Context, objects admission.ObjectInterfaces) error {
			for _, judge := range checks {
				if err := judge(ctx, objects); err != nil {
					return err
				}
			}
			return nil
		}, nil
	}
}

// AdmitWorkspace puts a Workspace that a move or an undelete brings to a parent, or takes from it, to the validating rules there.
// Either it or old is nil. No rule can change it, as it is not new.
func (c Chain) AdmitWorkspace(ctx context.Context, parent logicalcluster.Name, workspace, old *tenancyv1alpha1.Workspace) error {
	caller, _ := request.UserFrom(ctx)
	kind, subject := tenancyv1alpha1.SchemeGroupVersion.WithKind("Workspace"), cmp.Or(workspace, old).DeepCopy()
	subject.SetGroupVersionKind(kind)
	record := func(object, old runtime.Object, operation admission.Operation, options runtime.Object) admission.Attributes {
		return admission.NewAttributesRecord(object, old, kind, "", subject.Name, kind.GroupVersion().WithResource("workspaces"), "", operation, options, registry.IsDryRun(ctx), caller)
	}
	attributes := record(subject, nil, admission.Create, &metav1.CreateOptions{TypeMeta: metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: "CreateOptions"}})
	if workspace == nil {
		attributes = record(nil, subject, admission.Delete, &metav1.DeleteOptions{TypeMeta: metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: "DeleteOptions"}})
	}
	ctx = tenancy.WithCluster(ctx, parent)
	w, err := c.Rules.newWrite(ctx, attributes, false)
	if err != nil {
		return err
	}
	checks, err := w.checks(c.Rules.validating)
	for _, validate := range checks {
		if err := validate(ctx, admission.NewObjectInterfacesFromScheme(c.Rules.Catalog.Scheme())); err != nil {
			return err
		}
	}
	return err
}
