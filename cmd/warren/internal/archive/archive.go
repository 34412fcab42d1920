// Package archive copies a tree of workspaces out of a server and into one,
// through the API and with the caller's own rights.
//
// An archive is a zip file. Its index.yaml lists the workspaces, parents first,
// and each has a folder with a YAML list for each resource.
//
// It is not for use outside warren.
package archive

import (
	"archive/zip"
	"path"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

const (
	indexFile = "index.yaml"
	format    = 1
)

type index struct {
	Format int `json:"format"`
	// ID marks the workspace that an import makes, so that a second run knows it for its own.
	ID         string       `json:"id"`
	Workspaces []*workspace `json:"workspaces"`
}

type workspace struct {
	Path    string `json:"path"`
	Cluster string `json:"cluster"`
	// Object is the Workspace in the parent, which root and homes lack.
	Object *unstructured.Unstructured `json:"object,omitempty"`
	Lists  []*list                    `json:"lists,omitempty"`

	// address is the path at which this run reads or writes the workspace. It
	// starts with the one that the caller gave, whatever Path says.
	address string
}

type list struct {
	Group      string `json:"group,omitempty"`
	Version    string `json:"version"`
	Resource   string `json:"resource"`
	Namespaced bool   `json:"namespaced,omitempty"`
	Count      int    `json:"count"`
	// Status says that the objects' status is theirs to keep, and is written on its own.
	Status bool `json:"status,omitempty"`

	items []unstructured.Unstructured
}

func (l *list) resource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: l.Group, Version: l.Version, Resource: l.Resource}
}

func (l *list) name() string { return l.resource().GroupResource().String() }

func (w *workspace) file(l *list) string {
	return path.Join(strings.ReplaceAll(w.Path, ":", "/"), l.name()+".yaml")
}

// split returns a workspace's parent, if it has one, and its name.
func split(path string) (parent, name string) {
	above, name := logicalcluster.NewPath(path).Split()
	return above.String(), name
}

func writeYAML[T any](entries *zip.Writer, name string, value *T) error {
	content, err := yaml.Marshal(value)
	if err != nil {
		return err
	}
	entry, err := entries.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Deflate, Modified: time.Now()})
	if err == nil {
		_, err = entry.Write(content)
	}
	return err
}
