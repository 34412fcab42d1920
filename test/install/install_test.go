// Package install tests the ways to get warren. It compiles a lot, so `make test` leaves it to `make test-install`.
package install

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/manual"
	"github.com/warren-gateway/warren/test/testserver"
)

const module = "github.com/warren-gateway/warren"

// run returns the standard output of a command that must succeed.
func run(t *testing.T, dir string, env []string, name string, args ...string) string {
	t.Helper()
	var complaints strings.Builder
	command := exec.CommandContext(t.Context(), name, args...)
	command.Dir, command.Env, command.Stderr = dir, append(os.Environ(), env...), &complaints
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s%s", name, args, err, output, &complaints)
	}
	return strings.TrimSpace(string(output))
}

// use follows the README that lies in dir with an installed program.
func use(t *testing.T, dir, warren, version string) {
	t.Helper()
	if got := run(t, dir, nil, warren, "version"); !strings.Contains(got, version+" (") {
		t.Errorf("the program says %q, want the version %s", got, version)
	}
	manual.NewReader(t, dir, warren).Follow(t, manual.Steps(t, filepath.Join(dir, "README.md")))
}

func TestTheArchiveRunsTheREADME(t *testing.T) {
	const version = "v1.2.3-test"
	dist, elsewhere := t.TempDir(), t.TempDir()
	run(t, testserver.RepositoryPath(t, "."), nil, "make", "dist", "DIST="+dist, "VERSION="+version, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)

	name := strings.Join([]string{"warren", version, runtime.GOOS, runtime.GOARCH}, "_")
	archive, err := os.ReadFile(filepath.Join(dist, name+".tar.gz"))
	if err != nil {
		t.Fatal(err)
	}
	sums, err := os.ReadFile(filepath.Join(dist, "SHA256SUMS"))
	if want := fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256(archive), name); err != nil || string(sums) != want {
		t.Errorf("the checksums are %q, %v; want %q", sums, err, want)
	}
	run(t, elsewhere, nil, "tar", "-xzf", filepath.Join(dist, name+".tar.gz"))
	unpacked := filepath.Join(elsewhere, name)
	for _, file := range []string{"LICENSE", "docs/guides/install.md", "config/deploy/warren.service"} {
		if _, err := os.Stat(filepath.Join(unpacked, file)); err != nil {
			t.Error(err)
		}
	}
	use(t, unpacked, filepath.Join(unpacked, "warren"), version)
}

// publish commits the checkout's files as they are now to a new repository. With
// the variables of env, the go command fetches the module from there.
func publish(t *testing.T) (origin, commit string, env []string) {
	t.Helper()
	origin, checkout := t.TempDir(), testserver.RepositoryPath(t, ".")
	git := []string{"GIT_DIR=" + origin, "GIT_CONFIG_GLOBAL=" + os.DevNull}
	// With a fixed date, the same files are the same version in Go's caches.
	for _, role := range []string{"GIT_AUTHOR", "GIT_COMMITTER"} {
		git = append(git, role+"_NAME=test", role+"_EMAIL=test@example.com", role+"_DATE=2020-01-01T00:00:00Z")
	}
	run(t, origin, git, "git", "init", "--bare")
	run(t, checkout, git, "git", "--work-tree=.", "add", "--all")
	run(t, checkout, git, "git", "--work-tree=.", "commit", "--message=Snapshot")
	return origin, run(t, origin, git, "git", "rev-parse", "HEAD"), []string{
		"GOPRIVATE=" + path.Dir(module), "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + origin + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}
}

func TestGoInstallFromAGitURLRunsTheREADME(t *testing.T) {
	origin, commit, env := publish(t)
	elsewhere, bin := t.TempDir(), t.TempDir()
	run(t, elsewhere, append(env, "GOBIN="+bin), "go", "install", module+"/cmd/warren@"+commit)
	run(t, elsewhere, nil, "git", "clone", origin, ".") // for the README and its examples
	use(t, elsewhere, filepath.Join(bin, "warren"), commit[:12])
}

func TestAnotherModuleCanEmbedTheServer(t *testing.T) {
	_, commit, env := publish(t)
	elsewhere := t.TempDir()
	run(t, elsewhere, nil, "cp", testserver.RepositoryPath(t, "server/example_test.go"), ".")
	run(t, elsewhere, env, "go", "mod", "init", "example.com/controller")
	run(t, elsewhere, env, "go", "get", module+"/server@"+commit)
	if output := run(t, elsewhere, env, "go", "test", "-v", "-vet=off"); !strings.Contains(output, "--- PASS: ExampleStart") {
		t.Errorf("the example did not run:\n%s", output)
	}
}
