package main

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/warren-gateway/warren/server/archive"
)

// withServer gives a command kubectl's way of naming a server.
func withServer(command *cobra.Command, run func(command *cobra.Command, server *archive.Server, path string) error) *cobra.Command {
	files, overrides := clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{}
	command.Flags().StringVar(&files.ExplicitPath, "kubeconfig", "", "kubeconfig `file` (default: as for kubectl)")
	command.Flags().StringVar(&overrides.CurrentContext, "context", "", "`name` of the kubeconfig's context")
	command.Args = cobra.ExactArgs(1)
	command.RunE = func(command *cobra.Command, args []string) error {
		config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(files, overrides).ClientConfig()
		if err != nil {
			return err
		}
		server, err := archive.NewServer(config, command.Printf)
		if err != nil {
			return err
		}
		return run(command, server, args[0])
	}
	return command
}

func newWorkspaceCommand() *cobra.Command {
	var file string
	export := withServer(&cobra.Command{
		Use: "export PATH", Short: "Write a workspace and its children to an archive", Example: "  warren workspace export root:acme -f acme.zip",
	}, func(command *cobra.Command, server *archive.Server, path string) error {
		return server.Export(command.Context(), path, cmp.Or(file, strings.ReplaceAll(path, ":", "_")+".zip"))
	})
	export.Flags().StringVarP(&file, "file", "f", "", "archive to write (default: the path, with _ for each colon, and .zip)")

	load := withServer(&cobra.Command{
		Use: "import PATH -f FILE", Short: "Rebuild an archived workspace at a new path; run it again after an interruption",
		Example: "  warren workspace import root:acme-copy -f acme.zip",
	}, func(command *cobra.Command, server *archive.Server, path string) error {
		return server.Import(command.Context(), file, path)
	})
	load.Flags().StringVarP(&file, "file", "f", "", "archive to read, or a directory that one was unpacked into")
	cobra.CheckErr(load.MarkFlagRequired("file"))
	return group("workspace", "Copy a tree of workspaces through the API", export, load)
}
