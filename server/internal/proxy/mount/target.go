package mount

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"

	"golang.org/x/net/http/httpguts"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/warren-gateway/warren/server/internal/proxy"
	"github.com/warren-gateway/warren/server/internal/proxy/egress"
	"github.com/warren-gateway/warren/tenancy/bounds"
)

// target is an API server and the means to sign in to it.
type target struct {
	url        *url.URL
	transport  *http.Transport
	credential http.Header
	// probes reads less than transport, and can drop its connections without harm to callers.
	probes *http.Transport
}

func (t *target) close() {
	t.transport.CloseIdleConnections()
	t.probes.CloseIdleConnections()
}

// newTarget reads a kubeconfig's current context. The libraries' errors are
// dropped, because they quote what they could not read.
func newTarget(kubeconfig []byte, dialer *egress.Dialer) (*target, error) {
	if bounds.CheckYAML(kubeconfig) != nil {
		return nil, errors.New("it is not a kubeconfig in YAML or JSON")
	}
	file, err := clientcmd.Load(kubeconfig)
	if errors.As(err, new(base64.CorruptInputError)) {
		return nil, errors.New("a certificate or key in it is not in base64")
	} else if err != nil {
		return nil, errors.New("it is not a kubeconfig in YAML or JSON")
	}
	current := file.Contexts[file.CurrentContext]
	if current == nil {
		return nil, errors.New("current-context names none of its contexts")
	}
	cluster, user := file.Clusters[current.Cluster], file.AuthInfos[current.AuthInfo]
	if cluster == nil || user == nil {
		return nil, errors.New("it lacks the cluster or the user of its current context")
	}
	if err := checkInline(cluster, user); err != nil {
		return nil, err
	}
	server, err := url.Parse(strings.TrimRight(cluster.Server, "/"))
	if err != nil || server.Scheme != "https" && server.Scheme != "http" || server.Hostname() == "" || server.User != nil || server.RawQuery != "" {
		return nil, errors.New("server must be a URL like https://host:port/path, with no user or query")
	}
	tlsConfig, err := rest.TLSConfigFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{
		Insecure: cluster.InsecureSkipTLSVerify, ServerName: cluster.TLSServerName, CAData: cluster.CertificateAuthorityData,
		CertData: user.ClientCertificateData, KeyData: user.ClientKeyData,
	}})
	if err != nil {
		return nil, errors.New("a certificate or key in it is not valid, or it has both certificate-authority-data and insecure-skip-tls-verify")
	}
	credential := http.Header{}
	switch token := strings.TrimSpace(user.Token); {
	case !httpguts.ValidHeaderFieldValue(token):
		return nil, errors.New("token holds a line break or another control character")
	case token != "":
		credential.Set("Authorization", "Bearer "+token)
	case user.Username != "":
		credential.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username+":"+user.Password)))
	}
	probes := proxy.NewTransport(dialer, tlsConfig)
	probes.MaxResponseHeaderBytes = probeHeaderBytes
	return &target{url: server, transport: proxy.NewTransport(dialer, tlsConfig), credential: credential, probes: probes}, nil
}

// checkInline refuses what would have the server run a program, read one of its
// own files or dial around the egress guard.
func checkInline(cluster *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) error {
	for _, setting := range []struct {
		name, cure string
		set        bool
	}{
		{"exec", "give a token or a client certificate", user.Exec != nil},
		{"auth-provider", "give a token or a client certificate", user.AuthProvider != nil},
		{"proxy-url", "the server is dialled directly", cluster.ProxyURL != ""},
		{"certificate-authority", "use certificate-authority-data", cluster.CertificateAuthority != ""},
		{"client-certificate", "use client-certificate-data", user.ClientCertificate != ""},
		{"client-key", "use client-key-data", user.ClientKey != ""},
		{"tokenFile", "use token", user.TokenFile != ""},
		{"as", "each caller is impersonated", user.Impersonate+user.ImpersonateUID != "" || len(user.ImpersonateGroups)+len(user.ImpersonateUserExtra) > 0},
	} {
		if setting.set {
			return fmt.Errorf("only inline credentials are accepted, and it sets %q: %s", setting.name, setting.cure)
		}
	}
	return nil
}

var errCredentialRefused = errors.New("its server does not accept the kubeconfig's credential")

func isRefusal(err error) bool { return errors.As(err, new(*egress.Refusal)) }

// whyUnreachable words the failure of a request without the address that Go's errors hold.
func whyUnreachable(err error) string {
	var (
		lookup      *net.DNSError
		certificate *tls.CertificateVerificationError
		errno       syscall.Errno
	)
	switch {
	case errors.Is(err, errCredentialRefused):
		return errCredentialRefused.Error()
	case isRefusal(err):
		return "its server has a loopback, private or other internal address, which warren dials only if --egress-allow lists it"
	case errors.As(err, &lookup):
		return "its server's name cannot be resolved"
	case errors.As(err, &certificate):
		return "its server's certificate has expired, is for another name or is not from the kubeconfig's authority"
	case errors.Is(err, context.DeadlineExceeded):
		return "its server is unreachable: no answer came in time"
	case errors.As(err, &errno):
		return "its server is unreachable: " + errno.Error()
	}
	return "its server is unreachable: the connection gave no valid answer"
}
