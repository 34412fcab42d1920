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
		Name:      object.Name,
		Export:    tenancy.ExportID{Cluster: logicalcluster.Name(object.Status.APIExportClusterName), Name: object.Spec.Reference.Export.Name},
		Deleting:  object.DeletionTimestamp != nil,
		Importing: object.Annotations[tenancy.ImportingAnnotation] == "true",
		InRoles:   object.Annotations[tenancy.RolesAnnotation] == "true",
		Claims:    object.Status.AppliedPermissionClaims,
	}
	for _, bound := range object.Status.BoundResources {
		resource, action := tenancy.SplitAction(schema.GroupResource{Group: bound.Group, Resource: bound.Resource})
		if action != "" {
			binding.Actions = append(binding.Actions, tenancy.BoundAction{Of: resource, Name: action, SchemaUID: types.UID(bound.Schema.UID)})
			continue
		}
		binding.Resources = append(binding.Resources, tenancy.BoundResource{
			GroupResource: resource, Identity: bound.Schema.IdentityHash, SchemaUID: types.UID(bound.Schema.UID),
			Catalogue: len(bound.StorageVersions) == 0, Mixed: len(bound.StorageVersions) > 1,
		})
	}
	return binding, nil
}

// BindingsAt returns those of a snapshot's bindings that a workspace had at an earlier revision, as they were then.
func (s *Store) BindingsAt(ctx context.Context, snapshot *Snapshot, cluster logicalcluster.Name, revision int64) ([]*tenancy.Binding, error) {
	now, keys := snapshot.index.Bindings(cluster), Range{Prefix: Bindings.Prefix(cluster, "")}
	if len(now) == 0 || revision >= snapshot.revision ||
		!slices.ContainsFunc(slices.Collect(snapshot.Scan(keys)), func(record *Record) bool { return record.Revision > revision }) {
		return now, nil
	}
	var then []*tenancy.Binding
	for record, err := range s.List(snapshot, Interest{Collection: Bindings.Collection, Cluster: cluster}, keys, revision).Records(ctx) {
		var binding *tenancy.Binding
		if err == nil {
			binding, err = BindingIn(record)
		}
		if err != nil && !IsUnreadable(err) { // an unreadable one grants nothing
			return nil, err
		}
		if binding != nil {
			then = append(then, binding)
		}
	}
	return then, nil
}
