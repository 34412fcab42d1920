package export

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// checkEvolution refuses a schema under which a consumer could not read what it has stored.
func (m *Manager) checkEvolution(ctx context.Context, export, old *apisv1alpha2.APIExport) error {
	id := tenancy.ExportID{Cluster: tenancy.ClusterFrom(ctx), Name: export.Name}
	consumers := sync.OnceValue(func() []*directory.Cluster { return m.Directory.Consumers(id) })
	listed, identity := sets.New[string](), ""
	if old != nil {
		identity = old.Status.IdentityHash
		for _, resource := range old.Spec.Resources {
			listed.Insert(resource.Schema)
		}
	}
	for i, resource := range export.Spec.Resources {
		defined := m.Directory.Cluster(id.Cluster).Schema(resource.Schema)
		if !defined.Defines(resource) || listed.Has(resource.Schema) {
			continue
		}
		for _, consumer := range consumers() {
			source, _ := consumer.Source(defined.Definition.GroupResource)
			// One that bound an earlier export of this name, with another identity, follows this one no more.
			if source.Binding == nil || source.Binding.Export != id || identity != "" && source.Identity != identity {
				continue
			}
			if err := m.checkReadable(consumer, source.Identity, defined.Definition); storage.IsUnavailable(err) {
				return err
			} else if err != nil {
				return apierrors.NewInvalid(apisv1alpha2.Kind("APIExport"), export.Name,
					field.ErrorList{field.Invalid(field.NewPath("spec", "resources").Index(i).Child("schema"), resource.Schema, err.Error())})
			}
		}
	}
	return nil
}

// checkReadable says why a consumer cannot move a bound resource to a schema. A
// version can go once it is not the storage version and no object is left in it.
func (m *Manager) checkReadable(consumer *directory.Cluster, identity string, next *apiset.Definition) error {
	source, _ := consumer.Source(next.GroupResource)
	if source.Binding == nil || source.Identity != identity {
		return nil
	}
	unreadable := func(err error) error {
		return fmt.Errorf("consumers' stored %s would become unreadable: %w", next.GroupResource, err)
	}
	if err := next.Reads(source.Definition); err != nil {
		return unreadable(err)
	}
	// Consumers could then neither see their objects nor remove a finalizer, and so could never leave.
	if len(next.Resources) == 0 && len(source.Definition.Resources) > 0 && !m.Authorizer.ProvidersHold {
		return unreadable(errors.New("no version would be served"))
	}
	dropped := func(version string) bool { return !slices.Contains(next.Versions, version) }
	if !slices.ContainsFunc(source.Definition.Versions, dropped) {
		return nil
	}
	for record := range storage.Prefetched(m.Store.Scan(storage.Range{Prefix: source.Collection().Prefix(consumer.ID, "")})) {
		value, err := record.Value()
		if err != nil {
			return err
		}
		var stored metav1.TypeMeta
		if json.Unmarshal(value, &stored) != nil || stored.APIVersion == "" {
			continue // it is damaged, and no schema reads it
		}
		if version := schema.FromAPIVersionAndKind(stored.APIVersion, stored.Kind).Version; dropped(version) {
			return unreadable(fmt.Errorf("the stored version %s would be dropped; write every object again first", version))
		}
	}
	return nil
}
