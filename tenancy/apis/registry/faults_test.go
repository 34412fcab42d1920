package registry

import (
	"context"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"sigs.k8s.io/yaml"
)

// The errors here come from the libraries themselves, so that an upgrade which rewords one is noticed.

func mergeError(patch string) error {
	_, err := strategicpatch.StrategicMergePatch([]byte(`{"metadata": {}, "data": {}}`), []byte(patch), corev1.Secret{})
	return err
}

// applyError applies YAML to a Secret that has only data and immutable.
func applyError(t *testing.T, fields string) error {
	t.Helper()
	const model = `{x-kubernetes-group-version-kind: [{group: "", version: v1, kind: Secret}], type: object, properties: {
apiVersion: {type: string}, kind: {type: string}, metadata: {type: object},
immutable: {type: boolean}, data: {type: object, additionalProperties: {type: string}}}}`
	structure, patch, kind := &spec.Schema{}, &unstructured.Unstructured{}, corev1.SchemeGroupVersion.WithKind("Secret")
	for text, into := range map[string]any{model: structure, "apiVersion: v1\nkind: Secret\n" + fields: patch} {
		if err := yaml.Unmarshal([]byte(text), into); err != nil {
			t.Fatal(err)
		}
	}
	types, err := managedfields.NewTypeConverter(map[string]*spec.Schema{"Secret": structure}, false)
	if err != nil {
		t.Fatal(err)
	}
	manager, err := managedfields.NewDefaultCRDFieldManager(types, scheme.Scheme, scheme.Scheme, scheme.Scheme, kind, kind.GroupVersion(), "", nil)
	if err != nil {
		t.Fatal(err)
	}
	_, err = manager.Apply(&corev1.Secret{}, patch, "test", false)
	return err
}

func patchWith(t *testing.T, patch func() error) error {
	_, err := patchFaults{rest.DefaultUpdatedObjectInfo(nil, func(context.Context, runtime.Object, runtime.Object) (runtime.Object, error) {
		return nil, patch()
	})}.UpdatedObject(t.Context(), nil)
	return err
}

func TestAMergeKeyThatCannotBeComparedIsTheClientsFault(t *testing.T) {
	for name, key := range map[string]string{"a list": "[]", "a map": "{}"} {
		t.Run(name, func(t *testing.T) {
			owners := `[{"uid": ` + key + `}]`
			err := patchWith(t, func() error {
				return mergeError(`{"metadata": {"$setElementOrder/ownerReferences": ` + owners + `, "ownerReferences": ` + owners + `}}`)
			})
			if !apierrors.IsBadRequest(err) || !strings.Contains(err.Error(), "must be a string or a number") {
				t.Errorf("got %v, want the 400 that stands for the panic", err)
			}
		})
	}
}

func TestAnyOtherPanicInAPatchIsTheServersFault(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("the panic was swallowed")
		}
	}()
	var none []error
	_ = patchWith(t, func() error { return none[len(t.Name())] })
}

func TestOnlyAnApplyThatDoesNotFitIsTheClientsFault(t *testing.T) {
	for _, tc := range []struct {
		name string
		err  error
		want int32
	}{
		{"a wrong type", applyError(t, "data: 1"), http.StatusBadRequest},
		{"an unknown field", applyError(t, "typo: 1"), http.StatusBadRequest},
		{"another error without a type", context.Canceled, http.StatusInternalServerError},
	} {
		t.Run(tc.name, func(t *testing.T) {
			failure := responsewriters.ErrorToAPIStatus(tc.err)
			if failure.Code != http.StatusInternalServerError {
				t.Fatalf("the library now answers %v with %d by itself", tc.err, failure.Code)
			}
			if clarify(failure); failure.Code != tc.want || !strings.Contains(failure.Message, tc.err.Error()) {
				t.Errorf("got %d %q, want %d with %q", failure.Code, failure.Message, tc.want, tc.err)
			}
		})
	}
}
