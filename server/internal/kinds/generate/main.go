// Command generate writes the OpenAPI definitions of the Kubernetes kinds that warren
// serves. It runs openapi-gen on their packages, and drops what no served kind refers to.
package main

import (
	"fmt"
	"go/format"
	"log"
	"maps"
	"os"
	"os/exec"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/warren-gateway/warren/server/internal/kinds"
	"github.com/warren-gateway/warren/server/internal/kinds/quota"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/controlplane/export"
	"github.com/warren-gateway/warren/tenancy/controlplane/workspace"
)

// go generate runs this in package kinds.
const (
	outputPackage = "openapi/internal/models/kube"
	outputDir     = "../../../" + outputPackage
	outputFile    = "zz_generated.openapi.go"
)

// definition matches a function that openapi-gen writes, or its entry in the index. The
// function's name ends with the last two parts of its type's package, and the type.
var definition = regexp.MustCompile(`(?ms)^func schema_\w*?_([^_]+_[^_]+_[^_(]+)\(.*?^}\n|^\t\t[^\n]*: +schema_\w*?_([^_]+_[^_]+_[^_(]+)\(ref\),\n`)

func main() {
	if err := generate(); err != nil {
		log.Fatal(err)
	}
}

func generate() error {
	described := kinds.Server{Workspaces: &workspace.Manager{}, Exports: &export.Manager{}, Quotas: &quota.Manager{}}
	catalog, err := registry.NewCatalog(objectstore.Shared{}, described.All()...)
	if err != nil {
		return err
	}
	reached := map[reflect.Type]bool{}
	for _, served := range catalog.Scheme().AllKnownTypes() {
		reach(served, reached)
	}
	packages, needed := map[string]bool{}, map[string]bool{}
	for goType := range reached {
		// The libraries ship the definitions of all other packages.
		if from := goType.PkgPath(); strings.HasPrefix(from, "k8s.io/api/") || from == "k8s.io/apimachinery/pkg/util/intstr" {
			packages[from], needed[path.Base(path.Dir(from))+"_"+path.Base(from)+"_"+goType.Name()] = true, true
		}
	}
	generator := exec.Command("go", append([]string{
		"tool", "openapi-gen", "--output-dir=" + outputDir, "--output-file=" + outputFile, "--report-filename=" + os.DevNull,
		"--output-pkg=github.com/warren-gateway/warren/" + outputPackage,
	}, slices.Sorted(maps.Keys(packages))...)...)
	generator.Stderr = os.Stderr
	if err := generator.Run(); err != nil {
		return fmt.Errorf("running openapi-gen: %w", err)
	}
	source, err := os.ReadFile(path.Join(outputDir, outputFile))
	if err != nil {
		return err
	}
	source, err = format.Source(definition.ReplaceAllFunc(source, func(match []byte) []byte {
		if names := definition.FindSubmatch(match); needed[string(names[1])+string(names[2])] {
			return match
		}
		return nil
	}))
	if err != nil {
		return fmt.Errorf("formatting the pruned definitions: %w", err)
	}
	return os.WriteFile(path.Join(outputDir, outputFile), source, 0o644)
}

// reach adds a type and all that it holds.
func reach(goType reflect.Type, reached map[reflect.Type]bool) {
	if reached[goType] {
		return
	}
	reached[goType] = true
	switch goType.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		reach(goType.Elem(), reached)
	case reflect.Struct:
		for field := range goType.Fields() {
			reach(field.Type, reached)
		}
	}
}
