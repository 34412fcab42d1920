package e2e

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	kms "k8s.io/kms/pkg/service"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/test/testserver"
)

func encryptionKey(name string) string {
	return base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%-32s", name))
}

func encryptionProvider(kind, key string) string {
	return fmt.Sprintf("{%s: {keys: [{name: %s, secret: %s}]}}", kind, key, encryptionKey(key))
}

func encryptionConfig(t *testing.T, resources string, providers ...string) string {
	return authnFile(t, "\ufeffapiVersion: apiserver.config.k8s.io/v1\r\nkind: EncryptionConfiguration\r\n"+
		"resources:\r\n- resources: ["+resources+"]\r\n  providers: ["+strings.Join(providers, ", ")+"]\r\n")
}

func encryptionWith(t *testing.T, providers ...string) testserver.Option {
	return testserver.WithOptions(func(o *server.Options) { o.EncryptionProviderConfig = encryptionConfig(t, "secrets", providers...) })
}

// encryptionExpect stops the server, and checks how its Secrets and its signing key lie in its database.
func encryptionExpect(t *testing.T, running *testserver.Server, prefix string) {
	t.Helper()
	var stored []backend.Entry
	running.Database(t, func(database backend.Backend) { stored = testserver.Entries(t, database, backend.Prefix) })
	encrypted := 0
	for _, kv := range stored {
		if bytes.Contains(kv.Value, []byte("hunter2")) || bytes.Contains(kv.Value, []byte("PRIVATE KEY")) ||
			bytes.HasPrefix(kv.Value, []byte(prefix)) != strings.Contains(kv.Key, "/secrets/") {
			t.Errorf("want just the secrets under %s, but %s holds %.40q", prefix, kv.Key, kv.Value)
		}
		if bytes.HasPrefix(kv.Value, []byte(prefix)) {
			encrypted++
		}
	}
	if encrypted < 2 {
		t.Errorf("%d values are encrypted", encrypted)
	}
}

func TestSecretsAreEncryptedAtRestAndKeysRotate(t *testing.T) {
	t.Parallel()
	first, second := encryptionProvider("aescbc", "first"), encryptionProvider("aesgcm", "second")
	running := testserver.Start(t)
	home := running.NewTenant(t)
	create := func(name string) {
		home.Create(t, saSecrets, `{"metadata":{"name":"`+name+`"},"stringData":{"a":"hunter2"}}`)
	}
	saCreateRobot(t, home)
	token := saToken(t, home, "")
	create("before")

	running.Restart(t, encryptionWith(t, first, "{identity: {}}"))
	create("after")
	create("gone")
	home.Do(t, http.MethodDelete, saSecrets+"/gone", nil).Expect(t, http.StatusOK)
	encryptionExpect(t, running, "k8s:enc:aescbc:v1:first:")

	for _, configuration := range []string{"", encryptionConfig(t, "secrets", second), encryptionConfig(t, "configmaps", first, "{identity: {}}")} {
		options := running.Options
		options.EncryptionProviderConfig, options.SecurePort = configuration, 0
		var got string
		testserver.Eventually(t, "the directory is free", func() error {
			if got = authnStartError(t, options); testserver.StillHeld(got) {
				return errors.New(got)
			}
			return nil
		})
		wantText(t, got, "cannot decrypt")
		wantText(t, got, "--encryption-provider-config")
	}

	running.Restart(t, encryptionWith(t, second, first))
	encryptionExpect(t, running, "k8s:enc:aesgcm:v1:second:")
	running.Restart(t, encryptionWith(t, second))
	saExpect(t, home, "a token from before encryption", token, true)
	page := home.Get(t, saSecrets+"?limit=1")
	create("moving-on") // so that the next page comes from etcd's history
	secrets := slices.Concat(page.Items(t), home.Get(t, saSecrets+"?limit=1&continue="+page.Field(t, "metadata", "continue")).Items(t))
	if got := fmt.Sprint(secrets); strings.Count(got, base64.StdEncoding.EncodeToString([]byte("hunter2"))) != 2 {
		t.Errorf("with the new key alone the Secrets are %s", got)
	}
}

// encryptionPlugin is a KMS plugin that wraps a key by reversing it.
type encryptionPlugin struct{}

func (encryptionPlugin) Status(context.Context) (*kms.StatusResponse, error) {
	return &kms.StatusResponse{Version: "v2", Healthz: "ok", KeyID: "1"}, nil
}

func (encryptionPlugin) Encrypt(_ context.Context, _ string, key []byte) (*kms.EncryptResponse, error) {
	slices.Reverse(key)
	return &kms.EncryptResponse{Ciphertext: key, KeyID: "1"}, nil
}

func (encryptionPlugin) Decrypt(_ context.Context, _ string, request *kms.DecryptRequest) ([]byte, error) {
	slices.Reverse(request.Ciphertext)
	return request.Ciphertext, nil
}

func TestSecretsAreEncryptedThroughAKMSPlugin(t *testing.T) {
	t.Parallel()
	dir := authnMust(os.MkdirTemp("", "kms")) // a test's own directory has too long a name for a socket
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "socket")
	plugin := kms.NewGRPCService(socket, testserver.Timeout, encryptionPlugin{})
	go func() { _ = plugin.ListenAndServe() }() // a failure fails the server's start
	testserver.Eventually(t, "the plugin listens", func() error { _, err := os.Stat(socket); return err })
	t.Cleanup(plugin.Close)

	running := testserver.Start(t, encryptionWith(t, "{kms: {apiVersion: v2, name: vault, endpoint: unix://"+socket+"}}"))
	running.Root().Create(t, saSecrets, `{"metadata":{"name":"db"},"stringData":{"a":"hunter2"}}`)
	encryptionExpect(t, running, "k8s:enc:kms:v2:vault:")
	running.Restart(t)
	if got := running.Root().Get(t, saSecrets+"/db").Field(t, "data", "a"); got != base64.StdEncoding.EncodeToString([]byte("hunter2")) {
		t.Errorf("after a restart the value is %q", got)
	}
}

func TestAnEncryptionThatCannotBeHonouredFailsTheStart(t *testing.T) {
	t.Parallel()
	good := encryptionProvider("secretbox", "good")
	for want, configuration := range map[string]string{
		"no such file":                 filepath.Join(t.TempDir(), "missing"),
		"kind EncryptionConfiguration": authnFile(t, "resources: [{providers: ["+good+"]}]"),
		`more after a "---"`:           authnFile(t, strings.Repeat("---\n{apiVersion: apiserver.config.k8s.io/v1, kind: EncryptionConfiguration, resources: [{resources: [secrets], providers: ["+good+"]}]}\n", 2)),
		"keys[0].secret":               encryptionConfig(t, "secrets", "{aesgcm: {keys: [{name: a, secret: c2hvcnQ=}]}}"),
		"providers[0]":                 encryptionConfig(t, "secrets", "{identity: {}, "+good[1:]),
		`lists "secret"`:               encryptionConfig(t, "secret", good),
		`lists "*.apis.kcp.dev"`:       encryptionConfig(t, `"*.apis.kcp.dev"`, good),
		"kms-provider-0":               encryptionConfig(t, "secrets", "{kms: {apiVersion: v2, name: vault, timeout: 10ms, endpoint: unix://"+t.TempDir()+"/none}}"),
	} {
		var options server.Options
		options.EncryptionProviderConfig = configuration
		if got := authnStartError(t, options); !strings.Contains(got, want) || strings.Contains(got, encryptionKey("good")) {
			t.Errorf("want an error about %s without the key, got: %s", want, got)
		}
	}
}
