package e2e

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

// firstArchive is the tree of fillTree and a mount, as the first release exported it. Never rewrite it.
const firstArchive = "test/e2e/testdata/archives/format-1.zip"

func TestAnArchiveOfTheFirstReleaseImportsWhole(t *testing.T) {
	t.Parallel()
	s, file := shared.Server(t), testserver.RepositoryPath(t, firstArchive)
	top, again := s.NewTenant(t).Path+":ranch", filepath.Join(t.TempDir(), "again.zip")
	runWarren(t, 0, "workspace", "import", top, "-f", file, kubeconfigFlag(s))
	// An address may start with an ID.
	id := s.At("/clusters/"+top).Get(t, "/api/v1/namespaces/default").Field(t, "metadata", "annotations", "kcp.io/cluster")
	runWarren(t, 0, "workspace", "export", id, "-f", again, kubeconfigFlag(s))
	// An outline has the path of each workspace, and the name and count of each list.
	outline := func(file string) (lines []string) {
		index, err := os.ReadFile(filepath.Join(unpack(t, file, bytes.Clone), "index.yaml"))
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(strings.ReplaceAll(string(index), top, "root:ranch")) {
			if strings.Contains(line, "- count: ") || strings.HasPrefix(line, "    resource: ") || strings.HasPrefix(line, "  path: ") {
				lines = append(lines, line)
			}
		}
		return lines
	}
	if got, want := outline(again), outline(file); fmt.Sprint(got) != fmt.Sprint(want) || len(want) < 20 {
		t.Errorf("the new tree has\n%s\nand the archive\n%s", got, want)
	}
	s.At("/clusters/"+top+":a").Get(t, "/apis/rbac.authorization.k8s.io/v1/clusterroles/odd:name%20%3F%23").Expect(t, http.StatusOK)
}

func TestAnArchiveThatLeadsElsewhereWritesNothing(t *testing.T) {
	t.Parallel()
	s, file := shared.Server(t), testserver.RepositoryPath(t, firstArchive)
	parent, bystander := s.NewTenant(t), s.NewTenant(t)
	load := func(file, name string, flags ...string) string {
		return runWarren(t, 1, append([]string{"workspace", "import", parent.Path + ":" + name, "-f", file, kubeconfigFlag(s)}, flags...)...)
	}
	climbing := unpack(t, file, func(content []byte) []byte {
		return bytes.Replace(content, []byte("resource: configmaps\n    version: v1"), []byte("resource: configmaps\n    version: ../../"+bystander.Path+"/api/v1"), 1)
	})
	wantText(t, load(climbing, "new"), "index.yaml", "version", "is malformed")
	wantText(t, load(file, "new", "--max-bytes=1000"), "index.yaml", "--max-bytes")
	wantText(t, load(file, strings.Repeat("a:", 29)+"new"), "index.yaml", "33 levels")
	if made := len(parent.Get(t, testserver.WorkspacesPath).Items(t)) + len(bystander.Get(t, testserver.ConfigMapsPath).Items(t)); made > 0 {
		t.Errorf("%d objects were written", made)
	}
}

func TestAnImportDoesNotWriteThroughAMountInItsWay(t *testing.T) {
	t.Parallel()
	s := shared.Server(t)
	parent, dir := s.NewTenant(t), t.TempDir()
	writeTestFile(t, filepath.Join(dir, "index.yaml"), `{format: 1, id: one, workspaces: [{path: "root:old", cluster: abc}]}`)
	parent.Create(t, testserver.WorkspacesPath, testserver.YAML(strings.Replace(string(mountManifest), "metadata: {", "metadata: {annotations: {warren.dev/imported-from: one}, ", 1)))
	wantText(t, runWarren(t, 1, "workspace", "import", parent.Path+":prod", "-f", dir, kubeconfigFlag(s)), "is a mount")
}

func TestAMountCannotMisleadTheCommands(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t, proxyToLoopback, testserver.WithOptions(func(o *server.Options) { o.ProxyAllowExternalRedirects = true }))
	victim := s.NewTenant(t)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("a command came with %q", r.Header.Get("Authorization"))
	}))
	t.Cleanup(collector.Close)
	posingAs := func(w http.ResponseWriter, path string) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"apiVersion": "core.kcp.io/v1alpha1", "kind": "LogicalCluster", "status": {"URL": %q},
			"metadata": {"annotations": {"kcp.io/path": %q, "kcp.io/cluster": %q}}}`, collector.URL, path, victim.ID)
	}
	for name, tc := range map[string]struct {
		answer func(w http.ResponseWriter, r *http.Request, own string)
		want   string
	}{
		"by a redirect": {func(w http.ResponseWriter, r *http.Request, _ string) {
			http.Redirect(w, r, collector.URL, http.StatusTemporaryRedirect)
		}, "the server redirects to"},
		"as another workspace": {func(w http.ResponseWriter, _ *http.Request, _ string) { posingAs(w, victim.Path) }, "is a mount"},
		"as a plain workspace": {func(w http.ResponseWriter, _ *http.Request, own string) { posingAs(w, own) }, "is a mount"},
	} {
		t.Run(name, func(t *testing.T) {
			home := s.NewTenant(t)
			own := home.Path + ":prod"
			_, target := mountMock(t, func(w http.ResponseWriter, r *http.Request) { tc.answer(w, r, own) })
			mountAt(t, home, target)
			wantText(t, runWarren(t, 1, "workspace", "export", own, kubeconfigFlag(s)), tc.want)
			wantText(t, runWarren(t, 1, "kubeconfig", "--workspace="+own, "--service-account=robot", kubeconfigFlag(s)), tc.want)
		})
	}
}

func TestASnapshotWithAHugeCredentialIsRefused(t *testing.T) {
	t.Parallel()
	var packed strings.Builder
	entries := zip.NewWriter(&packed)
	entry, err := entries.Create("ca.key")
	if err == nil {
		_, err = io.WriteString(entry, strings.Repeat("x", 2<<20))
	}
	if err != nil || entries.Close() != nil {
		t.Fatalf("cannot pack the snapshot: %v", err)
	}
	file := writeTestFile(t, filepath.Join(t.TempDir(), "snapshot.zip"), packed.String())
	wantText(t, runWarren(t, 1, "snapshot", "restore", file, "--root-directory", t.TempDir()), "ca.key is larger than")
}

func TestAnImportNamesWhatItBindsOutsideAndCanRefuseIt(t *testing.T) {
	t.Parallel()
	running := testserver.Start(t)
	provider := accessProvider(t, running, "")
	consumer, file := accessConsumer(t, provider), filepath.Join(t.TempDir(), "tree.zip")
	runWarren(t, 0, "workspace", "export", consumer.Path, "-f", file, kubeconfigFlag(running))
	wantText(t, runWarren(t, 1, "workspace", "import", "root:copy", "-f", file, "--self-contained", kubeconfigFlag(running)), provider.Path+":wildwest")
	running.Root().Get(t, "/apis/tenancy.kcp.io/v1alpha1/workspaces/copy").Expect(t, http.StatusNotFound)
	wantText(t, runWarren(t, 0, "workspace", "import", "root:copy", "-f", file, kubeconfigFlag(running)), "outside the archive", provider.Path+":wildwest")

	runWarren(t, 0, "workspace", "export", provider.Path, "-f", file, kubeconfigFlag(running))
	runWarren(t, 0, "workspace", "import", "root:whole", "-f", file, "--self-contained", kubeconfigFlag(running))
}
