package archive

import (
	"archive/zip"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/pager"

	"github.com/warren-gateway/warren/config/rootdir"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
)

// skipped resources expire, are equivalent to others, are the server's, or are what the index describes.
func skipped(resource schema.GroupResource) bool {
	return resource.Group == "apis.kcp.dev" || resource.Group == "events.k8s.io" || resource.Group == treeapi.GroupVersion.Group && resource != treeapi.Quotas.Resource() ||
		slices.Contains([]schema.GroupResource{{Resource: "events"}, {Group: logicalClusters.Group, Resource: "shards"}, workspaces.GroupResource(), logicalClusters.GroupResource()}, resource)
}

// Export writes the workspace at a path, and all below it, to a file. Each list
// is consistent in itself; the tree is not frozen meanwhile.
func (s *Server) Export(ctx context.Context, path, file string) error {
	if _, err := tenancy.ParsePath(path); err != nil {
		return fmt.Errorf("workspace path %q is malformed: %w", path, err)
	}
	top, err := s.describe(ctx, path)
	if err != nil {
		return err
	}
	all := &index{Format: format, ID: rand.Text(), Workspaces: []*workspace{top}}
	err = rootdir.Replace(file, func(out io.Writer) error {
		entries := zip.NewWriter(out)
		for i := 0; i < len(all.Workspaces); i++ {
			w := all.Workspaces[i]
			s.progress("Exporting %s (%d of %d so far)\n", w.Path, i+1, len(all.Workspaces))
			if w.Cluster == "" {
				continue // a mount, whose content lies elsewhere
			}
			children, err := s.exportWorkspace(ctx, w, entries)
			if err != nil {
				return fmt.Errorf("exporting %s: %w", w.Path, err)
			}
			all.Workspaces = append(all.Workspaces, children...)
		}
		if err := writeYAML(entries, indexFile, all); err != nil {
			return err
		}
		return entries.Close()
	})
	if err == nil {
		s.progress("Wrote %q. It holds the workspaces' Secrets, so keep it safe.\n", file)
	}
	return err
}

// describe finds the top of the tree, whose owner may have no rights in its parent.
func (s *Server) describe(ctx context.Context, path string) (*workspace, error) {
	client, err := s.at(path)
	if err != nil {
		return nil, err
	}
	self, err := client.Resource(logicalClusters).Get(ctx, "cluster", metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	// At a mount, this answer is its tenant's, who could name any other workspace in it.
	top := &workspace{Path: self.GetAnnotations()[tenancy.PathAnnotation], Cluster: logicalcluster.From(self).String(), address: path}
	mounted := fmt.Errorf("%s is a mount, whose content lies elsewhere, or your kubeconfig is not for warren", path)
	if top.Cluster == "" || top.check() != nil || !canBe(path, top.Path) {
		return nil, mounted
	}
	parent, name := split(path)
	if parent == "" { // root or an ID, which no mount has
		if parent, name = split(top.Path); parent == "" {
			return top, nil
		}
	}
	if client, err = s.at(parent); err != nil {
		return nil, err
	}
	switch top.Object, err = client.Resource(workspaces).Get(ctx, name, metav1.GetOptions{}); {
	case apierrors.IsForbidden(err):
		return top, nil
	case isMount(top.Object):
		return nil, mounted
	}
	return top, err
}

// canBe reports whether an address, which may start with an ID, can lead to the workspace at a path.
func canBe(address, path string) bool {
	first, _, _ := strings.Cut(address, ":")
	if first == tenancy.Root.String() || first == "user" {
		return address == path
	}
	return strings.HasSuffix(path, address[len(first):])
}

func (s *Server) exportWorkspace(ctx context.Context, w *workspace, entries *zip.Writer) (children []*workspace, err error) {
	client, err := s.at(w.address)
	if err != nil {
		return nil, err
	}
	lists, err := s.chooseLists(ctx, w.address, client)
	if err != nil {
		return nil, err
	}
	namespaces, err := listAll(ctx, client, corev1.SchemeGroupVersion.WithResource("namespaces"))
	if err != nil {
		return nil, err
	}
	lasting := map[string]bool{metav1.NamespaceNone: true}
	for _, namespace := range namespaces {
		lasting[namespace.GetName()] = true
	}
	for _, l := range lists {
		content := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "v1", "kind": "List"}}
		if content.Items, err = listAll(ctx, client, l.resource()); err != nil {
			return nil, err
		}
		content.Items = slices.DeleteFunc(content.Items, func(item unstructured.Unstructured) bool { return !lasting[item.GetNamespace()] })
		if l.Count = len(content.Items); l.Count > 0 {
			if err := writeYAML(entries, w.file(l), content); err != nil {
				return nil, err
			}
			w.Lists = append(w.Lists, l)
		}
	}
	below, err := listAll(ctx, client, workspaces)
	for _, child := range below {
		name := child.GetName()
		next := &workspace{Path: w.Path + ":" + name, Cluster: text(child.Object, "spec", "cluster"), Object: &child, address: w.address + ":" + name}
		if err := cmp.Or(checkName("workspace name", name, validation.IsDNS1123Label), next.check()); err != nil {
			return nil, err
		}
		children = append(children, next)
	}
	return children, err
}

// chooseLists picks one version of each resource: where it is served, the one
// that objects are stored in, since another could lack some of their fields.
func (s *Server) chooseLists(ctx context.Context, path string, client dynamic.Interface) ([]*list, error) {
	stored, err := storageVersions(ctx, client)
	if err != nil {
		return nil, err
	}
	apis, err := discovery.NewDiscoveryClientForConfigAndClient(s.configAt(path), s.http)
	if err != nil {
		return nil, err
	}
	groups, served, _, err := apis.GroupsAndMaybeResources()
	if err != nil {
		return nil, err
	}
	var lists []*list
	for _, group := range groups.Groups {
		for _, version := range group.Versions { // the preferred one comes first
			described := served[schema.GroupVersion{Group: group.Name, Version: version.Version}]
			if described == nil {
				return nil, fmt.Errorf("discovery does not list the resources of %q", version.GroupVersion)
			}
			resources := described.APIResources
			for _, resource := range resources {
				name := schema.GroupResource{Group: group.Name, Resource: resource.Name}
				if skipped(name) || !slices.Contains(resource.Verbs, "list") || !slices.Contains(resource.Verbs, "create") { // a catalogue is its provider's
					continue
				}
				_, custom := stored[name]
				next := &list{Group: group.Name, Version: version.Version, Resource: resource.Name, Namespaced: resource.Namespaced}
				if err := next.check(); err != nil {
					return nil, fmt.Errorf("in discovery, %w", err)
				}
				next.Status = (custom || name.String() == "services") &&
					slices.ContainsFunc(resources, func(sub metav1.APIResource) bool { return sub.Name == resource.Name+"/status" })
				if i := slices.IndexFunc(lists, func(l *list) bool { return l.name() == next.name() }); i < 0 {
					lists = append(lists, next)
				} else if stored[name] == next.Version {
					lists[i] = next
				}
			}
		}
	}
	return lists, nil
}

// storageVersions has an entry for each custom and bound resource.
func storageVersions(ctx context.Context, client dynamic.Interface) (map[schema.GroupResource]string, error) {
	stored := map[schema.GroupResource]string{}
	defined, err := listAll(ctx, client, crds)
	if err != nil {
		return nil, err
	}
	for _, crd := range defined {
		for _, version := range objects(crd.Object, "spec", "versions") {
			if version["storage"] == true {
				stored[schema.ParseGroupResource(crd.GetName())] = text(version, "name")
			}
		}
	}
	bound, err := listAll(ctx, client, bindings)
	for _, binding := range bound {
		for _, resource := range objects(binding.Object, "status", "boundResources") {
			if versions, _, _ := unstructured.NestedStringSlice(resource, "storageVersions"); len(versions) > 0 {
				stored[schema.GroupResource{Group: text(resource, "group"), Resource: text(resource, "resource")}] = versions[len(versions)-1]
			}
		}
	}
	return stored, err
}

// listAll leaves out what is being deleted.
func listAll(ctx context.Context, client dynamic.Interface, resource schema.GroupVersionResource) (items []unstructured.Unstructured, err error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.Resource(resource).List(ctx, options)
	})
	err = pages.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		if item := object.(*unstructured.Unstructured); item.GetDeletionTimestamp() == nil {
			items = append(items, *item)
		}
		return nil
	})
	return items, err
}
