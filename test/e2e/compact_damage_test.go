package e2e

import (
	"bytes"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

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

func TestAFullDiskSaysSo(t *testing.T) {
	testserver.NeedsEmbeddedEtcd(t)
	t.Parallel()
	// The disk is a small file system that only the script sees, and that goes with it.
	const mount = `mount -t tmpfs -o size=200m none "$1"`
	unshare := []string{"--map-root-user", "--mount", "sh", "-ec"}
	if output, err := exec.Command("unshare", append(unshare, mount, "sh", t.TempDir())...).CombinedOutput(); err != nil {
		t.Skipf("this user cannot mount a file system: %v: %s", err, output)
	}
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
