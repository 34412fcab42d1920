// Kubectl is the real kubectl, of the Kubernetes release that warren is built
// on, for the tests and the demo. It is a module of its own so that the server
// does not depend on what kubectl needs.
package main

import (
	"k8s.io/component-base/cli"
	"k8s.io/kubectl/pkg/cmd"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"
)

func main() {
	cmdutil.CheckErr(cli.RunNoErrOutput(cmd.NewDefaultKubectlCommand()))
}
