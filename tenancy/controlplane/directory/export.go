package directory

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Schema is an APIResourceSchema.
type Schema struct {
	Cluster    logicalcluster.Name
	Name       string
	UID        types.UID
	Definition *apiset.Definition
}

// Schema returns one of the workspace's APIResourceSchemas, or nil. c may be nil.
func (c *Cluster) Schema(name string) *Schema {
	if c == nil {
		return nil
	}
	return c.schemas[name]
}

// Defines reports whether the schema is that of a resource or action in an export. s may be nil.
func (s *Schema) Defines(resource apisv1alpha2.ResourceSchema) bool {
	return s != nil && s.Definition.GroupResource == DefinedAs(resource)
}

// NameOf is that of a resource or action in an export.
func NameOf(resource apisv1alpha2.ResourceSchema) schema.GroupResource {
	return schema.GroupResource{Group: resource.Group, Resource: resource.Name}
}

// DefinedAs is the name in the schema of a resource, or of an action, which has a schema of its own.
func DefinedAs(resource apisv1alpha2.ResourceSchema) schema.GroupResource {
	name, action := tenancy.SplitAction(NameOf(resource))
	name.Resource = cmp.Or(action, name.Resource)
	return name
}

// Export is an APIExport.
type Export struct {
	ID tenancy.ExportID
	// Identity is empty until the export has one.
	Identity string
	// Object has the conditions and the resource version of the last time that anything else changed, which was at Since.
	Object *apisv1alpha2.APIExport
	Since  int64
	Canary Canary
	// Definitions are the schemas of those of its resources that have one. Each reads the objects of all consumers.
	Definitions []*apiset.Definition
	// Incomplete says that a schema is missing which consumers outside the Canary need.
	Incomplete bool

	// usual and tried have an entry for each of Definitions: what consumers get, and what those of the Canary get.
	usual, tried []*apiset.Definition
}

// DefinitionsIn returns the schemas that the export gives one consumer.
func (e *Export) DefinitionsIn(consumer logicalcluster.Name) []*apiset.Definition {
	if e.Canary.Consumers.Has(consumer.String()) {
		return e.tried
	}
	return e.usual
}

// Definition returns the schema of an exported resource, or nil.
func (e *Export) Definition(resource schema.GroupResource) *apiset.Definition {
	for _, definition := range e.Definitions {
		if definition.GroupResource == resource {
			return definition
		}
	}
	return nil
}

// Virtual returns the storage of a catalogue or an action, and nil for anything else. e may be nil.
func (e *Export) Virtual(name schema.GroupResource) *apisv1alpha2.ResourceSchemaStorageVirtual {
	if e != nil {
		for _, resource := range e.Object.Spec.Resources {
			if NameOf(resource) == name {
				return resource.Storage.Virtual
			}
		}
	}
	return nil
}

// The annotations by which an export gives some consumers, named by their IDs, other schemas than the rest.
const (
	CanarySchemasAnnotation   = "apis.warren.dev/canary-schemas"
	CanaryConsumersAnnotation = "apis.warren.dev/canary-consumers"
)

// Canary is what those annotations say.
type Canary struct {
	Consumers sets.Set[string]
	// schemas has their names, by what follows the prefix.
	schemas map[string]string
}

// Listed returns the entries of an annotation, between commas or spaces.
func Listed(object metav1.Object, key string) []string {
	return strings.Fields(strings.ReplaceAll(object.GetAnnotations()[key], ",", " "))
}

// CanaryOf reads those annotations.
func CanaryOf(export *apisv1alpha2.APIExport) (canary Canary) {
	for _, name := range Listed(export, CanarySchemasAnnotation) {
		_, resource, _ := strings.Cut(name, ".")
		set(&canary.schemas, resource, name)
	}
	if canary.schemas != nil {
		canary.Consumers = sets.New(Listed(export, CanaryConsumersAnnotation)...)
	}
	return canary
}

// Tried names the schema of a resource for the Canary's consumers.
func (c Canary) Tried(resource apisv1alpha2.ResourceSchema) string {
	if resource.Storage.Virtual != nil {
		return resource.Schema
	}
	return cmp.Or(c.schemas[apiset.CRDName(NameOf(resource))], resource.Schema)
}

// SchemaFor names the schema of a resource for any consumer.
func (c Canary) SchemaFor(consumer logicalcluster.Name, resource apisv1alpha2.ResourceSchema) string {
	if c.Consumers.Has(consumer.String()) {
		return c.Tried(resource)
	}
	return resource.Schema
}

// UnprovenClaimsAnnotation lists an export's claims on resources whose export its
// writer had no right to bind. Only the server writes it.
const UnprovenClaimsAnnotation = "apis.warren.dev/unproven-claims"

// UnprovenClaims reads [UnprovenClaimsAnnotation].
func UnprovenClaims(export *apisv1alpha2.APIExport) []string {
	return strings.Split(export.Annotations[UnprovenClaimsAnnotation], ",")
}

// Export returns one of the workspace's exports, or nil. c may be nil.
func (c *Cluster) Export(name string) *Export {
	if c == nil {
		return nil
	}
	return c.exports[name]
}

// Exports returns the workspace's exports, by name.
func (c *Cluster) Exports() []*Export {
	return slices.SortedFunc(maps.Values(c.exports), func(a, b *Export) int { return cmp.Compare(a.ID.Name, b.ID.Name) })
}

// StandsIn reports whether a name is that of an export in kcp's root whose binding asks for nothing here, as its kinds
// are built in or not offered. A real export of that name comes first. c may be nil.
func (c *Cluster) StandsIn(export string) bool {
	return c != nil && c.ID == tenancy.Root && c.exports[export] == nil &&
		slices.Contains([]string{"tenancy.kcp.io", "topology.kcp.io", "cache.kcp.io", "shards.core.kcp.io"}, export)
}

func (d *draft) readExport(name string, record *storage.Record) error {
	object, err := storage.Exports.Decode(record)
	if old := d.exports[name]; object != nil && old != nil && sameButForStatus(object, old.Object, object.Spec, old.Object.Spec) && object.Status.IdentityHash == old.Identity {
		return nil
	}
	d.ownExports()
	if delete(d.exports, name); object == nil {
		return err
	}
	object.ManagedFields = nil
	set(&d.exports, name, &Export{
		ID: tenancy.ExportID{Cluster: d.ID, Name: object.Name}, Identity: object.Status.IdentityHash, Object: object, Since: record.Revision, Canary: CanaryOf(object),
	})
	return nil
}

func sameButForStatus[Spec any](object, old metav1.ObjectMetaAccessor, spec, oldSpec Spec) bool {
	now, before := *object.GetObjectMeta().(*metav1.ObjectMeta), *old.GetObjectMeta().(*metav1.ObjectMeta)
	now.ResourceVersion, now.ManagedFields = before.ResourceVersion, before.ManagedFields
	return reflect.DeepEqual(now, before) && reflect.DeepEqual(spec, oldSpec)
}

// OnlyStatus is true of a change to an export or a CachedResource that alters nothing for consumers. Both count
// things in their status, and every consumer's binding would otherwise be reconciled each time. It is for the latest changes.
func (d *Directory) OnlyStatus(change *storage.Change) bool {
	if change.Old == nil || change.New == nil {
		return false
	}
	switch place := storage.PlaceOf(change.New.Key); place.Collection {
	case storage.Exports.Collection:
		export := d.Cluster(place.Cluster).Export(place.Name)
		return export != nil && export.Since < change.Revision
	case storage.CachedResources.Collection:
		cached := d.Cluster(place.Cluster).cachedResource(place.Name)
		return cached != nil && cached.since < change.Revision
	}
	return false
}

func (d *draft) deriveExports() {
	for name, export := range d.exports {
		next := Export{ID: export.ID, Identity: export.Identity, Object: export.Object, Since: export.Since, Canary: export.Canary}
		for _, resource := range export.Object.Spec.Resources {
			usual, tried := d.schemas[resource.Schema], d.schemas[export.Canary.Tried(resource)]
			if !usual.Defines(resource) {
				next.Incomplete = true
				continue
			}
			if _, action := tenancy.SplitAction(NameOf(resource)); action != "" {
				continue
			}
			across := usual.Definition
			if !tried.Defines(resource) || tried.Definition.Names.Kind != across.Names.Kind || tried.Definition.Namespaced != across.Namespaced {
				tried = usual
			} else if tried != usual {
				across = apiset.Widen(usual.Definition, tried.Definition)
			}
			next.usual, next.tried, next.Definitions = append(next.usual, usual.Definition), append(next.tried, tried.Definition), append(next.Definitions, across)
		}
		if !slices.Equal(next.usual, export.usual) || !slices.Equal(next.tried, export.tried) || next.Incomplete != export.Incomplete {
			d.exports[name] = &next
		}
	}
}
