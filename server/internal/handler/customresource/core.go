package customresource

import (
	"context"
	"maps"
	"reflect"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/registry/customresource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
)

// The stock handler's validation wants an apiVersion of group/version, which no object of the core group has.
// So those are validated by a twin of their handler, which has the same schema in another group and serves nothing.
const twinGroup = "core"

func validateByTwin(handler stockHandler, crd *apiextensionsv1.CustomResourceDefinition, newHandler func(*apiextensionsv1.CustomResourceDefinition) (stockHandler, error)) error {
	twinCRD := crd.DeepCopy()
	twinCRD.Spec.Group = twinGroup
	twinHandler, err := newHandler(twinCRD)
	if err != nil {
		return err
	}
	twins, err := storesOf(twinHandler, twinCRD)
	if err != nil {
		return err
	}
	stores, err := storesOf(handler, crd)
	for i, store := range stores {
		store.CreateStrategy = createByTwin{store.CreateStrategy, twins[i].CreateStrategy}
		store.UpdateStrategy = updateByTwin{store.UpdateStrategy, twins[i].UpdateStrategy}
	}
	return err
}

// storesOf returns the registry of a handler's one version, and then that of its status if it has one.
func storesOf(handler stockHandler, crd *apiextensionsv1.CustomResourceDefinition) ([]*genericregistry.Store, error) {
	resource, err := handler.GetCustomResourceListerCollectionDeleter(crd)
	if err != nil {
		return nil, err
	}
	stores := []*genericregistry.Store{resource.(*customresource.REST).Store}
	// The library offers no way to the second. The end-to-end tests fail if these private fields change.
	served := reflect.ValueOf(handler).Elem().FieldByName("customStorage").Field(0).Elem().MapIndex(reflect.ValueOf(crd.UID)).Elem()
	if status := served.FieldByName("storages").MapIndex(reflect.ValueOf(crd.Spec.Versions[0].Name)).FieldByName("Status"); !status.IsNil() {
		stores = append(stores, (*genericregistry.Store)(status.Elem().FieldByName("store").UnsafePointer()))
	}
	return stores, nil
}

func asTwin(object runtime.Object) runtime.Object {
	twin := &unstructured.Unstructured{Object: maps.Clone(object.(*unstructured.Unstructured).Object)}
	twin.SetAPIVersion(twinGroup + "/" + twin.GetAPIVersion())
	return twin
}

type createByTwin struct {
	rest.RESTCreateStrategy
	twin rest.RESTCreateStrategy
}

func (c createByTwin) Validate(ctx context.Context, object runtime.Object) field.ErrorList {
	return c.twin.Validate(ctx, asTwin(object))
}

type updateByTwin struct {
	rest.RESTUpdateStrategy
	twin rest.RESTUpdateStrategy
}

func (u updateByTwin) ValidateUpdate(ctx context.Context, object, old runtime.Object) field.ErrorList {
	return u.twin.ValidateUpdate(ctx, asTwin(object), asTwin(old))
}
