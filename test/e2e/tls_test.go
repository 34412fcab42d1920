package e2e

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

// handshake connects with the client's TLS settings, as changed by adjust.
func handshake(t *testing.T, client *testserver.Client, adjust func(*tls.Config)) error {
	t.Helper()
	config, err := rest.TLSConfigFor(client.RESTConfig())
	if err != nil {
		t.Fatal(err)
	}
	adjust(config)
	connection, err := tls.Dial("tcp", strings.TrimPrefix(client.At("").URL(), "https://"), config)
	if err != nil {
		return err
	}
	return connection.Close()
}

func askingFor(name string) func(*tls.Config) { return func(c *tls.Config) { c.ServerName = name } }

func TestANewExternalURLIsCertifiedAndPublished(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t)
	before := s.Client
	if handshake(t, before, askingFor("warren.test")) == nil {
		t.Fatal("the certificate has a name that nobody gave it")
	}
	s.Restart(t, testserver.WithOptions(func(o *server.Options) { o.ExternalURL = "https://warren.test/" }))
	for _, name := range []string{"warren.test", "localhost", "127.0.0.1"} {
		if err := handshake(t, before, askingFor(name)); err != nil {
			t.Errorf("as %s: %v", name, err)
		}
	}
	s.Root().NewWorkspace(t, "home")
	if got := s.Root().Get(t, testserver.WorkspacesPath+"/home").Field(t, "spec", "URL"); got != "https://warren.test/clusters/root:home" {
		t.Errorf("the workspace's URL is %q", got)
	}
}

func TestACANearItsEndIsRenewedAndOldKubeconfigsStillWork(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	process, _ := testserver.StartProcess(t, dir)
	stopCleanly(t, process)

	ca, err := tls.LoadX509KeyPair(filepath.Join(dir, "ca.crt"), filepath.Join(dir, "ca.key"))
	if err != nil {
		t.Fatal(err)
	}
	ca.Leaf.NotAfter = time.Now().Add(24 * time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, ca.Leaf, ca.Leaf, ca.Leaf.PublicKey, ca.PrivateKey.(crypto.Signer))
	if err != nil {
		t.Fatal(err)
	}
	aged := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	writeTestFile(t, filepath.Join(dir, "ca.crt"), string(aged))

	_, admin := testserver.StartProcess(t, dir)
	inHalfAYear := func(c *tls.Config) { c.Time = func() time.Time { return time.Now().AddDate(0, 6, 0) } }
	if err := handshake(t, admin, inHalfAYear); err != nil {
		t.Errorf("the new kubeconfig will not work in half a year: %v", err)
	}
	old := admin.RESTConfig()
	old.CAData = aged
	testserver.FromRESTConfig(t, old).Get(t, "/readyz").Expect(t, http.StatusOK)
}

func TestASuppliedCertificateIsServedAndCanBeReplaced(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	certFile, keyFile := filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")
	supply := func(name string) {
		certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey(name, nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		writeTestFile(t, certFile, string(certPEM))
		writeTestFile(t, keyFile, string(keyPEM))
	}
	supply("first.test")
	_, admin := testserver.StartProcess(t, dir, "--tls-cert-file="+certFile, "--tls-private-key-file="+keyFile)
	admin.Root().Kubectl().Run(t, "get", "namespace", "default")

	supply("second.test")
	testserver.Eventually(t, "the kubeconfig follows the new certificate", func() error {
		admin = testserver.FromKubeconfig(t, filepath.Join(dir, "admin.kubeconfig"))
		if name := admin.RESTConfig().ServerName; name != "second.test" {
			return fmt.Errorf("it asks for %q", name)
		}
		return nil
	})
	admin.Get(t, testserver.WorkspacesPath).Expect(t, http.StatusOK)
}

func TestTLSFlagsLimitWhatClientsMayUse(t *testing.T) {
	t.Parallel()
	const allowed, other = tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384
	tls12With := func(suite uint16) func(*tls.Config) {
		return func(c *tls.Config) { c.MaxVersion, c.CipherSuites = tls.VersionTLS12, []uint16{suite} }
	}
	s := testserver.Start(t, testserver.WithOptions(func(o *server.Options) { o.TLSCipherSuites = []string{tls.CipherSuiteName(allowed)} }))
	if err := handshake(t, s.Client, tls12With(allowed)); err != nil {
		t.Errorf("with the allowed suite: %v", err)
	}
	if handshake(t, s.Client, tls12With(other)) == nil {
		t.Error("another suite was accepted")
	}

	s.Restart(t, testserver.WithOptions(func(o *server.Options) { o.TLSMinVersion = "VersionTLS13" }))
	s.Get(t, "/readyz").Expect(t, http.StatusOK)
	if handshake(t, s.Client, tls12With(allowed)) == nil {
		t.Error("TLS 1.2 was accepted")
	}
}
