package e2e

import (
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/warren-gateway/warren/test/testserver"
)

// fuzzCollections are where an object is created, and then its other spellings.
var fuzzCollections = [][]string{
	{accessMaps}, {accessSecrets}, {unreadableLeases}, {inputQuotas}, {accessRoles}, {inputThings}, {ranchCRDs}, {testserver.WorkspacesPath}, {accessTypes},
	{"/api/v1/namespaces"}, {"/api/v1/namespaces/default/services"},
	{"/api/v1/namespaces/default/events", "/apis/events.k8s.io/v1/namespaces/default/events"},
	{accessExports, "/apis/apis.kcp.io/v1alpha1/apiexports", "/apis/apis.kcp.dev/v1alpha1/apiexports"},
	{accessBindings, "/apis/apis.kcp.io/v1alpha1/apibindings", "/apis/apis.kcp.dev/v1alpha1/apibindings"},
}

// FuzzAcceptedWrites checks that whatever a create accepts can be read in every
// form, listed, watched and deleted, and survives a restart.
func FuzzAcceptedWrites(f *testing.F) {
	const named = `{"metadata": {"name": "a"`
	for _, seed := range []struct{ collection, body string }{
		{accessMaps, named + `, "labels": {"late": "b"}, ` + unreadableManagers(unreadableTime) + `}}`},
		{accessMaps, named + `, "finalizers": ["a.b/c"]}, "data": {"a": "\u007f\u0000"}, "binaryData": {"b": "/w=="}}`},
		{accessSecrets, string(inputProtobuf(f, "v1", "Secret", "a", 1, 1))},
		{unreadableLeases, named + `}, "spec": {"renewTime": "9999-12-31T23:59:59.000000+01:00"}}`},
		{inputQuotas, "metadata: {name: a}\nspec: {hard: {pods: 1e100, cpu: 0.1n}}"},
		{accessRoles, named + `:b ?#"}, "aggregationRule": {"clusterRoleSelectors": [{}]}}`},
		{inputThings, inputThing("a", `{"items": [1e308, null], "`+strings.Repeat("k", 1100)+`": `+inputNested(30)+`}`)},
		{inputThings, inputThing("a", inputNested(9_996))},
		{ranchCRDs, strings.ReplaceAll(inputCRD(`{"type": "number", "default": 1, "maximum": 1e308}`, inputColumn(".spec[?(@.a==1)]")), "input.dev", "fuzz.dev")},
		{testserver.WorkspacesPath, named + `, "labels": {"late": "b"}, ` + unreadableManagers("2000-01-01T00:00:00Z") + `}}`},
		{"/api/v1/namespaces/default/events", named + `}, "involvedObject": {"namespace": "default"}, "firstTimestamp": "0001-01-01T00:00:01Z"}`},
		{accessExports, named + `}, "spec": {"permissionClaims": [{"resource": "secrets", "verbs": ["get"]}]}}`},
		{accessBindings, named + `}, "spec": {"reference": {"export": {"name": "a"}}}}`},
	} {
		f.Add(uint8(slices.IndexFunc(fuzzCollections, func(spellings []string) bool { return spellings[0] == seed.collection })), []byte(seed.body))
	}
	server := testserver.Start(f)
	home := server.NewTenant(f)
	home.Create(f, ranchCRDs, inputCRD(inputAnything, ""))

	f.Fuzz(func(t *testing.T, which uint8, body []byte) {
		spellings := fuzzCollections[int(which)%len(fuzzCollections)]
		contentType := runtime.ContentTypeYAML
		if strings.HasPrefix(string(body), "k8s\x00") {
			contentType = runtime.ContentTypeProtobuf
		} else if strings.HasPrefix(string(body), "{") {
			contentType = runtime.ContentTypeJSON
		}
		answer := inputAs(home.Client, contentType).Do(t, http.MethodPost, spellings[0], body)
		if answer.Code >= http.StatusInternalServerError {
			t.Fatalf("bad input is taken for the server's fault: %v", answer)
		}
		if answer.Code != http.StatusCreated {
			return
		}
		var created metav1.PartialObjectMetadata
		if answer.Into(t, &created); len(created.OwnerReferences) > 0 {
			return // it is collected, as its owners do not exist
		}
		path := "/" + url.PathEscape(created.Name)
		for _, collection := range spellings {
			fuzzRead(t, home.Client, collection, &created)
		}
		server.Restart(t)
		fuzzRead(t, home.Client, spellings[0], &created)

		home.Do(t, http.MethodDelete, spellings[0]+path, nil).Expect(t, http.StatusOK)
		home.Do(t, http.MethodPatch, spellings[0]+path, `{"metadata": {"finalizers": null}}`).Expect(t, http.StatusOK, http.StatusNotFound)
		if created.Kind == "Namespace" {
			home.Do(t, http.MethodPut, spellings[0]+path+"/finalize", lifeNamespaces.manifest(`"`+created.Name+`"`)).Expect(t, http.StatusOK, http.StatusNotFound)
		}
		home.Await(t, spellings[0]+path, http.StatusNotFound)
	})
}

// fuzzRead reads an object in every form, as strictly as Go's clients do.
func fuzzRead(t *testing.T, at *testserver.Client, collection string, want *metav1.PartialObjectMetadata) {
	t.Helper()
	one, list := collection+"/"+url.PathEscape(want.Name), collection+"?fieldSelector="+url.QueryEscape("metadata.name="+fields.EscapeValue(want.Name))
	var found metav1.PartialObjectMetadataList
	for _, accept := range []string{runtime.ContentTypeJSON, ordinaryAccept, runtime.ContentTypeYAML, "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"} {
		answer := at.WithHeader("Accept", accept).Get(t, list).Expect(t, http.StatusOK)
		if accept == runtime.ContentTypeYAML {
			answer.Body = authnMust(yaml.YAMLToJSON(answer.Body))
		}
		if answer.Into(t, &found); len(found.Items) != 1 || found.Items[0].UID != want.UID {
			t.Fatalf("as %s: %v", accept, answer)
		}
	}
	answer := at.Get(t, one).Expect(t, http.StatusOK)
	if typed, err := scheme.Scheme.New(answer.Object(t).GroupVersionKind()); err == nil {
		answer.Into(t, typed)
		binary := at.WithHeader("Accept", runtime.ContentTypeProtobuf).Get(t, one).Expect(t, http.StatusOK)
		if decoded, err := runtime.Decode(scheme.Codecs.UniversalDeserializer(), binary.Body); err != nil || reflect.TypeOf(decoded) != reflect.TypeOf(typed) {
			t.Errorf("as protobuf it is a %T: %v", decoded, err)
		}
	} else if collection == ranchCRDs {
		answer.Into(t, &apiextensionsv1.CustomResourceDefinition{})
	}
	var table metav1.Table
	at.WithHeader("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").Get(t, list+"&includeObject=Object").Expect(t, http.StatusOK).Into(t, &table)
	apiEqual(t, "the rows of the table", len(table.Rows), 1)
	apiEqual(t, "the watched object", at.Watch(t, list+"&watch=true").Next(t).Object.GetUID(), want.UID)
}
