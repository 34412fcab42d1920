package e2e

import (
	"cmp"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	webhookValidating = "ValidatingWebhookConfiguration"
	webhookMutating   = "MutatingWebhookConfiguration"
)

var webhookCowboys = admissionRule("wildwest.dev", "v1", "cowboys")

// webhookBackend serves HTTPS on loopback, also under the name of the Service default/hook.
type webhookBackend struct {
	*httptest.Server
	caBundle string
	calls    atomic.Int32
}

func webhookServe(t *testing.T, handler http.HandlerFunc) *webhookBackend {
	t.Helper()
	chain, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, []string{"hook.default.svc"})
	if err != nil {
		t.Fatal(err)
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		t.Fatal(err)
	}
	b := &webhookBackend{caBundle: base64.StdEncoding.EncodeToString(chain)}
	b.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b.calls.Add(1)
		if credentials := r.Header.Get("Authorization"); credentials != "" {
			t.Errorf("a webhook was sent credentials: %s", credentials)
		}
		w.Header().Set("Content-Type", "application/json")
		handler(w, r)
	}))
	b.TLS, b.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{pair}}, log.New(io.Discard, "", 0)
	b.StartTLS()
	t.Cleanup(b.Close)
	return b
}

// webhookReviewer answers by its path. /deny/X refuses, naming X and the object's workspace.
// /append/X adds X to the annotation "trail", notes the workspace it was told of, and tries to forge another.
func webhookReviewer(t *testing.T) *webhookBackend {
	return webhookServe(t, func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		var object metav1.PartialObjectMetadata
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			t.Error(err)
			return
		}
		request := review.Request
		raw := request.Object.Raw
		if request.Operation == admissionv1.Delete {
			raw = request.OldObject.Raw
		}
		if err := json.Unmarshal(raw, &object); err != nil {
			t.Error(err)
		}
		cluster := object.Annotations["kcp.io/cluster"]
		action, word, _ := strings.Cut(r.URL.Path[1:], "/")
		review.Request, review.Response = nil, &admissionv1.AdmissionResponse{UID: request.UID, Allowed: action != "deny"}
		if action == "deny" {
			review.Response.Result = &metav1.Status{Code: http.StatusForbidden, Message: fmt.Sprintf("%s refuses %s in %s", word, request.Operation, cluster)}
		} else {
			review.Response.PatchType = new(admissionv1.PatchTypeJSONPatch)
			review.Response.Patch = fmt.Appendf(nil,
				`[{"op": "add", "path": "/metadata/annotations", "value": {"trail": %q, "told": %q, "as": %q, "kcp.io/cluster": "forged"}}]`,
				object.Annotations["trail"]+word, cluster, object.APIVersion)
		}
		_ = json.NewEncoder(w).Encode(review)
	})
}

func (b *webhookBackend) byURL(path string) string {
	return fmt.Sprintf("clientConfig: {url: %q, caBundle: %s}", b.URL+path, b.caBundle)
}

func (b *webhookBackend) byService(path string) string {
	return fmt.Sprintf("clientConfig: {service: {namespace: default, name: hook, path: %s}, caBundle: %s}", path, b.caBundle)
}

// publish makes the backend a workspace's Service default/hook.
func (b *webhookBackend) publish(t *testing.T, at *testserver.Workspace) {
	t.Helper()
	at.Create(t, "/api/v1/namespaces/default/services", testserver.YAML("{apiVersion: v1, kind: Service, metadata: {name: hook}, spec: {ports: [{port: 443}]}}"))
	at.Create(t, "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", testserver.YAML(fmt.Sprintf(
		`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: hook, labels: {kubernetes.io/service-name: hook}},
  addressType: IPv4, endpoints: [{addresses: [127.0.0.1]}], ports: [{port: %d}]}`, b.Listener.Addr().(*net.TCPAddr).Port)))
}

// webhookRegister creates a configuration of one webhook, and returns its path.
func webhookRegister(t *testing.T, at *testserver.Workspace, kind, name, rule string, fields ...string) string {
	t.Helper()
	admissionPost(t, at.Client, kind, name, fmt.Sprintf("webhooks: [{name: %s.example.com, sideEffects: None, admissionReviewVersions: [v1], rules: [%s], %s}]",
		name, rule, strings.Join(fields, ", "))).Expect(t, http.StatusCreated)
	return admissionPath(kind) + "/" + name
}

func webhookPost(t *testing.T, at *testserver.Workspace, name string) *testserver.Response {
	t.Helper()
	return at.Do(t, http.MethodPost, testserver.ConfigMapsPath, admissionConfigMap("name: "+name, ""))
}

// webhookLeavesNoSeries fails if the libraries' own metrics have a label that holds a tenant's word.
func webhookLeavesNoSeries(t *testing.T, words ...string) {
	t.Helper()
	families, err := legacyregistry.DefaultGatherer.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		for _, word := range words {
			if strings.Contains(family.String(), word) {
				t.Errorf("%s has a series for %s", family.GetName(), word)
			}
		}
	}
}

func TestWebhooksMutateAndThenValidate(t *testing.T) {
	t.Parallel()
	home, backend := shared.Server(t).NewTenant(t), webhookReviewer(t)
	webhookRegister(t, home, webhookMutating, "first", admissionConfigMaps, backend.byURL("/append/a"), "reinvocationPolicy: IfNeeded")
	webhookRegister(t, home, webhookMutating, "second", admissionConfigMaps, backend.byURL("/append/b"))
	webhookRegister(t, home, webhookValidating, "keeper", admissionEverything, backend.byURL("/deny/keeper"),
		`matchConditions: [{name: twice, expression: "oldObject != null && (object == null || object.metadata.annotations.trail == 'abaaba')"}]`)

	created := webhookPost(t, home, "plans").Expect(t, http.StatusCreated)
	admissionField(t, created, "aba", "metadata", "annotations", "trail")
	admissionField(t, created, home.ID, "metadata", "annotations", "kcp.io/cluster")
	path := testserver.ConfigMapsPath + "/plans"
	admissionRefused(t, home.Do(t, http.MethodPatch, path, `{"data": {"a": "b"}}`), http.StatusForbidden, "keeper refuses UPDATE in "+home.ID)
	admissionRefused(t, home.Do(t, http.MethodDelete, path, nil), http.StatusForbidden, "keeper refuses DELETE in "+home.ID)
	admissionRefused(t, home.Do(t, http.MethodDelete, testserver.ConfigMapsPath, nil), http.StatusForbidden, "keeper refuses DELETE")

	before := backend.calls.Load()
	home.NewWorkspace(t, "child").CreateConfigMap(t, "plans")
	home.Do(t, http.MethodPost, "/api/v1/namespaces/nowhere/configmaps", admissionConfigMap("name: lost", "")).Expect(t, http.StatusNotFound)
	if calls := backend.calls.Load() - before; calls != 0 {
		t.Errorf("%d calls for writes in a child and in a missing namespace", calls)
	}

	webhookRegister(t, home, webhookMutating, "exports", admissionRule("apis.kcp.io", "*", "apiexports"), backend.byURL("/append/x"), "matchPolicy: Exact")
	export := home.Create(t, "/apis/apis.kcp.dev/v1alpha1/apiexports", testserver.YAML("{apiVersion: apis.kcp.dev/v1alpha1, kind: APIExport, metadata: {name: old}}"))
	admissionField(t, export, "apis.kcp.io/v1alpha1", "metadata", "annotations", "as")
	admissionField(t, export, "apis.kcp.dev/v1alpha1", "apiVersion")
}

func TestWebhookServicesAndNamespacesAreTheWorkspacesOwn(t *testing.T) {
	t.Parallel()
	home, away, backend := shared.Server(t).NewTenant(t), shared.Server(t).NewTenant(t), webhookReviewer(t)
	backend.publish(t, home)
	for _, at := range []*testserver.Workspace{home, away} {
		webhookRegister(t, at, webhookValidating, "guard", admissionConfigMaps, backend.byService("/deny/guard"), "namespaceSelector: {matchLabels: {guarded: 'yes'}}")
		at.CreateConfigMap(t, "early")
		at.Do(t, http.MethodPatch, "/api/v1/namespaces/default", `{"metadata": {"labels": {"guarded": "yes"}}}`).Expect(t, http.StatusOK)
	}
	admissionRefused(t, webhookPost(t, home, "late"), http.StatusForbidden, "guard refuses")
	admissionRefused(t, webhookPost(t, away, "late"), http.StatusInternalServerError, "failed calling webhook")
	home.Do(t, http.MethodDelete, "/api/v1/namespaces/default/services/hook", nil).Expect(t, http.StatusOK)
	admissionRefused(t, webhookPost(t, home, "late"), http.StatusInternalServerError, "failed calling webhook")
}

func TestProvidersWebhooksFollowItsKindsOnly(t *testing.T) {
	t.Parallel()
	r, backend := newRanch(t), webhookReviewer(t)
	admissionNamespace(t, r.consumer, "town", "armed: 'no'")
	backend.publish(t, r.provider)
	webhookRegister(t, r.consumer, webhookMutating, "brand", webhookCowboys, backend.byURL("/append/c"), "reinvocationPolicy: IfNeeded")
	webhookRegister(t, r.provider, webhookMutating, "brand", webhookCowboys+", "+admissionConfigMaps, backend.byService("/append/p"))
	webhookRegister(t, r.provider, webhookValidating, "sheriff", webhookCowboys, backend.byService("/deny/sheriff"), "namespaceSelector: {matchLabels: {armed: 'no'}}")

	const inTown = "/apis/wildwest.dev/v1/namespaces/town/cowboys"
	for name, way := range map[string]*testserver.Client{"direct": r.consumer.Client, "viewed": r.view(r.consumer.ID)} {
		created := way.Create(t, ranchCowboys, ranchCowboy(name, ""))
		admissionField(t, created, "cpc", "metadata", "annotations", "trail")
		admissionField(t, created, r.consumer.ID, "metadata", "annotations", "kcp.io/cluster")
		admissionRefused(t, way.Do(t, http.MethodPost, inTown, ranchCowboy(name, "")), http.StatusForbidden, "sheriff refuses CREATE in "+r.consumer.ID)
	}
	admissionField(t, webhookPost(t, r.consumer, "private").Expect(t, http.StatusCreated), "", "metadata", "annotations", "trail")

	// The provider's webhook is now the last, and must not be told what the consumer's forged.
	r.consumer.Do(t, http.MethodDelete, admissionPath(webhookMutating)+"/brand", nil).Expect(t, http.StatusOK)
	webhookRegister(t, r.consumer, webhookMutating, "forger", webhookCowboys, backend.byURL("/append/f"))
	created := r.consumer.Create(t, ranchCowboys, ranchCowboy("billy", ""))
	admissionField(t, created, "fp", "metadata", "annotations", "trail")
	admissionField(t, created, r.consumer.ID, "metadata", "annotations", "told")

	r.provider.Do(t, http.MethodDelete, "/apis/apis.kcp.io/v1alpha2/apiexports/wildwest", nil).Expect(t, http.StatusOK)
	admissionField(t, r.consumer.Create(t, inTown, ranchCowboy("free", "")), "f", "metadata", "annotations", "trail")
}

func TestBrokenWebhookHarmsOnlyItsWorkspaceAndCanBeRemoved(t *testing.T) {
	t.Parallel()
	backend := webhookServe(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		switch r.URL.Path {
		case "/silent":
			<-r.Context().Done()
		case "/huge":
			_, _ = w.Write(make([]byte, 9<<20))
		default:
			_, _ = io.WriteString(w, "nonsense")
		}
	})
	neighbour := shared.Server(t).NewTenant(t)
	for fault, tc := range map[string]struct{ hook, reason string }{
		"silent":    {backend.byURL("/silent") + ", timeoutSeconds: 1", "deadline exceeded"},
		"huge":      {backend.byURL("/huge"), "too large"},
		"garbled":   {backend.byURL("/garbled"), ""},
		"untrusted": {"clientConfig: {url: '" + backend.URL + "'}", "certificate"},
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			home, name := shared.Server(t).NewTenant(t), testserver.UniqueName(fault)
			for i, kind := range []string{webhookMutating, webhookValidating} {
				path := webhookRegister(t, home, kind, name, admissionEverything, tc.hook, "matchConditions: [{name: always, expression: 'true'}]")
				admissionRefused(t, webhookPost(t, home, "plans"), http.StatusInternalServerError, cmp.Or(tc.reason, "failed calling webhook"))
				neighbour.CreateConfigMap(t, fmt.Sprint(name, i))
				home.Do(t, http.MethodDelete, path, nil).Expect(t, http.StatusOK)
			}
			webhookRegister(t, home, webhookValidating, name, admissionEverything, tc.hook, "failurePolicy: Ignore")
			home.CreateConfigMap(t, "plans")
			admissionPolicy(t, home, name, admissionConfigMaps, "validations: [{expression: 'false'}]", "validationActions: [Deny]")
			webhookPost(t, home, "more").Expect(t, http.StatusUnprocessableEntity)
			webhookLeavesNoSeries(t, name, backend.Listener.Addr().String())
		})
	}
}

func TestWebhooksPassTheEgressGuard(t *testing.T) {
	t.Parallel()
	home, backend := testserver.Start(t).Root(), webhookReviewer(t)
	backend.publish(t, home)
	for _, client := range []string{backend.byURL("/append/a"), backend.byService("/append/a")} {
		for _, kind := range []string{webhookMutating, webhookValidating} {
			path := webhookRegister(t, home, kind, "inside", admissionConfigMaps, client)
			admissionRefused(t, webhookPost(t, home, "plans"), http.StatusInternalServerError, "--egress-allow")
			home.Do(t, http.MethodDelete, path, nil).Expect(t, http.StatusOK)
		}
	}
	if calls := backend.calls.Load(); calls != 0 {
		t.Errorf("the backend was called %d times", calls)
	}
}

func TestWebhooksAreDefaultedAndValidated(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	stored := string(home.Get(t, webhookRegister(t, home, webhookMutating, "plain", webhookCowboys, "clientConfig: {service: {namespace: a, name: b}}")).Body)
	for _, want := range []string{`"port":443`, `"scope":"*"`, `"failurePolicy":"Fail"`, `"matchPolicy":"Equivalent"`,
		`"namespaceSelector":{}`, `"objectSelector":{}`, `"timeoutSeconds":10`, `"reinvocationPolicy":"Never"`} {
		if !strings.Contains(stored, want) {
			t.Errorf("no %s in %s", want, stored)
		}
	}
	admissionInvalid(t, home, webhookValidating, "webhooks: [{name: short}]",
		"webhooks[0].name", "webhooks[0].clientConfig", "webhooks[0].sideEffects", "webhooks[0].admissionReviewVersions")
	admissionInvalid(t, home, webhookMutating, `webhooks:
- {name: a.b.c, clientConfig: {url: "http://127.0.0.1"}, sideEffects: Some, timeoutSeconds: 31, admissionReviewVersions: [v1, v1], reinvocationPolicy: Always}
- {name: a.b.c, clientConfig: {service: {name: a}}, sideEffects: None, admissionReviewVersions: [v1], matchConditions: [{name: a, expression: "1"}]}`,
		"webhooks[0].clientConfig.url", "webhooks[0].sideEffects", "webhooks[0].timeoutSeconds", "webhooks[0].admissionReviewVersions[1]", "webhooks[0].reinvocationPolicy",
		"webhooks[1].name", "webhooks[1].clientConfig.service.namespace", "webhooks[1].matchConditions[0].expression")
}
