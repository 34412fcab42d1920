// Package layout tests the rules by which the repository is arranged.
package layout

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const (
	module     = "github.com/warren-gateway/warren/"
	repository = "../.."
)

// trees lists the top level. A tree imports only itself and those after it.
// test stands apart: it imports anything, and only tests import it.
var trees = []string{"cmd", "server", "virtual", "openapi", "tenancy", "config"}

// layers orders the folders within the trees that have several. A package imports
// only its own layer and those after it.
var layers = []string{
	"server",
	"server/internal/handler",
	"server/internal/telemetry",
	"server/internal/admission",
	"server/internal/proxy",
	"server/internal/audit",
	"server/internal/authn",
	"server/internal/kinds",
	"server/internal/encryption",
	"server/internal/serving",

	"tenancy/controlplane",
	"tenancy/apis",
	"tenancy/storage",
	"tenancy",
	"tenancy/bounds",
	"tenancy/lru",
	"tenancy/stack",
	"tenancy/status",
}

// layerOf returns the place of a folder in layers. server and tenancy stand only for themselves, so a new folder has none.
func layerOf(dir string) int {
	return slices.IndexFunc(layers, func(layer string) bool {
		return dir == layer || strings.Contains(layer, "/") && strings.HasPrefix(dir, layer+"/")
	})
}

// databaseClients says where each may be imported. etcd's file locks, in client/pkg, are no part of its client.
var databaseClients = map[string]string{
	"go.etcd.io/etcd/client/v3": "tenancy/storage/etcd",
	"go.etcd.io/etcd/server":    "tenancy/storage/etcd",
	"go.etcd.io/etcd/api":       "tenancy/storage/etcd",
	"github.com/jackc/pgx":      "tenancy/storage/postgres",
}

// objection says why file must not import a package, or nothing if it may.
func objection(file, imported string) string {
	if (imported == "k8s.io/kubernetes" || strings.HasPrefix(imported, "k8s.io/kubernetes/")) && path.Dir(file) != "test/conformance" {
		return "k8s.io/kubernetes cannot be required without replace directives"
	}
	for client, home := range databaseClients {
		if strings.HasPrefix(imported, client) && path.Dir(file) != home && treeOf(file) != "test" && !strings.HasSuffix(file, "_test.go") {
			return "only " + home + " talks to that database"
		}
	}
	own, isOwn := strings.CutPrefix(imported, module)
	from, to := treeOf(file), treeOf(own)
	switch {
	case !isOwn || from == "test":
		return ""
	case to == "test" && strings.HasSuffix(file, "_test.go"):
		return ""
	case to == "test":
		return "only tests import test"
	case slices.Index(trees, to) < slices.Index(trees, from):
		return to + " is built on " + from + ", not the other way round"
	case from == to && layerOf(own) < layerOf(path.Dir(file)):
		return own + " is in a layer above " + path.Dir(file)
	}
	return ""
}

func treeOf(name string) string {
	tree, _, _ := strings.Cut(name, "/")
	return tree
}

// source is a Go file, parsed as far as its imports.
type source struct {
	path, comment string
	isCommand     bool
	imports       []string
}

func sources(t *testing.T) []source {
	t.Helper()
	var all []source
	err := fs.WalkDir(os.DirFS(repository), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && name != "." && (entry.Name()[0] == '.' || entry.Name() == "testdata") {
			return fs.SkipDir
		}
		if err != nil || entry.IsDir() || path.Ext(name) != ".go" {
			return err
		}
		parsed, err := parser.ParseFile(token.NewFileSet(), path.Join(repository, name), nil, parser.ImportsOnly|parser.ParseComments)
		if err != nil {
			return err
		}
		file := source{path: name, comment: strings.Join(strings.Fields(parsed.Doc.Text()), " "), isCommand: parsed.Name.Name == "main"}
		for _, spec := range parsed.Imports {
			imported, err := strconv.Unquote(spec.Path.Value)
			if err != nil {
				return err
			}
			file.imports = append(file.imports, imported)
		}
		all = append(all, file)
		return nil
	})
	if err != nil || len(all) == 0 {
		t.Fatalf("found %d Go files: %v", len(all), err)
	}
	return all
}

func TestImportsPointOneWay(t *testing.T) {
	for _, file := range sources(t) {
		if tree := treeOf(file.path); tree != "test" && !slices.Contains(trees, tree) {
			t.Errorf("%s is outside the fixed top level %v", file.path, trees)
		}
		if dir := path.Dir(file.path); slices.Contains(layers, treeOf(dir)) && layerOf(dir) < 0 {
			t.Errorf("%s is in none of the layers", dir)
		}
		for _, imported := range file.imports {
			if why := objection(file.path, imported); why != "" {
				t.Errorf("%s imports %s, but %s", file.path, imported, why)
			}
		}
	}
}

func TestTheImportRulesTellGoodFromBad(t *testing.T) {
	for _, tc := range []struct {
		file, imported string
		allowed        bool
	}{
		{"server/a.go", module + "tenancy/storage", true},
		{"tenancy/apis/registry/a.go", module + "tenancy/storage", true},
		{"tenancy/storage/a.go", module + "tenancy/apis/registry", false},
		{"tenancy/a.go", module + "tenancy/storage", false},
		{"server/internal/kinds/quota/a.go", module + "server/internal/handler", false},
		{"tenancy/a_test.go", module + "test/testetcd", true},
		{"test/e2e/a.go", module + "server", true},
		{"tenancy/a.go", module + "server", false},
		{"tenancy/storage/a.go", "go.etcd.io/etcd/client/v3", false},
		{"tenancy/a_test.go", module + "openapi", false},
		{"server/a.go", module + "test/testserver", false},
		{"test/e2e/a_test.go", "k8s.io/kubernetes/pkg/apis/core", false},
	} {
		if why := objection(tc.file, tc.imported); (why == "") != tc.allowed {
			t.Errorf("%s importing %s: objection %q, want allowed=%v", tc.file, tc.imported, why, tc.allowed)
		}
	}
}

// Only package server is on offer. Any other that Go lets outsiders import must warn them.
func TestPackagesSayWhatTheyAre(t *testing.T) {
	comments, importable := map[string]string{}, map[string]bool{}
	for _, file := range sources(t) {
		if dir := path.Dir(file.path); !strings.HasSuffix(file.path, "_test.go") {
			comments[dir] += file.comment
			importable[dir] = importable[dir] || !file.isCommand && !slices.Contains(strings.Split(dir, "/"), "internal")
		}
	}
	for dir, comment := range comments {
		switch {
		case comment == "":
			t.Errorf("%s has no package comment", dir)
		case dir != "server" && importable[dir] && !strings.Contains(comment, "outside warren"):
			t.Errorf("%s must be internal, or its comment must say that it is not for use outside warren", dir)
		}
	}
}

// A replace directive would keep other modules from requiring this one as it is.
func TestTheModuleReplacesNothing(t *testing.T) {
	content, err := os.ReadFile(path.Join(repository, "go.mod"))
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(content)) {
		if strings.HasPrefix(line, "replace") || strings.Contains(line, "k8s.io/kubernetes ") {
			t.Errorf("go.mod has %q", line)
		}
	}
}

func TestOnlyOneFileListsKinds(t *testing.T) {
	var listing []string
	for _, file := range sources(t) {
		content, err := os.ReadFile(path.Join(repository, file.path))
		if err != nil {
			t.Fatal(err)
		}
		if !strings.HasSuffix(file.path, "_test.go") && strings.Contains(string(content), "[]registry.API") {
			listing = append(listing, file.path)
		}
	}
	if want := []string{"server/internal/kinds/kinds.go"}; !slices.Equal(listing, want) {
		t.Errorf("kinds are listed in %v, want only %v", listing, want)
	}
}
