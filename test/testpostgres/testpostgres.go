// Package testpostgres runs real PostgreSQL servers on loopback, each in a temporary directory.
//
// It is not for use outside warren.
package testpostgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Programs is the directory of initdb and postgres. Only `make test-postgres` and its like name one.
var Programs = os.Getenv("WARREN_TEST_POSTGRES")

// Password is that of both roles: postgres, the superuser, and warren, which owns the database warren and no more.
const Password = "open-sesame"

// Volatile are settings for a server that no test crashes and no benchmark times.
var Volatile = []string{"fsync = off", "full_page_writes = off", "max_connections = 500"}

// Server is one PostgreSQL.
type Server struct {
	// Dir is the server's own. Its user can write there.
	Dir            string
	programs, port string
	process        *exec.Cmd
	exited         chan struct{}
}

// Start runs a server until the test ends, or skips the test if no PostgreSQL is named.
func Start(t testing.TB, port string, settings ...string) *Server {
	t.Helper()
	if Programs == "" {
		t.Skip("`make test-postgres` runs this")
	}
	s, err := New(Programs, port, settings...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Remove)
	return s
}

// New makes a server and starts it. settings are lines of postgresql.conf.
func New(programs, port string, settings ...string) (*Server, error) {
	s, err := create(programs, port, settings, func(s *Server) *exec.Cmd {
		initdb := s.Command("initdb", "--pgdata="+s.Data(), "--username=postgres", "--auth=scram-sha-256", "--pwfile=password", "--no-locale", "--encoding=UTF8", "--no-sync")
		initdb.Err = errors.Join(initdb.Err, os.WriteFile(filepath.Join(s.Dir, "password"), []byte(Password), 0o644))
		return initdb
	})
	if err != nil {
		return nil, err
	}
	if err := Exec(s.AdminURL(), "CREATE ROLE warren LOGIN PASSWORD '"+Password+"'", "ALTER DATABASE postgres RENAME TO warren", "ALTER DATABASE warren OWNER TO warren"); err != nil {
		s.Remove()
		return nil, err
	}
	return s, nil
}

// Standby starts a copy that follows the server, which it reaches at an address.
func (s *Server) Standby(port, primary string) (*Server, error) {
	return create(s.programs, port, nil, func(standby *Server) *exec.Cmd {
		return standby.Command("pg_basebackup", "--pgdata="+standby.Data(), "--dbname="+url("postgres", primary, ""), "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	})
}

func create(programs, port string, settings []string, fill func(*Server) *exec.Cmd) (_ *Server, err error) {
	s := &Server{programs: programs, port: port}
	if s.Dir, err = os.MkdirTemp("", "warren-postgres-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Remove()
		}
	}()
	if user := unprivileged(); user != nil {
		if err := os.Chown(s.Dir, int(user.Uid), int(user.Gid)); err != nil {
			return nil, err
		}
	}
	command := fill(s)
	if output, err := command.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", command.Path, err, output)
	}
	file, err := os.OpenFile(filepath.Join(s.Data(), "postgresql.conf"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return nil, err
	}
	_, err = fmt.Fprintf(file, "\nlisten_addresses = '127.0.0.1'\nport = %s\nunix_socket_directories = ''\n%s\n", port, strings.Join(settings, "\n"))
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	return s, s.Start()
}

// unprivileged returns nobody if this is root, as which PostgreSQL refuses to run.
func unprivileged() *syscall.Credential {
	if os.Geteuid() != 0 {
		return nil
	}
	return &syscall.Credential{Uid: 65534, Gid: 65534}
}

// Command returns one of PostgreSQL's programs, or the program at a path, to run as the server's user.
func (s *Server) Command(program string, args ...string) *exec.Cmd {
	if !filepath.IsAbs(program) {
		program = filepath.Join(s.programs, program)
	}
	command := exec.Command(program, args...)
	command.Dir, command.Env, command.SysProcAttr = s.Dir, []string{}, &syscall.SysProcAttr{Credential: unprivileged()}
	endWithParent(command.SysProcAttr)
	return command
}

// Data returns the data directory.
func (s *Server) Data() string { return filepath.Join(s.Dir, "data") }

// Port returns the one that it listens on.
func (s *Server) Port() string { return s.port }

// Address returns the host and port.
func (s *Server) Address() string { return net.JoinHostPort("127.0.0.1", s.port) }

func url(role, addresses, database string) string {
	return "postgres://" + role + ":" + Password + "@" + addresses + "/" + database + "?sslmode=disable"
}

// URLAt is that of the role and database warren, on whichever of some servers is the primary. More parameters can follow an &.
func URLAt(addresses ...string) string { return url("warren", strings.Join(addresses, ","), "warren") }

// URL is [URLAt] for this server.
func (s *Server) URL() string { return URLAt(s.Address()) }

// AdminURL is the superuser's.
func (s *Server) AdminURL() string { return url("postgres", s.Address(), "template1") }

// Schema returns the URL of a schema, which it makes if need be.
func (s *Server) Schema(name string) (string, error) {
	return s.URL() + "&search_path=" + name, Exec(s.URL(), "CREATE SCHEMA IF NOT EXISTS "+name)
}

// Exec runs statements one after another, in one session.
func Exec(url string, statements ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	connection, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer connection.Close(ctx)
	for _, statement := range statements {
		if _, err := connection.Exec(ctx, statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

// Value returns the first column of a query's first row.
func Value[T any](t testing.TB, url, query string) (value T) {
	t.Helper()
	connection, err := pgx.Connect(t.Context(), url)
	if err == nil {
		defer connection.Close(t.Context())
		err = connection.QueryRow(t.Context(), query, pgx.QueryExecModeExec).Scan(&value)
	}
	if err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	return value
}

// Start runs a server that has stopped, and returns once it takes connections.
func (s *Server) Start() error {
	logPath := filepath.Join(s.Dir, "log")
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer log.Close()
	process, exited := s.Command("postgres", "-D", s.Data()), make(chan struct{})
	process.Stdout, process.Stderr = log, log
	if err := process.Start(); err != nil {
		return err
	}
	s.process, s.exited = process, exited
	go func() {
		_ = process.Wait() // the log tells how it went
		close(exited)
	}()
	if err := wait.PollUntilContextTimeout(context.Background(), 20*time.Millisecond, time.Minute, false, func(context.Context) (bool, error) {
		select {
		case <-exited:
			return false, errors.New("it has ended")
		default:
			return Exec(s.AdminURL()) == nil, nil
		}
	}); err != nil {
		output, _ := os.ReadFile(logPath) // the failure is the news, with or without it
		return fmt.Errorf("starting PostgreSQL: %w\n%s", err, output)
	}
	return nil
}

// Crash ends all of the server's processes at once, with no checkpoint and no commit finished. The next start must recover.
func (s *Server) Crash() {
	if s.process != nil {
		_ = s.process.Process.Signal(syscall.SIGQUIT) // fails if it has ended
		<-s.exited
	}
}

// Kill ends the server and the processes that it has started with SIGKILL. The next start can fail until all have gone.
func (s *Server) Kill(t testing.TB) {
	t.Helper()
	for _, process := range append([]int{s.process.Process.Pid}, Value[[]int](t, s.AdminURL(), "SELECT array_agg(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid()")...) {
		_ = syscall.Kill(process, syscall.SIGKILL) // fails if it has ended
	}
	<-s.exited
}

// Remove ends the server and deletes its directory.
func (s *Server) Remove() {
	s.Crash()
	_ = os.RemoveAll(s.Dir) // it is a temporary one
}
