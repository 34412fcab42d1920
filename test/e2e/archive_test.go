package e2e

import (
	"archive/zip"
	"bytes"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	archiveExports  = "/apis/apis.kcp.io/v1alpha2/apiexports"
	archiveBindings = "/apis/apis.kcp.io/v1alpha2/apibindings"
	archiveRoles    = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
)

// fillTree makes a tree with most kinds of thing that a tenant stores: in
// "ranch", a provider "zoo" and its consumer "a", which sorts before it.
func fillTree(t *testing.T, server *testserver.Server) {
	t.Helper()
	top := server.Root().NewWorkspace(t, "ranch")
	provider, consumer := top.NewWorkspace(t, "zoo"), top.NewWorkspace(t, "a")
	provider.Create(t, "/apis/apis.kcp.io/v1alpha1/apiresourceschemas", ranchSchema)
	provider.Create(t, archiveExports, ranchExport)
	consumer.Create(t, archiveBindings, testserver.YAML(`{metadata: {name: wildwest}, spec: {reference: {export: {path: "root:ranch:zoo", name: wildwest}}}}`))
	consumer.Create(t, ranchCRDs, ranchHorses("legs"))
	consumer.Create(t, "/apis/stable.dev/v1/horses", testserver.YAML(`{apiVersion: stable.dev/v1, kind: Horse, metadata: {name: bullseye}, spec: {legs: 4}}`))
	woody := consumer.Create(t, ranchCowboys, ranchCowboy("woody", "intent: ride"))
	consumer.Do(t, http.MethodPatch, ranchCowboys+"/woody/status", `{"status": {"result": "rode"}}`).Expect(t, http.StatusOK)
	consumer.Create(t, testserver.ConfigMapsPath, testserver.YAML(`
metadata:
  name: hat
  ownerReferences: [{apiVersion: wildwest.dev/v1, kind: Cowboy, name: woody, uid: `+woody.Field(t, "metadata", "uid")+`}]
data: {colour: "brown\r\n", size: "007", worn: "yes"}`))
	consumer.Create(t, "/api/v1/namespaces/default/secrets", testserver.YAML(`{metadata: {name: map}, stringData: {gold: here}}`))
	consumer.Create(t, "/api/v1/namespaces/default/resourcequotas", testserver.YAML(`{metadata: {name: few}, spec: {hard: {count/configmaps: "1"}}}`))
	provider.Create(t, "/api/v1/namespaces/default/serviceaccounts", testserver.YAML(`metadata: {name: robot}`))
	consumer.Create(t, archiveRoles, testserver.YAML(`
metadata: {name: robot}
roleRef: {kind: ClusterRole, name: view}
subjects: [{kind: User, name: "system:kcp:serviceaccount:`+provider.ID+`:default:robot"}]`))
	top.Create(t, "/apis/tenancy.kcp.io/v1alpha1/workspacetypes", testserver.YAML(`
metadata: {name: stable}
spec: {extend: {with: [{name: universal, path: root}]}, defaultAPIBindings: [{path: "root:ranch:zoo", export: wildwest}]}`))
	top.Create(t, testserver.WorkspacesPath, testserver.YAML(`{metadata: {name: typed}, spec: {type: {name: stable}}}`))
	server.At("/clusters/root:ranch:typed").Create(t, ranchCowboys, ranchCowboy("jessie", "intent: yodel"))
}

func kubeconfigFlag(server *testserver.Server) string {
	return "--kubeconfig=" + filepath.Join(server.Options.RootDirectory, "admin.kubeconfig")
}

func TestAnArchiveRebuildsATreeElsewhere(t *testing.T) {
	t.Parallel()
	source, target := testserver.Start(t), shared.Server(t)
	fillTree(t, source)
	file, parent := filepath.Join(t.TempDir(), "ranch.zip"), target.NewTenant(t)
	wantText(t, runWarren(t, 0, "workspace", "export", "root:ranch", "-f", file, kubeconfigFlag(source)), "root:ranch:zoo")
	load := func(code int, file, name string) string {
		return runWarren(t, code, "workspace", "import", parent.Path+":"+name, "-f", file, kubeconfigFlag(target))
	}
	check := func(t *testing.T, name string) {
		t.Helper()
		top := "/clusters/" + parent.Path + ":" + name
		provider, consumer := target.At(top+":zoo"), target.At(top+":a")
		woody, hat := consumer.Get(t, ranchCowboys+"/woody"), consumer.Get(t, testserver.ConfigMapsPath+"/hat").Expect(t, http.StatusOK)
		providerID := provider.Get(t, archiveExports+"/wildwest").Field(t, "metadata", "annotations", "kcp.io/cluster")
		for got, want := range map[string]string{
			woody.Field(t, "status", "result"): "rode",
			hat.Field(t, "data", "colour") + hat.Field(t, "data", "size") + hat.Field(t, "data", "worn"): "brown\r\n007yes",
			string(hat.Object(t).GetOwnerReferences()[0].UID):                                            woody.Field(t, "metadata", "uid"),
			consumer.Get(t, archiveBindings+"/wildwest").Field(t, "status", "apiExportClusterName"):      providerID,
			provider.Get(t, archiveExports+"/wildwest").Field(t, "status", "identityHash"): source.At("/clusters/root:ranch:zoo").
				Get(t, archiveExports+"/wildwest").Field(t, "status", "identityHash"),
		} {
			if got != want || got == "" {
				t.Errorf("got %q, want %q", got, want)
			}
		}
		wantText(t, string(consumer.Get(t, "/apis/stable.dev/v1/horses/bullseye").Body), `"legs":4`)
		wantText(t, string(consumer.Get(t, archiveRoles+"/robot").Body), providerID+":default:robot")
		if cowboys := target.At("/services/apiexport/"+providerID+"/wildwest/clusters/*").Get(t, "/apis/wildwest.dev/v1/cowboys").Items(t); len(cowboys) != 2 {
			t.Errorf("the new provider sees %d cowboys, want 2", len(cowboys))
		}
		if made := target.At(top+":typed").Get(t, archiveBindings).Items(t); len(made) != 1 {
			t.Errorf("the typed workspace has %d bindings, want 1", len(made))
		}
	}

	t.Run("a damaged archive writes nothing", func(t *testing.T) {
		for _, damaged := range damagedCopies(t, file, 200) {
			wantText(t, load(1, damaged, "damaged"), "archive")
		}
		homeless := unpack(t, file, func(content []byte) []byte {
			return bytes.ReplaceAll(content, []byte("\n    namespace: default\n"), []byte("\n"))
		})
		wantText(t, load(1, homeless, "damaged"), "has no namespace")
		parent.Get(t, testserver.WorkspacesPath+"/damaged").Expect(t, http.StatusNotFound)
	})
	t.Run("somebody else's workspace is left alone", func(t *testing.T) {
		taken := parent.NewWorkspace(t, "taken")
		wantText(t, load(1, file, "taken"), "exists")
		taken.Get(t, testserver.WorkspacesPath+"/zoo").Expect(t, http.StatusNotFound)
	})
	t.Run("an import can be run again, also after it has stopped half way", func(t *testing.T) {
		broken := unpack(t, file, func(content []byte) []byte {
			return bytes.Replace(content, []byte("intent: ride"), []byte("intent: 7"), 1)
		})
		wantText(t, load(1, broken, "copy"), "woody", "again")
		for range 2 {
			load(0, file, "copy")
			check(t, "copy")
		}
	})
	t.Run("files as an editor on Windows saves them", func(t *testing.T) {
		load(0, unpack(t, file, func(content []byte) []byte {
			return append([]byte("\ufeff\r\n"), bytes.ReplaceAll(content, []byte("\n"), []byte("\r\n"))...)
		}), "edited")
		check(t, "edited")
	})
}

// unpack returns a directory with an archive's files, each as edit leaves it.
func unpack(t *testing.T, file string, edit func([]byte) []byte) string {
	t.Helper()
	entries, err := zip.OpenReader(file)
	if err != nil {
		t.Fatal(err)
	}
	defer entries.Close()
	dir := t.TempDir()
	if err := os.CopyFS(dir, entries); err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries.File {
		content, err := fs.ReadFile(entries, entry.Name)
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, entry.Name), edit(content), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return dir
}
