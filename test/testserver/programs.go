package testserver

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

var repository = sync.OnceValues(func() (string, error) {
	// By name, because the running test may be in a module of its own.
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/warren-gateway/warren").Output()
	return strings.TrimSpace(string(dir)), err
})

// RepositoryPath returns the absolute path of a file of the checkout, such as
// config/examples/export.yaml.
func RepositoryPath(t testing.TB, name string) string {
	t.Helper()
	root, err := repository()
	must(t, err)
	return filepath.Join(root, name)
}

// A Program is one that the Makefile builds. It is brought up to date on first
// use, so `go test` works without `make test`.
type Program struct {
	file  string
	build func() error
}

// The programs that tests run.
var (
	Warren     = newProgram("bin/warren", "build")
	Kubectl    = newProgram("bin/kubectl", "bin/kubectl")
	Kubectl123 = newProgram("bin/kubectl-1.23", "bin/kubectl-1.23")
	Kubectl127 = newProgram("bin/kubectl-1.27.1", "bin/kubectl-1.27.1")

	// KubectlKcp is in one directory with kcp's other plugins.
	KubectlKcp  = newProgram("bin/kcp-plugins/kubectl-kcp", "bin/kcp-plugins/kubectl-kcp")
	Databases   = newProgram("bin/databases", "bin/databases")
	Initializer = newProgram("bin/initializer", "bin/initializer")
)

func newProgram(file, target string) Program {
	return Program{file: file, build: sync.OnceValue(func() error {
		root, err := repository()
		if err != nil {
			return err
		}
		if output, err := exec.Command("make", "-C", root, target).CombinedOutput(); err != nil {
			return fmt.Errorf("make %s: %w\n%s", target, err, output)
		}
		return nil
	})}
}

// Path returns the absolute path of the built program.
func (p Program) Path(t testing.TB) string {
	t.Helper()
	must(t, p.build())
	return RepositoryPath(t, p.file)
}

func (p Program) String() string { return filepath.Base(p.file) }
