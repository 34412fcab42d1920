// Command generate writes package kube's definitions into the current directory.
// It runs openapi-gen, then drops what no served kind refers to, which is most
// of the core group.
package main

import (
	"fmt"
	"go/format"
	"log"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

const output = "zz_generated.openapi.go"

// packages are kept whole, except for the core group.
var packages = []string{
	"k8s.io/api/admissionregistration/v1",
	"k8s.io/api/authentication/v1",
	"k8s.io/api/authorization/v1",
	"k8s.io/api/coordination/v1",
	"k8s.io/api/core/v1",
	"k8s.io/api/discovery/v1",
	"k8s.io/api/events/v1",
	"k8s.io/api/rbac/v1",
	"k8s.io/apimachinery/pkg/util/intstr",
}

// coreTypes are kept with all that they refer to.
var coreTypes = []string{
	"ConfigMapList", "EventList", "NamespaceList", "ResourceQuotaList", "SecretList", "ServiceAccountList", "ServiceList",
	"SecretReference", "TypedLocalObjectReference", // used by kcp's kinds
}

var (
	// An entry of the generated index: a Go type and the function that defines it.
	indexEntry = regexp.MustCompile(`(?m)^\t\t(\w+\.\w+)\{\}\.OpenAPIModelName\(\): +(\w+)\(ref\),\n`)
	function   = regexp.MustCompile(`(?ms)^func (schema_\w+)\(.*?^}\n`)
	reference  = regexp.MustCompile(`ref\((\w+\.\w+)\{\}`)
)

func main() {
	if err := generate(); err != nil {
		log.Fatal(err)
	}
}

func generate() error {
	generator := exec.Command("go", slices.Concat([]string{
		"tool", "openapi-gen", "--output-dir=.", "--output-file=" + output, "--report-filename=" + os.DevNull,
		"--output-pkg=github.com/warren-gateway/warren/openapi/internal/models/kube",
	}, packages)...)
	generator.Stderr = os.Stderr
	if err := generator.Run(); err != nil {
		return fmt.Errorf("running openapi-gen: %w", err)
	}
	source, err := os.ReadFile(output)
	if err != nil {
		return err
	}
	if source, err = format.Source([]byte(prune(string(source)))); err != nil {
		return fmt.Errorf("formatting the pruned definitions: %w", err)
	}
	return os.WriteFile(output, source, 0o644)
}

func prune(source string) string {
	bodies := map[string]string{} // by function name
	for _, match := range function.FindAllStringSubmatch(source, -1) {
		bodies[match[1]] = match[0]
	}
	entries := indexEntry.FindAllStringSubmatch(source, -1)
	unused := map[string]string{} // function names, by Go type
	for _, entry := range entries {
		unused[entry[1]] = entry[2]
	}
	var keep func(goType string)
	keep = func(goType string) {
		body := bodies[unused[goType]]
		delete(unused, goType)
		for _, match := range reference.FindAllStringSubmatch(body, -1) {
			keep(match[1])
		}
	}
	for _, entry := range entries {
		if name, core := strings.CutPrefix(entry[1], "corev1."); !core || slices.Contains(coreTypes, name) {
			keep(entry[1])
		}
	}
	for _, entry := range entries {
		if name, drop := unused[entry[1]]; drop {
			source = strings.Replace(strings.Replace(source, entry[0], "", 1), bodies[name], "", 1)
		}
	}
	return source
}
