package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/warren-gateway/warren/test/testserver"
)

// apiBadRequest is a request below a collection that holds the object "one".
type apiBadRequest struct {
	name, method, path, contentType string
	body                            any
	code                            int
	cause                           string
}

func TestBadInputIsRefusedAndNothingStored(t *testing.T) {
	t.Parallel()
	apiForEachTarget(t, func(t *testing.T, a apiTarget) {
		a = a.inNewNamespace(t)
		stored := a.add(t, "one", "data: {a: b}")
		for _, requests := range [][]apiBadRequest{apiBadBodies(t, a), apiBadPatches(t, a), apiBadQueries(t, a)} {
			for _, tc := range requests {
				t.Run(tc.name, func(t *testing.T) {
					client := a.Client
					if tc.method == http.MethodGet && strings.HasPrefix(tc.path, "?") {
						client = a.lister
					}
					if tc.contentType != "" {
						client = client.WithHeader("Content-Type", tc.contentType)
					}
					apiRefused(t, client.Do(t, tc.method, a.collection()+tc.path, tc.body), tc.code, tc.cause)
				})
			}
		}
		apiEqual(t, "objects", apiNames(t, a.list(t, "")), "one")
		apiEqual(t, "resourceVersion", apiVersionOf(t, a.Get(t, a.path("one"))), stored.GetResourceVersion())
	})
}

func apiBadBodies(t *testing.T, a apiTarget) []apiBadRequest {
	huge, otherKind, otherVersion := strings.Repeat(" ", 3<<20+1), a.object(t, "two", ""), a.object(t, "two", "")
	otherKind.SetKind("Secret")
	otherVersion.SetAPIVersion("example.org/v9")
	large := a.object(t, "two", "")
	large.Object["data"] = map[string]any{"a": strings.Repeat("x", 2<<20)}
	largeCode, largeCause, kindCode, typeCode := 422, "Too long", 400, 400
	if a.custom {
		largeCode, largeCause, kindCode, typeCode = 413, "limit", 422, 422
	}
	return []apiBadRequest{
		{"no body", "POST", "", "application/json", "", 400, "empty"},
		{"cut JSON", "POST", "", "", `{"metadata": {"name": "two"`, 400, "unexpected end"},
		{"JSON array", "POST", "", "", `[]`, 400, "array"},
		{"deep JSON", "POST", "", "", strings.Repeat(`{"a":`, 20000), 400, "depth"},
		{"malformed YAML", "POST", "", "", testserver.YAML("data: [a"), 400, "yaml"},
		{"unknown media type", "POST", "", "text/plain", "two", 415, "application/json"},
		{"other kind", "POST", "", "", otherKind, kindCode, "Secret"},
		{"other version", "POST", "", "", otherVersion, 400, "v9"},
		{"wrong type", "POST", "", "", a.object(t, "two", "data: {a: 1}"), typeCode, "data"},
		{"wrong type in metadata", "POST", "", "", a.object(t, "two", "metadata: {labels: [a]}"), 400, "labels"},
		{"no name", "POST", "", "", a.object(t, "", "metadata: {}"), 422, "name or generateName"},
		{"name with a slash", "POST", "", "", a.object(t, "a/b", ""), 422, "metadata.name"},
		{"name of dots", "POST", "", "", a.object(t, "..", ""), 422, "metadata.name"},
		{"long name", "POST", "", "", a.object(t, strings.Repeat("a", 254), ""), 422, "253"},
		{"bad label", "POST", "", "", a.object(t, "two", "metadata: {labels: {a b: c}}"), 422, "metadata.labels"},
		{"bad owner", "POST", "", "", a.object(t, "two", "metadata: {ownerReferences: [{name: a}]}"), 422, "metadata.ownerReferences"},
		{"other namespace", "POST", "", "", a.object(t, "two", "metadata: {namespace: default}"), 400, "namespace"},
		{"create with a version", "POST", "", "", a.object(t, "two", `metadata: {resourceVersion: "5"}`), 400, "resourceVersion"},
		{"object too large to store", "POST", "", "", large, largeCode, largeCause},
		{"create over 3 MiB", "POST", "", "", huge, 413, "3145728"},
		{"update over 3 MiB", "PUT", "/one", "", huge, 413, "3145728"},
		{"patch over 3 MiB", "PATCH", "/one", "", huge, 413, "3145728"},
		{"delete over 3 MiB", "DELETE", "/one", "", huge, 413, "3145728"},
		{"update of another name", "PUT", "/one", "", a.object(t, "two", ""), 400, "does not match"},
		{"update with a bad version", "PUT", "/one", "", a.object(t, "one", "metadata: {resourceVersion: soon}"), 400, "soon"},
		{"cut delete options", "DELETE", "/one", "", `{"dryRun":`, 400, "unexpected end"},
		{"wrong type in delete options", "DELETE", "/one", "", `{"dryRun": 1}`, 400, "dryRun"},
		{"delete options of another kind", "DELETE", "/one", "", `{"apiVersion": "v1", "kind": "Pony"}`, 400, "Pony"},
		{"cut options of deletecollection", "DELETE", "", "", `{"dryRun":`, 400, "unexpected end"},
		{"unknown propagation", "DELETE", "/one", "", `{"propagationPolicy": "Sideways"}`, 422, "Sideways"},
	}
}

func apiBadPatches(t *testing.T, a apiTarget) []apiBadRequest {
	const apply = "/one?fieldManager=ann&force=true"
	requests := []apiBadRequest{
		{"unknown patch type", "PATCH", "/one", "application/json", "{}", 415, apiMergePatch},
		{"cut merge patch", "PATCH", "/one", apiMergePatch, `{"data":`, 400, "invalid JSON"},
		{"null merge patch", "PATCH", "/one", apiMergePatch, `null`, 400, "Patch"},
		{"merge patch of a wrong type", "PATCH", "/one", apiMergePatch, `{"data": 1}`, 422, "data"},
		{"merge patch of the name", "PATCH", "/one", apiMergePatch, `{"metadata": {"name": "two"}}`, 400, "does not match"},
		{"merge patch with a bad version", "PATCH", "/one", apiMergePatch, `{"metadata": {"resourceVersion": "soon"}}`, 400, "soon"},
		{"JSON patch that is no list", "PATCH", "/one", apiJSONPatch, `{}`, 400, "cannot unmarshal object"},
		{"JSON patch of a missing path", "PATCH", "/one", apiJSONPatch, `[{"op": "remove", "path": "/none/x"}]`, 422, "JSON patch"},
		{"JSON patch of an unknown op", "PATCH", "/one", apiJSONPatch, `[{"op": "fold", "path": "/data"}]`, 422, "JSON patch"},
		{"JSON patch that keeps doubling", "PATCH", "/one", apiJSONPatch, apiDoublingPatch(), 422, "JSON patch"},
		{"apply without a manager", "PATCH", "/one", apiApplyPatch, a.object(t, "one", ""), 422, "fieldManager"},
		{"apply of malformed YAML", "PATCH", apply, apiApplyPatch, "data: [a", 400, "yaml"},
		{"apply without a kind", "PATCH", apply, apiApplyPatch, "data: {}", 400, "object type"},
		{"apply of an unknown field", "PATCH", apply, apiApplyPatch, a.object(t, "one", "typo: x"), 400, ".typo"},
		{"apply of a wrong type", "PATCH", apply, apiApplyPatch, a.object(t, "one", "data: {a: [1]}"), 400, ".data.a"},
		{"dry apply of a wrong type", "PATCH", "/two?fieldManager=ann&dryRun=All", apiApplyPatch, a.object(t, "two", "data: 1"), 400, ".data"},
		{"apply of an owner without its key", "PATCH", apply, apiApplyPatch, a.object(t, "one", "metadata: {ownerReferences: [{name: a}]}"), 422, "ownerReferences"},
		{"apply with managedFields", "PATCH", apply, apiApplyPatch, a.object(t, "one", "metadata: {managedFields: [{manager: x}]}"), 400, "managedFields"},
	}
	if a.custom {
		return requests
	}
	return append(requests, []apiBadRequest{
		{"apply of a bad time", "PATCH", apply, apiApplyPatch, a.object(t, "one", "metadata: {creationTimestamp: noon}"), 400, "noon"},
		{"malformed protobuf", "POST", "", apiProtobufType, "k8s\x00\xff\xff", 400, "EOF"},
		{"strategic patch with an unknown directive", "PATCH", "/one", apiStrategic, `{"data": {"$patch": "fold"}}`, 400, "fold"},
		{"strategic patch with a bad order", "PATCH", "/one", apiStrategic, `{"metadata": {"$setElementOrder/finalizers": ["a"], "finalizers": ["b"]}}`, 400, "order"},
		{"strategic patch with a list as a key", "PATCH", "/one", apiStrategic, `{"metadata": {"$setElementOrder/ownerReferences": [{"uid": []}], "ownerReferences": [{"uid": []}]}}`, 400, "merge key"},
		{"strategic patch without a merge key", "PATCH", "/one", apiStrategic, `{"metadata": {"$setElementOrder/ownerReferences": [{}], "ownerReferences": [{}]}}`, 400, "merge key"},
	}...)
}

// apiDoublingPatch is short, but would make an object of over 6 MiB.
func apiDoublingPatch() string {
	operations := []string{`{"op": "add", "path": "/data/a", "value": "` + strings.Repeat("x", 100<<10) + `"}`}
	for i := range 6 {
		operations = append(operations, fmt.Sprintf(`{"op": "copy", "from": "/data", "path": "/data/%d"}`, i))
	}
	return "[" + strings.Join(operations, ",") + "]"
}

func apiBadQueries(t *testing.T, a apiTarget) []apiBadRequest {
	token := func(version int64, start string) string {
		return "?limit=1&continue=" + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"v": "meta.k8s.io/v1", "rv": %d, "start": %q}`, version, start))
	}
	return []apiBadRequest{
		{"get at a bad version", "GET", "/one?resourceVersion=soon", "", nil, 400, "soon"},
		{"list at a bad version", "GET", "?resourceVersion=soon", "", nil, 400, "soon"},
		{"list at a negative version", "GET", "?resourceVersion=-1", "", nil, 400, "-1"},
		{"list at a version that cannot exist", "GET", "?resourceVersion=18446744073709551615", "", nil, 400, "18446744073709551615"},
		{"watch from a bad version", "GET", "?watch=true&resourceVersion=soon", "", nil, 400, "soon"},
		{"unknown version match", "GET", "?resourceVersion=1&resourceVersionMatch=Roughly", "", nil, 422, "Roughly"},
		{"initial events of a list", "GET", "?sendInitialEvents=true", "", nil, 422, "sendInitialEvents"},
		{"malformed token", "GET", "?limit=1&continue=junk", "", nil, 400, "continue"},
		{"token that leaves the collection", "GET", token(1, "../../root/default"), "", nil, 400, "continue"},
		{"token from the future", "GET", token(1<<50, "one"), "", nil, 400, "continue"},
		{"token and a version", "GET", token(1, "one") + "&resourceVersion=1", "", nil, 400, "continue"},
		{"bad limit", "GET", "?limit=many", "", nil, 400, "many"},
		{"bad timeout", "GET", "?timeout=soon", "", nil, 400, "timeout"},
		{"bad label selector", "GET", "?labelSelector=a+in+b", "", nil, 400, "expected"},
		{"unknown field selector", "GET", "?fieldSelector=data.a=b", "", nil, 400, "data.a"},
		{"deletecollection by a bad selector", "DELETE", "?labelSelector=a+in+b", "", nil, 400, "expected"},
		{"deletecollection by a badly escaped selector", "DELETE", "?labelSelector=a%zz", "", nil, 400, "%zz"},
		{"deletecollection by a selector with a semicolon", "DELETE", "?labelSelector=a;b", "", nil, 400, "semicolon"},
		{"unknown dry run", "POST", "?dryRun=true", "", a.object(t, "two", ""), 422, "dryRun"},
		{"unknown field validation", "POST", "?fieldValidation=Loose", "", a.object(t, "two", ""), 422, "Loose"},
		{"name of dots in the URL", "GET", "/..", "", nil, 400, ".."},
		{"escaped slash in the URL", "GET", "/a%2Fb", "", nil, 400, "a/b"},
	}
}

func TestMalformedAddressesAreRefused(t *testing.T) {
	t.Parallel()
	server := shared.Server(t)
	tooDeep := "root" + strings.Repeat(":a", 32)
	for prefix, cause := range map[string]string{
		"/clusters/Root":       `"Root"`,
		"/clusters/root:":      `"root:"`,
		"/clusters/root::a":    `"root::a"`,
		"/clusters/root:*":     `"root:*"`,
		"/clusters/..":         `".."`,
		"/clusters/root%2Fa":   `"root/a"`,
		"/clusters/root%0D%0A": `"root\r\n"`,
		"/clusters/" + tooDeep: "33 levels",
		"/services/apiexport/" + tooDeep + "/a/clusters/root": "33 levels",
		"/services/apiexport/root/a/clusters/" + tooDeep:      "33 levels",
		"/services/apiexport/*/a/clusters/root":               `"*"`,
		"/services/root:A_/clusters/root":                     `"A_"`,
	} {
		apiRefused(t, server.At(prefix).Get(t, testserver.ConfigMapsPath), http.StatusBadRequest, cause)
	}
	home := server.NewTenant(t)
	for _, namespace := range []string{"..", ".", "%2E%2E", "a%2Fb"} {
		apiRefused(t, home.Get(t, "/api/v1/namespaces/"+namespace+"/configmaps"), http.StatusBadRequest, "namespace", "malformed")
	}
}

func TestProtobufIsRefusedByKindsWithoutIt(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	body := apiEncodeProtobuf(t, &corev1.Namespace{
		TypeMeta: metav1.TypeMeta{APIVersion: "tenancy.kcp.io/v1alpha1", Kind: "Workspace"}, ObjectMeta: metav1.ObjectMeta{Name: "one"},
	})
	client := home.WithHeader("Content-Type", apiProtobufType)
	for path, method := range map[string]string{
		testserver.WorkspacesPath:                 http.MethodPost,
		testserver.WorkspacesPath + "/one":        http.MethodPut,
		testserver.WorkspacesPath + "/one/status": http.MethodPut,
		"/apis/apis.kcp.io/v1alpha1/apiexports":   http.MethodPost,
	} {
		apiRefused(t, client.Do(t, method, path, body), http.StatusUnsupportedMediaType, "protobuf", "application/json")
	}
	apiEqual(t, "workspaces", apiNames(t, home.Get(t, testserver.WorkspacesPath)), "")
}

func TestABadPatchInAnOlderVersionIsInvalid(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	const exports = "/apis/apis.kcp.io/v1alpha1/apiexports"
	home.Create(t, exports, apiObject(t, `metadata: {name: one}`))
	body := apiObject(t, `{apiVersion: apis.kcp.io/v1alpha1, kind: APIExport, metadata: {name: one}, spec: {latestResourceSchemas: [undotted]}}`)
	for _, patchType := range []string{apiStrategic, apiApplyPatch, apiMergePatch} {
		apiRefused(t, home.WithHeader("Content-Type", patchType).Do(t, http.MethodPatch, exports+"/one?fieldManager=ann", body), http.StatusUnprocessableEntity, "undotted")
	}
}

// A version that is still to come may be one that a client saw before the data
// was restored. Informers know this answer by its cause, and list again.
func TestAVersionFromTheFutureIsNamedAsTooLarge(t *testing.T) {
	t.Parallel()
	status := shared.Server(t).NewTenant(t).Get(t, testserver.ConfigMapsPath+"?resourceVersion=999999999999").Expect(t, http.StatusGatewayTimeout).Status(t)
	apiEqual(t, "cause", status.Details.Causes[0].Type, metav1.CauseTypeResourceVersionTooLarge)
}

func TestBodiesWorkAsEditorsSaveThem(t *testing.T) {
	t.Parallel()
	apiForEachTarget(t, func(t *testing.T, a apiTarget) {
		for name, save := range map[string]func(string) (string, error){
			"BOM":         unicode.UTF8BOM.NewEncoder().String,
			"UTF-16":      unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String,
			"CRLF":        func(text string) (string, error) { return strings.ReplaceAll(text, "\n", "\r\n"), nil },
			"blank lines": func(text string) (string, error) { return "\n\n" + text + "\n\n", nil },
		} {
			t.Run(name, func(t *testing.T) {
				a := a.inNewNamespace(t)
				const data = `{a: "größer\nzwei\n"}`
				send := func(method, path, contentType string, marshal func(any) ([]byte, error), name string) {
					t.Helper()
					clean, err := marshal(a.object(t, name, "data: "+data))
					if err != nil {
						t.Fatal(err)
					}
					saved, err := save(string(clean))
					if err != nil {
						t.Fatal(err)
					}
					query := "?fieldValidation=Strict&fieldManager=ann"
					apiHolds(t, a.WithHeader("Content-Type", contentType).Do(t, method, path+query, saved), "data", data)
				}
				indented := func(object any) ([]byte, error) { return json.MarshalIndent(object, "", "  ") }
				send(http.MethodPost, a.collection(), "application/json", indented, "json")
				send(http.MethodPost, a.collection(), "application/yaml", yaml.Marshal, "yaml")
				send(http.MethodPatch, a.path("applied"), apiApplyPatch, yaml.Marshal, "applied")
				send(http.MethodPatch, a.path("json"), apiMergePatch, indented, "json")
			})
		}
	})
}
