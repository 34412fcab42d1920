package trial

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/warren-gateway/warren/config/textfile"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
)

// ReadSchemas returns the APIResourceSchemas in a file of YAML or JSON, which may hold other objects too.
func ReadSchemas(path string) (schemas []*kcpapi.APIResourceSchema, err error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	for documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text))); err == nil; {
		var document []byte
		if document, err = documents.Read(); err == nil {
			schemas, err = addSchemas(schemas, document)
		}
	}
	if !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%q cannot be read: %w", path, err)
	}
	if len(schemas) == 0 {
		return nil, fmt.Errorf("%q holds no APIResourceSchema", path)
	}
	return schemas, nil
}

func addSchemas(schemas []*kcpapi.APIResourceSchema, document []byte) ([]*kcpapi.APIResourceSchema, error) {
	var object struct {
		Kind  string
		Items []json.RawMessage
	}
	err := yaml.Unmarshal(document, &object)
	if err == nil && object.Kind == "APIResourceSchema" {
		schema := &kcpapi.APIResourceSchema{}
		return append(schemas, schema), yaml.UnmarshalStrict(document, schema)
	}
	for _, item := range object.Items { // as kubectl get writes several
		if err == nil {
			schemas, err = addSchemas(schemas, item)
		}
	}
	return schemas, err
}
