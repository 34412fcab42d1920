package registry

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/warren-gateway/warren/tenancy/bounds"
)

// The quotations that only a stock handler makes are in test/e2e/librarytexts_test.go.
func TestWhatALibraryQuotesIsWithheld(t *testing.T) {
	const value = "hunter2"
	yamlError := func(document string) error {
		_, err := yaml.YAMLToJSON([]byte(document))
		return err
	}
	decodeError := func(document string) error {
		return runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), []byte(document), &corev1.Secret{})
	}
	for _, tc := range []struct {
		name string
		err  error
		// kept comes right before the quotation.
		kept string
	}{
		{"no version", decodeError("{\"apiVersion\": \"group/\",\n\"a\": \"hunter2\"}"), "'apiVersion' is missing in "},
		{"a list for a string", applyError(t, "data: {a: [hunter2]}"), ".data.a: expected string, got "},
		{"a string for a boolean", applyError(t, "immutable: hunter2"), ".immutable: expected boolean, got "},
		{"a string for a map", applyError(t, "data: hunter2"), ".data: expected map, got "},
		{"two lines for a map", applyError(t, `data: "two lines\nhunter2"`), ".data: expected map, got "},
		{"an alias", bounds.CheckYAML([]byte("a: *hunter2")), "unknown anchor "},
		{"a tag", yamlError(`a: !!int "two lines\nhunter2"`), "cannot decode !!str "},
		{"a template", yamlError("a: {{hunter2}}"), "invalid map key: "},
		{"a null key", yamlError("~: hunter2"), "unsupported map key "},
		{"an unknown directive", mergeError(`{"data": {"$patch": "typo", "a": "two lines\nhunter2"}}`), "typo in map: "},
	} {
		t.Run(tc.name, func(t *testing.T) {
			message := fmt.Sprint(tc.err)
			if !strings.Contains(message, value) {
				t.Fatalf("the library no longer quotes the value: %s", message)
			}
			if got := unquoted(message); strings.Contains(got, value) || !strings.Contains(got, tc.kept+"[withheld]") {
				t.Errorf("got %q, want %q and no value", got, tc.kept+"[withheld]")
			}
		})
	}
}

func TestANumberThatDoesNotFitIsWithheld(t *testing.T) {
	const value = "73915804"
	message := fmt.Sprint(runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), []byte(`{"data": {"a": [73915804]}}`), &corev1.Secret{}))
	if got := unquoted(message); !strings.Contains(message, value) || strings.Contains(got, value) {
		t.Errorf("%q became %q", message, got)
	}
}
