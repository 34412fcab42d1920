package drift

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func specOf(t *testing.T, text string) *spec {
	t.Helper()
	var parsed spec
	if err := yaml.UnmarshalStrict([]byte(text), &parsed); err != nil {
		t.Fatal(err)
	}
	return &parsed
}

func version(name, storage, field string) string {
	return "{name: " + name + ", served: true, storage: " + storage + ", schema: {openAPIV3Schema: {type: object, properties: {spec: " + field + "}}}}"
}

func TestWhatHappensToAField(t *testing.T) {
	const size, open = "{type: object, properties: {size: {type: integer}}}", "{type: object, x-kubernetes-preserve-unknown-fields: true}"
	for _, tc := range []struct{ old, next, want string }{
		{size, size, ""},
		{size, "{type: object}", "spec.size would be pruned"},
		{size, open, ""},
		{open, size, "spec would be pruned of all fields that the new schema does not list"},
		{size, "{type: object, properties: {size: {type: string}}}", "spec.size would change its type from integer to string"},
		{size, "{type: object, properties: {size: {type: number}}}", ""},
		{size, "{type: object, properties: {size: {x-kubernetes-int-or-string: true}}}", ""},
		{size, "{type: object, additionalProperties: {type: string}}", "spec.size would change its type from integer to string"},
		{size, "{type: object, required: [size], properties: {size: {type: integer}}}", "spec.size would become required"},
		{size, "{type: object, required: [size], properties: {size: {type: integer, default: 1}}}", ""},
		{"{type: array, items: " + size + "}", "{type: array, items: {type: object}}", "spec[*].size would be pruned"},
		{"{type: object, additionalProperties: " + size + "}", "{type: object, additionalProperties: {type: object}}", "spec.*.size would be pruned"},
	} {
		changes := Between(specOf(t, "versions: ["+version("v1", "true", tc.old)+"]"), specOf(t, "versions: ["+version("v1", "true", tc.next)+"]"))
		if got := strings.TrimPrefix(strings.Join(changes, "; "), "in version v1, "); got != tc.want {
			t.Errorf("from %s to %s: got %q, want %q", tc.old, tc.next, got, tc.want)
		}
	}
}

func TestANewVersionIsComparedUnlessAWebhookConverts(t *testing.T) {
	v1 := version("v1", "true", "{type: object, properties: {size: {type: integer}}}")
	old, both := specOf(t, "versions: ["+v1+"]"), "versions: ["+v1+", "+version("v2", "false", "{type: object}")+"]"
	if got := strings.Join(Between(old, specOf(t, both)), "; "); got != "in version v2, spec.size would be pruned" {
		t.Errorf("without a webhook: %q", got)
	}
	if got := Between(old, specOf(t, both+"\nconversion: {strategy: Webhook}")); got != nil {
		t.Errorf("with a webhook: %q", got)
	}
}

func TestVersionsAreComparedWithEachOtherWhenTheirWebhookGoes(t *testing.T) {
	v2 := version("v2", "true", "{type: object, properties: {disk: {type: integer}}}")
	both := "versions: [" + version("v1", "false", "{type: object, properties: {size: {type: integer}}}") + ", " + v2 + "]"
	old := specOf(t, both+"\nconversion: {strategy: Webhook}")
	const want = "in version v1, for objects that are stored in v2, spec.disk would be pruned; in version v2, for objects that are stored in v1, spec.size would be pruned"
	if got := strings.Join(Between(old, specOf(t, both)), "; "); got != want {
		t.Errorf("got %q", got)
	}
	if got := Between(old, specOf(t, "versions: ["+v2+"]")); got != nil {
		t.Errorf("with the old version gone too: %q", got)
	}
}
