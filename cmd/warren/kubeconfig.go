package main

import (
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/warren-gateway/warren/cmd/warren/internal/kubeconfig"
)

func newKubeconfigCommand() *cobra.Command {
	var order kubeconfig.Order
	command := &cobra.Command{
		Use:   "kubeconfig --workspace PATH --service-account NAME",
		Short: "Print a kubeconfig to hand to a tenant or controller",
		Long: `Print a kubeconfig to hand to a tenant or controller.

It holds the workspace's URL, the CA and a token of the service account, and
nothing of your own credentials. The account can do only what the workspace's
RBAC grants it. Deleting the account ends all its tokens.`,
		Example: "  warren kubeconfig --workspace root:acme --service-account robot --create > robot.kubeconfig",
		Args:    cobra.NoArgs,
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&order.Workspace, "workspace", "", "`path` of the workspace, such as root:acme")
	flags.StringVar(&order.Account, "service-account", "", "`name` of the service account")
	flags.StringVarP(&order.Namespace, "namespace", "n", "default", "`name` of the account's namespace, which the kubeconfig works in too")
	flags.BoolVar(&order.Create, "create", false, "create the account if it is missing")
	flags.DurationVar(&order.Duration, "duration", 90*24*time.Hour, "life of the token, at least 10m")
	flags.StringVar(&order.Secret, "secret", "", "`name` of a token Secret, created if missing, for a token that lasts until that is deleted")
	flags.StringVar(&order.Server, "server", "", "`URL` at which the receiver reaches warren (default: the server's --external-url)")
	flags.StringVar(&order.CAFile, "certificate-authority", "", "PEM `file` of the CA that the receiver is to trust (default: your kubeconfig's)")
	flags.BoolVar(&order.PublicCA, "public-ca", false, "include no CA, because the receiver's system trusts the server")
	cobra.CheckErr(command.MarkFlagRequired("workspace"))
	cobra.CheckErr(command.MarkFlagRequired("service-account"))
	command.MarkFlagsMutuallyExclusive("duration", "secret")
	command.MarkFlagsMutuallyExclusive("certificate-authority", "public-ca")

	return withServer(command, func(server *rest.Config, _ []string) error {
		made, err := kubeconfig.Make(command.Context(), server, order)
		if err != nil {
			return err
		}
		for _, note := range made.Notes {
			command.PrintErrln(note)
		}
		_, err = command.OutOrStdout().Write(made.Kubeconfig)
		return err
	})
}
