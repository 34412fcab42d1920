package archive

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/status"
)

// These checks stand between a name and the URL or file name that it goes into,
// whether an archive supplies it or a server that is being exported.

func checkName(what, name string, rule func(string) []string) error {
	if complaints := rule(name); len(complaints) > 0 {
		return fmt.Errorf("%s %s is malformed: %s", what, status.Quote(name), complaints[0])
	}
	return nil
}

func checkOptionalName(what, name string, rule func(string) []string) error {
	if name == "" {
		return nil
	}
	return checkName(what, name, rule)
}

func isWorkspacePath(path string) []string {
	if _, err := tenancy.ParsePath(path); err != nil {
		return []string{err.Error()}
	}
	return nil
}

func (all *index) check() error {
	if len(all.Workspaces) == 0 || all.ID == "" {
		return errors.New("it has no id or no workspaces")
	}
	known := map[string]*workspace{}
	for i, w := range all.Workspaces {
		if w == nil || slices.Contains(w.Lists, nil) {
			return errors.New("it has an empty entry")
		}
		if err := w.check(); err != nil {
			return err
		}
		parentPath, _ := split(w.Path)
		switch parent := known[parentPath]; {
		case known[w.Path] != nil:
			return fmt.Errorf("workspace %q is listed twice", w.Path)
		case i > 0 && (parent == nil || w.Object == nil):
			return fmt.Errorf("workspace %q has no object or does not follow its parent", w.Path)
		// What is written at a mount lands on another server, and at the top a mount could name a Secret outside the tree.
		case isMount(w.Object) && (i == 0 || len(w.Lists) > 0), i > 0 && isMount(parent.Object):
			return fmt.Errorf("workspace %q: a mount cannot be the top of an archive, or hold objects or workspaces", w.Path)
		}
		known[w.Path] = w
	}
	return nil
}

func (w *workspace) check() error {
	if err := cmp.Or(checkName("workspace path", w.Path, isWorkspacePath), checkOptionalName("cluster ID", w.Cluster, validation.IsDNS1123Label)); err != nil {
		return err
	}
	listed := map[string]bool{}
	for _, l := range w.Lists {
		if err := l.check(); err != nil {
			return fmt.Errorf("workspace %q: %w", w.Path, err)
		}
		if listed[l.name()] {
			return fmt.Errorf("workspace %q lists %s twice", w.Path, l.name())
		}
		listed[l.name()] = true
	}
	return nil
}

func (l *list) check() error {
	return cmp.Or(checkOptionalName("group", l.Group, validation.IsDNS1123Subdomain),
		checkName("version", l.Version, validation.IsDNS1123Label), checkName("resource", l.Resource, validation.IsDNS1123Label))
}

func (l *list) checkItem(item *unstructured.Unstructured) error {
	switch {
	case item.GetName() == "" || item.GetKind() == "":
		return errors.New("an object has no name or kind")
	case l.Namespaced && item.GetNamespace() == "":
		return fmt.Errorf("%s has no namespace", status.Quote(item.GetName()))
	}
	// RBAC's names can be anything that is one segment of a path.
	return cmp.Or(checkName("name", item.GetName(), content.IsPathSegmentName), checkOptionalName("namespace", item.GetNamespace(), validation.IsDNS1123Label))
}

// isMount reports whether a Workspace, which may be nil, leads to another server.
func isMount(object *unstructured.Unstructured) bool {
	return object != nil && len(objects(object.Object, "spec", "mount")) > 0
}
