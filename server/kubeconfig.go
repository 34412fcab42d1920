package server

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/warren-gateway/warren/config/rootdir"
	"github.com/warren-gateway/warren/server/internal/authn"
	"github.com/warren-gateway/warren/server/internal/serving/pki"
)

const rootContext, baseContext, externalContext = "root", "base", "external"

// writeKubeconfig stores the URL, token and TLS settings of admin as the contexts root
// and base. What kubectl and its plugins have added to the file stays, and so
// does the current context unless the server's address or CA has changed.
// external, if set, is the URL that replicas have in common, and gets a context too.
func writeKubeconfig(dir *rootdir.Dir, admin *rest.Config, external string) error {
	file := readOrEmpty(dir.Path(rootdir.Kubeconfig))
	previous := file.Clusters[baseContext]
	moved := previous == nil || previous.Server != admin.Host || !bytes.Equal(previous.CertificateAuthorityData, admin.CAData)
	if moved || file.Contexts[file.CurrentContext] == nil {
		file.CurrentContext = rootContext
	}

	file.AuthInfos[authn.AdminUser] = &clientcmdapi.AuthInfo{Token: admin.BearerToken}
	urls := map[string]string{rootContext: admin.Host + "/clusters/root", baseContext: admin.Host}
	if external != "" {
		urls[externalContext] = external + "/clusters/root"
	}
	for name, url := range urls {
		file.Clusters[name] = &clientcmdapi.Cluster{Server: url, CertificateAuthorityData: admin.CAData, TLSServerName: admin.ServerName}
		if file.Contexts[name] == nil {
			file.Contexts[name] = clientcmdapi.NewContext()
		}
		file.Contexts[name].Cluster, file.Contexts[name].AuthInfo = name, authn.AdminUser
	}

	content, err := clientcmd.Write(*file)
	if err != nil {
		return fmt.Errorf("cannot encode %s: %w", rootdir.Kubeconfig, err)
	}
	return dir.WriteFile(rootdir.Kubeconfig, content)
}

// readOrEmpty gives up on a damaged file, because the server can make a working one.
func readOrEmpty(path string) *clientcmdapi.Config {
	if content, err := os.ReadFile(path); err == nil {
		if file, err := clientcmd.Load(content); err == nil {
			return file
		}
	}
	return clientcmdapi.NewConfig()
}

// saveKubeconfig needs s.credentials to be held.
func (s *Server) saveKubeconfig(identity *pki.Identity) error {
	var external string
	if s.options.SharedIdentity {
		external = s.options.ExternalURL
	}
	return writeKubeconfig(s.dir, s.adminConfig(identity), external)
}

// publishKubeconfig writes admin.kubeconfig, now and whenever the certificate is renewed or another replica rotates the token.
func (s *Server) publishKubeconfig(context.Context) error {
	publish := func(identity *pki.Identity) error {
		s.credentials.Lock()
		defer s.credentials.Unlock()
		return s.saveKubeconfig(identity)
	}
	published := s.admin.Token()
	if err := publish(s.certificate.Current()); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var renewal sync.WaitGroup
	renewal.Go(func() { s.certificate.Run(ctx, time.Tick(certificateCheckInterval), publish) })
	if s.options.SharedIdentity {
		renewal.Go(func() { s.followAdminToken(ctx, published) })
	}
	s.onClose(func() { cancel(); renewal.Wait() })
	return nil
}

func (s *Server) adminConfig(identity *pki.Identity) *rest.Config {
	return &rest.Config{
		Host:        s.URL(),
		BearerToken: s.admin.Token(),
		TLSClientConfig: rest.TLSClientConfig{
			CAData:     bytes.Clone(identity.TrustPEM),
			ServerName: identity.ServerName(s.url.Hostname()),
		},
	}
}
