package archive

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/status"
)

const importAnnotation = "warren.dev/imported-from"

const rulesStage = "rules"

// The stages of an import. Each passes over the whole tree, because a binding
// can need an export from any part of it. Within one, resources go as listed.
var stages = []struct {
	name      string
	resources []string
}{
	{"APIs", []string{
		"namespaces", "serviceaccounts", "secrets", "customresourcedefinitions.apiextensions.k8s.io", "apiresourceschemas.apis.kcp.io",
		"cachedresources.cache.kcp.io", "cachedresourceendpointslices.cache.kcp.io", "apiexports.apis.kcp.io",
		"workspacetypes.tenancy.kcp.io", // before the children, which may be of these types
	}},
	{"bindings", []string{"apibindings.apis.kcp.io", "clusterroles.rbac.authorization.k8s.io", "roles.rbac.authorization.k8s.io"}},
	{"objects", nil}, // all that no other stage lists
	// These come last, as they could refuse or change what was there before them.
	{rulesStage, []string{
		"resourcequotas",
		"validatingadmissionpolicybindings.admissionregistration.k8s.io", "mutatingadmissionpolicybindings.admissionregistration.k8s.io",
		"validatingwebhookconfigurations.admissionregistration.k8s.io", "mutatingwebhookconfigurations.admissionregistration.k8s.io",
	}},
	{"limits", []string{"workspacequotas.tenancy.warren.dev"}},
}

// placed is an archived object that now exists.
type placed struct {
	client dynamic.ResourceInterface
	name   string
	owners []metav1.OwnerReference
}

type suspension struct {
	placed
	reason string
}

// importer is one run of an import. Every step takes what it finds as done, so a run can be repeated.
type importer struct {
	*Server
	*index
	target string
	// clusters and uids give the new ID of each archived workspace and object.
	clusters map[string]string
	uids     map[types.UID]types.UID
	owned    []placed
	// hidden are the bindings whose providers see nothing yet, and suspended the Workspaces that are to be, with their reasons.
	hidden    []placed
	suspended []suspension
}

// Limits are what an importer allows an archive.
type Limits struct {
	// MaxBytes is the most that it may unpack to.
	MaxBytes int64
	// SelfContained refuses one that would spend the importer's bind or use outside its own tree.
	SelfContained bool
}

// Import rebuilds an archived tree at a path that is free, or that an earlier
// import of the same archive made. It writes nothing unless the archive is
// whole, and within the limits.
func (s *Server) Import(ctx context.Context, file, path string, limits Limits) error {
	if parsed, err := tenancy.ParsePath(path); err != nil || parsed.Base() == path {
		return fmt.Errorf("%q is not the path of a new workspace, such as root:acme", path)
	}
	all, err := load(file, limits.MaxBytes)
	if err != nil {
		return err
	}
	if outside := all.outsideReferences(); len(outside) > 0 {
		if limits.SelfContained {
			return fmt.Errorf("--self-contained is set, and the archive refers to what lies outside it: %s", status.List(outside))
		}
		s.progress("With your rights, the copy will refer to what lies outside the archive: %s\n", strings.Join(outside, ", "))
	}
	return s.rebuild(ctx, all, path)
}

func (s *Server) rebuild(ctx context.Context, all *index, path string) (err error) {
	for _, w := range all.Workspaces {
		w.address = path + strings.TrimPrefix(w.Path, all.Workspaces[0].Path)
		if _, err := tenancy.ParsePath(w.address); err != nil {
			return fmt.Errorf("%s: workspace %q does not fit below %s: %w", indexFile, w.Path, path, err)
		}
	}
	im := &importer{Server: s, index: all, target: path, clusters: map[string]string{}, uids: map[types.UID]types.UID{}}
	for n, stage := range stages {
		if err := im.linkOwners(ctx); err != nil {
			return err
		}
		if stage.name == rulesStage { // every object has its status and owners by now
			if err := im.showToProviders(ctx); err != nil {
				return err
			}
		}
		for i, w := range all.Workspaces {
			s.progress("Importing %s: %s (%d of %d)\n", stage.name, w.address, i+1, len(all.Workspaces))
			if n == 0 {
				err = im.makeWorkspace(ctx, w)
			}
			if err == nil {
				err = im.makeLists(ctx, w, stage.resources)
			}
			if err != nil {
				return fmt.Errorf("importing %s: %w; once that is mended, run the same import again", w.address, err)
			}
		}
	}
	if err := im.linkOwners(ctx); err != nil {
		return err
	}
	for _, tree := range slices.Backward(im.suspended) { // children first, while they can be reached
		if err := tree.annotate(ctx, treeapi.SuspendedAnnotation, &tree.reason); err != nil {
			return err
		}
	}
	s.progress("Imported %s.\n", path)
	return nil
}

func (im *importer) makeWorkspace(ctx context.Context, w *workspace) error {
	parent, name := split(w.address)
	client, err := im.at(parent)
	if err != nil {
		return err
	}
	object := &unstructured.Unstructured{Object: map[string]any{"apiVersion": workspaces.GroupVersion().String(), "kind": "Workspace"}}
	if w.Object != nil {
		object = im.adapt(w.Object)
	}
	object.SetName(name)
	if reason := object.GetAnnotations()[treeapi.SuspendedAnnotation]; reason != "" {
		im.suspended = append(im.suspended, suspension{placed{client: client.Resource(workspaces), name: name}, reason})
		tenancy.Annotate(object, treeapi.SuspendedAnnotation, "")
	}
	top := w == im.Workspaces[0]
	if top {
		tenancy.Annotate(object, importAnnotation, im.ID)
	}
	// Whether these built-in types fit depends on the parent, so one that does not gives way to the default.
	positional := slices.Contains(publicTypes, text(object.Object, "spec", "type", "name")) &&
		text(w.Object.Object, "spec", "type", "path") == tenancy.Root.String()
	made, _, err := ensure(ctx, client.Resource(workspaces), object)
	if apierrors.IsForbidden(err) && positional {
		unstructured.RemoveNestedField(object.Object, "spec", "type")
		made, _, err = ensure(ctx, client.Resource(workspaces), object)
	}
	if err != nil {
		return err
	}
	if top && made.GetAnnotations()[importAnnotation] != im.ID {
		return fmt.Errorf("that workspace exists, and no import of this archive made it")
	}
	if isMount(made) && !isMount(w.Object) {
		return errors.New("that workspace is a mount, so its objects would go to another server")
	}
	im.clusters[w.Cluster] = text(made.Object, "spec", "cluster")
	if w.Object != nil && !top { // the top's owners stayed behind in its parent
		im.place(client.Resource(workspaces), w.Object, made)
	}
	return nil
}

// makeLists makes the objects of the named resources, or of all that no stage names.
func (im *importer) makeLists(ctx context.Context, w *workspace, resources []string) error {
	client, err := im.at(w.address)
	if err != nil {
		return err
	}
	if resources == nil {
		for _, l := range w.Lists {
			if !isStaged(l.name()) && !skipped(l.resource().GroupResource()) { // an earlier release's export lists all that a later server does
				resources = append(resources, l.name())
			}
		}
	}
	for _, name := range resources {
		i := slices.IndexFunc(w.Lists, func(l *list) bool { return l.name() == name })
		if i < 0 {
			continue
		}
		for _, item := range w.Lists[i].items {
			if err := im.makeObject(ctx, client.Resource(w.Lists[i].resource()).Namespace(item.GetNamespace()), w.Lists[i], &item); err != nil {
				return fmt.Errorf("%s %q: %w", name, strings.TrimPrefix(item.GetNamespace()+"/"+item.GetName(), "/"), err)
			}
		}
	}
	return nil
}

func isStaged(resource string) bool {
	for _, stage := range stages {
		if slices.Contains(stage.resources, resource) {
			return true
		}
	}
	return false
}

func (im *importer) makeObject(ctx context.Context, client dynamic.ResourceInterface, l *list, archived *unstructured.Unstructured) error {
	object := im.adapt(archived)
	if l.resource() == bindings {
		if twin, err := defaultBindingFor(ctx, client, object); err != nil {
			return err
		} else if twin != "" {
			object.SetName(twin)
		}
		tenancy.Annotate(object, tenancy.ImportingAnnotation, "true")
		im.hidden = append(im.hidden, placed{client: client, name: object.GetName()})
	}
	made, existed, err := ensure(ctx, client, object)
	if err != nil {
		return err
	}
	im.place(client, archived, made)
	if existed { // the server's own, such as the default namespace, or an earlier run's
		patch := map[string]any{"metadata": map[string]any{"labels": labels.Merge(nil, object.GetLabels()), "annotations": labels.Merge(nil, object.GetAnnotations())}}
		if l.name() == "clusterrolebindings.rbac.authorization.k8s.io" {
			patch["subjects"] = union(objects(made.Object, "subjects"), objects(object.Object, "subjects"))
		}
		if l.name() == "serviceaccounts" {
			for _, field := range []string{"secrets", "imagePullSecrets", "automountServiceAccountToken"} {
				patch[field] = object.Object[field]
			}
		}
		if err := mergePatch(ctx, client, made.GetName(), patch); err != nil {
			return err
		}
	}
	if state, has := archived.Object["status"]; has && l.Status {
		return mergePatch(ctx, client, made.GetName(), map[string]any{"status": state}, "status")
	}
	return nil
}

// defaultBindingFor names the binding, if any, that the workspace's type has already made to the same export.
func defaultBindingFor(ctx context.Context, client dynamic.ResourceInterface, binding *unstructured.Unstructured) (string, error) {
	existing, err := client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", err
	}
	for _, other := range existing.Items {
		if reflect.DeepEqual(objects(other.Object, "spec", "reference"), objects(binding.Object, "spec", "reference")) {
			return other.GetName(), nil
		}
	}
	return "", nil
}

func union(a, b []map[string]any) []map[string]any {
	for _, candidate := range b {
		if !slices.ContainsFunc(a, func(known map[string]any) bool { return reflect.DeepEqual(known, candidate) }) {
			a = append(a, candidate)
		}
	}
	return a
}

// ensure looks before it creates, because rules that an earlier run put in place could refuse the create.
func ensure(ctx context.Context, client dynamic.ResourceInterface, object *unstructured.Unstructured) (made *unstructured.Unstructured, existed bool, err error) {
	if made, err = client.Get(ctx, object.GetName(), metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return made, true, err
	}
	made, err = client.Create(ctx, object, metav1.CreateOptions{})
	return made, false, err
}

func mergePatch(ctx context.Context, client dynamic.ResourceInterface, name string, patch map[string]any, subresource ...string) error {
	body, err := json.Marshal(patch)
	if err == nil {
		_, err = client.Patch(ctx, name, types.MergePatchType, body, metav1.PatchOptions{}, subresource...)
	}
	return err
}

// annotate removes the annotation if the value is nil.
func (p placed) annotate(ctx context.Context, key string, value *string) error {
	if err := mergePatch(ctx, p.client, p.name, map[string]any{"metadata": map[string]any{"annotations": map[string]*string{key: value}}}); err != nil {
		return fmt.Errorf("setting the annotation %s of %q: %w; once that is mended, run the same import again", key, p.name, err)
	}
	return nil
}

// showToProviders ends the hiding. A provider that saw an object without its status would take it for new, and provision it again.
func (im *importer) showToProviders(ctx context.Context) error {
	for _, binding := range im.hidden {
		if err := binding.annotate(ctx, tenancy.ImportingAnnotation, nil); err != nil {
			return err
		}
	}
	return nil
}

func (im *importer) place(client dynamic.ResourceInterface, archived, made *unstructured.Unstructured) {
	im.uids[archived.GetUID()] = made.GetUID()
	if owners := archived.GetOwnerReferences(); len(owners) > 0 {
		im.owned = append(im.owned, placed{client: client, name: made.GetName(), owners: owners})
	}
}

// linkOwners gives objects the references to those of their owners that exist
// by now. With an old UID in one, the object would be collected as garbage.
func (im *importer) linkOwners(ctx context.Context) error {
	var incomplete []placed
	for _, object := range im.owned {
		var owners []metav1.OwnerReference
		for _, owner := range object.owners {
			if owner.UID = im.uids[owner.UID]; owner.UID != "" {
				owners = append(owners, owner)
			}
		}
		if len(owners) < len(object.owners) {
			incomplete = append(incomplete, object)
		}
		if len(owners) == 0 {
			continue
		}
		if err := mergePatch(ctx, object.client, object.name, map[string]any{"metadata": map[string]any{"ownerReferences": owners}}); err != nil {
			return fmt.Errorf("giving %q its owners: %w", object.name, err)
		}
	}
	im.owned = incomplete
	return nil
}
