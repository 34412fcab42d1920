package registry

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/warren-gateway/warren/tenancy/apiset"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/store"
)

// API is a [*Kind] or an [*Action].
type API interface {
	install(*Catalog) error
}

// Catalog is the built-in APIs of one server.
type Catalog struct {
	store       *store.Store
	scheme      *runtime.Scheme
	equivalents runtime.EquivalentResourceRegistry
	resources   []*apiset.Resource
	endpoints   []endpoint
}

// NewCatalog prepares the APIs to be served from a store.
func NewCatalog(data *store.Store, apis ...API) (*Catalog, error) {
	c := &Catalog{store: data, scheme: runtime.NewScheme()}
	c.equivalents = runtime.NewEquivalentResourceRegistryWithIdentity(func(name schema.GroupResource) string {
		i := slices.IndexFunc(c.resources, func(r *apiset.Resource) bool { return r.GroupResource() == name })
		return c.resources[i].Stored.String()
	})
	metav1.AddToGroupVersion(c.scheme, schema.GroupVersion{Version: "v1"})
	for _, api := range apis {
		if err := api.install(c); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// APIs describes what the catalog serves.
func (c *Catalog) APIs() *apiset.Set { return apiset.New(c.resources...) }

// Scheme knows the catalog's types, defaults and conversions. It must not be changed.
func (c *Catalog) Scheme() *runtime.Scheme { return c.scheme }

func kindOf(object runtime.Object) string { return reflect.TypeOf(object).Elem().Name() }

// modelOf names an object's OpenAPI definition.
func modelOf(object runtime.Object) string {
	if named, ok := object.(interface{ OpenAPIModelName() string }); ok {
		return named.OpenAPIModelName()
	}
	return ""
}

func speaksProtobuf(object runtime.Object) bool {
	_, ok := object.(store.Message)
	return ok
}

// addTypes registers the types served in a version, and the stored ones as its
// group's internal version, which is what the stock handlers convert to.
func (c *Catalog) addTypes(version schema.GroupVersion, served, stored []runtime.Object) {
	if !c.scheme.IsVersionRegistered(version) {
		metav1.AddToGroupVersion(c.scheme, version)
	}
	c.scheme.AddKnownTypes(version, served...)
	c.scheme.AddKnownTypes(schema.GroupVersion{Group: version.Group, Version: runtime.APIVersionInternal}, stored...)
}

func (k *Kind[T]) install(c *Catalog) error {
	object := store.New[T]()
	if k.Default != nil {
		c.scheme.AddTypeDefaultingFunc(object, func(decoded any) { k.Default(decoded.(T)) })
	}
	stores := map[string]rest.StandardStorage{}
	var err error
	if stores[""], err = k.newStore(c, nil); err != nil {
		return err
	}
	for _, sub := range k.Subresources {
		if stores[sub.Name], err = k.newStore(c, &sub); err != nil {
			return err
		}
	}

	own := Spelling{GroupVersion: k.Resource.GroupVersion(), ShortNames: k.ShortNames, Categories: k.Categories, object: object, list: k.List}
	for _, spelling := range append([]Spelling{own}, k.Spellings...) {
		c.addTypes(spelling.GroupVersion, []runtime.Object{spelling.object, spelling.list}, []runtime.Object{object, k.List})
		if spelling.register != nil {
			if err := errors.Join(spelling.register(c.scheme), c.scheme.AddConversionFunc(k.List, spelling.list, convertList)); err != nil {
				return err
			}
		}
		resource := k.describe(spelling)
		kind := spelling.GroupVersion.WithKind(resource.Kind)
		if err := c.scheme.AddFieldLabelConversionFunc(kind, k.fieldLabels(spelling)); err != nil {
			return err
		}
		c.resources = append(c.resources, resource)
		for name, objects := range stores {
			c.addEndpoint(endpoint{resource: resource, subresource: name, kind: kind, protobuf: resource.Protobuf,
				hasStatus: k.hasStatus(), asStored: spelling.register == nil, handler: storedHandler(objects), table: objects})
		}
	}
	return nil
}

func (c *Catalog) addEndpoint(e endpoint) {
	c.endpoints = append(c.endpoints, e)
	c.equivalents.RegisterKindFor(e.resource.GroupVersionResource, e.subresource, e.kind)
}

func (k *Kind[T]) describe(spelling Spelling) *apiset.Resource {
	kind := kindOf(spelling.object)
	resource := &apiset.Resource{
		GroupVersionResource: spelling.GroupVersion.WithResource(k.Resource.Resource),
		Kind:                 kind,
		Singular:             strings.ToLower(kind),
		ShortNames:           spelling.ShortNames,
		Categories:           spelling.Categories,
		Namespaced:           k.Namespaced,
		Verbs:                k.Verbs,
		Stored:               k.Resource.GroupResource(),
		Model:                modelOf(spelling.object),
		ListModel:            modelOf(spelling.list),
		Protobuf:             speaksProtobuf(spelling.object),
	}
	if resource.Verbs == nil {
		resource.Verbs = apiset.AllVerbs
	}
	for _, sub := range k.Subresources {
		resource.Subresources = append(resource.Subresources, apiset.Subresource{
			Name: sub.Name, Kind: spelling.GroupVersion.WithKind(kind), Model: resource.Model, Verbs: apiset.SubresourceVerbs,
		})
	}
	if k.Proxied {
		resource.Subresources = append(resource.Subresources, apiset.Subresource{
			Name: "proxy", Kind: spelling.GroupVersion.WithKind(kind + "ProxyOptions"), Verbs: []string{"create", "delete", "get", "patch", "update"}, Proxied: true,
		})
	}
	return resource
}

func (k *Kind[T]) fieldLabels(spelling Spelling) runtime.FieldLabelConversionFunc {
	labels := map[string]string{"metadata.name": "metadata.name", "metadata.namespace": "metadata.namespace"}
	maps.Copy(labels, spelling.Fields)
	if spelling.Fields == nil && k.Fields != nil {
		for label := range k.Fields(store.New[T]()) {
			labels[label] = label
		}
	}
	return func(label, value string) (string, string, error) {
		if stored, ok := labels[label]; ok {
			return stored, value, nil
		}
		return "", "", fmt.Errorf("field label not supported: %s; %s can be selected by %s",
			label, k.Resource.Resource, status.List(slices.Sorted(maps.Keys(labels))))
	}
}

func (a *Action[T]) install(c *Catalog) error {
	object, verbs := store.New[T](), []string{"create"}
	e := endpoint{subresource: a.Subresource, protobuf: speaksProtobuf(object)}
	if a.Subresource == "" {
		e.kind = a.Resource.GroupVersion().WithKind(kindOf(object))
		e.resource = &apiset.Resource{
			GroupVersionResource: a.Resource, Kind: e.kind.Kind, Singular: strings.ToLower(e.kind.Kind), Namespaced: a.Namespaced,
			Verbs: verbs, Stored: a.Resource.GroupResource(), Model: modelOf(object), Protobuf: e.protobuf,
		}
		c.resources = append(c.resources, e.resource)
	} else {
		if e.resource = c.APIs().Find(a.Resource); e.resource == nil {
			return fmt.Errorf("subresource %s comes before its resource, %s", a.Subresource, a.Resource)
		}
		e.kind = a.GroupVersion.WithKind(kindOf(object))
		e.resource.Subresources = append(e.resource.Subresources, apiset.Subresource{Name: a.Subresource, Kind: e.kind, Model: modelOf(object), Verbs: verbs})
	}
	e.handler = a.handler
	c.addTypes(e.kind.GroupVersion(), []runtime.Object{object}, []runtime.Object{object})
	c.addEndpoint(e)
	return nil
}
