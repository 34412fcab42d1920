package customresource

import (
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/warren-gateway/warren/server/internal/proxy/egress"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
)

// define returns a kind with a version for each list of its spec's fields. The first is stored.
func define(t testing.TB, fields ...string) *apiset.Definition {
	t.Helper()
	var versions []string
	for i, properties := range fields {
		versions = append(versions, fmt.Sprintf(`{name: v%d, served: true, storage: %t, subresources: {status: {}},
			schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, default: {}, properties: {%s}}}}}}`, i+1, i == 0, properties))
	}
	var spec apiextensionsv1.CustomResourceDefinitionSpec
	if err := yaml.UnmarshalStrict([]byte(`{group: zoo.dev, scope: Cluster, conversion: {strategy: None},
		names: {kind: Owl, listKind: OwlList, plural: owls, singular: owl}, versions: [`+strings.Join(versions, ",")+`]}`), &spec); err != nil {
		t.Fatal(err)
	}
	definition, err := apiset.Define("home", &spec, nil, func() (*apiextensionsv1.CustomResourceDefinitionSpec, error) { return spec.DeepCopy(), nil })
	if err != nil {
		t.Fatal(err)
	}
	return definition
}

// compiled returns a handler that has done all its compiling, its storage of the first version, and the size that it is cached with.
func compiled(t testing.TB, definition *apiset.Definition, use use) (stockHandler, *objectstore.Storage, int) {
	t.Helper()
	handler, _, bytes, err := New(objectstore.Shared{}, egress.Webhooks{}, nil, registry.Checks{}).compile(definition, use)
	if err != nil {
		t.Fatal(err)
	}
	crd, _ := definition.CRD() // compile has had it
	stores, err := storesOf(handler, crd)
	if err != nil {
		t.Fatal(err)
	}
	return handler, stores[0].Storage.Storage.(*objectstore.Storage), bytes
}

// The writer's codec is the library's own, with the whole schema.
func FuzzAReaderDecodesAsAWriterDoes(f *testing.F) {
	const common = `open: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {known: {type: object}}},
		inner: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}, maybe: {type: string, nullable: true, default: sure},
		byName: {type: object, additionalProperties: {type: object, properties: {size: {type: integer, minimum: 1, default: 1}}}}, either: {x-kubernetes-int-or-string: true}`
	definition := define(f,
		common+`, first: {type: string, default: one}, parts: {type: array, items: {type: object, default: {b: 3, gone: 1}, properties: {b: {type: integer, default: 2}}}}`,
		common+`, second: {type: string, default: two}, parts: {type: array, items: {type: object, properties: {a: {type: integer}, b: {type: integer, default: 4}}}}`)
	_, reader, _ := compiled(f, definition, reading)
	_, writer, _ := compiled(f, definition, writing)
	if reader.Shortcut([]byte(`{"apiVersion":"zoo.dev/v1","kind":"Owl","metadata":{"name":"a","generation":1}}`)) == nil {
		f.Fatal("the shortcut declines an ordinary value")
	}
	f.Add([]byte(`{"apiVersion":"zoo.dev/v1","kind":"Owl"}`))
	for _, head := range []string{`"zoo.dev/v1","kind":"Owl"`, `"zoo.dev/v2","kind":"Owl"`, `"zoo.dev/v3","kind":"Owl"`, `"zoo.dev/v1","kind":"Bat"`} {
		for _, metadata := range []string{
			`"name":"a","generation":2`, `"name":"a","labels":7,"odd":1`,
			`"name":"a","generation":1,"managedFields":[{"manager":"m","apiVersion":"zoo.dev/v1","time":"2001-02-03T04:05:06Z","fieldsV1":{"f:spec":{}}}]`,
			`"name":"a","generation":1,"managedFields":[{"manager":"m","apiVersion":"zoo.dev/v0"}]`,
		} {
			for _, rest := range []string{
				``, `,"spec":null,"unknown":1`, `,"spec":{"first":null,"second":"mine","maybe":null,"either":7,"parts":[{"a":1},null,{}],"byName":{"x":{"y":1},"z":null}}`,
				`,"spec":{"open":{"kept":1,"known":{"lost":1}},"inner":{"apiVersion":"v1","kind":"Thing","metadata":{"name":"x","labels":7,"odd":1},"more":1}}`,
				`,"spec":{"inner":{"kind":7},"parts":"none"}`,
			} {
				f.Add([]byte(`{"apiVersion":` + head + `,"metadata":{` + metadata + `}` + rest + `}`))
			}
		}
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		want, got := writer.New(), reader.New()
		_, _, wantErr := writer.Codec.Decode(value, nil, want)
		if _, _, err := reader.Codec.Decode(value, nil, got); (err == nil) != (wantErr == nil) || err == nil && !reflect.DeepEqual(got, want) {
			t.Errorf("the reader gives\n%v, %v\nand the writer\n%v, %v", got, err, want, wantErr)
		}
		if got := reader.Shortcut(value); got != nil && (wantErr != nil || !reflect.DeepEqual(got, want)) {
			t.Errorf("the shortcut gives\n%v\nand the writer\n%v, %v", got, want, wantErr)
		}
	})
}

// It weighs the heap, so it runs alone.
func TestAReaderIsCachedWithAboutTheMemoryThatItTakes(t *testing.T) {
	many := func(n int, field string) string {
		var fields strings.Builder
		for i := range n {
			fmt.Fprintf(&fields, "f%d: %s, ", i, field)
		}
		return fields.String()
	}
	live := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for name, versions := range map[string][]string{
		"small":     {""},
		"versions":  {"", "", "", "", "", ""},
		"described": {many(100, `{type: string, maxLength: 63, pattern: "^[a-z]+$", description: "One of the many options that a machine may have."}`)},
		"nested":    {many(300, `{type: object, properties: {a: {type: string}}}`)},
		"long text": {"text: {type: string, default: " + strings.Repeat("a", 200_000) + "}"},
		"defaults":  {many(20, `{type: array, items: {type: object, properties: {a: {type: integer}}}, default: [`+strings.Repeat("{a: 1}, ", 50)+`]}`)},
	} {
		definition, handlers := define(t, versions...), make([]stockHandler, 50)
		_, _, estimate := compiled(t, definition, reading)
		before := live()
		for i := range handlers {
			handlers[i], _, _ = compiled(t, definition, reading)
		}
		each := (live() - before) / len(handlers)
		if runtime.KeepAlive(handlers); each > estimate || each < estimate/3 { // too high a figure would push out others' schemas
			t.Errorf("%s: a reader takes %d bytes, and is cached as %d", name, each, estimate)
		}
	}
}
