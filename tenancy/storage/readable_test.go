package storage_test

import (
	"encoding/json"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/storage"
)

func TestAnObjectWithAPayloadIsJudgedAsAWhole(t *testing.T) {
	const awkward = "[[[[\"\xff,,,"
	for _, year := range []int{2000, 10_000} {
		metadata := metav1.ObjectMeta{Finalizers: []string{"a", "b"}, CreationTimestamp: metav1.Date(year, 1, 1, 0, 0, 0, 0, time.UTC)}
		for _, object := range []runtime.Object{
			&corev1.ConfigMap{ObjectMeta: metadata, Data: map[string]string{awkward: awkward}, BinaryData: map[string][]byte{awkward: nil}},
			&corev1.Secret{ObjectMeta: metadata, Data: map[string][]byte{awkward: []byte(awkward)}},
		} {
			value, err := runtime.Encode(storage.Codec{}, object)
			if err != nil {
				t.Fatal(err)
			}
			got, err := storage.AsClientsSee(value, object)
			if (err != nil) != (year == 10_000) {
				t.Errorf("%T of the year %d: %v", object, year, err)
			}
			whole, _ := json.Marshal(object) // one that fails has no depth
			if want := bounds.Measure(whole); got.Depth != want.Depth || got.LongestList != want.LongestList {
				t.Errorf("%T has the shape %+v, want %+v", object, got, want)
			}
			if after, _ := runtime.Encode(storage.Codec{}, object); len(after) != len(value) {
				t.Errorf("%T has lost its payload", object)
			}
		}
	}
}
