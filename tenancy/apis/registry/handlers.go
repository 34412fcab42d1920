package registry

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/typed"

	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/stack"
)

// The limits of every API request, built in or custom.
const (
	MaxBodyBytes = 3 << 20
	// MinWatchTimeout is the least time that a watch without a timeout of its own stays open.
	MinWatchTimeout = 30 * time.Minute
	// DeleteWorkers delete a collection's objects at once, so that they share a sync to disk.
	DeleteWorkers = 16
)

// Route is one resource or subresource.
type Route struct {
	schema.GroupVersionResource
	Subresource string
}

// Checks are what every handler consults. Both take the workspace from the request's context.
type Checks struct {
	Admission admission.Interface
	// Authorizer is asked when an update or a patch would create.
	Authorizer authorizer.UnconditionalAuthorizer
}

// endpoint is a resource or subresource in one group and version.
type endpoint struct {
	resource                          *apiset.Resource
	subresource                       string
	kind                              schema.GroupVersionKind
	protobuf, hasStatus, confidential bool
	checkBody                         func([]byte) error
	// metadata is what a subresource's writer can come to manage of it.
	metadata []string
	// asStored says that objects are sent without conversion.
	asStored bool
	table    rest.TableConvertor
	handler  handlerMaker
}

// handlerMaker is called for each request, because a stock handler wraps its
// admission anew every time that it runs, and keeps the result.
type handlerMaker func(verb string, scope *handlers.RequestScope, admit admission.Interface) http.Handler

// Handlers returns the stock handler of every route. The request's RequestInfo
// says what it acts on, and must have a verb that the route offers. models gives
// server-side apply the types' structure.
func (c *Catalog) Handlers(models managedfields.TypeConverter, checks Checks) (map[Route]http.Handler, error) {
	routes := map[Route]http.Handler{}
	for _, e := range c.endpoints {
		codecs := c.decodingOf(e)
		scope := &handlers.RequestScope{
			Namer:                    handlers.ContextBasedNaming{Namer: meta.NewAccessor(), ClusterScoped: !e.resource.Namespaced},
			Serializer:               codecs,
			ParameterCodec:           metav1.ParameterCodec,
			Creater:                  growingStack{codecs.scheme}, //nolint:misspell // as the library spells it
			Convertor:                c.scheme,
			Defaulter:                c.scheme,
			Typer:                    c.scheme,
			UnsafeConvertor:          runtime.UnsafeObjectConvertor(c.scheme),
			Authorizer:               checks.Authorizer,
			EquivalentResourceMapper: c.equivalents,
			TableConvertor:           e.table,
			Resource:                 e.resource.GroupVersionResource,
			Kind:                     e.kind,
			Subresource:              e.subresource,
			MetaGroupVersion:         metav1.SchemeGroupVersion,
			HubGroupVersion:          schema.GroupVersion{Group: e.kind.Group, Version: runtime.APIVersionInternal},
			MaxRequestBodyBytes:      MaxBodyBytes,
		}
		structure := models
		if !e.protobuf {
			structure = viaUnstructured{models}
			// Metadata and tables can still be had as protobuf.
			scope.StandardSerializers = slices.DeleteFunc(slices.Clone(codecs.SupportedMediaTypes()), func(info runtime.SerializerInfo) bool {
				return info.MediaType == runtime.ContentTypeProtobuf
			})
		}
		var err error
		scope.FieldManager, err = managedfields.NewDefaultFieldManager(structure, scope.UnsafeConvertor, c.scheme, c.scheme,
			e.kind, scope.HubGroupVersion, e.subresource, c.ignoredFields(e))
		if err != nil {
			return nil, fmt.Errorf("preparing server-side apply for %s: %w", e.kind, err)
		}
		var handler http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			info, _ := request.RequestInfoFrom(r.Context())
			e.handler(info.Verb, scope, checks.Admission).ServeHTTP(w, r)
		})
		handler = objectstore.Around(handler, e.asStored)
		routes[Route{e.resource.GroupVersionResource, e.subresource}] = WithInputChecks(handler, codecs.body)
	}
	return routes, nil
}

// growingStack is the first thing that a create calls on the goroutine that the stock handler starts for it.
type growingStack struct{ *runtime.Scheme }

func (g growingStack) New(kind schema.GroupVersionKind) (runtime.Object, error) {
	stack.GrowDeep()
	return g.Scheme.New(kind)
}

// viaUnstructured keeps server-side apply from reading kcp's Go types by reflection.
// Its reader mixes up the fields of a struct that is inlined three deep, and
// would give each claim of an APIBinding its resource as its group.
type viaUnstructured struct{ managedfields.TypeConverter }

func (c viaUnstructured) ObjectToTyped(object runtime.Object, options ...typed.ValidationOptions) (*typed.TypedValue, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return nil, err
	}
	return c.TypeConverter.ObjectToTyped(&unstructured.Unstructured{Object: content}, options...)
}

// ignoredFields are those that a write to the endpoint cannot change, and so must not come to own.
func (c *Catalog) ignoredFields(e endpoint) map[fieldpath.APIVersion]fieldpath.Filter {
	ignored := fieldpath.NewSet()
	switch {
	case e.subresource == "status":
		ignored.Insert(fieldpath.MakePathOrDie("spec"))
	case e.hasStatus:
		ignored.Insert(fieldpath.MakePathOrDie("status"))
	default:
		return nil
	}
	if e.subresource != "" && len(e.metadata) == 0 {
		ignored.Insert(fieldpath.MakePathOrDie("metadata"))
	} else if e.subresource != "" {
		for _, name := range append([]string{"ownerReferences"}, WritableMetadata...) {
			if !slices.Contains(e.metadata, name) {
				ignored.Insert(fieldpath.MakePathOrDie("metadata", name))
			}
		}
	}
	filters := map[fieldpath.APIVersion]fieldpath.Filter{}
	for _, equivalent := range c.equivalents.EquivalentResourcesFor(e.resource.GroupVersionResource, e.subresource) {
		filters[fieldpath.APIVersion(equivalent.GroupVersion().String())] = fieldpath.NewExcludeSetFilter(ignored)
	}
	return filters
}

var patchTypes = []string{
	string(types.JSONPatchType), string(types.MergePatchType), string(types.StrategicMergePatchType), string(types.ApplyYAMLPatchType),
}

func storedHandler(objects rest.StandardStorage) handlerMaker {
	return func(verb string, scope *handlers.RequestScope, admit admission.Interface) http.Handler {
		switch verb {
		case "get":
			return handlers.GetResource(objects, scope)
		case "create":
			return handlers.CreateResource(objects, scope, admit)
		case "update":
			return handlers.UpdateResource(objects, scope, admit)
		case "patch":
			return handlers.PatchResource(objects, scope, admit, patchTypes)
		case "delete":
			return handlers.DeleteResource(objects, true, scope, admit)
		case "deletecollection":
			return handlers.DeleteCollection(objects, true, scope, admit)
		}
		return handlers.ListResource(objects, objects, scope, verb == "watch", MinWatchTimeout)
	}
}

func (a *Action[T]) handler(_ string, scope *handlers.RequestScope, admit admission.Interface) http.Handler {
	if a.Subresource != "" {
		return handlers.CreateNamedResource(answerer[T]{a}, scope, admit)
	}
	return handlers.CreateResource(unnamedAnswerer[T]{answerer[T]{a}}, scope, admit)
}
