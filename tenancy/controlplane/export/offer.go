package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// What an export's status and warnings tell its provider.

const (
	resourcesValid   conditionsv1alpha1.ConditionType = "ResourcesValid"
	consumersCounted conditionsv1alpha1.ConditionType = "ConsumersCounted"
)

// faults lists why consumers would not get all that an export, which may not be stored yet, lists.
func (m *Manager) faults(cluster logicalcluster.Name, export *apisv1alpha2.APIExport, await controller.Await) (faults []string) {
	await(kcpapi.Schemas.Prefix(cluster, ""))
	provider, canary := m.Directory.Cluster(cluster), directory.CanaryOf(export)
	draft := &directory.Export{ID: tenancy.ExportID{Cluster: cluster, Name: export.Name}, Object: export}
	for _, resource := range export.Spec.Resources {
		for _, name := range slices.Compact([]string{resource.Schema, canary.Tried(resource)}) {
			if defined := provider.Schema(name); !defined.Defines(resource) {
				faults = append(faults, fmt.Sprintf("there is no APIResourceSchema %s that defines %s", name, resource.Name))
			} else if isCatalogue(resource) {
				if err := m.checkCatalogue(draft, defined.Definition, await); err != nil {
					faults = append(faults, err.Error())
				}
			} else if reference := resource.Storage.Virtual; isAction(resource) && reference != nil && !m.hasServer(cluster, reference.Reference, await) {
				faults = append(faults, fmt.Sprintf("there is no cluster-scoped %s %s, which %s names for its server", reference.Reference.Kind, reference.Reference.Name, resource.Name))
			}
		}
	}
	return faults
}

func (m *Manager) hasServer(cluster logicalcluster.Name, reference corev1.TypedLocalObjectReference, await controller.Await) bool {
	await(storage.CRDs.Prefix(cluster, ""))
	await(storage.Bindings.Prefix(cluster, ""))
	key := m.Directory.Cluster(cluster).KeyOf(reference)
	if key == "" {
		return false
	}
	await(key)
	return m.Store.Get(key) != nil
}

func (m *Manager) warnOfExport(ctx context.Context, export, _ *apisv1alpha2.APIExport) []string {
	id := tenancy.ExportID{Cluster: tenancy.ClusterFrom(ctx), Name: export.Name}
	warnings := m.faults(id.Cluster, export, controller.Never)
	strangers := slices.DeleteFunc(directory.Listed(export, directory.CanaryConsumersAnnotation), func(consumer string) bool {
		return m.Directory.Cluster(logicalcluster.Name(consumer)).BindingTo(id) != nil
	})
	if len(strangers) > 0 {
		warnings = append(warnings, "these canary consumers do not bind the export: "+status.List(strangers))
	}
	return slices.Concat(warnings, tenancy.WarnOfFlag(export, MigrateAnnotation))
}

func (m *Manager) reportOffer(cluster logicalcluster.Name, export *apisv1alpha2.APIExport, await controller.Await) {
	var problem error
	if faults := m.faults(cluster, export, await); len(faults) > 0 {
		problem = errors.New(strings.Join(faults[:min(len(faults), 10)], "; "))
	}
	report(export, resourcesValid, apisv1alpha2.APIResourceSchemaInvalidReason, problem)

	id, canary := tenancy.ExportID{Cluster: cluster, Name: export.Name}, directory.CanaryOf(export)
	consumers, provider := m.Directory.Consumers(id), m.Directory.Cluster(cluster)
	var trying, behind int
	var example string
	for _, consumer := range consumers {
		if canary.Consumers.Has(consumer.ID.String()) {
			trying++
		}
		if len(lacking(consumer, provider, export, canary)) > 0 {
			behind, example = behind+1, cmp.Or(example, ", such as "+m.Directory.Path(consumer.ID).String())
		}
	}
	inform(export, consumersCounted, true, "Counted", fmt.Sprintf("consumers: %d; in the canary: %d; not on their schemas yet: %d%s", len(consumers), trying, behind, example))
}

// lacking returns the resources for which a consumer lacks a schema that exists, and that an export gives it.
func lacking(consumer, provider *directory.Cluster, export *apisv1alpha2.APIExport, canary directory.Canary) (resources []schema.GroupResource) {
	bound := sets.New[types.UID]()
	for _, binding := range consumer.Bindings {
		for _, resource := range binding.Resources {
			bound.Insert(resource.SchemaUID)
		}
	}
	for _, resource := range export.Spec.Resources {
		if defined := provider.Schema(canary.SchemaFor(consumer.ID, resource)); resource.Storage.Virtual == nil && defined != nil && !bound.Has(defined.UID) {
			resources = append(resources, directory.NameOf(resource))
		}
	}
	return resources
}

// exportOfChange returns the key of the export that a changed binding is to, and nothing for other changes.
func exportOfChange(change *storage.Change) string {
	if place := storage.PlaceOf(change.Record().Key); place.Collection == storage.Bindings.Collection {
		for _, binding := range slices.Concat(change.After, change.Before) {
			if binding.Name == place.Name && binding.Export.Cluster != "" {
				return storage.Exports.Key(binding.Export.Cluster, "", binding.Export.Name)
			}
		}
	}
	return ""
}

func validateCanary(export *apisv1alpha2.APIExport) (errs field.ErrorList) {
	at, canary := field.NewPath("metadata", "annotations"), directory.CanaryOf(export)
	tried := sets.New[string]()
	for _, resource := range export.Spec.Resources {
		if resource.Storage.Virtual == nil {
			tried.Insert(canary.Tried(resource))
		}
	}
	for _, name := range directory.Listed(export, directory.CanarySchemasAnnotation) {
		if !tried.Has(name) || len(validation.IsDNS1123Subdomain(name)) > 0 {
			errs = append(errs, field.Invalid(at.Key(directory.CanarySchemasAnnotation), name, "must be the only one here that names a schema of one of the export's resources with storage crd"))
		}
	}
	for _, consumer := range directory.Listed(export, directory.CanaryConsumersAnnotation) {
		if len(validation.IsDNS1123Label(consumer)) > 0 {
			errs = append(errs, field.Invalid(at.Key(directory.CanaryConsumersAnnotation), consumer,
				"must be a workspace's ID, which a move does not change; a table of the virtual workspace at /clusters/* shows it with -o wide"))
		}
	}
	return errs
}
