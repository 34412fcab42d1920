package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
)

// serve answers what warren asks of a provider: the action databases/logs, and conversion between versions.
func serve(ctx context.Context, config *rest.Config, address, certFile, keyFile string) error {
	calls, err := newVerifier(ctx, config)
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /convert", convert)
	routes.HandleFunc("GET /clusters/{cluster}/apis/example.com/{version}/namespaces/{namespace}/databases/{name}/logs", func(w http.ResponseWriter, r *http.Request) {
		caller, err := calls.verify(r)
		if err != nil {
			http.Error(w, "this call is not from warren, or not for this export: "+err.Error(), http.StatusForbidden)
			return
		}
		streamLogs(w, r, caller)
	})
	server := &http.Server{Addr: address, Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() }) // which ends the streams
	ctrl.Log.Info("Serving", "address", address)
	if err := server.ListenAndServeTLS(certFile, keyFile); ctx.Err() == nil {
		return err
	}
	return nil
}

// verifier tells the calls that warren makes for this export. Anyone can reach the server, and any other provider can name its URL.
type verifier struct {
	keys     jose.JSONWebKeySet
	audience string
}

func newVerifier(ctx context.Context, config *rest.Config) (*verifier, error) {
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	get := func(path string, into any) error {
		body, err := client.RESTClient().Get().AbsPath(path).DoRaw(ctx)
		if err != nil {
			return fmt.Errorf("reading %s: %w", path, err)
		}
		return json.Unmarshal(body, into)
	}
	var slice apisv1alpha1.APIExportEndpointSlice
	if err := get("/apis/apis.kcp.io/v1alpha1/apiexportendpointslices/"+name, &slice); err != nil {
		return nil, err
	}
	v := &verifier{audience: logicalcluster.From(&slice).String() + ":" + name}
	return v, get("/actions/jwks", &v.keys)
}

// verify returns the caller's name.
func (v *verifier) verify(r *http.Request) (string, error) {
	signed, err := jwt.ParseSigned(r.Header.Get("X-Remote-Signature"), []jose.SignatureAlgorithm{jose.ES256})
	if err != nil {
		return "", err
	}
	var claims struct {
		jwt.Claims
		Method string `json:"method"`
		Path   string `json:"path"`
	}
	if err := signed.Claims(v.keys, &claims); err != nil {
		return "", err
	}
	if claims.Method != r.Method || claims.Path != r.URL.EscapedPath() {
		return "", fmt.Errorf("it was signed for %s %s", claims.Method, claims.Path)
	}
	return claims.Subject, claims.Validate(jwt.Expected{AnyAudience: jwt.Audience{v.audience}})
}

// streamLogs makes up a log, where a real provider would follow its database's.
func streamLogs(w http.ResponseWriter, r *http.Request, caller string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintf(w, "%s/%s: log opened by %s\n", r.PathValue("namespace"), r.PathValue("name"), caller) //nolint:gosec // it is plain text
	for r.URL.Query().Get("follow") == "true" && http.NewResponseController(w).Flush() == nil {
		select {
		case <-r.Context().Done():
			return
		case now := <-time.After(time.Second):
			fmt.Fprintln(w, now.Format(time.TimeOnly), "checkpoint complete")
		}
	}
}

// sizeField is what each version calls a Database's size.
var sizeField = map[string]string{"example.com/v1": "sizeGiB", "example.com/v2": "diskGiB"}

func convert(w http.ResponseWriter, r *http.Request) {
	var review apiextensionsv1.ConversionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil || review.Request == nil {
		http.Error(w, "the body is no ConversionReview", http.StatusBadRequest)
		return
	}
	request := review.Request
	review.Request, review.Response = nil, &apiextensionsv1.ConversionResponse{UID: request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
	for _, raw := range request.Objects {
		database := &unstructured.Unstructured{}
		if err := database.UnmarshalJSON(raw.Raw); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		spec, _ := database.Object["spec"].(map[string]any)
		if size, set := spec[sizeField[database.GetAPIVersion()]]; set {
			delete(spec, sizeField[database.GetAPIVersion()])
			spec[sizeField[request.DesiredAPIVersion]] = size
		}
		database.SetAPIVersion(request.DesiredAPIVersion)
		review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Object: database})
	}
	_ = json.NewEncoder(w).Encode(review) // it fails only if warren has left
}
