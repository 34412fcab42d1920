package testserver

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
)

// Response is a whole answer. It prints as its request, code and body.
type Response struct {
	Code   int
	Header http.Header
	Body   []byte

	request string
}

func (r *Response) String() string { return fmt.Sprintf("%s = %d %.1000s", r.request, r.Code, r.Body) }

// Expect ends the test unless the answer has one of the codes.
func (r *Response) Expect(t testing.TB, codes ...int) *Response {
	t.Helper()
	if !slices.Contains(codes, r.Code) {
		t.Fatalf("want %v, but %v", codes, r)
	}
	return r
}

// Into decodes the JSON body into what target points to.
func (r *Response) Into(t testing.TB, target any) {
	t.Helper()
	if err := json.Unmarshal(r.Body, target); err != nil {
		t.Fatalf("%v: cannot decode into %T: %v", r, target, err)
	}
}

// Object returns the body as a Kubernetes object, which can be sent back as a body.
func (r *Response) Object(t testing.TB) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	r.Into(t, object)
	return object
}

// Items returns the objects of a list, which must have been answered with 200.
func (r *Response) Items(t testing.TB) []unstructured.Unstructured {
	t.Helper()
	var list unstructured.UnstructuredList
	r.Expect(t, http.StatusOK).Into(t, &list)
	return list.Items
}

// Field returns the string at a path of fields in the body, or "" if it is absent.
func (r *Response) Field(t testing.TB, fields ...string) string {
	t.Helper()
	var object map[string]any
	r.Into(t, &object)
	value, _, err := unstructured.NestedString(object, fields...)
	must(t, err)
	return value
}

// Status returns the body, which must be a Status.
func (r *Response) Status(t testing.TB) metav1.Status {
	t.Helper()
	var status metav1.Status
	if r.Into(t, &status); status.Kind != "Status" {
		t.Fatalf("want a Status, but %v", r)
	}
	return status
}
