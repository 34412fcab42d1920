// Package faults runs real servers and etcd members as processes on loopback,
// breaks them while clients work, and checks what the clients saw.
package faults

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/warren-gateway/warren/test/testserver"
)

// memberVariable makes this test program an etcd member, and names its configuration file.
const memberVariable = "WARREN_TEST_ETCD_MEMBER"

func TestMain(m *testing.M) {
	if file := os.Getenv(memberVariable); file != "" {
		config, err := embed.ConfigFromFile(file)
		if err == nil {
			_, err = embed.StartEtcd(config)
		}
		if err != nil {
			log.Fatal(err)
		}
		_, _ = io.Copy(io.Discard, os.Stdin) // until the test has gone
		return
	}
	os.Exit(m.Run())
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	return listener
}

func freeAddress(t testing.TB) string {
	t.Helper()
	return "127.0.0.1:" + testserver.FreePort(t)
}

// member is one etcd process.
type member struct {
	name, address, configFile, dataDir string
	// peerURL is where the other members reach it.
	peerURL string
	process *exec.Cmd
}

// startEtcd runs a cluster. extra is added to each member's configuration file.
func startEtcd(t *testing.T, size int, scheme, extra string) []*member {
	t.Helper()
	return startEtcdBehind(t, size, scheme, extra, func(listensAt string) string { return listensAt })
}

// startEtcdBehind is startEtcd for members that reach each other at the URLs that front returns.
func startEtcdBehind(t *testing.T, size int, scheme, extra string, front func(listensAt string) string) []*member {
	t.Helper()
	members, listensAt, named := make([]*member, size), make([]string, size), make([]string, size)
	for i := range members {
		dir := t.TempDir()
		listensAt[i] = "http://" + freeAddress(t)
		members[i] = &member{
			name: fmt.Sprint("m", i), address: freeAddress(t), peerURL: front(listensAt[i]),
			configFile: filepath.Join(dir, "etcd.yaml"), dataDir: filepath.Join(dir, "data"),
		}
		named[i] = members[i].name + "=" + members[i].peerURL
	}
	for i, m := range members {
		must(t, os.WriteFile(m.configFile, fmt.Appendf(nil, `
name: %s
data-dir: %q
listen-client-urls: %[3]s
advertise-client-urls: %[3]s
listen-peer-urls: %s
initial-advertise-peer-urls: %s
initial-cluster: %s
log-level: fatal
%s`, m.name, m.dataDir, scheme+"://"+m.address, listensAt[i], m.peerURL, strings.Join(named, ","), extra), 0o600))
		m.start(t)
		t.Cleanup(m.kill)
	}
	return members
}

// dial returns a client of this member alone, as another program would have.
func (m *member) dial(t testing.TB) *clientv3.Client {
	t.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{m.address}, Logger: zap.NewNop()})
	must(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func (m *member) start(t testing.TB) {
	t.Helper()
	m.process = exec.Command(os.Args[0])
	m.process.Env, m.process.Stderr = append(os.Environ(), memberVariable+"="+m.configFile), os.Stderr
	_, err := m.process.StdinPipe()
	must(t, err)
	must(t, m.process.Start())
}

func (m *member) kill() {
	// Both fail only for a process that has ended, which is the aim.
	_ = m.process.Process.Kill()
	_ = m.process.Wait()
}

// leads waits until the member is part of a working cluster, and reports whether it leads that.
func (m *member) leads(t testing.TB) (leads bool) {
	t.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{m.address}, Logger: zap.NewNop()})
	must(t, err)
	defer client.Close()
	testserver.Eventually(t, "an etcd member works", func() error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := client.Get(ctx, "any"); err != nil {
			return err
		}
		status, err := client.Status(ctx, m.address)
		leads = err == nil && status.Leader == status.Header.MemberId
		return err
	})
	return leads
}
