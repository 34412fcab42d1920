package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/warren-gateway/warren/test/testserver"
)

const inputQuotas = "/api/v1/namespaces/default/resourcequotas"

func inputAs(c *testserver.Client, contentType string) *testserver.Client {
	return c.WithHeader("Content-Type", contentType).WithHeader("Accept", runtime.ContentTypeJSON)
}

func inputNested(depth int) string {
	return strings.Repeat(`{"a":`, depth) + "1" + strings.Repeat("}", depth)
}

// inputProtobuf is an object whose one value lies in the given fields, the outermost first.
func inputProtobuf(t testing.TB, apiVersion, kind, value string, fields ...protowire.Number) []byte {
	t.Helper()
	lengths := make([]int, len(fields))
	for i, length := len(fields)-1, len(value); i >= 0; i-- {
		lengths[i], length = length, protowire.SizeTag(fields[i])+protowire.SizeBytes(length)
	}
	envelope := runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: apiVersion, Kind: kind}}
	for i, field := range fields {
		envelope.Raw = protowire.AppendVarint(protowire.AppendTag(envelope.Raw, field, protowire.BytesType), uint64(lengths[i]))
	}
	envelope.Raw = append(envelope.Raw, value...)
	return append([]byte("k8s\x00"), authnMust(envelope.Marshal())...)
}

// inputCRD defines things.input.dev, with more in its one version.
func inputCRD(schema, more string) string {
	return `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "things.input.dev"},
"spec": {"group": "input.dev", "scope": "Cluster", "names": {"plural": "things", "kind": "Thing"}, "versions": [
{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": ` + schema + `}}}` + more + `}]}}`
}

const (
	inputThings   = "/apis/input.dev/v1/things"
	inputAnything = `{"type": "object", "x-kubernetes-preserve-unknown-fields": true}`
)

func inputThing(name, spec string) string {
	return `{"apiVersion": "input.dev/v1", "kind": "Thing", "metadata": {"name": "` + name + `"}, "spec": ` + spec + `}`
}

func inputColumn(path string) string {
	return fmt.Sprintf(`, "additionalPrinterColumns": [{"name": "A", "type": "string", "jsonPath": %q}]`, path)
}

// The server is a process of its own, because each of these once ended it or kept it busy for hours.
func TestInputThatALibraryCannotBearIsRefusedFirst(t *testing.T) {
	t.Parallel()
	_, server := testserver.StartProcess(t, t.TempDir())
	home := server.NewTenant(t)
	home.Create(t, ranchCRDs, inputCRD(inputAnything, ""))
	home.Create(t, inputThings, inputThing("plain", `{"a": {}}`))
	home.Create(t, inputQuotas, `{"metadata": {"name": "few", "annotations": {"a": "1e-999999999"}}, "spec": {"hard": {"pods": "1"}}}`)
	plain, few, settings := inputThings+"/plain", inputQuotas+"/few", home.CreateConfigMap(t, "settings")

	const spec, versions, schema, openAPI, not = 2, 7, 4, 1, 28
	deepFields := []protowire.Number{spec, versions, schema, openAPI}
	for range 550_000 {
		deepFields = append(deepFields, not)
	}
	deepCRD := inputProtobuf(t, "apiextensions.k8s.io/v1", "CustomResourceDefinition", "", deepFields...)
	tiny := `{"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}, "spec": {"hard": {"cpu": "1e-999999999"}}}`
	aliases := "metadata: {name: a}\nx: &x " + strings.Repeat("x", 1<<20) + "\ny: [" + strings.Repeat("*x,", 100_000) + "]"
	burrow := fmt.Sprintf(`{"op":"add","path":"/spec/b","value":%s},{"op":"move","from":"/spec/a","path":"/spec/b%s"},{"op":"move","from":"/spec/b","path":"/spec/a"},`,
		inputNested(200), strings.Repeat("/a", 200))
	const jsonPatch, merge, strategic, apply = "application/json-patch+json", "application/merge-patch+json", "application/strategic-merge-patch+json", "application/apply-patch+yaml"
	const tooDeep, quantity = "nested more than 256 levels", "an exponent between"

	for name, c := range map[string]struct{ method, path, contentType, body, cause string }{
		"a deep CRD":                    {http.MethodPost, ranchCRDs, runtime.ContentTypeProtobuf, string(deepCRD), tooDeep},
		"a deep CRD at another route":   {http.MethodPost, accessMaps, runtime.ContentTypeProtobuf, string(deepCRD), "cannot be handled as a ConfigMap"},
		"a deep CRD as a review":        {http.MethodPost, "/apis/authentication.k8s.io/v1/selfsubjectreviews", runtime.ContentTypeProtobuf, string(deepCRD), "cannot be handled"},
		"a deep CRD as delete options":  {http.MethodDelete, settings, runtime.ContentTypeProtobuf, string(deepCRD), "CustomResourceDefinition"},
		"a deep object":                 {http.MethodPost, inputThings, runtime.ContentTypeJSON, inputThing("deep", inputNested(9_990)), tooDeep},
		"a deep object as YAML":         {http.MethodPost, inputThings, runtime.ContentTypeYAML, "spec: " + inputNested(9_990), tooDeep},
		"depth that managedFields add":  {http.MethodPost, inputThings, runtime.ContentTypeJSON, inputThing("deep", inputNested(255)), tooDeep},
		"depth by moving":               {http.MethodPatch, plain, jsonPatch, "[" + strings.Repeat(burrow, 1500) + `{"op":"remove","path":"/spec/a"}]`, tooDeep},
		"the same with an odd header":   {http.MethodPatch, plain, jsonPatch + ";a=1;a=2", "[" + strings.Repeat(burrow, 10) + `{"op":"remove","path":"/spec/a"}]`, tooDeep},
		"aliases of a long text":        {http.MethodPost, accessMaps, runtime.ContentTypeYAML, aliases, "aliases expand"},
		"the same applied":              {http.MethodPatch, plain + "?fieldManager=test", apply, aliases, "aliases expand"},
		"a long list to merge":          {http.MethodPatch, settings, strategic, `{"metadata": {"finalizers": [` + strings.Repeat(`"a/b",`, 20_000) + `"a/b"]}}`, "a list of 20001 items"},
		"a huge quota":                  {http.MethodPost, inputQuotas, runtime.ContentTypeJSON, strings.Replace(tiny, "e-", "e", 1), quantity},
		"a tiny quota":                  {http.MethodPut, few, runtime.ContentTypeJSON, tiny, quantity},
		"a tiny quota as YAML":          {http.MethodPut, few, runtime.ContentTypeYAML, "# a comment\n" + tiny, quantity},
		"a tiny quota as protobuf":      {http.MethodPut, few, runtime.ContentTypeProtobuf, string(inputProtobuf(t, "v1", "ResourceQuota", "1e-999999999", 2, 1, 2, 1)), quantity},
		"a tiny quota merged":           {http.MethodPatch, few, strategic, tiny, quantity},
		"a tiny quota applied":          {http.MethodPatch, few + "?fieldManager=test", apply, tiny, quantity},
		"a tiny quota copied":           {http.MethodPatch, few, jsonPatch, `[{"op": "copy", "from": "/metadata/annotations/a", "path": "/spec/hard/cpu"}]`, quantity},
		"a tiny quota at another route": {http.MethodPatch, settings, merge, tiny, "ResourceQuota"},
		"a tiny quota in a list":        {http.MethodPost, inputQuotas, runtime.ContentTypeJSON, `{"apiVersion": "v1", "kind": "ResourceQuotaList", "items": [` + tiny + `]}`, "ResourceQuotaList"},
	} {
		answer := inputAs(home.Client, c.contentType).Do(t, c.method, c.path, c.body)
		if status := answer.Status(t); status.Code != http.StatusBadRequest && status.Code != http.StatusUnprocessableEntity || !strings.Contains(status.Message, c.cause) {
			t.Errorf("%s: want a refusal that says %q, but %v", name, c.cause, answer)
		}
	}
	home.Create(t, inputThings, inputThing("deep-enough", inputNested(240)))
}

func TestASchemaThatWouldCostTooMuchIsRefused(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	var versions strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&versions, `}, {"name": "v%d", "served": true, "storage": false, "schema": {"openAPIV3Schema": {"type": "object"}}`, i+2)
	}
	long := strings.Repeat(".a", 400_000)
	for cause, definition := range map[string]string{
		"spec.versions: Too many": inputCRD(inputAnything, versions.String()),
		"additionalPrinterColumns[0].jsonPath: Invalid value: a path may have 1024": inputCRD(inputAnything, inputColumn(long)),
		"descend with .. only once":    inputCRD(inputAnything, inputColumn("..a..a..a..a")),
		"unions may make":              inputCRD(inputAnything, inputColumn(".spec.a"+strings.Repeat("[0,0]", 40))),
		"selectableFields[0].jsonPath": inputCRD(inputAnything, `, "selectableFields": [{"jsonPath": "`+long+`"}]`),
		"subresources.scale":           inputCRD(inputAnything, `, "subresources": {"scale": {"specReplicasPath": ".spec`+long+`", "statusReplicasPath": ".status.a"}}`),
		"patterns are too large":       inputCRD(`{"type": "array", "items": {"type": "string", "pattern": "`+strings.Repeat("a{1000}", 1000)+`"}}`, ""),
	} {
		apiRefused(t, home.Do(t, http.MethodPost, ranchCRDs, definition), http.StatusUnprocessableEntity, cause)
		apiRefused(t, home.Do(t, http.MethodPost, accessSchemas, inputAsSchema(t, definition)), http.StatusUnprocessableEntity, cause)
	}
}

func inputAsSchema(t *testing.T, crd string) map[string]any {
	t.Helper()
	var object map[string]any
	if err := json.Unmarshal([]byte(crd), &object); err != nil {
		t.Fatal(err)
	}
	spec := object["spec"].(map[string]any)
	for _, listed := range spec["versions"].([]any) {
		version := listed.(map[string]any)
		version["schema"] = version["schema"].(map[string]any)["openAPIV3Schema"]
	}
	return map[string]any{"metadata": map[string]any{"name": "v1.things.input.dev"}, "spec": spec}
}

func TestDefaultsCannotBlowAnObjectUp(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	home.Create(t, ranchCRDs, inputCRD(`{"type": "array", "items": {"type": "object", "properties": {
"text": {"type": "string", "default": "`+strings.Repeat("x", 100_000)+`"}}}}`, ""))
	home.Create(t, inputThings, inputThing("few", "[{}, {}]"))
	const cause = "defaults could add more than"
	apiRefused(t, home.Do(t, http.MethodPost, inputThings, inputThing("many", "["+strings.Repeat("{},", 1000)+"{}]")), http.StatusBadRequest, cause)
	apiRefused(t, inputAs(home.Client, "application/json-patch+json").Do(t, http.MethodPatch, inputThings+"/few",
		`[{"op": "copy", "from": "/spec/0", "path": "/spec/-"}]`), http.StatusBadRequest, cause)

	// Each level is a hundred copies of the one below.
	nested := `{"type": "string", "default": "x"}`
	for range 6 {
		nested = `{"type": "array", "default": [` + strings.Repeat("{},", 99) + `{}], "items": {"type": "object", "properties": {"a": ` + nested + `}}}`
	}
	other := shared.Server(t).NewTenant(t)
	other.Create(t, ranchCRDs, inputCRD(nested, ""))
	apiRefused(t, other.Do(t, http.MethodPost, inputThings, inputThing("bare", "[]")), http.StatusBadRequest, cause)
}
