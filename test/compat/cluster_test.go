package compat

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/warren-gateway/warren/test/testserver"
)

// startCluster runs a kube-apiserver and its etcd on loopback until the test ends, and returns its admin.
func startCluster(t *testing.T) *testserver.Client {
	t.Helper()
	dir, token := t.TempDir(), rand.Text()
	file := func(name string, content []byte) string {
		must(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
		return filepath.Join(dir, name)
	}
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	must(t, err)
	keyFile := file("tls.key", key)

	etcdURL, peerURL, port := "http://127.0.0.1:"+testserver.FreePort(t), "http://127.0.0.1:"+testserver.FreePort(t), testserver.FreePort(t)
	run(t, "ETCD", "--data-dir="+filepath.Join(dir, "etcd"), "--listen-client-urls="+etcdURL, "--advertise-client-urls="+etcdURL,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL)
	run(t, "KUBE_APISERVER", "--etcd-servers="+etcdURL, "--bind-address=127.0.0.1", "--secure-port="+port,
		"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24",
		"--tls-cert-file="+file("tls.crt", certificate), "--tls-private-key-file="+keyFile,
		"--service-account-issuer=https://cluster.test", "--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile,
		"--token-auth-file="+file("tokens.csv", fmt.Appendf(nil, "%s,gateway,gateway,system:masters\n", token)), "--authorization-mode=RBAC")

	config := &rest.Config{Host: "https://127.0.0.1:" + port, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: certificate}, QPS: -1}
	client, err := kubernetes.NewForConfig(config)
	must(t, err)
	for _, path := range []string{"/readyz", "/api/v1/namespaces/default"} {
		testserver.Eventually(t, "kube-apiserver answers "+path, func() error { return client.RESTClient().Get().AbsPath(path).Do(t.Context()).Error() })
	}
	return testserver.FromRESTConfig(t, config)
}

// run starts the program that an environment variable names. Its log is shown if the test fails.
func run(t *testing.T, variable string, args ...string) {
	t.Helper()
	program := installed(t, variable)
	var log bytes.Buffer
	command := exec.Command(program, args...)
	command.Env = []string{} // etcd reads flags from variables such as ETCD_VERSION
	command.Stdout, command.Stderr = &log, &log
	must(t, command.Start())
	t.Cleanup(func() {
		_ = command.Process.Kill() // it may have ended already, as its log then says
		_ = command.Wait()
		if t.Failed() {
			t.Logf("the log of %s ends with:\n%s", program, log.Bytes()[max(0, log.Len()-2000):])
		}
	})
}
