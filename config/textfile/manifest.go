package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v2"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/apis/apiserver/install"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
)

// ReadManifest is [Read] for a YAML or JSON file that must hold one object of a
// kind, in any version. Kubernetes' decoders would drop all that follows a
// "---", and quote a file without a kind, which may be the wrong one and secret.
func ReadManifest(path string, kind schema.GroupVersionKind) ([]byte, error) {
	text, err := Read(path)
	if err != nil {
		return nil, err
	}
	wrongKind := fmt.Errorf("the file must have apiVersion %s and kind %s", kind.GroupVersion(), kind.Kind)
	documents := yaml.NewDecoder(bytes.NewReader(text))
	for first := true; ; first = false {
		var object *struct {
			APIVersion string `yaml:"apiVersion"`
			Kind       string `yaml:"kind"`
		}
		switch err := documents.Decode(&object); {
		case errors.Is(err, io.EOF) && !first:
			return text, nil
		case errors.Is(err, io.EOF), errors.As(err, new(*yaml.TypeError)):
			return nil, wrongKind
		case err != nil:
			return nil, err
		case !first && object != nil:
			return nil, errors.New(`the file has more after a "---" line: put it all in one ` + kind.Kind)
		case first && (object == nil || schema.FromAPIVersionAndKind(object.APIVersion, object.Kind).GroupKind() != kind.GroupKind()):
			return nil, wrongKind
		}
	}
}

// ReadConfiguration decodes a file of apiserver.config.k8s.io, and refuses a field that the kind does not have.
func ReadConfiguration(path, kind string, into runtime.Object) error {
	text, err := ReadManifest(path, apiserverv1.SchemeGroupVersion.WithKind(kind))
	if err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	install.Install(scheme)
	return runtime.DecodeInto(serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDecoder(), text, into)
}
