package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
)

// release is set by `make dist`. Other builds have the version that the go command recorded.
var release string

func version() string {
	var recorded, kubernetes string
	if build, ok := debug.ReadBuildInfo(); ok {
		recorded = strings.Trim(build.Main.Version, "()")
		for _, module := range build.Deps {
			if module.Path == "k8s.io/apiserver" { // its v0.X.Y belongs to Kubernetes v1.X.Y
				kubernetes = strings.Replace(module.Version, "v0.", "v1.", 1)
			}
		}
	}
	return fmt.Sprintf("warren %s (Kubernetes %s, %s, %s/%s)",
		cmp.Or(release, recorded, "devel"), cmp.Or(kubernetes, "unknown"), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version of this program", Args: cobra.NoArgs,
		Run: func(command *cobra.Command, _ []string) { command.Println(version()) },
	}
}
