// Package trial tries a schema against the objects that an export's consumers have stored.
// It reads them through the export's virtual workspace, with the caller's rights, and writes nothing.
package trial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
)

// Finding is one thing that would go wrong.
type Finding struct {
	// Workspace is the consumer's path, and Cluster its ID.
	Workspace string `json:"workspace"`
	Cluster   string `json:"cluster"`
	Resource  string `json:"resource"`
	// Object is empty if the finding is about the whole workspace.
	Object  string `json:"object,omitempty"`
	Version string `json:"version"`
	Problem string `json:"problem"`
}

// Report is the outcome of a trial.
type Report struct {
	Items []Finding `json:"items"`
	// Checked counts the objects, once for each version that they were tried in.
	Checked int `json:"checked"`
	// Untried names the versions into which only the new schema's webhook can convert.
	Untried []string `json:"untried,omitempty"`
	// Skipped names the schemas of whose resource no consumer stores anything, such as an action's.
	Skipped []string `json:"skipped,omitempty"`
}

// Trial is one run, in one provider's workspace.
type Trial struct {
	// Server is a configuration for the server's own URL, above all workspaces.
	Server   *rest.Config
	Provider logicalcluster.Path
	// Export, if set, saves looking for those that have a schema's resource.
	Export string
	// Step is called after each object.
	Step func()
}

var (
	exports  = apisv1alpha2.SchemeGroupVersion.WithResource("apiexports")
	bindings = apisv1alpha2.SchemeGroupVersion.WithResource("apibindings")
)

func (t Trial) at(path string) *rest.Config {
	config := rest.CopyConfig(t.Server)
	config.Host, config.QPS, config.WarningHandler = config.Host+path, -1, rest.NewWarningWriter(os.Stderr, rest.WarningWriterOptions{Deduplicate: true})
	return config
}

func each[T any](ctx context.Context, at *rest.Config, resource schema.GroupVersionResource, visit func(*T)) error {
	client, err := dynamic.NewForConfig(at)
	if err != nil {
		return err
	}
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.Resource(resource).List(ctx, options)
	})
	return pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		object := new(T)
		err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.(*unstructured.Unstructured).Object, object)
		if err == nil {
			visit(object)
		}
		return err
	})
}

// Run tries each schema in every export that has its resource.
func (t Trial) Run(ctx context.Context, schemas []*kcpapi.APIResourceSchema) (Report, error) {
	report := Report{Items: []Finding{}}
	var unexported error
	for _, object := range schemas {
		spec, err := kcpapi.CRDSpec(object)
		if err != nil {
			return report, fmt.Errorf("APIResourceSchema %s: %w", object.Name, err)
		}
		names, err := t.exportsOf(ctx, schema.GroupResource{Group: spec.Group, Resource: spec.Names.Plural})
		for _, name := range names {
			if err == nil {
				err = t.try(ctx, t.at("/services/apiexport/"+t.Provider.String()+"/"+url.PathEscape(name)+"/clusters/*"), spec, &report)
			}
		}
		if errors.As(err, new(notExported)) {
			report.Skipped, unexported = append(report.Skipped, object.Name), err
		} else if err != nil {
			return report, fmt.Errorf("APIResourceSchema %s cannot be tried: %w", object.Name, err)
		}
	}
	if len(report.Skipped) == len(schemas) {
		return report, fmt.Errorf("no APIResourceSchema can be tried: %w", unexported)
	}
	slices.SortStableFunc(report.Items, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Workspace, b.Workspace), cmp.Compare(a.Object, b.Object))
	})
	return report, nil
}

type notExported struct{ error }

func (t Trial) exportsOf(ctx context.Context, resource schema.GroupResource) (names []string, err error) {
	if t.Export != "" {
		return []string{t.Export}, nil
	}
	if err := each(ctx, t.at(t.Provider.RequestPath()), exports, func(export *apisv1alpha2.APIExport) {
		if slices.ContainsFunc(export.Spec.Resources, func(r apisv1alpha2.ResourceSchema) bool {
			return r.Group == resource.Group && r.Name == resource.Resource
		}) {
			names = append(names, export.Name)
		}
	}); err != nil {
		return nil, fmt.Errorf("%w; with --export, no list of exports is needed", err)
	}
	if len(names) == 0 {
		return nil, notExported{fmt.Errorf("no APIExport in workspace %s has the resource %s; name the provider's workspace with --workspace", t.Provider, resource)}
	}
	return names, nil
}

// served returns the versions in which a virtual workspace serves a resource, the preferred one first, and its description.
func served(view *rest.Config, resource schema.GroupResource) (versions []string, described metav1.APIResource, err error) {
	client, err := discovery.NewDiscoveryClientForConfig(view)
	if err != nil {
		return nil, described, err
	}
	_, lists, err := client.ServerGroupsAndResources()
	for _, list := range lists {
		version, _ := schema.ParseGroupVersion(list.GroupVersion) // a malformed one is of no group
		for _, candidate := range list.APIResources {
			if version.Group == resource.Group && candidate.Name == resource.Resource {
				versions, described = append(versions, version.Version), candidate
			}
		}
	}
	if err == nil && len(versions) == 0 {
		err = notExported{fmt.Errorf("the export does not serve %s", resource)}
	}
	return versions, described, err
}

func (t Trial) try(ctx context.Context, view *rest.Config, spec *apiextensionsv1.CustomResourceDefinitionSpec, report *Report) error {
	resource := schema.GroupResource{Group: spec.Group, Resource: spec.Names.Plural}
	paths, stored, found := map[logicalcluster.Name]string{}, map[logicalcluster.Name][]string{}, sets.New[Finding]()
	find := func(in logicalcluster.Name, object, version, problem string) {
		if finding := (Finding{cmp.Or(paths[in], in.String()), in.String(), resource.String(), object, version, problem}); !found.Has(finding) {
			report.Items, found[finding] = append(report.Items, finding), sets.Empty{}
		}
	}
	if err := each(ctx, view, bindings, func(binding *apisv1alpha2.APIBinding) {
		id := logicalcluster.From(binding)
		paths[id] = binding.Annotations[tenancy.PathAnnotation]
		for _, bound := range binding.Status.BoundResources {
			for _, version := range bound.StorageVersions {
				if bound.Group != resource.Group || bound.Resource != resource.Resource {
					break
				}
				if stored[id] = append(stored[id], version); !slices.ContainsFunc(spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == version }) {
					find(id, "", version, "objects may be stored in this version, which the schema lacks; migrate them first")
				}
			}
		}
	}); err != nil {
		return err
	}
	versions, described, err := served(view, resource)
	if err != nil {
		return err
	}
	if described.Kind != spec.Names.Kind || described.Namespaced != (spec.Scope == apiextensionsv1.NamespaceScoped) {
		return errors.New("it changes the kind or its scope, under which no stored object could be read")
	}
	for _, version := range spec.Versions {
		judge, err := newJudge(version)
		if err != nil {
			return fmt.Errorf("version %s: %w", version.Name, err)
		}
		converts := spec.Conversion.Strategy == apiextensionsv1.WebhookConverter
		switch {
		case !version.Served && !version.Storage:
			continue
		case converts && !slices.Contains(versions, version.Name):
			report.Untried = append(report.Untried, resource.String()+" "+version.Name)
			continue
		}
		// Without a webhook, objects would come into it as they are stored. One that is not served is seen through the preferred version.
		reads := func(in logicalcluster.Name, from string) bool {
			if converts || len(stored[in]) == 0 {
				return from == versions[max(0, slices.Index(versions, version.Name))]
			}
			return slices.ContainsFunc(stored[in], func(kept string) bool { return from == versions[max(0, slices.Index(versions, kept))] })
		}
		for _, from := range versions {
			if !reads("", from) && !slices.ContainsFunc(slices.Collect(maps.Keys(stored)), func(in logicalcluster.Name) bool { return reads(in, from) }) {
				continue
			}
			if err := each(ctx, view, resource.WithVersion(from), func(object *unstructured.Unstructured) {
				id, name, provided := logicalcluster.From(object), path.Join(object.GetNamespace(), object.GetName()), ""
				if !reads(id, from) {
					return
				}
				if !converts && len(stored[id]) > 1 && from != version.Name {
					provided = ", if it is stored in " + from
				}
				lost, invalid := judge.try(ctx, object)
				for _, field := range lost {
					find(id, name, version.Name, "would lose "+field+provided)
				}
				for _, problem := range invalid {
					find(id, name, version.Name, "would be invalid"+provided+": "+problem.Error())
				}
				report.Checked++
				t.Step()
			}); err != nil {
				return err
			}
		}
	}
	return nil
}
