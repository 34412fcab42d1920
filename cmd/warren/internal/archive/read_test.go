package archive

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

const (
	sampleIndex = `format: 1
id: one
workspaces:
- path: root:old
  cluster: abc
  object: {apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: old}, spec: {}}
  lists: [{version: v1, resource: configmaps, namespaced: true, count: 1}]
- path: root:old:far
  object: {apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: far}, spec: {mount: {ref: {name: prod}}}}
`
	sampleList = `apiVersion: v1
kind: List
items: [{apiVersion: v1, kind: ConfigMap, metadata: {name: plans, namespace: default}, data: {}}]
`
	listFile = "root/old/configmaps.yaml"
	// testMaxBytes leaves room for the deepest text below.
	testMaxBytes = 100_000
)

func nested(depth int, inner string) string {
	return strings.Repeat("[", depth) + inner + strings.Repeat("]", depth)
}

// edits each change one file of the sample. want is how the error starts, after the file's name.
var edits = []struct{ file, from, to, want string }{
	{listFile, "name: plans", `name: "system:a b?c#d"`, ""},
	{listFile, "data: {}", "data: {a: &word text, b: *word}", ""},
	{indexFile, "format: 1", "format: 2", "it has format 2"},
	{indexFile, "version: v1", "version: ../../root:other/api/v1", `workspace "root:old": version "../../root:other/api/v1" is malformed`},
	{indexFile, "version: v1, ", "", `workspace "root:old": version "" is malformed`},
	{indexFile, "version: v1", "group: .., version: v1", `workspace "root:old": group ".." is malformed`},
	{indexFile, "resource: configmaps", "resource: x/../configmaps", `workspace "root:old": resource "x/../configmaps" is malformed`},
	{indexFile, "count: 1}", "count: 1}, {version: v2, resource: configmaps}", `workspace "root:old" lists configmaps twice`},
	{indexFile, "path: root:old\n", "path: root:old/..\n", `workspace path "root:old/.." is malformed`},
	{indexFile, "cluster: abc", "cluster: a:b", `cluster ID "a:b" is malformed`},
	{indexFile, "root:old:far", "root:other", `workspace "root:other" has no object or does not follow its parent`},
	{indexFile, "root:old:far", "root:old", `workspace "root:old" is listed twice`},
	{indexFile, "spec: {}", "spec: {mount: {}}", `workspace "root:old": a mount cannot`},
	{indexFile, "prod}}}}\n", "prod}}}}\n  lists: [{version: v1, resource: secrets}]", `workspace "root:old:far": a mount cannot`},
	{indexFile, "prod}}}}\n", "prod}}}}\n- {path: 'root:old:far:x', object: {kind: Workspace}}", `workspace "root:old:far:x": a mount cannot`},
	{listFile, "name: plans", "name: ../secrets/x", `name "../secrets/x" is malformed`},
	{listFile, "namespace: default", "namespace: ..", `namespace ".." is malformed`},
	{listFile, "data: {}", "data: " + strings.Repeat("x", testMaxBytes-len(sampleIndex)), "the archive unpacks to more than --max-bytes"},
	{listFile, "data: {}", "data: " + nested(maxDepth+1, ""), "error converting YAML to JSON: yaml: line 3: exceeded max depth"},
	{listFile, "data: {}", "data: [&a " + strings.Repeat("x", 2000) + strings.Repeat(", *a", 50) + "]", "line 3: with its aliases, the archive unpacks to more"},
	{listFile, "data: {}", "data: [&a " + nested(6000, "") + ", " + nested(6000, "*a") + "]", "line 3: its aliases nest more than"},
	{listFile, "data: {}", "data: &a [*a]", "line 3: an alias is part of what it names"},
}

func edited(file, from, to string) (index, list string) {
	if file == indexFile {
		return strings.Replace(sampleIndex, from, to, 1), sampleList
	}
	return sampleIndex, strings.Replace(sampleList, from, to, 1)
}

func sampleFiles(index, list string) fstest.MapFS {
	return fstest.MapFS{indexFile: {Data: []byte(index)}, listFile: {Data: []byte(list)}}
}

func TestARefusalNamesTheFileAndTheCause(t *testing.T) {
	t.Parallel()
	for _, tc := range edits {
		_, err := (&reader{files: sampleFiles(edited(tc.file, tc.from, tc.to)), left: testMaxBytes}).index()
		if tc.want == "" && err != nil || tc.want != "" && !strings.HasPrefix(fmt.Sprint(err), tc.file+": "+tc.want) {
			t.Errorf("with %.60q in %s: got %v, want %q", tc.to, tc.file, err, tc.want)
		}
	}
}

func TestALinkDoesNotLeadOutOfAnUnpackedArchive(t *testing.T) {
	t.Parallel()
	dir, private := t.TempDir(), filepath.Join(t.TempDir(), "private.yaml")
	must(t, os.CopyFS(dir, sampleFiles(sampleIndex, sampleList)))
	must(t, os.Rename(filepath.Join(dir, listFile), private))
	must(t, os.Symlink(private, filepath.Join(dir, listFile)))
	if _, err := load(dir, testMaxBytes); err == nil || !strings.Contains(err.Error(), listFile) {
		t.Errorf("got %v, want a refusal of %s", err, listFile)
	}
}

func TestAZipEntryGivesNoMoreThanItStates(t *testing.T) {
	t.Parallel()
	var packed bytes.Buffer
	entries := zip.NewWriter(&packed)
	entry, err := entries.CreateRaw(&zip.FileHeader{Name: indexFile, UncompressedSize64: 9, CompressedSize64: uint64(len(sampleIndex))})
	must(t, err)
	_, err = io.WriteString(entry, sampleIndex)
	must(t, err)
	must(t, entries.Close())
	file := filepath.Join(t.TempDir(), "understated.zip")
	must(t, os.WriteFile(file, packed.Bytes(), 0o600))
	if _, err := load(file, testMaxBytes); err == nil || !strings.Contains(err.Error(), indexFile+": "+zip.ErrFormat.Error()) {
		t.Errorf("got %v, want %v", err, zip.ErrFormat)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
