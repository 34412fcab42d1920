package export

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/warning"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/drift"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// checkEvolution refuses a schema under which a consumer could not read what it has stored, and warns of one that would change that.
func (m *Manager) checkEvolution(ctx context.Context, export, old *apisv1alpha2.APIExport) error {
	id := tenancy.ExportID{Cluster: tenancy.ClusterFrom(ctx), Name: export.Name}
	old = cmp.Or(old, &apisv1alpha2.APIExport{})
	provider, consumers := m.Directory.Cluster(id.Cluster), m.Directory.Consumers(id)
	canary, oldCanary := directory.CanaryOf(export), directory.CanaryOf(old)
	before := map[schema.GroupResource]apisv1alpha2.ResourceSchema{}
	for _, resource := range old.Spec.Resources {
		before[directory.NameOf(resource)] = resource
	}
	var changes drifts
	for i, resource := range export.Spec.Resources {
		was := before[directory.NameOf(resource)]
		sameSort := isCatalogue(resource) == isCatalogue(was)
		if isAction(resource) || sameSort && was.Schema == resource.Schema && oldCanary.Tried(was) == canary.Tried(resource) && oldCanary.Consumers.Equal(canary.Consumers) {
			continue
		}
		if previous := provider.Schema(was.Schema); previous != nil { // so that a provider is told before it has consumers
			changes.add(previous.Definition, provider.Schema(resource.Schema))
			if oldCanary.Tried(was) != canary.Tried(resource) {
				changes.add(previous.Definition, provider.Schema(canary.Tried(resource)))
			}
		}
		for _, consumer := range consumers {
			source, _ := consumer.Source(directory.NameOf(resource))
			defined := provider.Schema(canary.SchemaFor(consumer.ID, resource))
			// One that bound an earlier export of this name, with another identity, follows this one no more.
			if source.Binding == nil || source.Binding.Export != id || source.Catalogue || old.Status.IdentityHash != "" && source.Identity != old.Status.IdentityHash ||
				!defined.Defines(resource) || sameSort && defined.Name == oldCanary.SchemaFor(consumer.ID, was) {
				continue
			}
			var err error
			if isCatalogue(resource) {
				err = m.checkEmpty(consumer.ID, source.Definition.GroupResource, source.Identity)
			} else if err = m.checkReadable(consumer, source.Identity, defined.Definition); err == nil {
				changes.add(source.Definition, defined)
			}
			if storage.IsUnavailable(err) {
				return err
			} else if err != nil {
				return apierrors.NewInvalid(apisv1alpha2.Kind("APIExport"), export.Name,
					field.ErrorList{field.Invalid(field.NewPath("spec", "resources").Index(i).Child("schema"), defined.Name, err.Error())})
			}
		}
	}
	return changes.warn(ctx)
}

// warnOfNamedSchema is for a new schema that an export names already, and that so reaches its consumers at once.
func (m *Manager) warnOfNamedSchema(ctx context.Context, object *kcpapi.APIResourceSchema) error {
	provider := m.Directory.Cluster(tenancy.ClusterFrom(ctx))
	next, err := kcpapi.CRDSpec(object)
	if err != nil || provider == nil {
		return err
	}
	compared := sets.New[string]()
	for _, export := range provider.Exports() {
		for _, resource := range export.Object.Spec.Resources {
			if resource.Storage.Virtual != nil || resource.Schema != object.Name && export.Canary.Tried(resource) != object.Name {
				continue
			}
			for _, consumer := range m.Directory.Consumers(export.ID) {
				source, _ := consumer.Source(directory.NameOf(resource))
				if m.Directory.ExportOf(source) != export || export.Canary.SchemaFor(consumer.ID, resource) != object.Name || compared.Has(source.Definition.Hash) {
					continue
				}
				compared.Insert(source.Definition.Hash)
				old, err := source.Definition.CRD()
				if err != nil {
					return err
				}
				warnOfDrift(ctx, object.Name, &old.Spec, next)
			}
		}
	}
	return nil
}

// drifts are the changes from one schema to another that a write makes, each once.
type drifts []drifting

type drifting struct {
	from *apiset.Definition
	to   *directory.Schema
}

// add passes over a schema that is missing.
func (d *drifts) add(from *apiset.Definition, to *directory.Schema) {
	if next := (drifting{from, to}); to != nil && from.Hash != to.Definition.Hash && !slices.Contains(*d, next) {
		*d = append(*d, next)
	}
}

func (d drifts) warn(ctx context.Context) error {
	for _, change := range d {
		old, err := change.from.CRD()
		next, nextErr := change.to.Definition.CRD()
		if err := cmp.Or(err, nextErr); err != nil {
			return err
		}
		warnOfDrift(ctx, change.to.Name, &old.Spec, &next.Spec)
	}
	return nil
}

func warnOfDrift(ctx context.Context, name string, old, next *apiextensionsv1.CustomResourceDefinitionSpec) {
	for i, change := range drift.Between(old, next) {
		if i == drift.Most {
			change = "more fields would change than are listed"
		}
		warning.AddWarning(ctx, "", name+": "+change)
	}
}

// checkReadable says why a consumer cannot move a bound resource to a schema. A
// version can go once it is not the storage version and no object is left in it.
func (m *Manager) checkReadable(consumer *directory.Cluster, identity string, next *apiset.Definition) error {
	source, _ := consumer.Source(next.GroupResource)
	if source.Binding == nil || source.Catalogue || source.Identity != identity {
		return nil
	}
	unreadable := func(err error) error {
		return fmt.Errorf("consumers' stored %s would become unreadable: %w", next.GroupResource, err)
	}
	if err := next.Reads(source.Definition); err != nil && slices.Contains(next.Versions, source.Definition.StorageVersion) {
		return unreadable(err)
	} else if err != nil {
		return unreadable(fmt.Errorf("%w; first give workspace %s a schema that has both versions and stores the other, and migrate", err, m.Directory.Path(consumer.ID)))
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
		if version, err := storedVersion(record); err != nil {
			return err
		} else if version != "" && dropped(version) {
			return unreadable(fmt.Errorf("the stored version %s would be dropped, and %s is still in it; to have every object written again, "+
				"annotate the export with %s=true", version, m.describe(record.Key), MigrateAnnotation))
		}
	}
	return nil
}

// storedVersion is empty for a custom object that is damaged, which no schema reads.
func storedVersion(record *storage.Record) (string, error) {
	value, err := record.Value()
	var stored metav1.TypeMeta
	if err != nil || json.Unmarshal(value, &stored) != nil {
		return "", err
	}
	return stored.GroupVersionKind().Version, nil
}

// describe names an object to its provider.
func (m *Manager) describe(key string) string {
	place := storage.PlaceOf(key)
	return fmt.Sprintf("%s in workspace %s", path.Join(place.Namespace, place.Name), m.Directory.Path(place.Cluster))
}
