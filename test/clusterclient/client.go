// Package client stands in for multicluster-provider's module of this name, which not every module proxy serves.
// It has the two names that the provider's envtest and suite use. It is not for use outside warren.
package client

import (
	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ClusterClient makes clients for the workspaces of one server.
type ClusterClient struct {
	server  rest.Config
	options client.Options
}

// New fails if no client can be made from its arguments.
func New(server *rest.Config, options client.Options) (ClusterClient, error) {
	_, err := client.New(server, options)
	return ClusterClient{*server, options}, err
}

// Cluster returns a client for one workspace.
func (c ClusterClient) Cluster(path logicalcluster.Path) client.Client {
	c.server.Host += path.RequestPath()
	made, err := client.New(&c.server, c.options)
	if err != nil {
		panic(err) // New has made one from the same settings
	}
	return made
}
