package storage

import (
	"context"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/warren-gateway/warren/tenancy"
)

// BindingIn returns what a stored APIBinding has bound, or nil for a nil record.
func BindingIn(record *Record) (*tenancy.Binding, error) {
	object, err := Bindings.Decode(record)
	if object == nil {
		return nil, err
	}
	binding := &tenancy.Binding{
		Name:     object.Name,
		Export:   tenancy.ExportID{Cluster: logicalcluster.Name(object.Status.APIExportClusterName), Name: object.Spec.Reference.Export.Name},
		Deleting: object.DeletionTimestamp != nil,
		Claims:   object.Status.AppliedPermissionClaims,
	}
	for _, bound := range object.Status.BoundResources {
		binding.Resources = append(binding.Resources, tenancy.BoundResource{
			GroupResource: schema.GroupResource{Group: bound.Group, Resource: bound.Resource},
			Identity:      bound.Schema.IdentityHash,
			SchemaUID:     types.UID(bound.Schema.UID),
		})
	}
	return binding, nil
}

// BindingsAt returns a workspace's current bindings, and those of them that it
// had at an earlier revision, as they were then.
func (s *Store) BindingsAt(ctx context.Context, cluster logicalcluster.Name, revision int64) (now, then []*tenancy.Binding, err error) {
	keys := Range{Prefix: Bindings.Prefix(cluster, "")}
	s.mu.RLock()
	now = s.bindings(cluster)
	changed := len(now) > 0 && revision < s.revision && slices.ContainsFunc(s.scan(keys), func(record *Record) bool { return record.Revision > revision })
	s.mu.RUnlock()
	if !changed {
		return now, now, nil
	}
	page, err := s.ScanAt(ctx, keys, revision, 0)
	for _, record := range page.Records {
		if binding, _ := BindingIn(record); binding != nil { // an unreadable one grants nothing
			then = append(then, binding)
		}
	}
	return now, then, err
}
