package faults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

// peerNetwork carries what etcd's members say to each other. Clients still reach a member that it has cut off.
type peerNetwork struct {
	// connected has a context for each peer URL, which ends when that member is cut off.
	connected sync.Map
	cuts      map[string]context.CancelFunc
}

func (n *peerNetwork) front(t *testing.T, listensAt string) string {
	target, err := url.Parse(listensAt)
	must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.FlushInterval, proxy.ErrorLog = -1, log.New(io.Discard, "", 0)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		for _, end := range []string{"http://" + r.Host, r.Header.Get("X-PeerURLs")} {
			if value, known := n.connected.Load(end); known {
				connected := value.(context.Context)
				if connected.Err() != nil {
					panic(http.ErrAbortHandler)
				}
				defer context.AfterFunc(connected, cancel)()
			}
		}
		proxy.ServeHTTP(w, r.WithContext(ctx))
	}))
	t.Cleanup(server.Close)
	connected, cut := context.WithCancel(t.Context())
	n.connected.Store(server.URL, connected)
	n.cuts[server.URL] = cut
	return server.URL
}

func TestWritesAvoidAMemberThatIsCutOff(t *testing.T) {
	t.Parallel()
	testserver.Warren.Path(t) // built before anything waits on it
	network := &peerNetwork{cuts: map[string]context.CancelFunc{}}
	members := startEtcdBehind(t, 3, "http", "", func(listensAt string) string { return network.front(t, listensAt) })
	var leading *member
	var addresses []string
	for _, m := range members {
		if addresses = append(addresses, m.address); m.leads(t) {
			leading = m
		}
	}
	if leading == nil {
		t.Fatal("no member leads")
	}
	lost := members[(slices.Index(members, leading)+1)%len(members)]
	all := strings.Join(addresses, ",http://")
	running := startReplicaOn(t, all)
	running.awaitMetric(t, "warren_leader 1")

	network.cuts[lost.peerURL]()
	client := lost.dial(t)
	testserver.Eventually(t, "the member knows that it has no leader", func() error {
		status, err := client.Status(t.Context(), lost.address)
		if err == nil && status.Leader != 0 {
			return errors.New("it has one")
		}
		return err
	})
	// The replica may have followed that member. It has moved to another once it has seen a later revision.
	_, err := leading.dial(t).Put(t.Context(), "/other/key", "value")
	must(t, err)
	running.Await(t, "/readyz", http.StatusOK)

	// Each of these takes several calls, and the calls go to the members in turn.
	write := func(r *replica, prefix string) {
		for i := range 15 {
			r.Root().CreateConfigMap(t, fmt.Sprint(prefix, i))
		}
	}
	write(running, "running")

	fresh := startReplicaOn(t, all)
	write(fresh, "fresh")
	running.process.Stop(t, syscall.SIGTERM)
	fresh.awaitMetric(t, "warren_leader 1")
	write(fresh, "leading")
}
