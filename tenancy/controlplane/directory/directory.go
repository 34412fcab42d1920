// Package directory indexes what routing needs: which workspace a path leads
// to, which APIs it serves, and who binds what.
//
// It observes the store, so it is never behind a write that has returned.
// Everything that it hands out is immutable.
//
// It is not for use outside warren.
package directory

import (
	"path"
	"strings"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Directory is the index of one server.
type Directory struct {
	builtin func() *apiset.Set

	mu          sync.RWMutex
	clusters    map[logicalcluster.Name]*Cluster
	paths       map[logicalcluster.Path]logicalcluster.Name
	schemas     map[types.UID]*Schema
	schemaUsers users[types.UID]
	consumers   users[tenancy.ExportID]
	consents    counts[consent]
	offers      map[identified][]offer // the first to have the identity comes first
}

// New returns an empty Directory, so that the built-in kinds, which
// [Directory.Follow] needs, can be given one.
func New() *Directory {
	return &Directory{
		clusters:    map[logicalcluster.Name]*Cluster{},
		paths:       map[logicalcluster.Path]logicalcluster.Name{},
		schemas:     map[types.UID]*Schema{},
		schemaUsers: users[types.UID]{},
		consumers:   users[tenancy.ExportID]{},
		consents:    counts[consent]{},
		offers:      map[identified][]offer{},
	}
}

// Follow fills the Directory from a store and keeps it current. Every workspace serves builtin.
func (d *Directory) Follow(data *storage.Store, builtin *apiset.Set) {
	d.builtin = func() *apiset.Set { return builtin }
	data.Index(storage.AllKeys, d.index)
	data.UseBindings(func(id logicalcluster.Name) []*tenancy.Binding {
		if cluster := d.Cluster(id); cluster != nil {
			return cluster.Bindings
		}
		return nil
	})
}

// Builtin returns what every workspace serves.
func (d *Directory) Builtin() *apiset.Set { return d.builtin() }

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

// Logger returns one that names the workspace and object at a key.
func (d *Directory) Logger(key string) klog.Logger {
	place := storage.PlaceOf(key)
	if place.Collection == "" {
		return klog.Background().WithValues("key", key)
	}
	return d.LoggerIn(place.Cluster).WithValues("resource", place.Collection.Resource().String(), "object", path.Join(place.Namespace, place.Name))
}

// LoggerIn returns one that names a workspace, by its path while it has one, and by its ID.
func (d *Directory) LoggerIn(id logicalcluster.Name) klog.Logger {
	name := id.Path()
	if cluster := d.Cluster(id); cluster != nil {
		name = cluster.Path
	}
	return klog.Background().WithValues("workspace", name.String(), "cluster", id.String())
}
