package directory

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/tidwall/btree"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// IdentitySinceAnnotation holds the moment at which an export got its identity. Only the server writes it.
const IdentitySinceAnnotation = "apis.warren.dev/identity-since"

// index is the [storage.Index]. Its trees share their nodes with those of the index before.
type index struct {
	server *server
	// version changes with all but the totals.
	version  int
	clusters *btree.Map[logicalcluster.Name, *Cluster]
	children *btree.Map[string, *Cluster]
	schemas  *btree.Map[types.UID, *Schema]
	// uses counts facts, each of which is a few words. It also has the keys of the bindings that are inherited.
	uses *btree.Map[string, int]
	// offers has the exports of each resource and identity. The first to have the identity comes first.
	offers *btree.Map[string, offer]
	// totals has what each workspace holds, together with everything below it.
	totals   *btree.Map[logicalcluster.Name, treeapi.Amounts]
	quotas   *btree.Map[string, *Quota]
	mentions mentions
}

// offer is one export's schema of a resource.
type offer struct {
	export     *Export
	definition *apiset.Definition
}

const degree = 16

func newIndex(shared *server) *index {
	return &index{
		server: shared, clusters: btree.NewMap[logicalcluster.Name, *Cluster](degree), children: btree.NewMap[string, *Cluster](degree),
		schemas: btree.NewMap[types.UID, *Schema](degree), uses: btree.NewMap[string, int](degree), offers: btree.NewMap[string, offer](degree),
		totals: btree.NewMap[logicalcluster.Name, treeapi.Amounts](degree), quotas: btree.NewMap[string, *Quota](degree), mentions: newMentions(),
	}
}

func (x *index) Fork() storage.Index {
	return &index{
		server: x.server, version: x.version, clusters: x.clusters.Copy(), children: x.children.Copy(), schemas: x.schemas.Copy(), uses: x.uses.Copy(), offers: x.offers.Copy(),
		totals: x.totals.Copy(), quotas: x.quotas.Copy(), mentions: x.mentions.fork(),
	}
}

func (x *index) cluster(id logicalcluster.Name) *Cluster {
	cluster, _ := x.clusters.Get(id)
	return cluster
}

func (x *index) schema(uid types.UID) *Schema {
	copied, _ := x.schemas.Get(uid)
	return copied
}

func (x *index) Bindings(id logicalcluster.Name) []*tenancy.Binding {
	if cluster := x.cluster(id); cluster != nil {
		return cluster.Bindings
	}
	return nil
}

// fact joins words, none of which can hold a NUL. It is a prefix of every fact that starts with them.
func fact(words ...string) string { return strings.Join(words, "\x00") + "\x00" }

func consumes(export tenancy.ExportID) string {
	return fact("binds", export.Cluster.String(), export.Name)
}

func defines(name schema.GroupVersionResource) string {
	return fact("defines", name.Group, name.Version, name.Resource)
}

var provides = fact("provides")

func usesSchema(uid types.UID) string { return fact("uses", string(uid)) }

func consents(claimer tenancy.ExportID, resource schema.GroupResource, identity string) string {
	return fact("consents", claimer.Cluster.String(), claimer.Name, resource.String(), identity)
}

func (x *index) count(key string, step int) {
	if count, _ := x.uses.Get(key); count+step == 0 {
		x.uses.Delete(key)
	} else {
		x.uses.Set(key, count+step)
	}
}

// workspacesThat yields those of which a fact is true.
func (x *index) workspacesThat(prefix string) iter.Seq[logicalcluster.Name] {
	return func(yield func(logicalcluster.Name) bool) {
		x.uses.Ascend(prefix, func(key string, _ int) bool {
			id, found := strings.CutPrefix(key, prefix)
			return found && yield(logicalcluster.Name(id))
		})
	}
}

// Exported finds the schema that an identity gives a resource, and its export. Of
// exports that share an identity it is the one that had it first, so a later one changes nothing.
func (d *Directory) Exported(resource schema.GroupResource, identity string) (*apiset.Definition, *Export) {
	var first offer
	prefix := fact(resource.String(), identity)
	d.index().offers.Ascend(prefix, func(key string, found offer) bool {
		if strings.HasPrefix(key, prefix) && found.export.Identity == identity && found.definition.GroupResource == resource { // a URL can hold a NUL
			first = found
		}
		return false
	})
	return first.definition, first.export
}

// Consented reports whether any workspace that binds a resource has accepted an export's claim on it.
func (d *Directory) Consented(claimer tenancy.ExportID, resource schema.GroupResource, identity string) bool {
	_, found := d.index().uses.Get(consents(claimer, resource, identity))
	return found
}

// Defines reports whether any workspace serves a resource from a CRD of its own.
func (d *Directory) Defines(name schema.GroupVersionResource) bool {
	count, _ := d.index().uses.Get(defines(name))
	return count > 0
}

// Schema returns the copy of a schema, or nil, and any one workspace that binds it, or nothing.
func (d *Directory) Schema(uid types.UID) (copied *Schema, user logicalcluster.Name) {
	x := d.index()
	for user = range x.workspacesThat(usesSchema(uid)) {
		break
	}
	return x.schema(uid), user
}

// Providers yields the workspaces that have an export, in order.
func (d *Directory) Providers() iter.Seq[logicalcluster.Name] {
	return d.index().workspacesThat(provides)
}

// Consumers returns the workspaces that have a binding to an export.
func (d *Directory) Consumers(id tenancy.ExportID) []*Cluster {
	x := d.index()
	var consumers []*Cluster
	for consumer := range x.workspacesThat(consumes(id)) {
		consumers = append(consumers, x.cluster(consumer))
	}
	return consumers
}

// replace swaps a workspace's entry, either of which may be nil, in every tree.
// It passes over the bindings and exports that both have.
func (x *index) replace(old, next *Cluster) {
	var before, after Cluster
	if old != nil {
		if before = *old; next == nil {
			x.clusters.Delete(old.ID)
		}
	}
	if next != nil {
		after = *next
		x.clusters.Set(next.ID, next)
	}
	x.relink(old, next)
	if step := min(len(after.exports), 1) - min(len(before.exports), 1); step != 0 {
		x.count(provides+cmp.Or(before.ID, after.ID).String(), step)
	}
	if !slices.Equal(before.Bindings, after.Bindings) {
		steps := map[string]int{}
		countBindings(steps, &before, -1)
		countBindings(steps, &after, +1)
		for key, step := range steps {
			if step != 0 {
				x.count(key, step)
			}
		}
	}
	if !slices.Equal(before.Sources, after.Sources) {
		x.countCRDs(before.crds, after.crds, -1)
		x.countCRDs(after.crds, before.crds, +1)
	}
	for export := range maps.Values(before.exports) {
		if after.exports[export.ID.Name] != export {
			for key := range offersOf(export) {
				x.offers.Delete(key)
			}
		}
	}
	for export := range maps.Values(after.exports) {
		if before.exports[export.ID.Name] != export {
			for key, definition := range offersOf(export) {
				x.offers.Set(key, offer{export, definition})
			}
		}
	}
}

func (x *index) countCRDs(crds, except map[string]Source, step int) {
	for name, source := range crds {
		if except[name].Definition != source.Definition {
			for _, resource := range source.Definition.Resources {
				x.count(defines(resource.GroupVersionResource), step)
			}
		}
	}
}

func countBindings(steps map[string]int, cluster *Cluster, step int) {
	bound := map[tenancy.BoundResource]bool{}
	for _, binding := range cluster.Bindings {
		steps[consumes(binding.Export)+cluster.ID.String()] += step
		for _, action := range binding.Actions {
			steps[usesSchema(action.SchemaUID)+cluster.ID.String()] += step
		}
		for _, resource := range binding.Resources {
			steps[usesSchema(resource.SchemaUID)+cluster.ID.String()] += step
			bound[tenancy.BoundResource{GroupResource: resource.GroupResource, Identity: resource.Identity}] = true
		}
	}
	for _, binding := range cluster.Bindings {
		for _, claim := range binding.Claims {
			if on := (schema.GroupResource{Group: claim.Group, Resource: claim.Resource}); bound[tenancy.BoundResource{GroupResource: on, Identity: claim.IdentityHash}] {
				steps[consents(binding.Export, on, claim.IdentityHash)] += step
			}
		}
	}
}

// offersOf yields an export's resources, by their keys in the index.
func offersOf(export *Export) iter.Seq2[string, *apiset.Definition] {
	return func(yield func(string, *apiset.Definition) bool) {
		since, err := time.Parse(time.RFC3339Nano, export.Object.Annotations[IdentitySinceAnnotation])
		if err != nil { // a release before the annotation stored it
			since = export.Object.CreationTimestamp.Time
		}
		for _, definition := range export.Definitions {
			key := fact(definition.String(), export.Identity, since.UTC().Format("20060102150405.000000000"), export.ID.Cluster.String(), export.ID.Name)
			if export.Identity == "" || !yield(key, definition) {
				return
			}
		}
	}
}
