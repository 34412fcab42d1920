package main

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/warren-gateway/warren/cmd/warren/internal/archive"
)

// withArchiver makes a command that takes the path of a workspace on a server.
func withArchiver(command *cobra.Command, run func(command *cobra.Command, server *archive.Server, path string) error) *cobra.Command {
	command.Args = oneArgument
	return withServer(command, func(config *rest.Config, args []string) error {
		server, err := archive.NewServer(config, command.Printf)
		if err != nil {
			return err
		}
		return run(command, server, args[0])
	})
}

func newWorkspaceCommand() *cobra.Command {
	var file string
	export := withArchiver(&cobra.Command{
		Use: "export PATH", Short: "Write a workspace and its children to an archive", Example: "  warren workspace export root:acme -f acme.zip",
	}, func(command *cobra.Command, server *archive.Server, path string) error {
		return server.Export(command.Context(), path, cmp.Or(file, strings.ReplaceAll(path, ":", "_")+".zip"))
	})
	export.Flags().StringVarP(&file, "file", "f", "", "archive `file` to write (default: the path, with _ for each colon, and .zip)")

	var limits archive.Limits
	load := withArchiver(&cobra.Command{
		Use: "import PATH -f FILE", Short: "Rebuild an archived workspace at a new path; run it again after an interruption",
		Example: "  warren workspace import root:acme-copy -f acme.zip",
	}, func(command *cobra.Command, server *archive.Server, path string) error {
		return server.Import(command.Context(), file, path, limits)
	})
	load.Flags().StringVarP(&file, "file", "f", "", "archive `file` to read, or a directory that one was unpacked into")
	load.Flags().Int64Var(&limits.MaxBytes, "max-bytes", archive.DefaultMaxBytes, "most `bytes` that the archive may unpack to; all of it is held in memory")
	load.Flags().BoolVar(&limits.SelfContained, "self-contained", false, "refuse an archive that binds exports or uses types outside its own tree, which it would do with your rights")
	cobra.CheckErr(load.MarkFlagRequired("file"))
	return group("workspace", "Find, manage and copy trees of workspaces",
		newListCommand(), newTreeCommand(), newSuspendCommand(), newResumeCommand(), newUndeleteCommand(), newMoveCommand(), export, load)
}
