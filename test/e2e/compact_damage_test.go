package e2e

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/test/testserver"
)

func TestADamagedDatabaseFileNamesItselfAndTheRemedy(t *testing.T) {
	testserver.NeedsEmbeddedEtcd(t)
	t.Parallel()
	dir := t.TempDir()
	process, _ := testserver.StartProcess(t, dir)
	process.Stop(t, syscall.SIGTERM)
	compactSizes(t, dir) // so that the damage meets pages that are in use
	file := filepath.Join(dir, "etcd", "member", "snap", "db")
	whole, page := authnMust(os.ReadFile(file)), os.Getpagesize()
	garbled := func(from, to int) []byte {
		return slices.Concat(whole[:from], bytes.Repeat([]byte{0xa5}, to-from), whole[to:])
	}
	// The last four bytes of a page's header count the pages that continue it.
	overlong := func(pages uint32) []byte {
		content := slices.Clone(whole)
		for id := 2; id < len(content)/page; id++ {
			if header := content[id*page:]; binary.NativeEndian.Uint64(header) == uint64(id) {
				binary.NativeEndian.PutUint32(header[12:], pages)
			}
		}
		return content
	}
	for name, content := range map[string][]byte{
		"pages that overlap":    overlong(1),
		"pages without end":     overlong(1 << 31),
		"empty":                 nil,
		"truncated":             whole[:3*page],
		"garbage at the start":  garbled(0, 2*page),
		"garbage in the middle": garbled(3*page, len(whole)-page),
	} {
		t.Run(name, func(t *testing.T) {
			if err := os.WriteFile(file, content, 0o600); err != nil {
				t.Fatal(err)
			}
			for _, command := range [][]string{{"start", "--secure-port=0"}, {"compact"}} {
				output := runWarren(t, 1, append(command, "--root-directory", dir)...)
				if wantText(t, output, file, "snapshot restore"); strings.Contains(output, "goroutine ") {
					t.Errorf("%s panics: %s", command[0], output)
				}
			}
		})
	}
}

func TestADamagedLogNamesItselfAndTheRemedy(t *testing.T) {
	testserver.NeedsEmbeddedEtcd(t)
	t.Parallel()
	overwrite := func(at int64) func(string) error {
		return func(log string) error {
			file := authnMust(os.OpenFile(authnMust(filepath.Glob(filepath.Join(log, "*.wal")))[0], os.O_WRONLY, 0))
			_, err := file.WriteAt(bytes.Repeat([]byte{0xa5}, 4096), at)
			return errors.Join(err, file.Close())
		}
	}
	for name, damage := range map[string]func(log string) error{"gone": os.RemoveAll, "at the start": overwrite(0), "in the middle": overwrite(100_000)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			process, admin := testserver.StartProcess(t, dir)
			admin.Root().Create(t, testserver.ConfigMapsPath, diskPadding("long"))
			process.Stop(t, syscall.SIGTERM)
			log := filepath.Join(dir, "etcd", "member", "wal")
			if err := damage(log); err != nil {
				t.Fatal(err)
			}
			wantText(t, runWarren(t, 1, "start", "--secure-port=0", "--root-directory", dir), log, "is damaged", "snapshot restore")
		})
	}
}

func diskPadding(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"padding": strings.Repeat("x", 900_000)}}
}

// smallDisk returns how to run a script that begins with a small file system at $1. Only the script sees that, and it goes with it.
func smallDisk(t *testing.T, size string) (unshare []string, mount string) {
	t.Helper()
	unshare, mount = []string{"--map-root-user", "--mount", "sh", "-ec"}, `mount -t tmpfs -o size=`+size+` none "$1"`
	if output, err := exec.Command("unshare", append(unshare, mount, "sh", t.TempDir())...).CombinedOutput(); err != nil {
		t.Skipf("this user cannot mount a file system: %v: %s", err, output)
	}
	return unshare, mount
}

func TestADiskThatFillsRefusesWritesAndTheServerGoesOn(t *testing.T) {
	testserver.NeedsEmbeddedEtcd(t)
	t.Parallel()
	unshare, mount := smallDisk(t, "400m")
	dir := t.TempDir()
	etcd := filepath.Join(dir, "etcd")
	script := `mkdir "$1"; ` + mount + `; exec "$2" start --secure-port=0 --root-directory="$3"`
	testserver.LaunchPath(t, "unshare", t.TempDir(), append(unshare, script, "sh", etcd, testserver.Warren.Path(t), dir)...).AwaitReady(t)
	admin := testserver.FromKubeconfig(t, filepath.Join(dir, "admin.kubeconfig"))
	for i := 0; admin.Do(t, http.MethodPost, testserver.ConfigMapsPath, diskPadding(strconv.Itoa(i))).Expect(t, http.StatusCreated, http.StatusInsufficientStorage).Code == http.StatusCreated; i++ {
		if i > 400 {
			t.Fatal("more was stored than the disk holds")
		}
	}
	admin.Get(t, testserver.ConfigMapsPath+"/0").Expect(t, http.StatusOK)
	admin.Do(t, http.MethodDelete, testserver.ConfigMapsPath, nil).Expect(t, http.StatusOK)
	compactSizes(t, dir)
	admin.Create(t, testserver.ConfigMapsPath, diskPadding("after"))
}

func TestAFullDiskSaysSo(t *testing.T) {
	testserver.NeedsEmbeddedEtcd(t)
	t.Parallel()
	unshare, mount := smallDisk(t, "200m")
	used := t.TempDir()
	process, _ := testserver.StartProcess(t, used)
	process.Stop(t, syscall.SIGTERM)

	for name, prepare := range map[string]string{"a first start": "true", "a later start": `cp -R "$3"/. "$1"`} {
		t.Run(name, func(t *testing.T) {
			script := mount + "; " + prepare + `; fallocate -l $(($(stat -f -c '%a * %S' "$1") - 1000000)) "$1/filler"
				exec "$2" start --secure-port=0 --root-directory="$1"`
			start := testserver.LaunchPath(t, "unshare", t.TempDir(), append(unshare, script, "sh", t.TempDir(), testserver.Warren.Path(t), used)...)
			code, output := start.Wait(t), start.Output(t)
			if code != 1 || !strings.Contains(output, "the disk is full") || strings.Contains(output, "repair") || strings.Contains(output, "goroutine ") {
				t.Errorf("the start ended with %d:\n%s", code, output)
			}
		})
	}
}
