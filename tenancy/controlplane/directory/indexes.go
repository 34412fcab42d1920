package directory

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
)

// IdentitySinceAnnotation holds the moment at which an export got its identity. Only the server writes it.
const IdentitySinceAnnotation = "apis.warren.dev/identity-since"

// identified is an exported resource as its objects are stored.
type identified struct {
	resource schema.GroupResource
	identity string
}

// consent is an export's claim on such a resource, accepted where it is bound.
type consent struct {
	claimer tenancy.ExportID
	identified
}

// offer is one export's schema of an identified resource.
type offer struct {
	since      time.Time
	export     *Export
	definition *apiset.Definition
}

func (o offer) compare(other offer) int {
	return cmp.Or(o.since.Compare(other.since), cmp.Compare(o.export.ID.Cluster, other.export.ID.Cluster), cmp.Compare(o.export.ID.Name, other.export.ID.Name))
}

// counts is a multiset, which keeps nothing for a key that it no longer holds.
type counts[K comparable] map[K]int

func (c counts[K]) add(key K, step int) {
	if c[key] += step; c[key] == 0 {
		delete(c, key)
	}
}

// users counts, for each key, the uses in each workspace.
type users[K comparable] map[K]counts[logicalcluster.Name]

func (u users[K]) add(key K, cluster logicalcluster.Name, step int) {
	if u[key] == nil {
		u[key] = counts[logicalcluster.Name]{}
	}
	if u[key].add(cluster, step); len(u[key]) == 0 {
		delete(u, key)
	}
}

// Exported finds the schema that an identity gives a resource, and its export. Of
// exports that share an identity it is the one that had it first, so a later one changes nothing.
func (d *Directory) Exported(resource schema.GroupResource, identity string) (*apiset.Definition, *Export) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if offers := d.offers[identified{resource, identity}]; len(offers) > 0 {
		return offers[0].definition, offers[0].export
	}
	return nil, nil
}

// Consented reports whether any workspace that binds a resource has accepted an export's claim on it.
func (d *Directory) Consented(claimer tenancy.ExportID, resource schema.GroupResource, identity string) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.consents[consent{claimer, identified{resource, identity}}] > 0
}

// Schema returns the copy of a schema, or nil, and any one workspace that binds it, or nothing.
func (d *Directory) Schema(uid types.UID) (copied *Schema, user logicalcluster.Name) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for user = range d.schemaUsers[uid] {
		break
	}
	return d.schemas[uid], user
}

// Consumers returns the workspaces that have a binding to an export.
func (d *Directory) Consumers(id tenancy.ExportID) []*Cluster {
	d.mu.RLock()
	defer d.mu.RUnlock()
	consumers := make([]*Cluster, 0, len(d.consumers[id]))
	for consumer := range d.consumers[id] {
		consumers = append(consumers, d.clusters[consumer])
	}
	return consumers
}

// replace swaps a workspace's entry, either of which may be nil, in every index.
// It passes over the bindings and exports that both have.
func (d *Directory) replace(old, next *Cluster) {
	var before, after Cluster
	if old != nil {
		before = *old
		delete(d.clusters, old.ID)
		if d.paths[old.Path] == old.ID {
			delete(d.paths, old.Path)
		}
	}
	if next != nil {
		after = *next
		d.clusters[next.ID], d.paths[next.Path] = next, next.ID
	}
	if !slices.Equal(before.Bindings, after.Bindings) {
		d.countBindings(&before, -1)
		d.countBindings(&after, +1)
	}
	for export := range maps.Values(before.exports) {
		if after.exports[export.ID.Name] != export {
			d.listOffers(export, false)
		}
	}
	for export := range maps.Values(after.exports) {
		if before.exports[export.ID.Name] != export {
			d.listOffers(export, true)
		}
	}
}

func (d *Directory) countBindings(cluster *Cluster, step int) {
	bound := map[identified]bool{}
	for _, binding := range cluster.Bindings {
		d.consumers.add(binding.Export, cluster.ID, step)
		for _, resource := range binding.Resources {
			d.schemaUsers.add(resource.SchemaUID, cluster.ID, step)
			bound[identified{resource.GroupResource, resource.Identity}] = true
		}
	}
	for _, binding := range cluster.Bindings {
		for _, claim := range binding.Claims {
			if on := (identified{schema.GroupResource{Group: claim.Group, Resource: claim.Resource}, claim.IdentityHash}); bound[on] {
				d.consents.add(consent{binding.Export, on}, step)
			}
		}
	}
}

// listOffers adds an export's resources to the index, or removes them.
func (d *Directory) listOffers(export *Export, listed bool) {
	if export.Identity == "" {
		return
	}
	since, err := time.Parse(time.RFC3339Nano, export.Object.Annotations[IdentitySinceAnnotation])
	if err != nil { // a release before the annotation stored it
		since = export.Object.CreationTimestamp.Time
	}
	for _, definition := range export.Definitions {
		key, own := identified{definition.GroupResource, export.Identity}, offer{since, export, definition}
		offers := d.offers[key]
		if i, found := slices.BinarySearchFunc(offers, own, offer.compare); listed {
			offers = slices.Insert(offers, i, own)
		} else if found {
			offers = slices.Delete(offers, i, i+1)
		}
		if d.offers[key] = offers; len(offers) == 0 {
			delete(d.offers, key)
		}
	}
}
