package bounds_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/bounds"
)

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

// wrap puts a message into fields, the outermost first.
func wrap(message []byte, fields ...protowire.Number) []byte {
	for i := len(fields) - 1; i >= 0; i-- {
		message = protowire.AppendBytes(protowire.AppendTag(nil, fields[i], protowire.BytesType), message)
	}
	return message
}

func TestChecks(t *testing.T) {
	text := func(check func([]byte) error) func(string) error {
		return func(input string) error { return check([]byte(input)) }
	}
	message := func(of reflect.Type) func(string) error {
		return func(input string) error { return bounds.CheckProtobuf([]byte(input), of) }
	}
	schema := func(depth int, step ...protowire.Number) string {
		var encoded []byte
		for range depth {
			encoded = wrap(encoded, step...)
		}
		return string(encoded)
	}
	const not, properties, entryValue = 28, 29, 2
	deepPath := strings.Repeat("/a", 200)
	moves := func(n int, from, to string) string {
		return "[" + strings.Repeat(fmt.Sprintf(`{"op":"move","from":%q,"path":%q,"Path":"/"},`, from, to), n) + `{"op":"test"}]`
	}
	long := strings.Repeat("x", 100_000)
	for name, c := range map[string]struct {
		check         func(string) error
		passes, fails []string
	}{
		"JSON": {text(bounds.CheckJSON),
			[]string{"", nested(bounds.MaxDepth), `"` + nested(1000) + `"`, `["\"` + nested(1000) + `"]`, "[" + strings.Repeat("{},", 1000) + "{}]"},
			[]string{nested(300), strings.Repeat(`{"a":`, 300), `["\\",` + nested(300) + "]"}},
		"lists": {func(input string) error { return bounds.CheckLists(bounds.Measure([]byte(input))) },
			[]string{"[" + strings.Repeat("[1,2],", 9_999) + "1]", "{" + strings.Repeat(`"a":1,`, 20_000) + "}", `["` + strings.Repeat(",", 20_000) + `"]`},
			[]string{`{"a":[` + strings.Repeat("{},", 10_000) + "1]}"}},
		"JSON patch": {text(bounds.CheckJSONPatch),
			[]string{"{", moves(5000, "/a/b", "/c/d"), moves(2, "/b", deepPath)},
			[]string{nested(300), moves(6, "/b", deepPath), moves(1, deepPath+deepPath, deepPath+deepPath), strings.ReplaceAll(moves(6, "/b", deepPath), "/a", `\u002fa`)}},
		"YAML": {text(bounds.CheckYAML),
			[]string{"", "a: &a {b: c}\nd: *a\ne: {<<: *a}", "a: &a " + long + "\nb: [*a, *a]", nested(bounds.MaxDepth)},
			[]string{"a: " + nested(300), strings.Repeat("- ", 300) + "a", "a: &a [*a]", "a: &a " + long + "\nb: [" + strings.Repeat("*a,", 100) + "]", "a: ["}},
		"schema as protobuf": {message(reflect.TypeFor[apiextensionsv1.JSONSchemaProps]()),
			[]string{"", schema(100, not), schema(100, properties, entryValue)},
			[]string{schema(300, not), schema(300, properties, entryValue), "\xff", string(wrap([]byte("\x10\x00"), properties))}},
		"Secret as protobuf": {message(reflect.TypeFor[corev1.Secret]()),
			[]string{string(wrap([]byte(schema(300, not)), 2, entryValue))}, nil},
		"quota as protobuf": {message(reflect.TypeFor[corev1.ResourceQuota]()),
			[]string{string(wrap([]byte("1e3"), 2, 1, entryValue, 1))},
			[]string{string(wrap([]byte("1e-999999999"), 2, 1, entryValue, 1))}},
		"quantity": {bounds.CheckQuantity,
			[]string{"1", "500m", "2Ei", "3E", "1e18", "1e-0000009", "ten"},
			[]string{"1e999999999", "1E-1001", " 1e+4294967297 ", "1e99999999999999999999", strings.Repeat("9", 200)}},
		"quota": {text(bounds.CheckQuota),
			[]string{`{"metadata":{"labels":{"commit":"1e34567"}},"spec":{"hard":{"pods":5,"cpu":null}}}`, "[]"},
			[]string{`{"spec":{"hard":{"a":1e-999999999}}}`, `{"status":{"used":{"a":"1e999999999","a":"1"}}}`, `{"status":7,"spec":{"hard":{"a":"1\u0065999999999"}}}`}},
		"JSONPath": {bounds.CheckJSONPath,
			[]string{`.status.conditions[?(@.type=="Ready")].status`, ".spec..name", ".spec['a','b'][0,1]", ".spec["},
			[]string{strings.Repeat(".a", 600), "..a..b", ".a..b[?(@..c==1)]", ".a" + strings.Repeat("[0,0]", 7), ".a" + strings.Repeat("}{.a[*]", 70)}},
	} {
		for _, input := range c.passes {
			if err := c.check(input); err != nil {
				t.Errorf("%s %.60q: %v", name, input, err)
			}
		}
		for _, input := range c.fails {
			if c.check(input) == nil {
				t.Errorf("%s %.60q passes", name, input)
			}
		}
	}
}

func TestCheckSelector(t *testing.T) {
	expressions := func(terms, values int) *metav1.LabelSelector {
		selector := &metav1.LabelSelector{MatchExpressions: make([]metav1.LabelSelectorRequirement, terms)}
		selector.MatchExpressions[0].Values = make([]string, values)
		return selector
	}
	if err := errors.Join(bounds.CheckSelector(nil), bounds.CheckSelector(expressions(256, 4096))); err != nil {
		t.Error(err)
	}
	if bounds.CheckSelector(expressions(257, 1)) == nil || bounds.CheckSelector(expressions(1, 4097)) == nil {
		t.Error("a selector over the limit passes")
	}
}

// FuzzDepth compares the scan with what a real parser finds.
func FuzzDepth(f *testing.F) {
	for _, seed := range []string{`1`, `{"a":[{"b":"}]"}]}`, `["\\",["\"["]]`, nested(40)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, document string) {
		got := bounds.Measure([]byte(document)).Depth
		if !json.Valid([]byte(document)) {
			return
		}
		var depth, want int
		decoder := json.NewDecoder(strings.NewReader(document))
		decoder.UseNumber()
		for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
			switch token {
			case json.Delim('['), json.Delim('{'):
				depth++
			case json.Delim(']'), json.Delim('}'):
				depth--
			}
			want = max(want, depth)
		}
		if got != want {
			t.Errorf("depth %d, want %d", got, want)
		}
	})
}
