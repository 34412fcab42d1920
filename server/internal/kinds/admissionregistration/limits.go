package admissionregistration

import (
	"context"
	"fmt"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/storage"
)

const (
	// maxExpressions bounds what one policy or webhook configuration takes to compile.
	maxExpressions = 1000
	// maxBytesPerKind bounds one workspace's objects of each kind, which every write there reads.
	maxBytesPerKind = 16 << 20
)

// countExpressions returns how many expressions an object has.
func countExpressions(object any) (count int) {
	switch o := object.(type) {
	case *v1.ValidatingAdmissionPolicy:
		return len(o.Spec.MatchConditions) + len(o.Spec.Variables) + len(o.Spec.Validations) + len(o.Spec.AuditAnnotations)
	case *v1.MutatingAdmissionPolicy:
		return len(o.Spec.MatchConditions) + len(o.Spec.Variables) + len(o.Spec.Mutations)
	case *v1.ValidatingWebhookConfiguration:
		for _, hook := range o.Webhooks {
			count += len(hook.MatchConditions)
		}
	case *v1.MutatingWebhookConfiguration:
		for _, hook := range o.Webhooks {
			count += len(hook.MatchConditions)
		}
	}
	return count
}

// checkLimits comes before anything is compiled.
func checkLimits[T storage.Object](ctx context.Context, data *storage.Store, table storage.Table[T], object T) *field.Error {
	if count := countExpressions(object); count > maxExpressions {
		return field.Forbidden(field.NewPath("spec"), fmt.Sprintf("it has %d expressions, and the limit is %d; split it", count, maxExpressions))
	}
	cluster := tenancy.ClusterFrom(ctx)
	key, size := table.Key(cluster, "", object.GetName()), any(object).(interface{ Size() int }).Size()
	if size <= data.Get(key).Size() {
		return nil
	}
	for record := range data.Snapshot().Scan(storage.Range{Prefix: table.Prefix(cluster, "")}) {
		if record.Key != key {
			size += record.Size()
		}
	}
	if size > maxBytesPerKind {
		return field.Forbidden(field.NewPath("metadata", "name"),
			fmt.Sprintf("a workspace's %s may take %d bytes together; delete some", table.Resource().Resource, maxBytesPerKind))
	}
	return nil
}
