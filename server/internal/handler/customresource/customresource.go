// Package customresource serves custom and exported resources with the stock handler,
// compiled once for each distinct schema and shared by every workspace that has it.
package customresource

import (
	"fmt"
	"net/http"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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

// A compiled schema takes roughly a fixed amount of memory, plus a multiple of its encoded size or of its structures'.
const (
	compiledBytes     = 128 << 20
	bytesPerWriter    = 200 << 10
	bytesPerReader    = 72 << 10
	growthOnCompiling = 15
	copiesInWriter    = 4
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

// A use is what a handler is compiled for. Reading needs no validators, which take most of the time and memory.
type use string

const (
	writing use = ""
	reading use = " reading"
	// readingAcross gives a table of several workspaces' objects the columns that tell them apart.
	readingAcross use = " across"
)

// Maker is that of a version's [objectstore.Storage], whether or not its schema is compiled just now.
func Maker(definition *apiset.Definition, version string) string { return definition.Hash + version }

// For returns the handler of a schema for a request. It takes the workspace and the
// collection from the request's context, and holds nothing that needs closing.
func (h *Handlers) For(r *http.Request, definition *apiset.Definition) (http.Handler, error) {
	use := reading
	if r.Method != http.MethodGet {
		use = writing
	} else if tenancy.ClusterFrom(r.Context()) == tenancy.Wildcard && wantsTable(r) {
		use = readingAcross
	}
	return h.compiled.Get(definition.Hash+string(use), func() (http.Handler, int, error) {
		stock, defaults, bytes, err := h.compile(definition, use)
		if status.Is(err) { // the schema could not be read
			return nil, 0, err
		} else if err != nil {
			return nil, 0, fmt.Errorf("compiling the schema of %s: %w", definition, err)
		}
		handler := objectstore.Around(stock, definition.WebhookCluster == "") // a webhook may convert differently each time
		handler = registry.WithInputChecks(handler, registry.Body{Check: defaults.Check})
		if definition.MetadataOnly {
			return onlyAsMetadata(handler), bytes, nil
		}
		return asKubernetesKind(handler, definition), bytes, nil
	})
}

// Usage is that of the compiled schemas.
func (h *Handlers) Usage() lru.Usage { return h.compiled.Usage() }

func (h *Handlers) compile(definition *apiset.Definition, use use) (handler stockHandler, defaults bounds.Defaults, bytes int, err error) {
	crd, err := definition.CRD()
	if err != nil {
		return nil, defaults, 0, err
	}
	bounds.DropUnsafePaths(&crd.Spec)
	if use == readingAcross {
		addWorkspaceColumns(&crd.Spec)
	}
	options := storageOptions{
		shared: h.shared, codec: retiringCodec{unstructured.UnstructuredJSONScheme, definition},
		use: use, defaults: bounds.DefaultsOf(&crd.Spec), definition: definition, spec: &crd.Spec,
	}
	if definition.MetadataOnly {
		options.codec = metadataCodec{unstructured.UnstructuredJSONScheme, definition.Resources[0].StoredKind}
	} else {
		options.structures, bytes = structuresOf(&crd.Spec)
	}
	if options.schemaless() {
		options.codec = shapingCodec{options.codec, options.structures, true}
		for i := range crd.Spec.Versions {
			crd.Spec.Versions[i].Schema = apiset.AnyObject()
		}
		handler, err = h.newStock(crd, options, nil)
		return handler, options.defaults, bytes + definition.Size + bytesPerReader*len(crd.Spec.Versions) + growthOnCompiling*crd.Spec.Size(), err
	}
	newHandler := func(crd *apiextensionsv1.CustomResourceDefinition) (stockHandler, error) {
		return h.newStock(crd, options, h.models)
	}
	if handler, err = newHandler(crd); err == nil && definition.Group == "" {
		err = validateByTwin(handler, crd, newHandler)
	}
	return handler, options.defaults, bytesPerWriter + max(growthOnCompiling*definition.Size, copiesInWriter*bytes), err
}
