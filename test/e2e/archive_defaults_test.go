package e2e

import (
	"bytes"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

func TestAnArchiveKeepsWhatTheServerWouldNowMakeOrRefuse(t *testing.T) {
	t.Parallel()
	running := testserver.Start(t, testserver.WithOptions(func(o *server.Options) { o.NamespaceDefaults = true }))
	source, hook := running.Root().NewWorkspace(t, "source"), webhookReviewer(t)
	source.Await(t, saAccounts+"/default", http.StatusOK)
	source.Do(t, http.MethodPatch, saAccounts+"/default", `{"imagePullSecrets":[{"name":"registry"}]}`).Expect(t, http.StatusOK)
	source.Create(t, marketCRDs, marketWidget.crd()+testserver.YAML(
		"\n  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: "+hook.URL+", caBundle: "+hook.caBundle+"}}}"))
	source.Create(t, marketWidgets, marketWidget.object("a", "blue"))
	file := filepath.Join(t.TempDir(), "source.zip")
	runWarren(t, 0, "workspace", "export", source.Path, "-f", file, kubeconfigFlag(running))

	var placeholders int // an earlier release served a CRD that had one
	dir := unpack(t, file, func(content []byte) []byte {
		placeholders += bytes.Count(content, []byte(hook.caBundle))
		return bytes.ReplaceAll(content, []byte(hook.caBundle), []byte("Cg=="))
	})
	apiEqual(t, "the placeholders", placeholders, 1)
	runWarren(t, 0, "workspace", "import", "root:copy", "-f", dir, kubeconfigFlag(running))
	copied := running.At("/clusters/root:copy")
	apiHolds(t, copied.Get(t, saAccounts+"/default"), "imagePullSecrets", "[{name: registry}]")
	apiHolds(t, copied.Get(t, marketWidgets+"/a"), "spec.colour", "blue")
}
