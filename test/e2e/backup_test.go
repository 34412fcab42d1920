package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/warren-gateway/warren/test/testserver"
)

// runWarren runs a command to its end, which must be with the given exit code, and returns its output.
func runWarren(t *testing.T, code int, args ...string) string {
	t.Helper()
	process := testserver.Launch(t, t.TempDir(), args...)
	if got := process.Wait(t); got != code {
		t.Fatalf("warren %q exited with %d, want %d:\n%s", args, got, code, process.Output(t))
	}
	return process.Output(t)
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in: %s", part, text)
		}
	}
}

// damagedCopies returns a file cut short, and one with a byte changed at an offset.
func damagedCopies(t *testing.T, file string, offset int) []string {
	t.Helper()
	content, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	short, changed := file+".short", file+".changed"
	if err := os.WriteFile(short, content[:len(content)/2], 0o600); err != nil {
		t.Fatal(err)
	}
	content[offset] ^= 0x55
	if err := os.WriteFile(changed, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return []string{short, changed}
}

func TestASnapshotRestoresDataAndCredentials(t *testing.T) {
	testserver.NeedsEmbeddedEtcd(t)
	t.Parallel()
	server := testserver.Start(t, testserver.WithUser("alice"))
	home := server.NewTenant(t)
	kept := home.CreateConfigMap(t, "kept")
	before := home.Get(t, kept)
	snapshot, restored := filepath.Join(t.TempDir(), "it's a snapshot"), filepath.Join(t.TempDir(), "restored")
	server.As("alice").Get(t, "/snapshot").Expect(t, http.StatusForbidden)
	runWarren(t, 0, "snapshot", "save", snapshot, "--root-directory", server.Options.RootDirectory)
	later := home.CreateConfigMap(t, "later")
	laterVersion := home.Get(t, later).Field(t, "metadata", "resourceVersion")
	server.Stop(t)

	wantText(t, runWarren(t, 1, "snapshot", "save", snapshot, "--root-directory", server.Options.RootDirectory), "must be running")
	wantText(t, runWarren(t, 1, "snapshot", "restore", snapshot, "--root-directory", server.Options.RootDirectory), "has data already")
	for _, damaged := range damagedCopies(t, snapshot, 500) {
		wantText(t, runWarren(t, 1, "snapshot", "restore", damaged, "--root-directory", restored), "damaged")
	}
	runWarren(t, 0, "snapshot", "restore", snapshot, "--root-directory", restored)

	server.Options.RootDirectory = restored
	server.Restart(t)
	if after := home.Get(t, kept); string(after.Body) != string(before.Body) { // home still has the old token and CA
		t.Errorf("restored %v, want %v", after, before)
	}
	home.Get(t, later).Expect(t, http.StatusNotFound)
	for _, version := range []string{before.Field(t, "metadata", "resourceVersion"), laterVersion} {
		if event := home.Watch(t, testserver.ConfigMapsPath+"?watch=true&resourceVersion="+version).Next(t); event.Type != watch.Error || event.Object.Object["reason"] != "Expired" {
			t.Errorf("a watch from %s got %v, want 410", version, event)
		}
		home.Get(t, testserver.ConfigMapsPath+"?resourceVersionMatch=Exact&resourceVersion="+version).Expect(t, http.StatusGone)
	}
	home.CreateConfigMap(t, "new")
}
