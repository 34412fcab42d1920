package main

import (
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/warren-gateway/warren/cmd/warren/internal/backup"
	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/config/rootdir"
)

// inRootDirectory gives a command the flag --root-directory.
func inRootDirectory(command *cobra.Command, run func(command *cobra.Command, dir string, args []string) error) *cobra.Command {
	dir := command.Flags().String("root-directory", config.DefaultRootDirectory, "the server's `directory`")
	command.RunE = func(command *cobra.Command, args []string) error { return run(command, *dir, args) }
	return command
}

// serverIn returns the admin's configuration for the server of a root directory.
func serverIn(dir string) (*rest.Config, error) {
	server, err := loadKubeconfig(filepath.Join(dir, rootdir.Kubeconfig), "base")
	if err != nil {
		return nil, fmt.Errorf("%q is not the root directory of a server: %w", dir, err)
	}
	return withoutRedirects(server), nil
}

func newSnapshotCommand() *cobra.Command {
	return group("snapshot", "Back up and restore a server with an embedded etcd",
		inRootDirectory(&cobra.Command{
			Use: "save FILE", Short: "Save a running server's data, CA and admin token", Args: oneArgument, ValidArgsFunction: anyFile,
		}, func(command *cobra.Command, dir string, args []string) error {
			command.Printf("Saving the server in %s...\n", shellQuote(dir))
			server, err := serverIn(dir)
			if err != nil {
				return err
			}
			if err := backup.Save(command.Context(), server, dir, args[0]); err != nil {
				return err
			}
			command.Printf("Saved %s. It holds every Secret, so keep it safe.\n", shellQuote(args[0]))
			return nil
		}),
		inRootDirectory(&cobra.Command{
			Use: "restore FILE", Short: "Make a new root directory from a snapshot", Args: oneArgument, ValidArgsFunction: anyFile,
		}, func(command *cobra.Command, dir string, args []string) error {
			command.Printf("Restoring %s...\n", shellQuote(args[0]))
			if err := backup.Restore(args[0], dir); err != nil {
				return err
			}
			command.Printf("Restored. Run: warren start --root-directory=%s\n", shellQuote(dir))
			return nil
		}))
}

func newCompactCommand() *cobra.Command {
	return inRootDirectory(&cobra.Command{
		Use: "compact", Short: "Drop past revisions and shrink the database, beside a running server or with its embedded etcd stopped", Args: cobra.NoArgs,
	}, func(command *cobra.Command, dir string, _ []string) error {
		before, after, err := backup.Compact(command.Context(), dir, func() (*rest.Config, error) { return serverIn(dir) })
		if err == nil {
			command.Printf("The database took %d bytes, and now takes %d.\n", before, after)
		}
		return err
	})
}
