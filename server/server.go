// Package server runs warren inside a Go program. [Start] does all that
// `warren start` does, short of reading flags and signals.
//
// Several servers fit in one process if each has its own root directory and port.
package server

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net"
	"net/url"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/client-go/rest"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/server/etcd"
	"github.com/warren-gateway/warren/server/internal/api"
	"github.com/warren-gateway/warren/server/internal/auditlog"
	"github.com/warren-gateway/warren/server/internal/authn"
	"github.com/warren-gateway/warren/server/internal/egress"
	"github.com/warren-gateway/warren/server/internal/encryption"
	"github.com/warren-gateway/warren/server/internal/kubeconfig"
	"github.com/warren-gateway/warren/server/internal/pki"
	"github.com/warren-gateway/warren/server/internal/rootdir"
	"github.com/warren-gateway/warren/server/internal/serviceaccount"
	"github.com/warren-gateway/warren/server/internal/serving"
)

// Options configures a server. It has a field for each flag of `warren start`.
// The zero value keeps its state in .warren and listens on a free loopback port.
type Options = config.Options

// certificateCheckInterval is how soon a replaced --tls-cert-file is served.
const certificateCheckInterval = 5 * time.Second

// Server is a running warren. Its methods may be called from any goroutine.
type Server struct {
	options Options

	dir         *rootdir.Dir
	listener    net.Listener
	url         *url.URL
	adminToken  string
	users       *authn.Methods
	accounts    serviceaccount.Config
	audit       auditlog.Log
	encryption  encryption.Providers
	certificate *pki.Keeper
	etcd        *clientv3.Client
	api         *api.API
	https       *serving.HTTPS

	// undo holds what reverses each step of the start, in the order of the steps.
	undo      []func() error
	closeOnce sync.Once
	closeErr  error
}

// Start returns a server that is ready for requests and runs until it is
// closed. ctx bounds only the start. After an error nothing is left running.
func Start(ctx context.Context, options Options) (*Server, error) {
	options, err := config.Complete(options)
	if err != nil {
		return nil, err
	}
	s := &Server{options: options}
	// What an operator can get wrong comes before what takes time.
	for _, step := range []func(context.Context) error{
		s.lockDirectory,
		s.listen,
		s.loadUsers,
		s.openAuditLog,
		s.loadEncryption,
		s.loadCertificate,
		s.startEtcd,
		s.startAPI,
		s.publishKubeconfig,
		s.serve,
	} {
		if err = ctx.Err(); err == nil {
			err = step(ctx)
		}
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	return s, nil
}

// URL returns the address at which this machine reaches the server, such as
// https://127.0.0.1:6443. Workspaces are below it, at /clusters/<path>.
func (s *Server) URL() string { return s.url.String() }

// RESTConfig returns a new client configuration for the admin, with [Server.URL]
// as its Host. Append /clusters/<path> to that to work in a workspace.
func (s *Server) RESTConfig() *rest.Config { return s.adminConfig(s.certificate.Current()) }

// KubeconfigPath returns the path of the admin's kubeconfig file.
func (s *Server) KubeconfigPath() string { return s.dir.Path(kubeconfig.FileName) }

// Done is closed when the server accepts no more connections, because it is
// being closed or has failed. [Server.Close] returns the failure.
func (s *Server) Done() <-chan struct{} { return s.https.Done() }

// Close ends watches, gives other requests five seconds to finish, and returns
// when the port and the root directory are free. It may be called more than once.
func (s *Server) Close() error {
	s.closeOnce.Do(func() {
		for _, undo := range slices.Backward(s.undo) {
			s.closeErr = errors.Join(s.closeErr, undo())
		}
	})
	return s.closeErr
}

// onClose registers the reverse of a step, if that cannot fail.
func (s *Server) onClose(undo func()) {
	s.undo = append(s.undo, func() error { undo(); return nil })
}

func (s *Server) lockDirectory(context.Context) (err error) {
	if s.dir, err = rootdir.Open(s.options.RootDirectory); err != nil {
		return err
	}
	s.undo = append(s.undo, s.dir.Close)
	return nil
}

func (s *Server) listen(context.Context) (err error) {
	if s.listener, err = serving.Listen(s.options.Serving); err != nil {
		return err
	}
	s.url = serving.LocalURL(s.listener)
	s.onClose(func() { _ = s.listener.Close() }) // closed already if it came to serve
	return nil
}

func (s *Server) loadUsers(ctx context.Context) (err error) {
	trust := func() []byte { return s.certificate.Current().TrustPEM }
	if s.accounts, err = serviceaccount.Load(s.options.ServiceAccounts, trust); err != nil {
		return err
	}
	if s.adminToken, err = authn.AdminToken(s.dir); err != nil {
		return err
	}
	if s.users, err = authn.Load(ctx, s.options, s.adminToken); err != nil {
		return err
	}
	s.onClose(s.users.Close)
	return nil
}

func (s *Server) openAuditLog(context.Context) (err error) {
	if s.audit, err = auditlog.Open(s.options.Audit); err != nil {
		return err
	}
	s.undo = append(s.undo, s.audit.Close)
	return nil
}

func (s *Server) loadEncryption(ctx context.Context) (err error) {
	if s.encryption, err = encryption.Load(ctx, s.options.EncryptionProviderConfig); err != nil {
		return err
	}
	s.onClose(s.encryption.Close)
	return nil
}

func (s *Server) loadCertificate(context.Context) (err error) {
	var source pki.Source = pki.Supplied{CertFile: s.options.TLSCertFile, KeyFile: s.options.TLSPrivateKeyFile}
	if s.options.TLSCertFile == "" {
		hosts := func() []string { return serving.Hosts(s.options.Serving) }
		if source, err = pki.OpenAuthority(s.dir, hosts); err != nil {
			return err
		}
	}
	s.certificate, err = pki.NewKeeper(source)
	return err
}

func (s *Server) startEtcd(ctx context.Context) (err error) {
	if len(s.options.EtcdServers) > 0 {
		if s.etcd, err = etcd.Connect(ctx, s.options.Replica); err == nil {
			s.undo = append(s.undo, s.etcd.Close)
		}
		return err
	}
	embedded, err := etcd.Start(ctx, s.dir.Path(rootdir.Etcd), s.options.EmbeddedEtcdQuotaBackendBytes)
	if err != nil {
		return err
	}
	s.etcd = embedded.Client()
	s.onClose(embedded.Close)
	return nil
}

func (s *Server) startAPI(ctx context.Context) (err error) {
	reachable, err := config.EgressRanges(s.options.Egress)
	if err != nil {
		return err
	}
	s.api, err = api.New(ctx, api.Config{
		Etcd:        s.etcd,
		Replica:     len(s.options.EtcdServers) > 0,
		Limits:      s.options.Limits,
		References:  s.options.References,
		Admission:   s.options.Admission,
		ExternalURL: cmp.Or(s.options.ExternalURL, s.URL()),
		Users:       s.users,
		Accounts:    s.accounts,
		Egress:      egress.NewDialer(reachable),
		Proxy:       s.options.Proxy,
		Audit:       s.audit,
		Encryption:  s.encryption,
		Version:     versionInfo(),
	})
	if err != nil {
		return err
	}
	s.onClose(s.api.Close)
	return nil
}

// publishKubeconfig writes admin.kubeconfig, now and whenever the certificate is renewed.
func (s *Server) publishKubeconfig(context.Context) error {
	publish := func(identity *pki.Identity) error { return kubeconfig.Write(s.dir, s.adminConfig(identity)) }
	if err := publish(s.certificate.Current()); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var renewal sync.WaitGroup
	renewal.Go(func() { s.certificate.Run(ctx, time.Tick(certificateCheckInterval), publish) })
	s.onClose(func() { cancel(); renewal.Wait() })
	return nil
}

func (s *Server) serve(context.Context) error {
	tlsConfig, err := config.TLSConfig(s.options.Serving)
	if err != nil {
		return err
	}
	tlsConfig.GetCertificate = s.certificate.GetCertificate
	s.users.AskForCertificates(tlsConfig)
	s.https = serving.Start(s.listener, tlsConfig, s.api)
	s.undo = append(s.undo, func() error {
		s.api.Drain()
		return s.https.Stop()
	})
	return nil
}

func (s *Server) adminConfig(identity *pki.Identity) *rest.Config {
	return &rest.Config{
		Host:        s.URL(),
		BearerToken: s.adminToken,
		TLSClientConfig: rest.TLSClientConfig{
			CAData:     bytes.Clone(identity.TrustPEM),
			ServerName: identity.ServerName(s.url.Hostname()),
		},
	}
}
