// Package directory indexes what routing needs: which workspace a path leads
// to, which APIs it serves, and who binds what.
//
// Its index is part of each of the store's snapshots, so it is never behind a write
// that has returned, and is read without a lock. Everything that it hands out is immutable.
//
// It is not for use outside warren.
package directory

import (
	"path"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Directory reads the index of one server.
type Directory struct {
	source storage.Source
	server *server
}

// server is what a Directory learns after it is made: the built-in kinds need a Directory, and the store an index.
type server struct {
	builtin *apiset.Set
	// apis returns builtin, for all the workspaces that serve nothing else.
	apis func() *apiset.Set
	// version is not part of the index, so that none is used again after a reload.
	version int
}

// New returns a Directory that can be read once it has been given [Directory.Follow] and [Directory.Serve].
func New() *Directory {
	d := &Directory{server: &server{}}
	d.server.apis = d.Builtin
	return d
}

// Index returns the empty index, for [storage.Options].
func (d *Directory) Index() storage.Index { return newIndex(d.server) }

// Follow names the store that was opened with [Directory.Index].
func (d *Directory) Follow(data *storage.Store) { d.source = data }

// Serve sets what every workspace serves.
func (d *Directory) Serve(builtin *apiset.Set) { d.server.builtin = builtin }

// At returns the Directory as a source's snapshots have it.
func (d *Directory) At(source storage.Source) *Directory { return &Directory{source, d.server} }

// Snapshot returns the one that the Directory reads now.
func (d *Directory) Snapshot() *storage.Snapshot { return d.source.Snapshot() }

func (d *Directory) index() *index { return d.Snapshot().Index().(*index) }

// Version changes whenever a workspace, what it serves or its RBAC does.
func (d *Directory) Version() int { return d.index().version }

// Builtin returns what every workspace serves.
func (d *Directory) Builtin() *apiset.Set { return d.server.builtin }

// Cluster returns a workspace, or nil.
func (d *Directory) Cluster(id logicalcluster.Name) *Cluster { return d.index().cluster(id) }

// Len counts the workspaces.
func (d *Directory) Len() int { return d.index().clusters.Len() }

// IDs returns those of all workspaces, in order.
func (d *Directory) IDs() []logicalcluster.Name { return d.index().clusters.Keys() }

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
	if lineage := d.Lineage(id); len(lineage) > 0 {
		tenancy.Annotate(object, tenancy.PathAnnotation, lineage.Path().String())
	}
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
	return klog.Background().WithValues("workspace", d.Path(id).String(), "cluster", id.String())
}
