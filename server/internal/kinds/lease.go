package kinds

import (
	"context"

	coordinationv1 "k8s.io/api/coordination/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/warren-gateway/warren/tenancy/apis/registry"
)

// leases describes Leases.
func leases() *registry.Kind[*coordinationv1.Lease] {
	return &registry.Kind[*coordinationv1.Lease]{
		Resource:       coordinationv1.SchemeGroupVersion.WithResource("leases"),
		List:           &coordinationv1.LeaseList{},
		Namespaced:     true,
		CreateOnUpdate: true,
		RequireVersion: true,
		BareFinalizers: true,
		Validate: func(_ context.Context, lease, _ *coordinationv1.Lease) field.ErrorList {
			spec := field.NewPath("spec")
			errs := apivalidation.ValidateNonnegativeField(int64(ptr.Deref(lease.Spec.LeaseTransitions, 0)), spec.Child("leaseTransitions"))
			if seconds := ptr.Deref(lease.Spec.LeaseDurationSeconds, 1); seconds <= 0 {
				errs = append(errs, field.Invalid(spec.Child("leaseDurationSeconds"), seconds, "must be greater than 0"))
			}
			return errs
		},
		Columns: []registry.Column[*coordinationv1.Lease]{
			{Name: "Holder", Text: func(lease *coordinationv1.Lease) string { return ptr.Deref(lease.Spec.HolderIdentity, "") }},
		},
	}
}
