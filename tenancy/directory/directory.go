// Package directory indexes what routing needs: which workspace a path leads
// to, which APIs it serves, and who binds what.
//
// It observes the store, so it is never behind a write that has returned.
// Everything that it hands out is immutable.
//
// It is not for use outside warren.
package directory

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apiset"
	"github.com/warren-gateway/warren/tenancy/store"
)

// Directory is the index of one server.
type Directory struct {
	builtin *apiset.Set

	mu         sync.RWMutex
	clusters   map[logicalcluster.Name]*Cluster
	paths      map[logicalcluster.Path]logicalcluster.Name
	identities map[string][]tenancy.ExportID
	schemas    map[types.UID]*Schema
	schemaUses map[types.UID]int
}

// New returns an empty Directory, so that the built-in kinds, which
// [Directory.Follow] needs, can be given one.
func New() *Directory {
	return &Directory{
		clusters:   map[logicalcluster.Name]*Cluster{},
		paths:      map[logicalcluster.Path]logicalcluster.Name{},
		identities: map[string][]tenancy.ExportID{},
		schemas:    map[types.UID]*Schema{},
		schemaUses: map[types.UID]int{},
	}
}

// Follow fills the Directory from a store and keeps it current. Every workspace serves builtin.
func (d *Directory) Follow(data *store.Store, builtin *apiset.Set) {
	d.builtin = builtin
	data.Observe(store.AllKeys, d.apply)
	data.UseBindings(func(id logicalcluster.Name) []*tenancy.Binding {
		if cluster := d.Cluster(id); cluster != nil {
			return cluster.Bindings
		}
		return nil
	})
}

// Builtin returns what every workspace serves.
func (d *Directory) Builtin() *apiset.Set { return d.builtin }

// Cluster returns a workspace, or nil.
func (d *Directory) Cluster(id logicalcluster.Name) *Cluster {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.clusters[id]
}

// Resolve returns the workspace at a path, or nil. The path may start with an ID.
func (d *Directory) Resolve(path logicalcluster.Path) *Cluster {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if id, ok := d.paths[path]; ok {
		return d.clusters[id]
	}
	first, below, nested := strings.Cut(path.String(), ":")
	cluster := d.clusters[logicalcluster.Name(first)]
	if cluster == nil || !nested {
		return cluster
	}
	return d.clusters[d.paths[cluster.Path.Join(below)]]
}

// ResolveFrom is Resolve for a reference in an object, where no path means the object's own workspace.
func (d *Directory) ResolveFrom(here logicalcluster.Name, path string) *Cluster {
	if path == "" {
		return d.Cluster(here)
	}
	return d.Resolve(logicalcluster.NewPath(path))
}

// Export returns an export, or nil.
func (d *Directory) Export(id tenancy.ExportID) *Export {
	return d.Cluster(id.Cluster).Export(id.Name)
}

// Exported finds the schema that some export with an identity gives a resource, and that export.
func (d *Directory) Exported(resource schema.GroupResource, identity string) (*apiset.Definition, *Export) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for _, id := range d.identities[identity] {
		export := d.clusters[id.Cluster].Export(id.Name)
		if definition := export.Definition(resource); definition != nil {
			return definition, export
		}
	}
	return nil, nil
}

// Schema returns the pinned copy of a schema, or nil, and whether any binding uses it.
func (d *Directory) Schema(uid types.UID) (pinned *Schema, used bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.schemas[uid], d.schemaUses[uid] > 0
}

// Consumers returns the workspaces that have a binding to an export. It looks at every workspace.
func (d *Directory) Consumers(id tenancy.ExportID) []*Cluster {
	d.mu.RLock()
	defer d.mu.RUnlock()
	var consumers []*Cluster
	for _, cluster := range d.clusters {
		if cluster.BindingTo(id) != nil {
			consumers = append(consumers, cluster)
		}
	}
	return consumers
}

// AnnotatePath tells clients, on an object, the path of its workspace.
func (d *Directory) AnnotatePath(id logicalcluster.Name, object metav1.Object) {
	if cluster := d.Cluster(id); cluster != nil {
		tenancy.Annotate(object, tenancy.PathAnnotation, cluster.Path.String())
	}
}

// Len counts the workspaces.
func (d *Directory) Len() int {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return len(d.clusters)
}

// replace swaps a workspace's entry, either of which may be nil, in every index.
func (d *Directory) replace(old, next *Cluster) {
	if old != nil {
		delete(d.clusters, old.ID)
		if d.paths[old.Path] == old.ID {
			delete(d.paths, old.Path)
		}
		d.countUses(old, -1)
		for export := range maps.Values(old.exports) {
			rest := slices.DeleteFunc(d.identities[export.Identity], func(id tenancy.ExportID) bool { return id == export.ID })
			if d.identities[export.Identity] = rest; len(rest) == 0 {
				delete(d.identities, export.Identity)
			}
		}
	}
	if next != nil {
		d.clusters[next.ID], d.paths[next.Path] = next, next.ID
		d.countUses(next, +1)
		for export := range maps.Values(next.exports) {
			if export.Identity != "" {
				d.identities[export.Identity] = append(d.identities[export.Identity], export.ID)
			}
		}
	}
}

func (d *Directory) countUses(cluster *Cluster, step int) {
	for _, binding := range cluster.Bindings {
		for _, bound := range binding.Resources {
			if d.schemaUses[bound.SchemaUID] += step; d.schemaUses[bound.SchemaUID] == 0 {
				delete(d.schemaUses, bound.SchemaUID)
			}
		}
	}
}
