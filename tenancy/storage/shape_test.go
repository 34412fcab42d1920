package storage_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/storage"
)

func FuzzAPlainKindIsJudgedAsItsJSONWouldBe(f *testing.F) {
	for _, fields := range []string{`{"f:data":{".":{}}}`, `{"a":[1,2,3,4,5]}`, ` {}`, `null`, `[1]`, `{`, ``, "\xa1\x61a\xa0", strings.Repeat(`{"a":`, 9_998) + "1" + strings.Repeat("}", 9_998)} {
		f.Add(2000, 2000, 2000, uint8(2), []byte(fields))
	}
	for _, year := range []int{-1, 0, 9999, 10_000} {
		f.Add(year, 2000, 2000, uint8(0), []byte("{}"))
		f.Add(2000, year, 2000, uint8(1), []byte("{}"))
		f.Add(2000, 2000, year, uint8(9), []byte("{}"))
	}
	f.Fuzz(func(t *testing.T, created, deleted, managed int, owners uint8, fields []byte) {
		const awkward = "[[[[\"\xff,,,"
		in := func(year int) *metav1.Time { return new(metav1.Date(year, 12, 31, 23, 0, 0, 0, time.UTC)) }
		metadata := metav1.ObjectMeta{
			Finalizers: []string{"a", "b"}, CreationTimestamp: *in(created), DeletionTimestamp: in(deleted), OwnerReferences: make([]metav1.OwnerReference, owners),
			Labels: map[string]string{awkward: awkward}, ManagedFields: []metav1.ManagedFieldsEntry{{Time: in(managed), FieldsV1: metav1.NewFieldsV1(string(fields))}},
		}
		for _, object := range []runtime.Object{
			&corev1.ConfigMap{ObjectMeta: metadata, Data: map[string]string{awkward: awkward}, BinaryData: map[string][]byte{awkward: nil}},
			&corev1.Secret{ObjectMeta: metadata, Data: map[string][]byte{awkward: []byte(awkward)}},
		} {
			value, err := runtime.Encode(storage.Codec{}, object)
			if err != nil {
				t.Fatal(err)
			}
			got, gotErr := storage.AsClientsSee(value, object)
			whole, wantErr := json.Marshal(object)
			if wantErr == nil {
				wantErr = utiljson.Unmarshal(whole, reflect.New(reflect.TypeOf(object).Elem()).Interface())
			}
			if want := bounds.Measure(whole); (gotErr == nil) != (wantErr == nil) || got.Depth != want.Depth || got.LongestList != want.LongestList {
				t.Errorf("%T has the shape %+v, %v; want %+v, %v", object, got, gotErr, want, wantErr)
			}
		}
	})
}
