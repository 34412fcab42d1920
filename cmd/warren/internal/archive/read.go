package archive

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	yamltree "go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

const (
	// DefaultMaxBytes bounds an archive as it is unpacked, since all of it is held in memory.
	DefaultMaxBytes = 1 << 30
	// maxDepth is what the parsers allow in a text, and aliases could exceed.
	maxDepth = 10_000
)

var errTooLarge = errors.New("the archive unpacks to more than --max-bytes allows")

// load reads and checks a whole archive, or the directory that one was unpacked into.
func load(file string, maxBytes int64) (*index, error) {
	info, err := os.Stat(file)
	if err != nil {
		return nil, err
	}
	from := &reader{left: maxBytes}
	if info.IsDir() {
		dir, err := os.OpenRoot(file) // which follows no link to the importer's other files
		if err != nil {
			return nil, err
		}
		defer dir.Close()
		from.files = dir.FS()
	} else {
		entries, err := zip.OpenReader(file)
		if err != nil {
			return nil, fmt.Errorf("%q is damaged, or is not an archive: %w", file, err)
		}
		defer entries.Close()
		from.files = entries
	}
	all, err := from.index()
	if err != nil {
		return nil, fmt.Errorf("cannot use the archive %q: %w", file, err)
	}
	return all, nil
}

// reader reads the files of one archive, until no bytes are left to it.
type reader struct {
	files fs.FS
	left  int64
}

func (r *reader) index() (*index, error) {
	all := &index{}
	err := readYAML(r, indexFile, all)
	if err == nil && all.Format != format {
		err = fmt.Errorf("it has format %d, and this warren reads format %d", all.Format, format)
	}
	if err == nil {
		err = all.check()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", indexFile, err)
	}
	for _, w := range all.Workspaces {
		for _, l := range w.Lists {
			if err := r.fill(l, w.file(l)); err != nil {
				return nil, fmt.Errorf("%s: %w", w.file(l), err)
			}
		}
	}
	return all, nil
}

func (r *reader) fill(l *list, file string) error {
	var content unstructured.UnstructuredList
	if err := readYAML(r, file, &content); err != nil {
		return err
	}
	if l.items = content.Items; len(l.items) != l.Count {
		return fmt.Errorf("it has %d objects, and %s says %d", len(l.items), indexFile, l.Count)
	}
	for _, item := range l.items {
		if err := l.checkItem(&item); err != nil {
			return err
		}
	}
	return nil
}

func readYAML[T any](r *reader, name string, into *T) error {
	content, err := r.read(name)
	if err != nil {
		return err
	}
	size := int64(len(content))
	if bytes.ContainsRune(content, '&') && bytes.ContainsRune(content, '*') { // an alias needs both
		var tree yamltree.Node
		if err := yamltree.Unmarshal(content, &tree); err != nil {
			return err
		}
		expanded, err := measure(&tree, r.left, map[*yamltree.Node]extent{})
		if err != nil {
			return err
		}
		size = max(size, expanded.bytes)
	}
	r.left -= size
	return yaml.Unmarshal(content, into)
}

func (r *reader) read(name string) ([]byte, error) {
	info, err := fs.Stat(r.files, name)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular(): // opening a pipe would never return
		return nil, errors.New("it is not a regular file")
	case info.Size() < 0 || info.Size() > r.left:
		return nil, errTooLarge
	}
	file, err := r.files.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// The byte after the end is where a zip file's checksum and stated size are verified.
	return io.ReadAll(io.LimitReader(file, info.Size()+1))
}

// extent is the size of a YAML node with its aliases written out.
type extent struct {
	bytes int64
	depth int
}

// measure finds what the parser's own limit on aliases, which counts nodes and not their bytes, lets through.
func measure(node *yamltree.Node, maxBytes int64, anchors map[*yamltree.Node]extent) (extent, error) {
	if node.Kind == yamltree.AliasNode {
		named, complete := anchors[node.Alias]
		if !complete {
			return extent{}, fmt.Errorf("line %d: an alias is part of what it names", node.Line)
		}
		return named, nil
	}
	whole := extent{bytes: int64(len(node.Value)) + 1}
	for _, child := range node.Content {
		part, err := measure(child, maxBytes, anchors)
		if err != nil {
			return extent{}, err
		}
		if part.bytes > maxBytes-whole.bytes {
			return extent{}, fmt.Errorf("line %d: with its aliases, %w", child.Line, errTooLarge)
		}
		if part.depth > maxDepth {
			return extent{}, fmt.Errorf("line %d: its aliases nest more than %d levels deep", child.Line, maxDepth)
		}
		whole = extent{bytes: whole.bytes + part.bytes, depth: max(whole.depth, part.depth+1)}
	}
	if node.Anchor != "" {
		anchors[node] = whole
	}
	return whole, nil
}
