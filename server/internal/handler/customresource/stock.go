package customresource

import (
	"net/http"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsapiserver "k8s.io/apiextensions-apiserver/pkg/apiserver"
	listers "k8s.io/apiextensions-apiserver/pkg/client/listers/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/controller/finalizer"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/bounds"
)

// newStock returns the library's handler for one CRD. Without models it spends nothing on server-side apply.
func (h *Handlers) newStock(crd *apiextensionsv1.CustomResourceDefinition, options storageOptions, models map[string]*spec.Schema) (stockHandler, error) {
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
		options, h.checks.Admission, nil, h.webhooks.Services(options.definition.WebhookCluster), h.webhooks.Conversion, oneServer,
		h.checks.Authorizer, noDrain, registry.MinWatchTimeout, models, registry.MaxBodyBytes)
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
	use        use
	defaults   bounds.Defaults
	definition *apiset.Definition
	spec       *apiextensionsv1.CustomResourceDefinitionSpec
	structures structures
}

// schemaless reports whether the handler is given no schema, which only one that reads can do without.
func (s storageOptions) schemaless() bool { return s.use != writing && s.structures != nil }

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
				Shared: s.shared, Prefix: prefix, Codec: config.Codec, CallsWebhook: s.definition.WebhookCluster != "", WithPaths: s.use == readingAcross,
				CheckValue: s.defaults.Check, Defaults: s.defaults, New: newObject,
			}
			kind := newObject().GetObjectKind().GroupVersionKind()
			if objects.Maker = Maker(s.definition, kind.Version); objects.WithPaths {
				objects.Maker += string(readingAcross)
			}
			if s.schemaless() {
				objects.Codec = shapingCodec{config.Codec, s.structures, false}
			}
			for _, version := range s.spec.Versions {
				if structure := s.structures[kind]; structure != nil && version.Name == kind.Version && !objects.CallsWebhook {
					objects.Ages, objects.Shortcut = agesIn(version), shortcutFor(s.definition, kind, structure)
				}
			}
			return objects, func() {}, nil
		},
	}, nil
}
