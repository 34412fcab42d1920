// Kubectl-kcp is kcp's kubectl plugin of that name, for the tests. It leaves out
// the command quickstart, which alone would need github.com/kcp-dev/client-go.
// The other two plugins are built as they are: go.mod lists them as tools.
package main

import (
	"os"

	bindcmd "github.com/kcp-dev/cli/pkg/bind/cmd"
	claimscmd "github.com/kcp-dev/cli/pkg/claims/cmd"
	crdcmd "github.com/kcp-dev/cli/pkg/crd/cmd"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
)

func main() {
	terminal := genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}
	plugin := &cobra.Command{Use: "kubectl-kcp"}
	for _, command := range []func(genericiooptions.IOStreams) *cobra.Command{bindcmd.New, claimscmd.New, crdcmd.New} {
		plugin.AddCommand(command(terminal))
	}
	if err := plugin.Execute(); err != nil {
		os.Exit(1) // cobra has printed it
	}
}
