// Package kubeconfig owns admin.kubeconfig, the file through which the admin
// reaches a server.
package kubeconfig

import (
	"bytes"
	"fmt"
	"os"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/warren-gateway/warren/server/internal/authn"
	"github.com/warren-gateway/warren/server/internal/rootdir"
)

// FileName is the file's name in the root directory.
const FileName = "admin.kubeconfig"

const rootContext, baseContext = "root", "base"

// Write stores the URL, token and TLS settings of admin as the contexts root
// and base. What kubectl and its plugins have added to the file stays, and so
// does the current context unless the server's address or CA has changed.
func Write(dir *rootdir.Dir, admin *rest.Config) error {
	file := readOrEmpty(dir.Path(FileName))
	previous := file.Clusters[baseContext]
	moved := previous == nil || previous.Server != admin.Host || !bytes.Equal(previous.CertificateAuthorityData, admin.CAData)
	if moved || file.Contexts[file.CurrentContext] == nil {
		file.CurrentContext = rootContext
	}

	file.AuthInfos[authn.AdminUser] = &clientcmdapi.AuthInfo{Token: admin.BearerToken}
	for name, path := range map[string]string{rootContext: "/clusters/root", baseContext: ""} {
		file.Clusters[name] = &clientcmdapi.Cluster{
			Server:                   admin.Host + path,
			CertificateAuthorityData: admin.CAData,
			TLSServerName:            admin.ServerName,
		}
		if file.Contexts[name] == nil {
			file.Contexts[name] = clientcmdapi.NewContext()
		}
		file.Contexts[name].Cluster, file.Contexts[name].AuthInfo = name, authn.AdminUser
	}

	content, err := clientcmd.Write(*file)
	if err != nil {
		return fmt.Errorf("cannot encode %s: %w", FileName, err)
	}
	return dir.WriteFile(FileName, content)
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
