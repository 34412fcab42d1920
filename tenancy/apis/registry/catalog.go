package registry

import (
	"context"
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

	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// API is a [*Kind] or an [*Action].
type API interface {
	install(*Catalog) error
}

// Catalog is the built-in APIs of one server.
type Catalog struct {
	shared      objectstore.Shared
	scheme      *runtime.Scheme
	equivalents runtime.EquivalentResourceRegistry
	resources   []*apiset.Resource
	endpoints   []endpoint
	controllers []controller.Controller
	authorized  map[reflect.Type]func(context.Context, runtime.Object) Values
}

// NewCatalog prepares the APIs to be served from a store.
func NewCatalog(shared objectstore.Shared, apis ...API) (*Catalog, error) {
	c := &Catalog{shared: shared, scheme: runtime.NewScheme(), authorized: map[reflect.Type]func(context.Context, runtime.Object) Values{}}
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

// Controllers returns those of all the kinds.
func (c *Catalog) Controllers() []controller.Controller { return c.controllers }

// Authorized returns the fields of an object that the server accepts by the rights of whoever sent it.
func (c *Catalog) Authorized(ctx context.Context, object runtime.Object) Values {
	if fields := c.authorized[reflect.TypeOf(object)]; fields != nil {
		return fields(ctx, object)
	}
	return nil
}

func addDefault[T storage.Object](c *Catalog, fill func(T)) {
	if fill != nil {
		c.scheme.AddTypeDefaultingFunc(storage.New[T](), func(decoded any) { fill(decoded.(T)) })
	}
}

func addAuthorized[T storage.Object](c *Catalog, fields func(context.Context, T) Values) {
	if fields != nil {
		c.authorized[reflect.TypeFor[T]()] = func(ctx context.Context, object runtime.Object) Values { return fields(ctx, object.(T)) }
	}
}

func kindOf(object runtime.Object) string { return reflect.TypeOf(object).Elem().Name() }

// modelOf names an object's OpenAPI definition.
func modelOf(object runtime.Object) string {
	if named, ok := object.(interface{ OpenAPIModelName() string }); ok {
		return named.OpenAPIModelName()
	}
	return ""
}

func speaksProtobuf(object runtime.Object) bool {
	_, ok := object.(storage.Message)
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
	object := storage.New[T]()
	addDefault(c, k.Default)
	addAuthorized(c, k.Authorized)
	c.controllers = append(c.controllers, k.Controllers...)
	stores, metadata := map[string]rest.StandardStorage{}, map[string][]string{}
	var err error
	if stores[""], err = k.newStore(c, nil); err != nil {
		return err
	}
	for _, sub := range k.Subresources {
		if !sub.Unowned {
			metadata[sub.Name] = sub.Metadata
		}
		if stores[sub.Name], err = k.newStore(c, &sub); err != nil {
			return err
		}
	}

	own := Equivalent{GroupVersion: k.Resource.GroupVersion(), ShortNames: k.ShortNames, Categories: k.Categories, object: object, list: k.List}
	for _, equivalent := range append([]Equivalent{own}, k.Equivalents...) {
		c.addTypes(equivalent.GroupVersion, []runtime.Object{equivalent.object, equivalent.list}, []runtime.Object{object, k.List})
		if equivalent.register != nil {
			if err := errors.Join(equivalent.register(c.scheme), c.scheme.AddConversionFunc(k.List, equivalent.list, convertList)); err != nil {
				return err
			}
		}
		resource := k.describe(equivalent)
		kind := equivalent.GroupVersion.WithKind(resource.Kind)
		if err := c.scheme.AddFieldLabelConversionFunc(kind, k.fieldLabels(equivalent)); err != nil {
			return err
		}
		c.resources = append(c.resources, resource)
		for name, objects := range stores {
			c.addEndpoint(endpoint{resource: resource, subresource: name, kind: kind, protobuf: resource.Protobuf, confidential: k.Confidential, checkBody: k.CheckBody,
				hasStatus: k.hasStatus(), metadata: metadata[name], asStored: equivalent.register == nil, handler: storedHandler(objects), table: objects})
		}
	}
	return nil
}

func (c *Catalog) addEndpoint(e endpoint) {
	c.endpoints = append(c.endpoints, e)
	c.equivalents.RegisterKindFor(e.resource.GroupVersionResource, e.subresource, e.kind)
}

func (k *Kind[T]) describe(equivalent Equivalent) *apiset.Resource {
	kind := kindOf(equivalent.object)
	resource := &apiset.Resource{
		GroupVersionResource: equivalent.GroupVersion.WithResource(k.Resource.Resource),
		Kind:                 kind,
		Singular:             strings.ToLower(kind),
		ShortNames:           equivalent.ShortNames,
		Categories:           equivalent.Categories,
		Namespaced:           k.Namespaced,
		Verbs:                k.Verbs,
		Stored:               k.Resource.GroupResource(),
		StoredKind:           k.Resource.GroupVersion().WithKind(kindOf(storage.New[T]())),
		Model:                modelOf(equivalent.object),
		ListModel:            modelOf(equivalent.list),
		Protobuf:             speaksProtobuf(equivalent.object),
		Confidential:         k.Confidential,
	}
	if k.Compute != nil {
		resource.Verbs, resource.Computed, resource.StoredKind = []string{"get", "list"}, true, schema.GroupVersionKind{}
	}
	if resource.Verbs == nil {
		resource.Verbs = apiset.AllVerbs
	}
	for _, sub := range k.Subresources {
		resource.Subresources = append(resource.Subresources, apiset.Subresource{
			Name: sub.Name, Kind: equivalent.GroupVersion.WithKind(kind), Model: resource.Model, Verbs: apiset.SubresourceVerbs,
		})
	}
	if k.Proxied {
		resource.Subresources = append(resource.Subresources, apiset.Subresource{
			Name: "proxy", Kind: equivalent.GroupVersion.WithKind(kind + "ProxyOptions"), Verbs: []string{"create", "delete", "get", "patch", "update"}, Proxied: true,
		})
	}
	return resource
}

func (k *Kind[T]) fieldLabels(equivalent Equivalent) runtime.FieldLabelConversionFunc {
	labels := map[string]string{"metadata.name": "metadata.name", "metadata.namespace": "metadata.namespace"}
	maps.Copy(labels, equivalent.Fields)
	if equivalent.Fields == nil && k.Fields != nil {
		for label := range k.Fields(storage.New[T]()) {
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
	object, verbs := storage.New[T](), []string{"create"}
	addDefault(c, a.Default)
	addAuthorized(c, a.Authorized)
	e := endpoint{subresource: a.Subresource, protobuf: speaksProtobuf(object), confidential: a.Confidential}
	if a.Subresource == "" {
		e.kind = a.Resource.GroupVersion().WithKind(kindOf(object))
		e.resource = &apiset.Resource{
			GroupVersionResource: a.Resource, Kind: e.kind.Kind, Singular: strings.ToLower(e.kind.Kind), Namespaced: a.Namespaced,
			Verbs: verbs, Stored: a.Resource.GroupResource(), Model: modelOf(object), Protobuf: e.protobuf, Confidential: a.Confidential,
		}
		c.resources = append(c.resources, e.resource)
	} else {
		if e.resource = c.APIs().Find(a.Resource); e.resource == nil {
			return fmt.Errorf("subresource %s comes before its resource, %s", a.Subresource, a.Resource)
		}
		e.kind = a.GroupVersion.WithKind(kindOf(object))
		e.resource.Subresources = append(e.resource.Subresources, apiset.Subresource{Name: a.Subresource, Kind: e.kind, Model: modelOf(object), Verbs: verbs, Confidential: a.Confidential})
	}
	e.handler = a.handler
	c.addTypes(e.kind.GroupVersion(), []runtime.Object{object}, []runtime.Object{object})
	c.addEndpoint(e)
	return nil
}
