package registry

import (
	"errors"
	"reflect"

	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy/storage"
)

// Converted describes the type S, whose list type is that of list, as an equivalent
// of the stored type T. A conversion must not change its argument, but its
// result may share memory with it.
func Converted[S, T storage.Object](version schema.GroupVersion, list runtime.Object, toStored func(S) (T, error), fromStored func(T) (S, error)) Equivalent {
	return Equivalent{GroupVersion: version, object: storage.New[S](), list: list, register: func(scheme *runtime.Scheme) error {
		return errors.Join(addConversion(scheme, toStored), addConversion(scheme, fromStored))
	}}
}

// Alias describes the stored type T itself as an equivalent in another group.
func Alias[T storage.Object](version schema.GroupVersion, list runtime.Object) Equivalent {
	return Equivalent{GroupVersion: version, object: storage.New[T](), list: list}
}

func addConversion[From, To storage.Object](scheme *runtime.Scheme, convert func(From) (To, error)) error {
	return scheme.AddConversionFunc(storage.New[From](), storage.New[To](), func(in, out any, _ conversion.Scope) error {
		converted, err := convert(in.(From))
		if err != nil {
			return err
		}
		converted.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
		reflect.ValueOf(out).Elem().Set(reflect.ValueOf(converted).Elem())
		return nil
	})
}

// convertList converts any list type to any other, item by item.
func convertList(in, out any, scope conversion.Scope) error {
	from, to := reflect.ValueOf(in).Elem(), reflect.ValueOf(out).Elem()
	to.FieldByName("ListMeta").Set(from.FieldByName("ListMeta"))
	fromItems, toItems := from.FieldByName("Items"), to.FieldByName("Items")
	toItems.Set(reflect.MakeSlice(toItems.Type(), fromItems.Len(), fromItems.Len()))
	for i := range fromItems.Len() {
		if err := scope.Convert(fromItems.Index(i).Addr().Interface(), toItems.Index(i).Addr().Interface()); err != nil {
			return err
		}
	}
	return nil
}
