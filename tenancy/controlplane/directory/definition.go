package directory

import (
	"github.com/kcp-dev/logicalcluster/v3"
	"google.golang.org/protobuf/encoding/protowire"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Indexing leaves the schemas themselves undecoded. They are most of a definition, and every write waits for the index.

// The numbers of the fields on the way from a CRD to a version's schema.
const specField, versionsField, schemaField = 2, 7, 4

// outlineCRD returns a CRD without its schemas, and the bytes of its whole spec.
func outlineCRD(record *storage.Record) (crd *apiextensionsv1.CustomResourceDefinition, spec []byte, err error) {
	err = record.Read(func(value []byte) error {
		outline, err := editField(value, specField, func(whole []byte) ([]byte, error) {
			spec = whole
			return editField(whole, versionsField, func(version []byte) ([]byte, error) {
				return editField(version, schemaField, func([]byte) ([]byte, error) { return nil, nil })
			})
		})
		if crd = new(apiextensionsv1.CustomResourceDefinition); err != nil {
			return err
		}
		return crd.Unmarshal(outline)
	})
	return crd, spec, err
}

// editField returns a protobuf message in which edit has replaced every value of one field.
func editField(message []byte, field protowire.Number, edit func([]byte) ([]byte, error)) (edited []byte, err error) {
	for len(message) > 0 {
		number, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			return nil, protowire.ParseError(length)
		}
		if number == field && kind == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeBytes(message[tagLength:])
			if value, err = edit(value); err != nil {
				return nil, err
			}
			edited = protowire.AppendBytes(append(edited, message[:tagLength]...), value)
		} else {
			edited = append(edited, message[:length]...)
		}
		message = message[length:]
	}
	return edited, nil
}

// servedSpec keeps only the record alive, which the store holds anyway.
func servedSpec(record *storage.Record) apiset.SpecLoader {
	return func() (*apiextensionsv1.CustomResourceDefinitionSpec, error) {
		crd, err := storage.CRDs.Decode(record)
		if err != nil {
			return nil, err
		}
		crd.Spec.Names = crd.Status.AcceptedNames
		return &crd.Spec, nil
	}
}

func readCopy(uid types.UID, record *storage.Record) (*Schema, error) {
	object, err := kcpapi.Schemas.Decode(record)
	if object == nil {
		return nil, err
	}
	var schemas []byte
	for i := range object.Spec.Versions {
		version := &object.Spec.Versions[i]
		schemas, version.Schema.Raw = protowire.AppendBytes(schemas, version.Schema.Raw), nil
	}
	outline, err := kcpapi.CRDSpec(object)
	if err != nil {
		return nil, err
	}
	cluster := logicalcluster.From(object)
	definition, err := apiset.Define(cluster, outline, schemas, func() (*apiextensionsv1.CustomResourceDefinitionSpec, error) {
		whole, err := kcpapi.Schemas.Decode(record.Latest())
		if err != nil {
			return nil, err
		}
		return kcpapi.CRDSpec(whole)
	})
	if err != nil {
		return nil, err
	}
	return &Schema{Cluster: cluster, Name: object.Name, UID: uid, Definition: definition}, nil
}
