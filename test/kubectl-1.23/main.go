// Kubectl-1.23 is the real kubectl 1.23, for the tests. It stands for the
// clients that validate manifests themselves, against OpenAPI v2.
package main

import (
	"k8s.io/component-base/cli"
	"k8s.io/kubectl/pkg/cmd"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"
)

func main() {
	cmdutil.CheckErr(cli.RunNoErrOutput(cmd.NewDefaultKubectlCommand()))
}
