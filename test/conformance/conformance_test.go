// Package conformance runs those of Kubernetes' own end-to-end specs that need no node, each in a new workspace.
// It is a module of its own, and the only one that requires k8s.io/kubernetes. `make test-conformance` runs it.
package conformance

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

// TestSpecs starts this program again for each spec, as the framework keeps its cluster in global variables.
func TestSpecs(t *testing.T) {
	warren := testserver.Start(t, testserver.WithOptions(func(o *server.Options) { o.NamespaceDefaults = true }))
	chosen := chosenSpecs(t)
	for _, name := range chosen {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			workspace := warren.NewTenant(t)
			prepare(t, workspace, name)
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^$", "-ginkgo.no-color", "-ginkgo.silence-skips", "-ginkgo.timeout=5m", "-provider=skeleton",
				"-kubeconfig="+workspace.Kubeconfig(t), "-kubectl-path="+testserver.Kubectl.Path(t), "-ginkgo.focus="+focusOn(name))
			child.Env = append(workspace.Environment(t), childVariable+"=1")
			if output, err := child.CombinedOutput(); err != nil {
				t.Errorf("%v:\n%s", err, output[max(0, len(output)-6000):])
			}
		})
	}
	stated := regexp.MustCompile(`(\d+) of Kubernetes' own end-to-end specs`).FindStringSubmatch(read(t, testserver.RepositoryPath(t, "README.md")))
	if stated == nil || stated[1] != strconv.Itoa(len(chosen)) {
		t.Errorf("there are %d specs, and the README says %q", len(chosen), stated)
	}
}

func read(t *testing.T, file string) string {
	t.Helper()
	content, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func focusOn(name string) string {
	return strings.ReplaceAll(regexp.QuoteMeta(name), " ", `\s+`) + `\s*$`
}

// chosenSpecs applies the lines of specs.txt in turn.
func chosenSpecs(t *testing.T) (chosen []string) {
	for line := range strings.Lines(read(t, "specs.txt")) {
		sign, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		if sign != "+" && sign != "-" {
			continue
		}
		matches, before := regexp.MustCompile(text).MatchString, len(chosen)
		if sign == "-" {
			chosen = slices.DeleteFunc(chosen, matches)
		}
		for _, name := range allSpecs {
			if sign == "+" && matches(name) && !slices.Contains(chosen, name) {
				chosen = append(chosen, name)
			}
		}
		if len(chosen) == before {
			t.Errorf("this line of specs.txt changes nothing: %s", line)
		}
	}
	return chosen
}

// prepare gives a workspace what a spec takes for granted in a cluster.
func prepare(t *testing.T, workspace *testserver.Workspace, spec string) {
	workspace.Create(t, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", testserver.YAML(`
metadata: {name: anyone-enters}
roleRef: {kind: ClusterRole, name: "system:kcp:workspace:access"}
subjects: [{kind: Group, name: "system:authenticated"}]`))
	if regexp.MustCompile(`ServerSideApply|chunking|AdmissionPolicy|PodTemplates|FieldValidation|Table|delete pod first`).MatchString(spec) {
		workspace.Kubectl().Run(t, "apply", "-f", testserver.RepositoryPath(t, "config/examples/workloads.yaml"))
	}
}
