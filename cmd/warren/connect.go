package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/config/rootdir"
	"github.com/warren-gateway/warren/tenancy"
)

var (
	localKubeconfig   = filepath.Join(config.DefaultRootDirectory, rootdir.Kubeconfig)
	trailingWorkspace = regexp.MustCompile(`(?:/clusters/([^/]+))?/*$`)
)

// addServerFlags gives a command kubectl's way of naming a server. Its result returns a
// configuration for the server's own URL, whichever workspace the context is in.
func addServerFlags(command *cobra.Command) func() (*rest.Config, error) {
	load := addContextFlags(command)
	return func() (*rest.Config, error) {
		server, _, err := load()
		return server, err
	}
}

// addWorkspaceFlags is addServerFlags for a command that works in one workspace, by default the context's.
func addWorkspaceFlags(command *cobra.Command) func() (*rest.Config, logicalcluster.Path, error) {
	load := addContextFlags(command)
	named := command.Flags().String("workspace", "", "`path` of the workspace (default: that of the kubeconfig's context)")
	return func() (*rest.Config, logicalcluster.Path, error) {
		server, current, err := load()
		if err != nil {
			return nil, logicalcluster.None, err
		}
		text := cmp.Or(*named, current, tenancy.Root.String())
		path, err := tenancy.ParsePath(text)
		if err != nil {
			err = fmt.Errorf("workspace path %q is malformed: %w", text, err)
		}
		return server, path, err
	}
}

func addContextFlags(command *cobra.Command) func() (server *rest.Config, workspace string, err error) {
	file := command.Flags().String("kubeconfig", "", "kubeconfig `file` to sign in with (default: $KUBECONFIG, "+localKubeconfig+" or ~/.kube/config)")
	context := command.Flags().String("context", "", "`name` of the kubeconfig's context")
	return func() (*rest.Config, string, error) {
		server, err := loadKubeconfig(*file, *context)
		if err != nil {
			return nil, "", fmt.Errorf("cannot use the kubeconfig: %w", err)
		}
		workspace := trailingWorkspace.FindStringSubmatch(server.Host)[1]
		server.Host = trailingWorkspace.ReplaceAllString(server.Host, "")
		return withoutRedirects(server), workspace, nil
	}
}

// withServer makes a command that runs with that configuration.
func withServer(command *cobra.Command, run func(server *rest.Config, args []string) error) *cobra.Command {
	load := addServerFlags(command)
	command.RunE = func(_ *cobra.Command, args []string) error {
		server, err := load()
		if err != nil {
			return err
		}
		return run(server, args)
	}
	return command
}

func loadKubeconfig(file, context string) (*rest.Config, error) {
	files := clientcmd.NewDefaultClientConfigLoadingRules()
	// A server that was started in this directory is a likelier aim than whatever ~/.kube/config names.
	if _, err := os.Stat(localKubeconfig); err == nil && file+os.Getenv(clientcmd.RecommendedConfigPathEnvVar) == "" {
		file = localKubeconfig
	}
	files.ExplicitPath = file
	loaded, err := files.Load()
	if err != nil {
		return nil, err
	}
	context = cmp.Or(context, loaded.CurrentContext)
	// The library says of most of these only that there is no configuration.
	switch chosen := loaded.Contexts[context]; {
	case clientcmdapi.IsConfigEmpty(loaded):
		return nil, errors.New("there is none, or it is empty: name one with --kubeconfig or $KUBECONFIG")
	case chosen == nil:
		return nil, fmt.Errorf("it has no context %q: name one with --context", context)
	case loaded.Clusters[chosen.Cluster] == nil || loaded.Clusters[chosen.Cluster].Server == "":
		return nil, fmt.Errorf("it has no server for the cluster %q of context %q", chosen.Cluster, context)
	}
	return clientcmd.NewNonInteractiveClientConfig(*loaded, context, &clientcmd.ConfigOverrides{}, files).ClientConfig()
}
