package e2e

import (
	"archive/zip"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

var newFixture = flag.String("write-fixture", "", "write what this version stores to testdata/stored/`name`.zip and .json, which must not exist")

var fixtureURL = testserver.WithOptions(func(o *server.Options) { o.ExternalURL = "https://warren.example" })

// A fixture is never rewritten: it is what a release stored, and what that release served from it.
func TestDataOfEveryReleaseOpensWhole(t *testing.T) {
	t.Parallel()
	if *newFixture != "" {
		writeFixture(t, filepath.Join("testdata", "stored", *newFixture))
	}
	fixtures, err := filepath.Glob("testdata/stored/*.zip")
	if err != nil || len(fixtures) == 0 {
		t.Fatalf("no fixtures: %v", err)
	}
	for _, fixture := range fixtures {
		var want map[string]map[string]any
		content, err := os.ReadFile(strings.TrimSuffix(fixture, ".zip") + ".json")
		dir := filepath.Join(t.TempDir(), "state")
		runWarren(t, 0, "snapshot", "restore", authnMust(filepath.Abs(fixture)), "--root-directory", dir)
		if err := errors.Join(err, json.Unmarshal(content, &want)); err != nil || len(want) == 0 {
			t.Fatalf("%s: %d objects: %v", fixture, len(want), err)
		}
		var moved cmp.Options
		if url := testserver.PostgresURL(t, dir); url != "" {
			moved = cmp.Options{cmp.FilterPath(func(p cmp.Path) bool { return p.Last().String() == `["resourceVersion"]` }, cmp.Ignore())}
			runWarren(t, 0, "migrate", "--from-root-directory="+dir, "--to-postgres-url="+url)
		}
		opened := testserver.Start(t, fixtureURL, testserver.WithOptions(func(o *server.Options) { o.RootDirectory = dir }))
		for path, object := range want {
			var got map[string]any
			if err := json.Unmarshal(opened.Get(t, path).Body, &got); err != nil {
				t.Fatal(err)
			}
			dropNewConditions(object, got)
			if difference := cmp.Diff(object, got, moved); difference != "" {
				t.Errorf("%s: %s differs (-stored +served):\n%s", fixture, path, difference)
			}
		}
		opened.At("/clusters/root:ranch:a").Create(t, ranchCowboys, ranchCowboy("newcomer", "intent: stay"))
	}
}

// dropNewConditions takes out of served the conditions of types that its release did not know.
// Writing them gave the object a new resource version.
func dropNewConditions(stored, served map[string]any) {
	known, _, _ := unstructured.NestedSlice(stored, "status", "conditions")
	now, _, _ := unstructured.NestedSlice(served, "status", "conditions")
	typeOf := func(condition any) any { return condition.(map[string]any)["type"] }
	kept := slices.DeleteFunc(slices.Clone(now), func(condition any) bool {
		return !slices.ContainsFunc(known, func(old any) bool { return typeOf(old) == typeOf(condition) })
	})
	if len(kept) < len(now) {
		served["status"].(map[string]any)["conditions"] = kept
		(&unstructured.Unstructured{Object: served}).SetResourceVersion((&unstructured.Unstructured{Object: stored}).GetResourceVersion())
	}
}

func writeFixture(t *testing.T, name string) {
	t.Helper()
	source := testserver.Start(t, fixtureURL)
	fillTree(t, source)
	source.Restart(t) // the controllers have had their say by the time it has stopped and started
	objects := map[string]json.RawMessage{}
	for _, workspace := range []string{"root", "root:ranch", "root:ranch:a", "root:ranch:zoo", "root:ranch:typed"} {
		at := source.At("/clusters/" + workspace)
		_, served, err := at.Typed(t).Discovery().ServerGroupsAndResources()
		if err != nil {
			t.Fatal(err)
		}
		for _, version := range served {
			prefix := "/apis/" + version.GroupVersion
			if version.GroupVersion == "v1" {
				prefix = "/api/v1"
			}
			for _, resource := range version.APIResources {
				if !slices.Contains(resource.Verbs, "list") {
					continue
				}
				for _, item := range at.Get(t, prefix+"/"+resource.Name).Items(t) {
					path := prefix + namespaceSegments(item) + "/" + resource.Name + "/" + item.GetName()
					objects["/clusters/"+workspace+path] = at.Get(t, path).Body
				}
			}
		}
	}
	whole := filepath.Join(t.TempDir(), "snapshot.zip")
	runWarren(t, 0, "snapshot", "save", whole, "--root-directory", source.Options.RootDirectory)
	described, err := json.MarshalIndent(objects, "", " ")
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(name), 0o755), copyDatabase(whole, name+".zip")); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(name+".json", described, 0o644); err != nil {
		t.Fatal(err)
	}
}

func namespaceSegments(object unstructured.Unstructured) string {
	if object.GetNamespace() == "" {
		return ""
	}
	return "/namespaces/" + object.GetNamespace()
}

// copyDatabase leaves a snapshot's CA and admin token out.
func copyDatabase(from, to string) error {
	in, err := zip.OpenReader(from)
	if err != nil {
		return err
	}
	defer in.Close()
	file, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	out := zip.NewWriter(file)
	return errors.Join(out.Copy(in.File[0]), out.Close(), file.Close())
}
