// Package customresource serves custom and exported resources with the stock handler,
// compiled once for each distinct schema and shared by every workspace that has it.
package customresource

import (
	"fmt"
	"net/http"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsapiserver "k8s.io/apiextensions-apiserver/pkg/apiserver"
	listers "k8s.io/apiextensions-apiserver/pkg/client/listers/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/controller/finalizer"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/warren-gateway/warren/server/internal/proxy/egress"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/lru"
	"github.com/warren-gateway/warren/tenancy/status"
)

// A compiled schema takes roughly a fixed amount of memory, plus a multiple of its encoded size.
const (
	compiledBytes     = 128 << 20
	bytesPerSchema    = 200 << 10
	growthOnCompiling = 15
)

// Handlers compiles schemas on first use.
type Handlers struct {
	shared   objectstore.Shared
	webhooks egress.Webhooks
	checks   registry.Checks
	models   map[string]*spec.Schema
	compiled *lru.Cache[http.Handler]
}

// New returns the Handlers of one server. models are the built-in OpenAPI
// definitions, without which server-side apply would treat metadata as opaque.
func New(shared objectstore.Shared, webhooks egress.Webhooks, models map[string]*spec.Schema, checks registry.Checks) *Handlers {
	return &Handlers{shared: shared, webhooks: webhooks, checks: checks, models: models, compiled: lru.New[http.Handler](compiledBytes)}
}

const acrossSuffix = " across"

// Maker is that of a version's [objectstore.Storage], whether or not its schema is compiled just now.
func Maker(definition *apiset.Definition, version string) string { return definition.Hash + version }

// For returns the handler of a schema. It takes the workspace and the
// collection from each request's context, and holds nothing that needs closing.
func (h *Handlers) For(definition *apiset.Definition) (http.Handler, error) {
	return h.get(definition.Hash, definition, false)
}

// ForRequest is [Handlers.For], but gives a table of several workspaces' objects the columns that tell them apart.
func (h *Handlers) ForRequest(r *http.Request, definition *apiset.Definition) (http.Handler, error) {
	if tenancy.ClusterFrom(r.Context()) == tenancy.Wildcard && wantsTable(r) {
		return h.get(definition.Hash+acrossSuffix, definition, true)
	}
	return h.For(definition)
}

func (h *Handlers) get(key string, definition *apiset.Definition, withWorkspaces bool) (http.Handler, error) {
	return h.compiled.Get(key, func() (http.Handler, int, error) {
		handler, err := h.compile(definition, withWorkspaces)
		if err != nil {
			if status.Is(err) { // the schema could not be read
				return nil, 0, err
			}
			return nil, 0, fmt.Errorf("compiling the schema of %s: %w", definition, err)
		}
		return handler, bytesPerSchema + growthOnCompiling*definition.Size, nil
	})
}

// Usage is that of the compiled schemas.
func (h *Handlers) Usage() lru.Usage { return h.compiled.Usage() }

func (h *Handlers) compile(definition *apiset.Definition, withWorkspaces bool) (http.Handler, error) {
	crd, err := definition.CRD()
	if err != nil {
		return nil, err
	}
	bounds.DropUnsafePaths(&crd.Spec)
	if withWorkspaces {
		addWorkspaceColumns(&crd.Spec)
	}
	options := storageOptions{
		shared: h.shared, codec: retiringCodec{unstructured.UnstructuredJSONScheme, definition},
		withPaths: withWorkspaces, defaults: bounds.DefaultsOf(&crd.Spec), definition: definition, spec: &crd.Spec,
	}
	if definition.MetadataOnly {
		options.codec = metadataCodec{unstructured.UnstructuredJSONScheme, definition.Resources[0].StoredKind}
	}
	newHandler := func(crd *apiextensionsv1.CustomResourceDefinition) (stockHandler, error) {
		index := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
		if err := index.Add(crd); err != nil {
			return nil, err
		}
		const (
			oneServer = 1
			noDrain   = time.Duration(0) // only for tearing storage down, which never happens
		)
		// The gate has checked the route, so nothing reaches the discovery handlers or the delegate.
		return apiextensionsapiserver.NewCustomResourceDefinitionHandler(nil, nil, oneCRD{index: index}, http.NotFoundHandler(),
			options, h.checks.Admission, nil, h.webhooks.Services(definition.WebhookCluster), h.webhooks.Conversion, oneServer,
			h.checks.Authorizer, noDrain, registry.MinWatchTimeout, h.models, registry.MaxBodyBytes)
	}
	stock, err := newHandler(crd)
	if err == nil && definition.Group == "" {
		err = validateByTwin(stock, crd, newHandler)
	}
	handler := objectstore.Around(stock, definition.WebhookCluster == "") // a webhook may convert differently each time
	handler = registry.WithInputChecks(handler, registry.Body{Check: options.defaults.Check})
	if definition.MetadataOnly {
		return onlyAsMetadata(handler), err
	}
	return asKubernetesKind(handler, definition), err
}

// stockHandler is the library's handler, whose type is private.
type stockHandler interface {
	http.Handler
	finalizer.CRClientGetter
}

// oneCRD is an informer of one CRD that never changes.
type oneCRD struct {
	cache.SharedIndexInformer
	index cache.Indexer
}

func (o oneCRD) Informer() cache.SharedIndexInformer { return o }

func (o oneCRD) Lister() listers.CustomResourceDefinitionLister {
	return listers.NewCustomResourceDefinitionLister(o.index)
}

func (o oneCRD) AddEventHandler(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return nil, nil
}

type storageOptions struct {
	shared     objectstore.Shared
	codec      runtime.Codec
	withPaths  bool
	defaults   bounds.Defaults
	definition *apiset.Definition
	spec       *apiextensionsv1.CustomResourceDefinitionSpec
}

// GetRESTOptions returns a new config each time, because the stock handler wraps its codec in place.
func (s storageOptions) GetRESTOptions(resource schema.GroupResource, _ runtime.Object) (generic.RESTOptions, error) {
	return generic.RESTOptions{
		StorageConfig:           &storagebackend.ConfigForResource{GroupResource: resource, Config: storagebackend.Config{Codec: s.codec}},
		ResourcePrefix:          resource.Resource,
		EnableGarbageCollection: true,
		DeleteCollectionWorkers: registry.DeleteWorkers,
		Decorator: func(config *storagebackend.ConfigForResource, prefix string, _ func(runtime.Object) (string, error),
			newObject, _ func() runtime.Object, _ apistorage.AttrFunc, _ apistorage.IndexerFuncs, _ *cache.Indexers,
		) (apistorage.Interface, factory.DestroyFunc, error) {
			objects := &objectstore.Storage{
				Shared: s.shared, Prefix: prefix, Codec: config.Codec, CallsWebhook: s.definition.WebhookCluster != "", WithPaths: s.withPaths,
				CheckValue: s.defaults.Check, Defaults: s.defaults, New: newObject,
			}
			name := newObject().GetObjectKind().GroupVersionKind().Version
			if objects.Maker = Maker(s.definition, name); s.withPaths {
				objects.Maker += acrossSuffix
			}
			for _, version := range s.spec.Versions {
				if version.Name == name && !objects.CallsWebhook && !s.definition.MetadataOnly && !s.spec.PreserveUnknownFields {
					objects.Ages, objects.Shortcut = agesIn(version), shortcutFor(s.definition, version)
				}
			}
			return objects, func() {}, nil
		},
	}, nil
}
