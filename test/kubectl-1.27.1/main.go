// Kubectl-1.27.1 is the real kubectl 1.27.1, for the tests. It stands for the
// clients that drop the path of the server's URL when they fetch OpenAPI v3.
package main

import (
	"k8s.io/component-base/cli"
	"k8s.io/kubectl/pkg/cmd"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"
)

func main() {
	cmdutil.CheckErr(cli.RunNoErrOutput(cmd.NewDefaultKubectlCommand()))
}
