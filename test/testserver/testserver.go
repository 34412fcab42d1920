// Package testserver runs real servers for tests, and talks to them as users do.
//
//	home := testserver.Start(t).Root().NewWorkspace(t, "home")
//	path := home.CreateConfigMap(t, "plans")
//	home.Get(t, path).Expect(t, http.StatusOK)
//	home.Kubectl().Run(t, "delete", "configmap", "plans")
//
// [Start] runs a server in the test's process, [Shared] one for all the tests of
// a package, and [StartProcess] the built program. A [Client] is a URL and a
// caller, and is the way to raw HTTP, client-go and kubectl. Whatever takes a
// [testing.TB] fails the test instead of returning an error.
//
// It is not for use outside warren.
package testserver

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/csv"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/server"
)

// Timeout bounds every wait. It is generous, as only a failing test reaches it.
const Timeout = time.Minute

// Server is a server in the test's process. As a [Client] it is the admin at
// the server's own URL, above all workspaces.
type Server struct {
	*Client
	// Options are those in force. They hold the root directory and the real port.
	Options server.Options

	users   [][]string // rows of the token file
	dir     string
	running *server.Server
}

// An Option changes a server before it starts.
type Option func(*Server)

// WithUser adds a user, who has no rights. [Client.As] acts as that user.
func WithUser(name string, groups ...string) Option {
	return func(s *Server) {
		s.users = append(s.users, []string{Token(name), name, name, strings.Join(groups, ",")})
	}
}

// WithOptions lets change edit the server's options.
func WithOptions(change func(*server.Options)) Option {
	return func(s *Server) { change(&s.Options) }
}

// Token returns the bearer token of a user added by [WithUser].
func Token(user string) string { return url.QueryEscape(user) + "-token" }

// Start runs a server on a free loopback port until the test ends.
func Start(t testing.TB, options ...Option) *Server {
	t.Helper()
	s := newServer(t.TempDir())
	if err := s.start(options); err != nil {
		t.Fatalf("starting a server: %v", err)
	}
	t.Cleanup(func() { s.Stop(t) })
	return s
}

func newServer(dir string) *Server {
	s := &Server{dir: dir}
	s.Options.RootDirectory = filepath.Join(dir, "state")
	return s
}

func (s *Server) start(options []Option) (err error) {
	for _, option := range options {
		option(s)
	}
	if err := s.writeTokenFile(); err != nil {
		return err
	}
	if s.running == nil && !config.IsShared(s.Options.Replica) {
		if s.Options.PostgresURL, err = postgresURL(s.Options.RootDirectory); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	running, err := server.Start(ctx, s.Options)
	if err != nil {
		return err
	}
	s.running = running
	if s.Client, err = newClient(running.RESTConfig()); err != nil {
		return err
	}
	s.Options.SecurePort, err = strconv.Atoi(s.origin.Port())
	return err
}

func (s *Server) writeTokenFile() error {
	if len(s.users) == 0 {
		return nil
	}
	var content bytes.Buffer
	if err := csv.NewWriter(&content).WriteAll(s.users); err != nil {
		return err
	}
	s.Options.TokenAuthFile = filepath.Join(s.dir, "tokens.csv")
	return os.WriteFile(s.Options.TokenAuthFile, content.Bytes(), 0o600)
}

// Stop closes the server, if it is running.
func (s *Server) Stop(t testing.TB) {
	t.Helper()
	if err := s.stop(); err != nil {
		t.Errorf("stopping the server: %v", err)
	}
}

func (s *Server) stop() error {
	s.http.CloseIdleConnections() // or the server gives them a second to leave
	return s.running.Close()
}

// Restart stops the server and starts it on the same directory and port, so
// that clients and workspaces made before still work.
func (s *Server) Restart(t testing.TB, options ...Option) {
	t.Helper()
	s.Stop(t)
	for _, option := range options {
		option(s)
	}
	var err error
	Eventually(t, "the port and the directory are free", func() error {
		if err = s.start(nil); err != nil && StillHeld(err.Error()) {
			return err
		}
		return nil
	})
	must(t, err)
}

// StillHeld reports whether a start failed only for a port or directory that was
// just given up. A child process that another test is starting holds copies of
// this process's files for a moment. No other failure may be tried again.
func StillHeld(failure string) bool {
	return strings.Contains(failure, "is already in use") || strings.Contains(failure, "another server is using the directory")
}

// Shared is one server for the tests of a package. It starts on first use.
// Each test keeps to workspaces of its own, from [Client.NewTenant], and none
// stops or restarts the server.
type Shared struct {
	options []Option
	once    sync.Once
	server  *Server
	err     error
}

// NewShared prepares a shared server. TestMain must close it.
func NewShared(options ...Option) *Shared { return &Shared{options: options} }

// Server returns the running server.
func (s *Shared) Server(t testing.TB) *Server {
	t.Helper()
	s.once.Do(func() {
		var dir string
		if dir, s.err = os.MkdirTemp("", "warren-test-"); s.err == nil {
			s.server = newServer(dir)
			s.err = s.server.start(s.options)
		}
	})
	if s.err != nil {
		t.Fatalf("starting the shared server: %v", s.err)
	}
	return s.server
}

// Close stops the server, if a test has used it, and deletes its data.
func (s *Shared) Close() error {
	if s.server == nil {
		return nil
	}
	var err error
	if s.err == nil {
		err = s.server.stop()
	}
	return errors.Join(err, os.RemoveAll(s.server.dir))
}

// UniqueName returns prefix and a random suffix, as a DNS label.
func UniqueName(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:8]) }

// Eventually calls attempt until it returns nil, and fails the test with its
// last error after [Timeout]. what says what is awaited.
func Eventually(t testing.TB, what string, attempt func() error) {
	t.Helper()
	deadline := time.Now().Add(Timeout)
	for pause := time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		err := attempt()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %v until %s: %v", Timeout, what, err)
		}
		time.Sleep(pause)
	}
}
