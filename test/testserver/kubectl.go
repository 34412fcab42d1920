package testserver

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// KubectlCommand runs the real kubectl as a client's caller at its URL. Every
// run has an empty cache and none of the settings of whoever runs the tests.
type KubectlCommand struct {
	client  *Client
	program Program
	stdin   any
	env     []string
}

// Kubectl returns the current kubectl, pointed at the client's URL.
func (c *Client) Kubectl() KubectlCommand { return KubectlCommand{client: c, program: Kubectl} }

// Using chooses another kubectl, such as [Kubectl123].
func (k KubectlCommand) Using(program Program) KubectlCommand {
	k.program = program
	return k
}

// Stdin sets what `-f -` reads. It takes what a request takes as its body.
func (k KubectlCommand) Stdin(manifest any) KubectlCommand {
	k.stdin = manifest
	return k
}

// Env adds or overrides environment variables, each given as NAME=value.
func (k KubectlCommand) Env(variables ...string) KubectlCommand {
	k.env = slices.Concat(k.env, variables)
	return k
}

// Apply runs `kubectl apply` on a manifest, which must succeed, and returns the output.
func (k KubectlCommand) Apply(t testing.TB, manifest any, flags ...string) string {
	t.Helper()
	return k.Stdin(manifest).Run(t, append([]string{"apply", "-f", "-"}, flags...)...)
}

// Run runs a command that must succeed, and returns its standard output.
func (k KubectlCommand) Run(t testing.TB, args ...string) string {
	t.Helper()
	stdout, stderr, ok := k.Try(t, args...)
	if !ok {
		t.Fatalf("%v %q at %s failed:\n%s%s", k.program, args, k.client.URL(), stdout, stderr)
	}
	return stdout
}

// Fail runs a command that must fail, and returns its standard error.
func (k KubectlCommand) Fail(t testing.TB, args ...string) string {
	t.Helper()
	stdout, stderr, ok := k.Try(t, args...)
	if ok {
		t.Fatalf("%v %q at %s should have failed:\n%s%s", k.program, args, k.client.URL(), stdout, stderr)
	}
	return stderr
}

// Try runs a command, whatever comes of it.
func (k KubectlCommand) Try(t testing.TB, args ...string) (stdout, stderr string, ok bool) {
	t.Helper()
	program := k.program.Path(t)
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()

	var out, errOut strings.Builder
	command := exec.CommandContext(ctx, program, args...)
	command.Args[0] = "kubectl" // the User-Agent begins with it
	command.Env = append(k.client.Environment(t), k.env...)
	command.Stdin, command.Stdout, command.Stderr = bytes.NewReader(encode(t, k.stdin)), &out, &errOut
	err := command.Run()
	if exit, isExit := errors.AsType[*exec.ExitError](err); err != nil && (!isExit || !exit.Exited()) {
		t.Fatalf("%v %q did not run to its end: %v\n%s%s", k.program, args, err, &out, &errOut)
	}
	return out.String(), errOut.String(), err == nil
}

// Environment returns the variables for a program that is to act as the client, from an empty home.
func (c *Client) Environment(t testing.TB) []string {
	t.Helper()
	kubeconfig := c.Kubeconfig(t)
	return []string{"HOME=" + filepath.Dir(kubeconfig), "PATH=" + os.Getenv("PATH"), "KUBECONFIG=" + kubeconfig}
}

// Kubeconfig writes the client's URL and token to a file in a new directory, and returns its path.
func (c *Client) Kubeconfig(t testing.TB) string {
	t.Helper()
	const name = "test"
	file := clientcmdapi.NewConfig()
	file.Clusters[name] = &clientcmdapi.Cluster{Server: c.URL(), CertificateAuthorityData: c.tls.CAData, TLSServerName: c.tls.ServerName}
	file.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: c.token}
	file.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
	file.CurrentContext = name
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, clientcmd.WriteToFile(*file, path))
	return path
}
