package admission

import (
	"context"
	"slices"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/export"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/status"
)

// exit is a way out that no provider can close. A write that changes anything else is not one.
type exit int

const (
	notLeaving exit = iota
	// release removes finalizers from what is leaving. Only the consumer's own validating rules apply.
	release
	// withdrawal takes back claims that a binding has accepted, or is a server admin's closing, limiting or deleting of a workspace. No rule applies.
	withdrawal
)

func (w write) findExit() (exit, error) {
	if self, ok := w.GetObject().(*corev1alpha1.LogicalCluster); ok && w.GetOperation() == admission.Update && w.GetSubresource() == "" &&
		authz.IsServerAdmin(w.GetUserInfo()) && onlyRestricts(self, w.GetOldObject().(*corev1alpha1.LogicalCluster)) {
		return withdrawal, nil
	}
	if _, ofHome := w.GetOldObject().(*corev1alpha1.LogicalCluster); ofHome && w.GetOperation() == admission.Delete && authz.IsServerAdmin(w.GetUserInfo()) {
		return withdrawal, nil
	}
	if w.byProvider || w.GetOperation() != admission.Update || w.GetSubresource() != "" || w.at.Options.ProvidersHoldConsumers {
		return notLeaving, nil
	}
	if binding, ok := w.GetObject().(*apisv1alpha2.APIBinding); ok && onlyWithdraws(binding, w.GetOldObject().(*apisv1alpha2.APIBinding)) {
		return withdrawal, nil
	}
	if added, removed := w.finalizerChanges(); removed && !added {
		if leaving, err := w.isLeaving(); !leaving {
			return notLeaving, err
		}
		object := w.GetObject().DeepCopyObject()
		object.(metav1.Object).SetFinalizers(w.GetOldObject().(metav1.Object).GetFinalizers())
		if sameContent(object, w.GetOldObject()) {
			return release, nil
		}
	}
	return notLeaving, nil
}

func (w write) finalizerChanges() (added, removed bool) {
	after, before := w.GetObject().(metav1.Object).GetFinalizers(), w.GetOldObject().(metav1.Object).GetFinalizers()
	if slices.Equal(after, before) {
		return false, false
	}
	return !sets.New(before...).HasAll(after...), !sets.New(after...).HasAll(before...)
}

// isLeaving reports whether the object of an update is, or lies in, a binding, namespace or workspace that is being deleted.
func (w write) isLeaving() (bool, error) {
	switch old := w.GetOldObject(); old.(type) {
	case *apisv1alpha2.APIBinding, *tenancyv1alpha1.Workspace:
		if old.(metav1.Object).GetDeletionTimestamp() != nil {
			return true, nil
		}
	}
	return w.at.RBAC.Leaving(w.at.Directory.Cluster(w.at.id), w.GetResource().GroupResource(), w.GetNamespace())
}

// sameContent compares objects but for what the server fills in. It changes the first.
func sameContent(object, old runtime.Object) bool {
	object.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	old = old.DeepCopyObject()
	old.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	for _, either := range []metav1.Object{object.(metav1.Object), old.(metav1.Object)} {
		either.SetUID("")
		either.SetResourceVersion("")
		either.SetGeneration(0)
		either.SetCreationTimestamp(metav1.Time{})
		either.SetDeletionTimestamp(nil)
		either.SetDeletionGracePeriodSeconds(nil)
		either.SetManagedFields(nil)
	}
	return equality.Semantic.DeepEqual(object, old)
}

func onlyWithdraws(binding, old *apisv1alpha2.APIBinding) bool {
	if !export.Withdraws(binding, old) {
		return false
	}
	binding, old = binding.DeepCopy(), old.DeepCopy()
	binding.Spec.PermissionClaims, binding.Status = old.Spec.PermissionClaims, old.Status
	tenancy.Annotate(binding, corev1.LastAppliedConfigAnnotation, old.Annotations[corev1.LastAppliedConfigAnnotation]) // kubectl's copy of the spec
	return sameContent(binding, old)
}

// onlyRestricts is true of lifting a restriction too. The rules of an inactive workspace cannot be removed, so they must not keep it so.
func onlyRestricts(self, old *corev1alpha1.LogicalCluster) (changed bool) {
	self = self.DeepCopy()
	for _, key := range []string{corev1alpha1.LogicalClusterInactiveAnnotationKey, tenancy.OlderInactiveAnnotation, tenancy.MaxObjectsAnnotation, tenancy.MaxObjectsInForce, treeapi.ForceDeleteAnnotation} {
		changed = changed || self.Annotations[key] != old.Annotations[key]
		tenancy.Annotate(self, key, old.Annotations[key])
	}
	self.Status = old.Status
	metav1.SetMetaDataLabel(&self.ObjectMeta, tenancyv1alpha1.WorkspacePhaseLabel, old.Labels[tenancyv1alpha1.WorkspacePhaseLabel])
	return changed && sameContent(self, old)
}

type releaseOnlyKey struct{}

// ReleaseOnly marks a request that passes no schema, and so may do no more than remove finalizers from what is leaving.
func ReleaseOnly(ctx context.Context) context.Context {
	return context.WithValue(ctx, releaseOnlyKey{}, true)
}

// checkLeaving keeps the ways out open, and narrow.
func (w write) checkLeaving(ctx context.Context) error {
	switch {
	case w.exit != notLeaving:
		return nil
	case ctx.Value(releaseOnlyKey{}) != nil:
		return status.Forbidden("only finalizers can be removed without the provider's schema")
	case w.GetOperation() != admission.Update || w.at.Options.ProvidersHoldConsumers:
		return nil
	case w.byProvider: // also through a status, which for some kinds takes the finalizers
		if added, _ := w.finalizerChanges(); !added {
			return nil
		}
		if leaving, err := w.isLeaving(); !leaving {
			return err
		}
		return status.Forbidden("no finalizer can be added through a virtual workspace while the object's binding, namespace or workspace is being deleted")
	case w.GetSubresource() != "":
		return nil
	}
	// The gate lets an update past a provider's maximum in case it is a release.
	info, _ := request.RequestInfoFrom(ctx)
	return w.at.RBAC.WithinProvidersMaximum(w.at.Directory.Cluster(w.at.id), w.question(info.Verb))
}
