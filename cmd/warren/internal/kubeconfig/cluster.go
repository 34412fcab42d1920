package kubeconfig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/config/textfile"
	"github.com/warren-gateway/warren/tenancy"
)

// cluster says where the receiver finds the workspace, and how it verifies the server.
func (o Order) cluster(ctx context.Context, server *rest.Config) (cluster *clientcmdapi.Cluster, advice []string, err error) {
	caller := at(server, o.Workspace)
	cluster = &clientcmdapi.Cluster{Server: caller.Host}
	if cluster.CertificateAuthorityData, err = o.authority(caller); err != nil {
		return nil, nil, err
	}
	published, err := o.publishedURL(ctx, server)
	switch {
	case err != nil:
		return nil, nil, err
	case o.Server != "":
		base, err := config.CleanServerURL(o.Server)
		if err != nil {
			return nil, nil, fmt.Errorf("--server %w", err)
		}
		cluster.Server = strings.TrimSuffix(base, "/clusters/"+o.Workspace) + "/clusters/" + o.Workspace
	// A server without --external-url may publish loopback, and then a remote caller knows better.
	case published != "" && (!isLoopback(published) || isLoopback(caller.Host)):
		cluster.Server = published
	}
	if hostOf(cluster.Server) == hostOf(caller.Host) {
		cluster.TLSServerName = caller.ServerName
	}
	if o.Server == "" && isLoopback(cluster.Server) {
		advice = append(advice, "The URL "+cluster.Server+" works only on this machine. Give --server, or start warren with --external-url.")
	}
	return cluster, advice, nil
}

// publishedURL returns the URL that the workspace gives for itself, or nothing if the caller may not read that.
func (o Order) publishedURL(ctx context.Context, server *rest.Config) (string, error) {
	self, err := describe(ctx, at(server, o.Workspace))
	if apierrors.IsForbidden(err) { // if the workspace is closed too, the next request says so
		return "", nil
	}
	// At a mount, that answer is its tenant's. No mount has an ID, so the answer there is warren's.
	if id := logicalcluster.From(self); err == nil && id.IsValid() {
		self, err = describe(ctx, at(server, id.String()))
	} else {
		self = &corev1alpha1.LogicalCluster{}
	}
	switch {
	case err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err):
		return "", fmt.Errorf("cannot reach workspace %s: %w", o.Workspace, err)
	case o.Workspace != self.Annotations[tenancy.PathAnnotation] && o.Workspace != self.Annotations[logicalcluster.AnnotationKey]:
		return "", fmt.Errorf("%s has no service accounts of its own: it is a mount, or your kubeconfig is not for warren", o.Workspace)
	}
	return self.Status.URL, nil
}

// describe returns a workspace's LogicalCluster, which is empty if the answer is anything else.
func describe(ctx context.Context, workspace *rest.Config) (*corev1alpha1.LogicalCluster, error) {
	self := &corev1alpha1.LogicalCluster{}
	core, err := corev1client.NewForConfig(workspace)
	if err != nil {
		return self, err
	}
	result := core.RESTClient().Get().AbsPath("/apis", corev1alpha1.SchemeGroupVersion.String(), "logicalclusters", corev1alpha1.LogicalClusterName).
		SetHeader("Accept", "application/json").Do(ctx)
	if body, err := result.Raw(); err != nil || json.Unmarshal(body, self) != nil {
		return &corev1alpha1.LogicalCluster{}, result.Error() // which has the server's message
	}
	return self, nil
}

// authority returns the certificates that the receiver is to trust, or none for those of its system.
func (o Order) authority(caller *rest.Config) (trusted []byte, err error) {
	switch {
	case o.PublicCA:
		return nil, nil
	case o.CAFile != "":
		trusted, err = textfile.Read(o.CAFile)
	case caller.Insecure:
		return nil, errors.New("your kubeconfig does not verify the server, so it has no CA to hand on: give --certificate-authority or --public-ca")
	case caller.CAFile != "":
		trusted, err = textfile.Read(caller.CAFile)
	case len(caller.CAData) == 0:
		return nil, nil
	default:
		trusted = caller.CAData
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the certificate authority: %w", err)
	}
	certificates, err := cert.ParseCertsPEM(trusted)
	if err != nil {
		return nil, fmt.Errorf("cannot use the certificate authority: %w", err)
	}
	return cert.EncodeCertificates(certificates...) // which leaves out a key kept in the same file
}

func hostOf(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return parsed.Hostname()
}

func isLoopback(address string) bool {
	host := hostOf(address)
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}
