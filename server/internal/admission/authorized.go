package admission

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/status"
)

// keepAuthorized notes the object's authorized fields, and its name if the request
// gave one. The function that it returns refuses the write if they have changed since.
func (w write) keepAuthorized(ctx context.Context) (checkKept func() error) {
	object, ok := w.GetObject().(metav1.Object)
	if !ok || w.at.Options.AdmissionTrustRules {
		return func() error { return nil }
	}
	name, before := object.GetName(), w.at.Catalog.Authorized(ctx, w.GetObject().DeepCopyObject())
	refuse := func(field string) error {
		return status.Forbidden("a mutating policy or webhook changed %s, which only the client may set, because the request is authorized by it", field)
	}
	return func() error {
		if name != "" && object.GetName() != name {
			return refuse("metadata.name")
		}
		after := w.at.Catalog.Authorized(ctx, w.GetObject())
		for _, field := range slices.Sorted(maps.Keys(before)) {
			if !equality.Semantic.DeepEqual(before[field], after[field]) {
				return refuse(field)
			}
		}
		return nil
	}
}
