package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/warren-gateway/warren/test/testserver"
)

// stopCleanly sends SIGTERM, which must end the process with exit code 0.
func stopCleanly(t *testing.T, process *testserver.Process) {
	t.Helper()
	if code := process.Stop(t, syscall.SIGTERM); code != 0 {
		t.Fatalf("exit code %d after SIGTERM:\n%s", code, process.Output(t))
	}
}

func writeTestFile(t *testing.T, path, content string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestStartWritesAPrivateKubeconfigAndLittleElse(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	process := testserver.Launch(t, dir, "start", "--secure-port=0")
	process.AwaitReady(t)

	path := filepath.Join(dir, ".warren", "admin.kubeconfig")
	for _, name := range []string{"admin.kubeconfig", "admin.token", "ca.key", "etcd"} {
		if info, err := os.Stat(filepath.Join(dir, ".warren", name)); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s is not for its owner alone: %v, %v", name, info, err)
		}
	}
	file, err := clientcmd.LoadFromFile(path)
	if err != nil {
		t.Fatal(err)
	}
	admin := testserver.FromKubeconfig(t, path).At("")
	if !strings.HasPrefix(admin.URL(), "https://127.0.0.1:") || file.CurrentContext != "root" || len(file.Contexts) != 2 {
		t.Errorf("the server is %s and the context %q, of %v", admin.URL(), file.CurrentContext, file.Contexts)
	}
	for name, want := range map[string]string{"root": admin.URL() + "/clusters/root", "base": admin.URL()} {
		config, err := clientcmd.NewNonInteractiveClientConfig(*file, name, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
		if err != nil || config.Host != want || len(config.CAData) == 0 || config.BearerToken == "" {
			t.Errorf("context %s is %v, %v; want %s with the CA and token inline", name, config, err, want)
		}
	}
	for _, path := range []string{"/livez", "/readyz", "/version", "/metrics"} {
		admin.Get(t, path).Expect(t, http.StatusOK)
	}
	admin.NewTenant(t).CreateConfigMap(t, "unlogged")

	if code := process.Stop(t, os.Interrupt); code != 0 {
		t.Errorf("exit code %d after SIGINT", code)
	}
	want := "warren is ready at " + admin.URL() + ". Try:\n\n    kubectl --kubeconfig=.warren/admin.kubeconfig get workspaces\n\n"
	if got := process.Output(t); got != want {
		t.Errorf("the output is\n%s\nwant\n%s", got, want)
	}
}

func TestThePrintedCommandWorksInAShell(t *testing.T) {
	t.Parallel()
	process, admin := testserver.StartProcess(t, filepath.Join(t.TempDir(), `Zoë's "state" $HOME; *`))
	admin.Root().NewWorkspace(t, "listed")
	_, printed, _ := strings.Cut(process.Output(t), "Try:")

	shell := exec.CommandContext(t.Context(), "sh", "-c", printed)
	shell.Env = []string{"HOME=" + t.TempDir(), "PATH=" + filepath.Dir(testserver.Kubectl.Path(t))}
	if output, err := shell.CombinedOutput(); err != nil || !strings.Contains(string(output), "listed") {
		t.Errorf("%s: %v\n%s", printed, err, output)
	}
}

func TestAFailedStartGivesOneClearLine(t *testing.T) {
	t.Parallel()
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = busy.Close() })
	holder := shared.Server(t)
	tokens := writeTestFile(t, filepath.Join(t.TempDir(), "tokens.csv"), "secret,ann,1\nsecret\n")

	for name, tc := range map[string]struct{ arg, want string }{
		"busy port":           {fmt.Sprint("--secure-port=", busy.Addr().(*net.TCPAddr).Port), busy.Addr().String() + " is already in use"},
		"held directory":      {"--root-directory=" + holder.Options.RootDirectory, "another server is using the directory"},
		"file as a directory": {"--root-directory=" + tokens, "cannot create --root-directory"},
		"bad token file":      {"--token-auth-file=" + tokens, "line 2"},
		"missing token file":  {"--token-auth-file=no\nwhere", "no such file"},
		"bad value":           {"--bind-address=everywhere", `--bind-address "everywhere"`},
		"unknown flag":        {"--port=1", "unknown flag: --port"},
		"stray word":          {"now", `"now"`},
	} {
		t.Run(name, func(t *testing.T) {
			process := testserver.Launch(t, t.TempDir(), "start", "--secure-port=0", tc.arg)
			code, output := process.Wait(t), process.Output(t)
			if code != 1 || strings.Count(output, "\n") != 1 || !strings.Contains(output, tc.want) || strings.Contains(output, "secret") {
				t.Errorf("exit code %d with %q; want 1, and one line with %q and no token", code, output, tc.want)
			}
		})
	}
	holder.Get(t, "/readyz").Expect(t, http.StatusOK)
}

func TestSIGTERMEndsOpenWatchesCleanly(t *testing.T) {
	t.Parallel()
	process, admin := testserver.StartProcess(t, t.TempDir())
	home := admin.NewTenant(t)
	home.CreateConfigMap(t, "seen")
	watches := []*testserver.Watch{
		home.Watch(t, testserver.ConfigMapsPath+"?watch=true"),
		admin.Root().Watch(t, testserver.WorkspacesPath+"?watch=true"),
	}
	for _, watch := range watches {
		watch.Next(t)
	}
	stopCleanly(t, process)
	for _, watch := range watches {
		watch.Rest(t)
	}
}

func TestSIGTERMDoesNotWaitForAClientThatHasStoppedReading(t *testing.T) {
	t.Parallel()
	process, admin := testserver.StartProcess(t, t.TempDir())
	home := admin.NewTenant(t)
	home.Open(t, http.MethodGet, testserver.ConfigMapsPath+"?watch=true", nil)
	// Twice what Go's HTTP/2 client buffers for a stream.
	for i := range 8 {
		home.Create(t, testserver.ConfigMapsPath, fmt.Sprintf(
			`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"big-%d"},"data":{"k":"%s"}}`, i, strings.Repeat("x", 1e6)))
	}
	stopCleanly(t, process)
}

func TestAnInterruptedFirstStartLeavesAUsableDirectory(t *testing.T) {
	t.Parallel()
	for signal, want := range map[syscall.Signal]int{syscall.SIGTERM: 0, syscall.SIGKILL: -1} {
		dir := t.TempDir()
		process := testserver.Launch(t, dir, "start", "--secure-port=0", "--root-directory=.")
		testserver.Eventually(t, "etcd is starting", func() error {
			_, err := os.Stat(filepath.Join(dir, "etcd"))
			return err
		})
		if code := process.Stop(t, signal); code != want {
			t.Errorf("%v: exit code %d, want %d:\n%s", signal, code, want, process.Output(t))
		}
		_, admin := testserver.StartProcess(t, dir)
		admin.NewTenant(t)
	}
}

func TestCredentialsOutliveARestart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	process, before := testserver.StartProcess(t, dir)
	path := before.Root().CreateConfigMap(t, "kept")
	stopCleanly(t, process)

	_, after := testserver.StartProcess(t, dir)
	old := before.RESTConfig()
	old.Host = after.Root().URL() // the port is new
	testserver.FromRESTConfig(t, old).Get(t, path).Expect(t, http.StatusOK)
}

func TestARestartKeepsWhatKubectlAddedToTheKubeconfig(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t)
	home := s.NewTenant(t)
	path := filepath.Join(s.Options.RootDirectory, "admin.kubeconfig")
	file, err := clientcmd.LoadFromFile(path)
	if err != nil {
		t.Fatal(err)
	}
	file.Clusters["home"], file.Contexts["home"] = file.Clusters["root"].DeepCopy(), file.Contexts["root"].DeepCopy()
	file.Clusters["home"].Server, file.Contexts["home"].Cluster, file.CurrentContext = home.URL(), "home", "home"
	if err := clientcmd.WriteToFile(*file, path); err != nil {
		t.Fatal(err)
	}
	s.Restart(t)
	if got := testserver.FromKubeconfig(t, path).URL(); got != home.URL() {
		t.Errorf("the current context is at %s, want %s", got, home.URL())
	}

	writeTestFile(t, path, "{ damaged")
	s.Restart(t)
	testserver.FromKubeconfig(t, path).Get(t, testserver.WorkspacesPath).Expect(t, http.StatusOK)
}

func TestUsersOfATokenFileSavedOnWindowsAreKnown(t *testing.T) {
	t.Parallel()
	tokens := writeTestFile(t, filepath.Join(t.TempDir(), "tokens.csv"),
		"\ufefffirst,ann,1\r\n\r\n#revoked,eve,2\r\nlast, ops, 3, \"dev, system:kcp:admin\"\r\n")
	_, admin := testserver.StartProcess(t, t.TempDir(), "--token-auth-file="+tokens)
	for token, want := range map[string]int{
		"first":    http.StatusForbidden,
		"last":     http.StatusOK,
		"#revoked": http.StatusUnauthorized,
		"":         http.StatusUnauthorized,
	} {
		if got := admin.WithToken(token).Root().Get(t, testserver.ConfigMapsPath); got.Code != want {
			t.Errorf("token %q: want %d, but %v", token, want, got)
		}
	}
}

func TestTheVersionIsThatOfTheKubernetesLibraries(t *testing.T) {
	t.Parallel()
	library, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Version}}", "k8s.io/apiserver").Output()
	if err != nil {
		t.Fatal(err)
	}
	want := "v1." + strings.TrimPrefix(strings.TrimSpace(string(library)), "v0.") + "+warren"

	stdout, stderr, ok := shared.Server(t).Root().Kubectl().Try(t, "version", "--output=json")
	var got struct{ ServerVersion version.Info }
	if err := json.Unmarshal([]byte(stdout), &got); err != nil || !ok || stderr != "" {
		t.Fatalf("kubectl version: %v\n%s%s", err, stdout, stderr)
	}
	if v := got.ServerVersion; v.GitVersion != want || !strings.HasPrefix(want, "v"+v.Major+"."+v.Minor+".") {
		t.Errorf("the server's version is %#v, want %s", v, want)
	}
}

func TestTheDemoPlaysToItsEnd(t *testing.T) {
	t.Parallel()
	scratch := t.TempDir()
	demo := exec.CommandContext(t.Context(), testserver.RepositoryPath(t, "config/examples/demo.sh"),
		testserver.Warren.Path(t), testserver.Kubectl.Path(t))
	demo.Env = append(os.Environ(), "TMPDIR="+scratch)
	output, err := demo.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	words := strings.Join(strings.Fields(string(output)), " ")
	for _, row := range []string{"default orders postgres 10 Ready", "default reports postgres 10"} {
		if !strings.Contains(words, row) {
			t.Errorf("the list of all consumers lacks %q:\n%s", row, output)
		}
	}
	if left, err := os.ReadDir(scratch); err != nil || len(left) > 0 {
		t.Errorf("the demo left %v behind: %v", left, err)
	}
}
