package admission

import (
	"context"
	"fmt"
	"strconv"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/conversion"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/tools/cache"

	"github.com/warren-gateway/warren/server/internal/kinds/admissionregistration"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// maxParamBytes bounds the params of one write. Each binding decodes its own, so they multiply.
const maxParamBytes = 64 << 20

// params reads a policy's params from the store, as the informer and lister that the dispatchers take.
type params struct {
	at         workspace
	resource   *apiset.Resource
	collection storage.Collection
	paramScope meta.RESTScope
	namespace  string
	// spent counts the bytes that all policies of one stage have read.
	spent *int
	// refusal, if set, is the answer to every read.
	refusal error
}

func (w workspace) params(kind *v1.ParamKind, spent *int) (params, error) {
	found := params{at: w, paramScope: meta.RESTScopeRoot, spent: spent}
	cluster := w.Directory.Cluster(w.id)
	if cluster != nil {
		found.resource = admissionregistration.ParamResource(cluster.APIs(), kind)
	}
	if found.resource == nil {
		return found, fmt.Errorf("this workspace does not serve its paramKind, %s of %s", kind.Kind, kind.APIVersion)
	}
	found.collection = storage.Builtin(found.resource.Stored)
	if source, custom := cluster.Source(found.resource.Stored); custom {
		found.collection = source.Collection()
	}
	if found.resource.Namespaced {
		found.paramScope = meta.RESTScopeNamespace
	}
	return found, nil
}

// checkMaximum refuses params that their provider does not let the authors of some rules read.
func (p params) checkMaximum(ctx context.Context, ref *v1.ParamRef, rules ...metav1.Object) error {
	if ref == nil {
		return nil
	}
	read := authorizer.AttributesRecord{
		Verb: "get", ResourceRequest: true, APIGroup: p.resource.Group, Resource: p.resource.Resource, Namespace: ref.Namespace, Name: ref.Name,
	}
	if ref.Selector != nil {
		read.Verb = "list"
	}
	if p.resource.Namespaced && read.Namespace == "" {
		read.Namespace = request.NamespaceValue(ctx)
	}
	for _, rule := range rules {
		if !p.at.authorWithinMaximum(ctx, rule, read) {
			return fmt.Errorf("the maximal permission policy of their provider does not let the author of %q %s its params", rule.GetName(), read.Verb)
		}
	}
	return nil
}

func (p params) refusing(refusal error) params {
	p.refusal = refusal
	return p
}

func (p params) spend(record *storage.Record) error {
	if *p.spent += record.Size(); *p.spent > maxParamBytes {
		return fmt.Errorf("the policies of one write may read %d bytes of params; use fewer bindings or params", maxParamBytes)
	}
	return nil
}

func (p params) Informer() cache.SharedIndexInformer { return idleInformer{} }

func (p params) Lister() cache.GenericLister { return p }

func (p params) ByNamespace(namespace string) cache.GenericNamespaceLister {
	p.namespace = namespace
	return p
}

func (p params) Get(name string) (runtime.Object, error) {
	if p.refusal != nil {
		return nil, p.refusal
	}
	record := p.at.Store.Get(p.collection.Key(p.at.id, p.namespace, name))
	if record == nil {
		return nil, apierrors.NewNotFound(p.resource.GroupResource(), name)
	}
	if err := p.spend(record); err != nil {
		return nil, err
	}
	return p.decode(record)
}

func (p params) List(selector labels.Selector) ([]runtime.Object, error) {
	if p.refusal != nil {
		return nil, p.refusal
	}
	records := p.at.Store.Scan(storage.Range{Prefix: p.collection.Prefix(p.at.id, p.namespace)})
	var selected []runtime.Object
	for record := range storage.Prefetched(records) {
		if err := p.spend(record); err != nil {
			return nil, err
		}
		metadata, err := record.Metadata()
		if err != nil {
			return nil, p.at.unread.note(err)
		}
		if !selector.Matches(labels.Set(metadata.Labels)) {
			continue
		}
		object, err := p.decode(record)
		if err != nil {
			return nil, err
		}
		selected = append(selected, object)
	}
	return selected, nil
}

// decode returns a stored object in the version that the policy names.
func (p params) decode(record *storage.Record) (runtime.Object, error) {
	decode := p.decodeBuiltin
	if p.resource.Definition != nil {
		decode = p.decodeCustom
	}
	value, err := record.Value()
	if err != nil {
		return nil, p.at.unread.note(err)
	}
	object, err := decode(value)
	if err != nil {
		return nil, err
	}
	return object, meta.NewAccessor().SetResourceVersion(object, strconv.FormatInt(record.Revision, 10))
}

func (p params) decodeBuiltin(value []byte) (runtime.Object, error) {
	stored, err := p.at.Catalog.Scheme().New(schema.GroupVersionKind{Group: p.resource.Group, Version: runtime.APIVersionInternal, Kind: p.resource.Kind})
	if err != nil {
		return nil, err
	}
	if _, _, err := (storage.Codec{}).Decode(value, nil, stored); err != nil {
		return nil, err
	}
	p.at.Catalog.Scheme().Default(stored) // an earlier release, or the server itself, may have written it
	return p.at.Catalog.Scheme().UnsafeConvertToVersion(stored, p.resource.GroupVersion())
}

func (p params) decodeCustom(value []byte) (runtime.Object, error) {
	stored := &unstructured.Unstructured{}
	if err := stored.UnmarshalJSON(value); err != nil {
		return nil, err
	}
	if err := p.at.applySchema(p.resource.Definition, value, stored); err != nil {
		return nil, err
	}
	wanted := p.resource.GroupVersion()
	if p.resource.Definition.WebhookCluster == "" || stored.GetAPIVersion() == wanted.String() {
		stored.SetAPIVersion(wanted.String())
		return stored, nil
	}
	var converted runtime.Object
	err := p.at.convert(p.resource.Definition, func(converter runtime.ObjectConvertor) (err error) {
		converted, err = converter.ConvertToVersion(stored, wanted)
		return err
	})
	return converted, err
}

// convert runs work with a schema's conversion webhook, and notes a read that fails it.
func (w workspace) convert(definition *apiset.Definition, work func(runtime.ObjectConvertor) error) error {
	converter, err := w.converter(definition)
	if err == nil {
		err = converter.unread.during(func() error { return work(converter.client) })
	}
	return w.unread.note(err)
}

type cachedConverter = cachedClient[runtime.ObjectConvertor]

// converter returns the client of a schema's conversion webhook.
func (r *Rules) converter(definition *apiset.Definition) (cachedConverter, error) {
	return r.converters.Get(definition.Hash, func() (none cachedConverter, _ int, _ error) {
		crd, err := definition.CRD()
		if err != nil {
			return none, 0, err
		}
		owner := workspace{Rules: r, id: definition.WebhookCluster, unread: new(unread)}
		factory, err := conversion.NewCRConverterFactory(owner.services(), r.Webhooks.Conversion)
		if err != nil {
			return none, 0, err
		}
		converter, _, err := factory.NewConverter(crd)
		return cachedConverter{converter, owner.unread}, bytesPerEntry, err
	})
}
