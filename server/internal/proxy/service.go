package proxy

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/server/internal/proxy/egress"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Services is the service proxy of all workspaces.
type Services struct {
	// Allow may be set before the first request.
	Allow config.Proxy

	store     *storage.Store
	transport *http.Transport
}

// NewServices returns a proxy that finds Services in a store.
func NewServices(data *storage.Store, dialer *egress.Dialer) *Services {
	// As in Kubernetes, a Service names no authority that could vouch for its endpoints.
	return &Services{store: data, transport: NewTransport(dialer, &tls.Config{InsecureSkipVerify: true})} //nolint:gosec // see above
}

// Close drops the connections that are kept for reuse.
func (s *Services) Close() { s.transport.CloseIdleConnections() }

// Serve forwards an authorized request for which [tenancy.IsProxy] holds.
// prefix is the path at which the caller sees the workspace.
func (s *Services) Serve(w http.ResponseWriter, r *http.Request, prefix string) error {
	ctx := r.Context()
	info, _ := request.RequestInfoFrom(ctx)
	scheme, name, port, err := parseTarget(info.Name)
	if err != nil {
		return err
	}
	host, err := egress.Endpoint(s.store, tenancy.ClusterFrom(ctx), info.Namespace, name, port)
	if err != nil {
		return err
	}
	base, rest := tenancy.SplitProxyPath(tenancy.AddressFrom(ctx).Rest)
	// Without the slash, a page's relative links would lead out of the proxy. Other clients need none, and may follow no redirect.
	if rest == "" && (r.Method == http.MethodGet || r.Method == http.MethodHead) && strings.Contains(r.Header.Get("Accept"), "text/html") {
		w.Header().Set("Location", "/"+strings.TrimLeft(prefix+base, "/")+"/"+(&url.URL{RawQuery: r.URL.RawQuery}).String())
		w.WriteHeader(http.StatusMovedPermanently)
		return nil
	}
	Route{
		Transport: s.transport,
		Backend:   &url.URL{Scheme: scheme, Host: host},
		Base:      prefix + base,
		Rest:      rest,
		Allow:     s.Allow,
		Explain: func(err error) error {
			return Explain(fmt.Sprintf("service %q in namespace %q", name, info.Namespace), err)
		},
	}.ServeHTTP(w, r)
	return nil
}

// Explain words the failure of a request to a backend.
func Explain(backend string, err error) error {
	if refusal, ok := errors.AsType[*egress.Refusal](err); ok {
		return status.Forbidden("%s cannot be proxied to: %v", backend, refusal)
	}
	if errors.Is(err, ErrRedirectLeaves) {
		return BadGateway("the answer of %s is withheld: %v", backend, err)
	}
	return BadGateway("%s did not answer: %v", backend, err)
}

// BadGateway is the status for a backend that gave no answer to pass on.
func BadGateway(format string, args ...any) error {
	return status.New(http.StatusBadGateway, metav1.StatusReasonInternalError, format, args...)
}

// parseTarget reads [scheme:]name[:port].
func parseTarget(target string) (scheme, name, port string, err error) {
	scheme = "http"
	parts := strings.Split(target, ":")
	if len(parts) > 1 && (parts[0] == "http" || parts[0] == "https") {
		// In http:80 the first word can only be a name.
		if _, err := strconv.Atoi(parts[1]); err != nil && parts[1] != "" || len(parts) > 2 {
			scheme, parts = parts[0], parts[1:]
		}
	}
	if len(parts) > 2 || len(validation.IsDNS1123Label(parts[0])) > 0 {
		return "", "", "", apierrors.NewBadRequest(fmt.Sprintf(
			"service %s in the URL is malformed: write [http: or https:]<name>[:<port's name or number>]", status.Quote(target)))
	}
	if len(parts) == 2 {
		port = parts[1]
	}
	return scheme, parts[0], port, nil
}
