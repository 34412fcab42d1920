package admission

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	v1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/tools/cache"

	"github.com/warren-gateway/warren/server/internal/kinds/admissionregistration"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// maxParamBytes bounds the params of one write. Each binding decodes its own, so they multiply.
const maxParamBytes = 64 << 20

// params reads a policy's params from the store, as the informer and lister that the dispatchers take.
type params struct {
	at         workspace
	resource   *apiset.Resource
	objects    objectstore.Subset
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
	found.objects.Collection = storage.Builtin(found.resource.Stored)
	if source, custom := cluster.Source(found.resource.Stored); custom {
		var err error
		if found.objects, err = w.Directory.Objects(w.id, source); err != nil {
			return found, err
		}
	}
	found.objects.Holder = cmp.Or(found.objects.Holder, w.id)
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
	record := p.at.Store.Get(p.objects.Collection.Key(p.objects.Holder, p.namespace, name))
	if record == nil {
		return nil, apierrors.NewNotFound(p.resource.GroupResource(), name)
	}
	if err := p.spend(record); err != nil {
		return nil, err
	}
	if p.objects.Filter != nil {
		if metadata, err := record.Metadata(); err != nil {
			return nil, p.at.unread.note(err)
		} else if !p.shows(metadata) {
			return nil, apierrors.NewNotFound(p.resource.GroupResource(), name)
		}
	}
	return p.decode(record)
}

// shows is false of an object that a provider has left out of its catalogue.
func (p params) shows(metadata *metav1.ObjectMeta) bool {
	return p.objects.Filter == nil || p.objects.Filter.Shows(nil, objectstore.Candidate{Labels: metadata.Labels})
}

func (p params) List(selector labels.Selector) ([]runtime.Object, error) {
	if p.refusal != nil {
		return nil, p.refusal
	}
	records := p.at.Store.Scan(storage.Range{Prefix: p.objects.Collection.Prefix(p.objects.Holder, p.namespace)})
	var selected []runtime.Object
	for record := range storage.Prefetched(records) {
		if err := p.spend(record); err != nil {
			return nil, err
		}
		metadata, err := record.Metadata()
		if err != nil {
			return nil, p.at.unread.note(err)
		}
		if !selector.Matches(labels.Set(metadata.Labels)) || !p.shows(metadata) {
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
	return p.at.inVersion(p.resource.Definition, value, p.resource.GroupVersion())
}
