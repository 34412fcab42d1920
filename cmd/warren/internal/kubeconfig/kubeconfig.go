// Package kubeconfig makes the kubeconfig of a service account, through the API
// and with the caller's own rights.
//
// It is not for use outside warren.
package kubeconfig

import (
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/warren-gateway/warren/tenancy"
)

// The shortest life that a server gives a token, and how long it may take to answer.
const shortestLife, patience = 10 * time.Minute, 30 * time.Second

// Order says whose kubeconfig to make. It has a field for each flag of `warren kubeconfig`.
type Order struct {
	Workspace, Namespace, Account string
	Create                        bool
	// Duration is the token's life, unless Secret names a token Secret.
	Duration time.Duration
	Secret   string
	// Server, CAFile and PublicCA say how the receiver reaches warren, if not as the caller does.
	Server, CAFile string
	PublicCA       bool
}

// Result is a kubeconfig that needs no other file, and what its maker should know about it.
type Result struct {
	Kubeconfig []byte
	Notes      []string
}

// Make takes a configuration for the server's own URL, above all workspaces.
func Make(ctx context.Context, server *rest.Config, order Order) (Result, error) {
	if err := order.check(); err != nil {
		return Result{}, err
	}
	core, err := corev1client.NewForConfig(at(server, order.Workspace))
	if err != nil {
		return Result{}, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	// This comes first, so that a mistake in it leaves no account or token behind.
	cluster, advice, err := order.cluster(ctx, server)
	if err != nil {
		return Result{}, err
	}
	token, life, err := order.token(ctx, core)
	if err != nil {
		return Result{}, err
	}

	// The names tell accounts and workspaces apart, so that the receiver can merge several files.
	user := order.Workspace + "/" + order.Namespace + "/" + order.Account
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{order.Workspace: cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{user: {Cluster: order.Workspace, AuthInfo: user, Namespace: order.Namespace}},
		CurrentContext: user,
	})
	return Result{Kubeconfig: content, Notes: append([]string{life}, advice...)}, err
}

// at returns the caller's configuration for a workspace.
func at(server *rest.Config, workspace string) *rest.Config {
	caller := rest.CopyConfig(server)
	caller.Host += "/clusters/" + workspace
	caller.Timeout, caller.WarningHandler = patience, rest.NoWarnings{}
	return caller
}

func (o Order) check() error {
	if _, err := tenancy.ParsePath(o.Workspace); err != nil {
		return fmt.Errorf("--workspace %q is malformed: %w", o.Workspace, err)
	}
	switch {
	case strings.ContainsAny(o.Account, ":/"):
		return fmt.Errorf("--service-account %q must be the name alone: give its namespace with --namespace", o.Account)
	case len(validation.IsDNS1123Subdomain(o.Account)) > 0:
		return fmt.Errorf("--service-account %q is not a name of lower-case letters, digits, dashes and dots", o.Account)
	case len(validation.IsDNS1123Label(o.Namespace)) > 0:
		return fmt.Errorf("--namespace %q is not a name of lower-case letters, digits and dashes", o.Namespace)
	case o.Secret != "" && len(validation.IsDNS1123Subdomain(o.Secret)) > 0:
		return fmt.Errorf("--secret %q is not a name of lower-case letters, digits, dashes and dots", o.Secret)
	case o.Duration < shortestLife:
		return fmt.Errorf("--duration is %v, and must be at least 10m; --secret gives a token that does not expire", o.Duration)
	}
	return nil
}
