package e2e

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/warren-gateway/warren/test/testserver"
)

// compactBallast is a ConfigMap of half a megabyte, which differs for each serial.
func compactBallast(name string, serial int) corev1.ConfigMap {
	return corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"text": fmt.Sprint(serial, strings.Repeat("x", 500_000))}}
}

// compactUntilRefused writes far more than the tests' quotas, and returns the first refusal.
func compactUntilRefused(t *testing.T, write func(serial int) *testserver.Response) *testserver.Response {
	t.Helper()
	for serial := range 100 {
		if answer := write(serial); answer.Code >= http.StatusBadRequest {
			return answer
		}
	}
	t.Fatal("no write was refused")
	return nil
}

func compactSizes(t *testing.T, dir string) (before, after int64) {
	t.Helper()
	output := runWarren(t, 0, "compact", "--root-directory", dir)
	if _, err := fmt.Sscanf(output, "The database took %d bytes, and now takes %d.\n", &before, &after); err != nil {
		t.Fatalf("compact printed %q: %v", output, err)
	}
	return before, after
}

func TestCompactBesideARunningServerFreesAShare(t *testing.T) {
	t.Parallel()
	running := testserver.Start(t, databaseOf(16<<20), testserver.WithUser("alice"))
	busy, quiet := running.NewTenant(t), running.NewTenant(t)
	path := busy.CreateConfigMap(t, "large")
	replace := func(serial int) *testserver.Response {
		return busy.Do(t, http.MethodPut, path, compactBallast("large", serial))
	}
	wantText(t, compactUntilRefused(t, replace).Expect(t, http.StatusTooManyRequests).Status(t).Message, "share of the database")
	version := quiet.Get(t, quiet.CreateConfigMap(t, "before")).Field(t, "metadata", "resourceVersion")
	events := quiet.Watch(t, testserver.ConfigMapsPath+"?watch=true&resourceVersion="+version)

	running.As("alice").Do(t, http.MethodPost, "/compact", nil).Expect(t, http.StatusForbidden)
	if before, after := compactSizes(t, running.Options.RootDirectory); after > before/2 {
		t.Errorf("the database went from %d to %d bytes", before, after)
	}
	replace(-1).Expect(t, http.StatusOK)
	quiet.CreateConfigMap(t, "after")
	if event := events.Next(t); event.Type != watch.Added || event.Object.GetName() != "after" {
		t.Errorf("a watch that was open meanwhile got %s %v", event.Type, event.Object)
	}
}

func TestAFullDatabaseTakesDeletionsAndNeedsNoRestart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	process, admin := testserver.StartProcess(t, dir, "--embedded-etcd-quota-backend-bytes=16000000", "--postgres-quota=16M")
	hoarder, other := admin.NewTenant(t), admin.NewTenant(t)
	const held = testserver.ConfigMapsPath + "/held"
	other.Create(t, testserver.ConfigMapsPath, testserver.YAML("metadata: {name: held, finalizers: [example.com/hold]}"))
	refusal := compactUntilRefused(t, func(serial int) *testserver.Response {
		return hoarder.Do(t, http.MethodPost, testserver.ConfigMapsPath, compactBallast(fmt.Sprint("c", serial), serial))
	})
	wantText(t, refusal.Expect(t, http.StatusInsufficientStorage).Status(t).Message, "quota", "warren compact")
	process.AwaitOutput(t, "near its quota")

	// A far smaller quota leaves no room for even the smallest write, whatever pages the restart frees.
	process.Stop(t, syscall.SIGTERM)
	_, admin = testserver.StartProcess(t, dir, "--embedded-etcd-quota-backend-bytes=4000000", "--postgres-quota=4M")
	others := admin.At("/clusters/" + other.Path)
	others.Do(t, http.MethodPost, testserver.ConfigMapsPath, testserver.YAML("metadata: {name: small}")).Expect(t, http.StatusInsufficientStorage)
	others.Do(t, http.MethodDelete, held, nil).Expect(t, http.StatusOK)
	others.Do(t, http.MethodPatch, held, `{"metadata": {"finalizers": null}}`).Expect(t, http.StatusOK)
	others.Get(t, held).Expect(t, http.StatusNotFound)
	workspace := testserver.WorkspacesPath + "/" + strings.TrimPrefix(hoarder.Path, "root:")
	admin.Root().Do(t, http.MethodDelete, workspace, nil).Expect(t, http.StatusOK)
	admin.Root().Await(t, workspace, http.StatusNotFound)

	compactSizes(t, dir)
	others.Create(t, testserver.ConfigMapsPath, compactBallast("large", 0))
}

func TestCompactShrinksAStoppedServersDatabase(t *testing.T) {
	testserver.NeedsEmbeddedEtcd(t)
	t.Parallel()
	dir := t.TempDir()
	process, admin := testserver.StartProcess(t, dir)
	path := admin.Root().CreateConfigMap(t, "large")
	var last *testserver.Response
	for serial := range 10 {
		last = admin.Root().Do(t, http.MethodPut, path, compactBallast("large", serial)).Expect(t, http.StatusOK)
	}
	process.Stop(t, syscall.SIGTERM)

	if before, after := compactSizes(t, dir); after > before/2 {
		t.Errorf("the database went from %d to %d bytes", before, after)
	}
	_, admin = testserver.StartProcess(t, dir)
	if got := admin.Root().Get(t, path); string(got.Body) != string(last.Body) {
		t.Errorf("got %v, want %v", got, last)
	}
	wantText(t, runWarren(t, 1, "compact", "--root-directory", t.TempDir()), "is not the root directory")
}

func TestCompactAndRestoreByRootLeaveFilesToTheirOwner(t *testing.T) {
	testserver.NeedsEmbeddedEtcd(t)
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can give files to another user")
	}
	const service = 54321
	dir, restored, snapshot := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "snapshot")
	eachFile := func(dir string, visit func(path string) error) {
		t.Helper()
		if err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			return visit(path)
		}); err != nil {
			t.Fatal(err)
		}
	}
	process, _ := testserver.StartProcess(t, dir)
	runWarren(t, 0, "snapshot", "save", snapshot, "--root-directory", dir)
	process.Stop(t, syscall.SIGTERM)
	if err := os.Remove(filepath.Join(dir, "lock")); err != nil { // so that compact makes that too
		t.Fatal(err)
	}
	give := func(path string) error { return os.Lchown(path, service, service) }
	eachFile(dir, give)
	eachFile(restored, give)

	compactSizes(t, dir)
	runWarren(t, 0, "snapshot", "restore", snapshot, "--root-directory", restored)
	check := func(path string) error {
		var file syscall.Stat_t
		err := syscall.Lstat(path, &file)
		if file.Uid != service || file.Gid != service {
			t.Errorf("%s belongs to %d:%d", path, file.Uid, file.Gid)
		}
		return err
	}
	eachFile(dir, check)
	eachFile(restored, check)
}
