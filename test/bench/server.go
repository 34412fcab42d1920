package main

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/cert"
)

// userName is who sends every measured request. It has only what RBAC grants it.
const userName = "bench"

// server is a warren, or the peer: kube-apiserver with its etcd.
type server struct {
	admin, user *client
	// root starts the paths of the server's first workspace, and is empty for the peer.
	root string

	dir       string
	commands  [][]string
	processes []*process
	// pid is that of the last process to start, for readers on other goroutines.
	pid atomic.Int64
}

// newServer prepares what both kinds take alike, and returns the flags that say so.
func (b *bench) newServer(port string) (*server, []string, error) {
	dir, err := os.MkdirTemp(b.dir, "")
	if err != nil {
		return nil, nil, err
	}
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return nil, nil, err
	}
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(certificate)
	origin := "https://127.0.0.1:" + port
	s := &server{dir: dir, admin: newClient(origin, rand.Text(), trusted), user: newClient(origin, rand.Text(), trusted)}
	tokens := fmt.Appendf(nil, "%s,admin,1,\"system:masters,system:kcp:admin\"\n%s,%s,2\n", s.admin.token, s.user.token, userName)
	err = errors.Join(os.WriteFile(s.file("tls.crt"), certificate, 0o600), os.WriteFile(s.file("tls.key"), key, 0o600),
		os.WriteFile(s.file("tokens.csv"), tokens, 0o600))
	return s, []string{
		"--bind-address=127.0.0.1", "--secure-port=" + port, "--token-auth-file=" + s.file("tokens.csv"),
		"--tls-cert-file=" + s.file("tls.crt"), "--tls-private-key-file=" + s.file("tls.key"),
	}, err
}

func (s *server) file(name string) string { return filepath.Join(s.dir, name) }

func (b *bench) newWarren(flags ...string) (*server, error) {
	ports, err := freePorts(1)
	if err != nil {
		return nil, err
	}
	s, common, err := b.newServer(ports[0])
	if err != nil {
		return nil, err
	}
	s.root = "/clusters/root"
	s.commands = [][]string{slices.Concat([]string{b.warren, "start", "--root-directory=" + s.file("warren")}, common, flags)}
	return s, nil
}

// etcdCommand returns that of an etcd with one member, and its clients' URL.
func (b *bench) etcdCommand() (command []string, url string, err error) {
	ports, err := freePorts(2)
	if err != nil {
		return nil, "", err
	}
	clients, peers := "http://127.0.0.1:"+ports[0], "http://127.0.0.1:"+ports[1]
	return []string{
		b.etcd, "--data-dir=" + filepath.Join(b.dir, "etcd-"+rand.Text()), "--listen-client-urls=" + clients, "--advertise-client-urls=" + clients,
		"--listen-peer-urls=" + peers, "--initial-advertise-peer-urls=" + peers, "--initial-cluster=default=" + peers,
	}, clients, nil
}

func (b *bench) newPeer() (*server, error) {
	etcd, clients, err := b.etcdCommand()
	if err != nil {
		return nil, err
	}
	ports, err := freePorts(1)
	if err != nil {
		return nil, err
	}
	s, common, err := b.newServer(ports[0])
	if err != nil {
		return nil, err
	}
	s.commands = [][]string{
		etcd,
		append([]string{
			b.apiserver, "--etcd-servers=" + clients, "--authorization-mode=RBAC",
			// It does not start without these, or not on loopback.
			"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24",
			"--service-account-issuer=https://peer.test", "--service-account-key-file=" + s.file("tls.key"),
			"--service-account-signing-key-file=" + s.file("tls.key"),
		}, common...),
	}
	return s, nil
}

// start returns how long it took until /readyz passed.
func (s *server) start(ctx context.Context) (time.Duration, error) {
	began := time.Now()
	for _, command := range s.commands {
		p, err := launch(ctx, s.dir, command[0], command[1:]...)
		if err != nil {
			return 0, err
		}
		s.processes = append(s.processes, p)
		s.pid.Store(int64(p.command.Process.Pid))
	}
	err := poll(ctx, func() (bool, error) {
		for _, p := range s.processes {
			if err := p.failure(); err != nil {
				return false, err
			}
		}
		return s.admin.send(ctx, get("/readyz")) == nil, nil
	})
	return time.Since(began), err
}

func (s *server) stop() {
	s.admin.http.CloseIdleConnections()
	s.user.http.CloseIdleConnections()
	for _, p := range slices.Backward(s.processes) {
		p.stop()
	}
	s.processes = nil
}

func (s *server) usage() (usage, error) { return usageOf(s.processes) }

// settle returns the usage once a second has passed in which the server did next to nothing.
func (s *server) settle(ctx context.Context) (usage, error) {
	const idle = 50 * time.Millisecond
	last, err := s.usage()
	for err == nil {
		if err = sleep(ctx, time.Second); err != nil {
			break
		}
		before := last
		if last, err = s.usage(); last.cpu-before.cpu <= idle {
			break
		}
	}
	return last, err
}

func (b *bench) startWarren(ctx context.Context, flags ...string) (*server, error) {
	s, err := b.newWarren(flags...)
	if err == nil {
		_, err = s.start(ctx)
	}
	return s, err
}

func (b *bench) startPeer(ctx context.Context) (*server, error) {
	s, err := b.newPeer()
	if err == nil {
		_, err = s.start(ctx)
	}
	return s, err
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// poll asks until the answer is yes or an error.
func poll(ctx context.Context, reached func() (bool, error)) error {
	for {
		if done, err := reached(); done || err != nil {
			return err
		}
		if err := sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
}
