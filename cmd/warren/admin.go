package main

import (
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/warren-gateway/warren/config/rootdir"
)

func newAdminCommand() *cobra.Command {
	return group("admin", "Manage the admin's credentials", inRootDirectory(&cobra.Command{
		Use: "rotate-token", Short: "Replace the admin's token of a running server, and end the old one at once", Args: cobra.NoArgs,
	}, func(command *cobra.Command, dir string, _ []string) error {
		server, err := serverIn(dir)
		if err != nil {
			return err
		}
		server.WarningHandler = rest.NoWarnings{} // a failure comes as one too
		client, err := discovery.NewDiscoveryClientForConfig(server)
		if err != nil {
			return err
		}
		if err := client.RESTClient().Post().AbsPath("/rotate-token").Do(command.Context()).Error(); apierrors.IsUnauthorized(err) {
			return fmt.Errorf("the server does not accept the token in %q; if another replica has just rotated it, try again in a second", dir)
		} else if err != nil {
			return fmt.Errorf("cannot rotate the token of the server in %q, which must be running: %w", dir, err)
		}
		command.Printf("The old token no longer works. The new one is in %s.\n", shellQuote(filepath.Join(dir, rootdir.Kubeconfig)))
		return nil
	}))
}
