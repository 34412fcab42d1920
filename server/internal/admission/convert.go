package admission

import (
	"k8s.io/apiextensions-apiserver/pkg/apiserver/conversion"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy/apis/apiset"
)

// inVersion reads a stored custom object as a client of one version would get it.
func (w workspace) inVersion(definition *apiset.Definition, value []byte, wanted schema.GroupVersion) (runtime.Object, error) {
	stored := &unstructured.Unstructured{}
	if err := stored.UnmarshalJSON(value); err != nil {
		return nil, err
	}
	if err := w.applySchema(definition, value, stored); err != nil {
		return nil, err
	}
	if definition.WebhookCluster == "" || stored.GetAPIVersion() == wanted.String() {
		stored.SetAPIVersion(wanted.String())
		return stored, nil
	}
	var converted runtime.Object
	err := w.convert(definition, func(converter runtime.ObjectConvertor) (err error) {
		converted, err = converter.ConvertToVersion(stored, wanted)
		return err
	})
	return converted, err
}

// ToStorageVersion converts a stored object by its schema's webhook.
func (r *Rules) ToStorageVersion(definition *apiset.Definition, value []byte) (runtime.Object, error) {
	return workspace{Rules: r, unread: new(unread)}.inVersion(definition, value, schema.GroupVersion{Group: definition.Group, Version: definition.StorageVersion})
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
