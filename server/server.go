// Package server runs warren inside a Go program. [Start] does all that
// `warren start` does, short of reading flags and signals.
//
// Several servers fit in one process if each has its own root directory and port.
package server

import (
	"context"
	"errors"
	"net"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/client-go/rest"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/config/rootdir"
	"github.com/warren-gateway/warren/server/internal/audit"
	"github.com/warren-gateway/warren/server/internal/authn"
	"github.com/warren-gateway/warren/server/internal/encryption"
	"github.com/warren-gateway/warren/server/internal/handler"
	"github.com/warren-gateway/warren/server/internal/kinds/serviceaccount"
	"github.com/warren-gateway/warren/server/internal/serving"
	"github.com/warren-gateway/warren/server/internal/serving/pki"
	"github.com/warren-gateway/warren/server/internal/telemetry"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// Options configures a server. It has a field for each flag of `warren start` but those
// of logging: a server logs through k8s.io/klog/v2, which is for the program to set up.
// The zero value keeps its state in .warren and listens on a free loopback port.
type Options = config.Options

// certificateCheckInterval is how soon a replaced --tls-cert-file is served.
const certificateCheckInterval = 5 * time.Second

// Server is a running warren. Its methods may be called from any goroutine.
type Server struct {
	options Options
	// givenAudiences is --api-audiences without its default.
	givenAudiences []string

	dir        *rootdir.Dir
	listener   net.Listener
	url        *url.URL
	admin      *authn.Admin
	users      *authn.Methods
	webhooks   webhooks
	accounts   serviceaccount.Config
	audit      audit.Log
	encryption encryption.Providers
	// authority is nil if the certificate comes from files.
	authority   *pki.Authority
	certificate *pki.Keeper
	tracing     telemetry.Tracing
	metrics     *prometheus.Registry
	directory   *directory.Directory
	backend     backend.Backend
	store       *storage.Store
	parts       parts
	handler     *handler.Handler
	https       *serving.HTTPS

	// credentials guards the files that hold the admin's token.
	credentials sync.Mutex

	// undo holds what reverses each step of the start, in the order of the steps.
	undo      []func() error
	closeOnce sync.Once
	closeErr  error
}

// Start returns a server that is ready for requests and runs until it is
// closed. ctx bounds only the start. After an error nothing is left running.
func Start(ctx context.Context, options Options) (*Server, error) {
	givenAudiences := options.APIAudiences
	options, err := config.Complete(options)
	if err != nil {
		return nil, err
	}
	s := &Server{options: options, givenAudiences: givenAudiences, directory: directory.New()}
	s.metrics = telemetry.NewRegistry(s.directory)
	// What an operator can get wrong comes before what takes time.
	for _, step := range []func(context.Context) error{
		s.lockDirectory,
		s.listen,
		s.loadUsers,
		s.openWebhooks,
		s.openAuditLog,
		s.loadEncryption,
		s.loadCertificate,
		s.startTracing,
		s.startBackend,
		s.openStore,
		s.shareIdentity,
		s.assembleKinds,
		s.bootstrap,
		s.assembleHandler,
		s.startControllers,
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
func (s *Server) KubeconfigPath() string { return s.dir.Path(rootdir.Kubeconfig) }

// Done is closed when the server accepts no more connections, because it is
// being closed or has failed. [Server.Close] returns the failure.
func (s *Server) Done() <-chan struct{} { return s.https.Done() }

// Close serves on for the ShutdownDelayDuration, if there is one. Then it ends watches,
// gives other requests five seconds to finish, and returns when the port and the root
// directory are free. It may be called more than once.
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
	if s.admin, err = authn.OpenAdmin(s.dir); err != nil {
		return err
	}
	if s.users, err = authn.Load(ctx, s.options, s.admin, s.metrics); err != nil {
		return err
	}
	s.onClose(s.users.Close)
	return nil
}

// webhooks are the operator's. Those that are not configured are nil.
type webhooks struct {
	tokens        *authn.Webhook
	authorization *authz.Webhook
	failures      *prometheus.CounterVec
}

func (s *Server) openWebhooks(context.Context) (err error) {
	w := &s.webhooks
	w.failures = promauto.With(s.metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "warren_server_webhook_failures_total", Help: "Calls to the operator's webhooks that got no usable answer, retries included.",
	}, []string{"type"})
	if w.tokens, err = authn.OpenWebhook(s.options, s.directory, w.failures.WithLabelValues("authentication")); err != nil {
		return err
	}
	w.authorization, err = authz.OpenWebhook(s.options.Webhooks, w.failures.WithLabelValues("authorization"))
	return err
}

func (s *Server) openAuditLog(context.Context) (err error) {
	if s.audit, err = audit.Open(s.options.Audit, s.directory, s.webhooks.failures.WithLabelValues("audit")); err != nil {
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
	if left, found := pki.LeftIn(s.dir); found && s.options.TLSCertFile == "" {
		source = left
	} else if s.options.TLSCertFile == "" {
		hosts := func() []string { return serving.Hosts(s.options.Serving) }
		if s.authority, err = pki.OpenAuthority(s.dir, hosts); err != nil {
			return err
		}
		source = s.authority
	}
	s.certificate, err = pki.NewKeeper(source)
	return err
}

func (s *Server) startTracing(ctx context.Context) (err error) {
	if s.tracing, err = telemetry.StartTracing(ctx, s.options.TracingConfigFile, s.directory); err != nil {
		return err
	}
	s.onClose(s.tracing.Close)
	return nil
}

func (s *Server) serve(context.Context) error {
	tlsConfig, err := config.TLSConfig(s.options.Serving)
	if err != nil {
		return err
	}
	tlsConfig.GetCertificate = s.certificate.GetCertificate
	s.users.AskForCertificates(tlsConfig)
	s.https = serving.Start(s.listener, tlsConfig, s.handler)
	s.undo = append(s.undo, func() error {
		s.handler.FailReadiness()
		select {
		case <-time.After(s.options.ShutdownDelayDuration):
		case <-s.https.Done():
		}
		s.handler.Drain()
		return s.https.Stop()
	})
	return nil
}
