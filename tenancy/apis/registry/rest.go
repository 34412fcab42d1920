package registry

import (
	"context"
	"maps"

	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/generic"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage/names"

	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// kindStore is the stock registry with a Kind's own checks in front of each write.
type kindStore[T storage.Object] struct {
	*genericregistry.Store
	strategy strategy[T]
}

func (k *Kind[T]) newStore(c *Catalog, sub *Subresource[T]) (rest.StandardStorage, error) {
	resource, newObject := k.Resource.GroupResource(), func() runtime.Object { return storage.New[T]() }
	objects := &objectstore.Storage{
		Shared: c.shared, Prefix: "/" + resource.Resource, Collection: storage.Builtin(resource),
		Codec: storage.Codec{}, New: newObject, Container: k.Container, Maker: resource.String(), Ages: table[T]{kind: k}.ages(),
	}
	if k.Commit != nil {
		objects.Commit = func(ctx context.Context, txn *storage.Txn, object, stored runtime.Object) error {
			old, _ := stored.(T)
			return k.Commit(ctx, txn, object.(T), old)
		}
	}
	if k.Releases != nil {
		objects.Releases = func(object, old runtime.Object) bool { return k.Releases(object.(T), old.(T)) }
	}
	rules := strategy[T]{ObjectTyper: c.scheme, NameGenerator: names.SimpleNameGenerator, kind: k, sub: sub}
	registry := &genericregistry.Store{
		NewFunc:                   newObject,
		NewListFunc:               k.List.DeepCopyObject,
		DefaultQualifiedResource:  resource,
		SingularQualifiedResource: resource,
		CreateStrategy:            rules,
		UpdateStrategy:            rules,
		DeleteStrategy:            rules,
		TableConvertor:            table[T]{k, c.shared.PathOf},
		Storage:                   genericregistry.DryRunnableStorage{Storage: objects, Codec: objects.Codec},
		ReturnDeletedObject:       k.Container || k.ReturnsDeleted,
		ShouldDeleteDuringUpdate:  func(context.Context, string, runtime.Object, runtime.Object) bool { return !k.Container },
	}
	if k.Container {
		registry.AfterDelete = k.markInDryRun
	}
	if k.Resolve != nil && rules.sub == nil {
		resolve := func(ctx context.Context, object, stored runtime.Object) (genericregistry.FinishFunc, error) {
			old, _ := stored.(T)
			return func(context.Context, bool) {}, k.Resolve(ctx, object.(T), old)
		}
		registry.BeginCreate = func(ctx context.Context, object runtime.Object, _ *metav1.CreateOptions) (genericregistry.FinishFunc, error) {
			return resolve(ctx, object, nil)
		}
		registry.BeginUpdate = func(ctx context.Context, object, old runtime.Object, _ *metav1.UpdateOptions) (genericregistry.FinishFunc, error) {
			return resolve(ctx, object, old)
		}
	}
	if k.TTL > 0 {
		registry.TTLFunc = func(runtime.Object, uint64, bool) (uint64, error) { return uint64(k.TTL.Seconds()), nil }
	}
	err := registry.CompleteWithOptions(&generic.StoreOptions{
		RESTOptions: generic.RESTOptions{ResourcePrefix: objects.Prefix, EnableGarbageCollection: true, DeleteCollectionWorkers: DeleteWorkers},
		AttrFunc:    k.attributes,
	})
	if k.Compute != nil {
		return computedStore[T]{StandardStorage: registry, kind: k, store: c.shared.Store}, err
	}
	return kindStore[T]{Store: registry, strategy: rules}, err
}

func (k *Kind[T]) attributes(selected runtime.Object) (labels.Set, fields.Set, error) {
	object := selected.(T)
	set := fields.Set{"metadata.name": object.GetName(), "metadata.namespace": object.GetNamespace()}
	if k.Fields != nil {
		maps.Copy(set, k.Fields(object))
	}
	return object.GetLabels(), set, nil
}

func (s kindStore[T]) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	if compute := s.strategy.kind.Computed[name]; compute != nil {
		return compute(ctx)
	}
	return s.Store.Get(ctx, name, options)
}

func (s kindStore[T]) Create(ctx context.Context, object runtime.Object, validate rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	return s.Store.Create(ctx, object, s.strategy.checkingCreate(validate), options)
}

func (s kindStore[T]) Update(ctx context.Context, name string, info rest.UpdatedObjectInfo, validateCreate rest.ValidateObjectFunc,
	validateUpdate rest.ValidateObjectUpdateFunc, mayCreate bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	return s.Store.Update(ctx, name, patchFaults{info}, s.strategy.checkingCreate(validateCreate), s.strategy.checking(validateUpdate),
		mayCreate && s.strategy.sub == nil, options)
}

func (s kindStore[T]) Delete(ctx context.Context, name string, validate rest.ValidateObjectFunc, options *metav1.DeleteOptions) (runtime.Object, bool, error) {
	return s.Store.Delete(ctx, name, s.strategy.checkingDelete(validate), options)
}

func (s kindStore[T]) DeleteCollection(ctx context.Context, validate rest.ValidateObjectFunc, options *metav1.DeleteOptions,
	selection *metainternalversion.ListOptions,
) (runtime.Object, error) {
	return s.Store.DeleteCollection(ctx, s.strategy.checkingDelete(validate), options, selection)
}

// answerer is an Action as the stock create handler calls it.
type answerer[T storage.Object] struct{ action *Action[T] }

func (a answerer[T]) New() runtime.Object { return storage.New[T]() }

func (a answerer[T]) Create(ctx context.Context, name string, request runtime.Object, validate rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	if a.action.Prepare != nil {
		a.action.Prepare(request.(T))
	}
	if err := validate(ctx, request.DeepCopyObject()); err != nil {
		return nil, err
	}
	answer, err := a.action.Answer(context.WithValue(ctx, dryRunKey{}, len(options.DryRun) > 0), name, request.(T))
	if err != nil {
		return nil, err
	}
	return answer, nil
}

type dryRunKey struct{}

// IsDryRun reports whether the request that an [Action] answers is to change nothing.
func IsDryRun(ctx context.Context) bool { return ctx.Value(dryRunKey{}) == true }

// unnamedAnswerer is an Action that is a resource of its own.
type unnamedAnswerer[T storage.Object] struct{ answerer[T] }

func (a unnamedAnswerer[T]) Create(ctx context.Context, request runtime.Object, validate rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	return a.answerer.Create(ctx, "", request, validate, options)
}

// markInDryRun makes up for the storage, which marks a container and which a dry run does not reach.
func (k *Kind[T]) markInDryRun(deleted runtime.Object, options *metav1.DeleteOptions) {
	if object := deleted.(T); len(options.DryRun) > 0 && object.GetDeletionTimestamp() == nil {
		if object.SetDeletionTimestamp(new(metav1.Now())); k.Marked != nil {
			k.Marked(object)
		}
	}
}
