package testserver

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
)

// Process is a run of a [Program].
type Process struct {
	command *exec.Cmd
	output  string // a file, which the test can read while the process writes
	exited  chan struct{}
}

// Launch launches [Warren].
func Launch(t testing.TB, dir string, args ...string) *Process {
	t.Helper()
	return Warren.Launch(t, dir, args...)
}

// Launch runs the program in dir with the given arguments, and returns at once.
// If it still runs when the test ends, it is killed.
func (p Program) Launch(t testing.TB, dir string, args ...string) *Process {
	t.Helper()
	return LaunchPath(t, p.Path(t), dir, args...)
}

// LaunchPath is [Program.Launch] for a program that lies elsewhere.
func LaunchPath(t testing.TB, path, dir string, args ...string) *Process {
	t.Helper()
	p := &Process{
		command: exec.Command(path, args...),
		output:  filepath.Join(t.TempDir(), "output"),
		exited:  make(chan struct{}),
	}
	output, err := os.Create(p.output)
	must(t, err)
	defer output.Close()
	p.command.Dir, p.command.Stdout, p.command.Stderr = dir, output, output
	must(t, p.command.Start())
	go func() {
		_ = p.command.Wait() // ProcessState tells how it went
		close(p.exited)
	}()
	t.Cleanup(func() {
		_ = p.command.Process.Kill() // fails if it has exited
		<-p.exited
	})
	return p
}

// StartProcess runs `warren start` on a free port with its state in
// rootDirectory, and waits until it is ready. The client is the admin at the
// server's own URL, as admin.kubeconfig has it.
func StartProcess(t testing.TB, rootDirectory string, flags ...string) (*Process, *Client) {
	t.Helper()
	if url := PostgresURL(t, rootDirectory); url != "" {
		flags = append([]string{"--postgres-url=" + url}, flags...)
	}
	p := Launch(t, t.TempDir(), append([]string{"start", "--secure-port=0", "--root-directory=" + rootDirectory}, flags...)...)
	p.AwaitReady(t)
	return p, FromKubeconfig(t, filepath.Join(rootDirectory, "admin.kubeconfig")).At("")
}

// FromKubeconfig returns a client for the current context of a kubeconfig file.
func FromKubeconfig(t testing.TB, path string) *Client {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", path)
	must(t, err)
	return FromRESTConfig(t, config)
}

// AwaitReady waits until the process says that it is ready.
func (p *Process) AwaitReady(t testing.TB) {
	t.Helper()
	p.AwaitOutput(t, "warren is ready")
}

// AwaitOutput waits until the process, which must keep running, has written text.
func (p *Process) AwaitOutput(t testing.TB, text string) {
	t.Helper()
	Eventually(t, "the process prints "+text, func() error {
		select {
		case <-p.exited:
			t.Fatalf("the process ended with %v:\n%s", p.command.ProcessState, p.Output(t))
		default:
		}
		if output := p.Output(t); !strings.Contains(output, text) {
			return errors.New("it has printed: " + output)
		}
		return nil
	})
}

// Output returns what the process has written so far, to either stream.
func (p *Process) Output(t testing.TB) string {
	t.Helper()
	output, err := os.ReadFile(p.output)
	must(t, err)
	return string(output)
}

// Stop sends a signal, and then does as [Process.Wait].
func (p *Process) Stop(t testing.TB, signal os.Signal) int {
	t.Helper()
	must(t, p.command.Process.Signal(signal))
	return p.Wait(t)
}

// Wait waits for the process to end and returns its exit code, or -1 if a signal killed it.
func (p *Process) Wait(t testing.TB) int {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Timeout):
		t.Fatalf("the process still runs after %v:\n%s", Timeout, p.Output(t))
	}
	return p.command.ProcessState.ExitCode()
}
