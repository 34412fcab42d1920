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
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/warren-gateway/warren/tenancy"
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

// load reads and checks a whole archive, or the directory that one was unpacked into.
func load(file string) (*index, error) {
	info, err := os.Stat(file)
	if err != nil {
		return nil, err
	}
	files := os.DirFS(file)
	if !info.IsDir() {
		entries, err := zip.OpenReader(file)
		if err != nil {
			return nil, fmt.Errorf("%q is damaged, or is not an archive: %w", file, err)
		}
		defer entries.Close()
		files = entries
	}
	all, err := read(files)
	if err != nil {
		return nil, fmt.Errorf("cannot use the archive %q: %w", file, err)
	}
	return all, nil
}

func read(files fs.FS) (*index, error) {
	all := &index{}
	switch err := readYAML(files, indexFile, all); {
	case err != nil:
		return nil, err
	case all.Format != format:
		return nil, fmt.Errorf("it has format %d, and this warren reads format %d", all.Format, format)
	case len(all.Workspaces) == 0 || all.ID == "":
		return nil, errors.New(indexFile + " has no id or no workspaces")
	}
	known := map[string]bool{}
	for i, w := range all.Workspaces {
		if w == nil || slices.Contains(w.Lists, nil) {
			return nil, errors.New(indexFile + " has an empty entry")
		}
		parsed, err := tenancy.ParsePath(w.Path)
		if parent, _ := parsed.Split(); err != nil || i > 0 && (!known[parent.String()] || w.Object == nil) {
			return nil, fmt.Errorf("%s: workspace %q is malformed or does not follow its parent", indexFile, w.Path)
		}
		known[w.Path] = true
		for _, l := range w.Lists {
			var content unstructured.UnstructuredList
			if err := readYAML(files, w.file(l), &content); err != nil {
				return nil, err
			}
			if l.items = content.Items; len(l.items) != l.Count {
				return nil, fmt.Errorf("%s has %d objects, and %s says %d", w.file(l), len(l.items), indexFile, l.Count)
			}
			for _, item := range l.items {
				if item.GetName() == "" || item.GetKind() == "" {
					return nil, fmt.Errorf("%s has an object without a name or kind", w.file(l))
				}
				if l.Namespaced && item.GetNamespace() == "" {
					return nil, fmt.Errorf("%s: %q has no namespace", w.file(l), item.GetName())
				}
			}
		}
	}
	return all, nil
}

func readYAML[T any](files fs.FS, name string, into *T) error {
	content, err := fs.ReadFile(files, name)
	if err == nil {
		err = yaml.Unmarshal(content, into)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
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
