package faults

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/warren-gateway/warren/test/testserver"
)

func configMapOfSize(name string, size int) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"text": strings.Repeat("x", size)}}
}

// forgetThePast compacts etcd, so that a start reads pages of keys and has no revisions to replay.
func forgetThePast(t *testing.T, client *clientv3.Client) {
	t.Helper()
	latest, err := client.Get(t.Context(), "any")
	must(t, err)
	_, err = client.Compact(t.Context(), latest.Header.Revision)
	must(t, err)
}

// stallOnce returns an address that leads to target, and holds up for a while the first answer that has marker in it.
func stallOnce(t *testing.T, target, marker string, delay time.Duration) (address string, stalled <-chan struct{}) {
	listener, met := listen(t), make(chan struct{})
	t.Cleanup(func() { _ = listener.Close() })
	stall := sync.OnceFunc(func() { close(met); time.Sleep(delay) })
	carry := func(near net.Conn) {
		defer near.Close()
		far, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
		for buffer := make([]byte, 32<<10); ; {
			n, err := far.Read(buffer)
			if strings.Contains(string(buffer[:n]), marker) {
				stall()
			}
			if _, writeErr := near.Write(buffer[:n]); err != nil || writeErr != nil {
				return
			}
		}
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go carry(near)
		}
	}()
	return listener.Addr().String(), met
}

func TestAReplicaStartsThoughAPageIsSlow(t *testing.T) {
	t.Parallel()
	first, m := startLoneReplica(t)
	first.Root().Create(t, testserver.ConfigMapsPath, configMapOfSize("slow", 1000))
	forgetThePast(t, m.dial(t))

	// A request gives etcd four seconds.
	address, stalled := stallOnce(t, m.address, strings.Repeat("x", 100), 4500*time.Millisecond)
	startReplicaOn(t, address).Root().Get(t, testserver.ConfigMapsPath+"/slow").Expect(t, http.StatusOK)
	select {
	case <-stalled:
	default:
		t.Error("no page was held up")
	}
}

func TestAReplicaStartsThoughAPageIsTooLarge(t *testing.T) {
	t.Parallel()
	first, m := startLoneReplica(t)
	// Pages grow over the small values, until one would take in all the large ones, which no reply may hold.
	const small, large = 200, 40
	for i := range small {
		first.Root().Create(t, testserver.ConfigMapsPath, configMapOfSize(fmt.Sprint("a", i), 1))
	}
	for i := range large {
		first.Root().Create(t, testserver.ConfigMapsPath, configMapOfSize(fmt.Sprint("b", i), 1_000_000))
	}
	forgetThePast(t, m.dial(t))

	names := func(r *replica) (names []string) {
		asMetadata := r.Root().WithHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")
		for _, item := range asMetadata.Get(t, testserver.ConfigMapsPath).Items(t) {
			names = append(names, item.GetName())
		}
		return names
	}
	if got, want := names(startReplicaOn(t, m.address)), names(first); len(got) < small+large || !slices.Equal(got, want) {
		t.Errorf("the new replica has %q, want %q", got, want)
	}
}

func TestAViewsWatchLosesNothingOnAFreshReplica(t *testing.T) {
	t.Parallel()
	const (
		view     = "/services/apiexport/root:provider/databases/clusters/*"
		all      = "/apis/example.com/v1/databases"
		inOne    = "/apis/example.com/v1/namespaces/default/databases"
		bindings = "/apis/apis.kcp.io/v1alpha2/apibindings"
	)
	first, m := startLoneReplica(t)
	provider := first.Root().NewWorkspace(t, "provider")
	provider.Create(t, "/apis/apis.kcp.io/v1alpha1/apiresourceschemas", example(t, "schema.yaml"))
	provider.Create(t, "/apis/apis.kcp.io/v1alpha2/apiexports", example(t, "export.yaml"))
	consumer := func(name string) *testserver.Workspace {
		w := first.Root().NewWorkspace(t, name)
		w.Create(t, bindings, example(t, "binding.yaml"))
		return w
	}
	order := func(w *testserver.Workspace, name string) {
		w.Create(t, inOne, testserver.YAML("{apiVersion: example.com/v1, kind: Database, metadata: {name: "+name+"}, spec: {engine: mysql}}"))
	}
	staying, unbinding, leaving := consumer("staying"), consumer("unbinding"), consumer("leaving")
	order(unbinding, "unbound")
	order(leaving, "left")
	resume := all + "?watch=true&resourceVersion=" + first.At(view).Get(t, all).Expect(t, http.StatusOK).Field(t, "metadata", "resourceVersion")

	// By the time of the next start, nothing that is stored says that two of these were consumers.
	order(staying, "kept")
	unbinding.Do(t, http.MethodDelete, bindings+"/databases", nil).Expect(t, http.StatusOK)
	unbinding.Await(t, bindings+"/databases", http.StatusNotFound)
	first.Root().Do(t, http.MethodDelete, testserver.WorkspacesPath+"/leaving", nil).Expect(t, http.StatusOK)
	first.Root().Await(t, testserver.WorkspacesPath+"/leaving", http.StatusNotFound)
	order(consumer("joining"), "last")

	fresh := startReplicaOn(t, m.address)
	var got []string
	for events := fresh.At(view).Watch(t, resume); !slices.Contains(got, "ADDED last"); {
		event := events.Next(t)
		if event.Type == watch.Error {
			t.Fatalf("etcd has every revision, but after %q came %v", got, event.Object)
		}
		got = append(got, fmt.Sprint(event.Type, " ", event.Object.GetName()))
	}
	if want := []string{"ADDED kept", "DELETED unbound", "DELETED left", "ADDED last"}; !slices.Equal(got, want) {
		t.Errorf("the watch brought %q, want %q", got, want)
	}

	fresh.process.Stop(t, syscall.SIGTERM)
	forgetThePast(t, m.dial(t))
	wantExpired(t, startReplicaOn(t, m.address).At(view).Watch(t, resume).Next(t))
}

func wantExpired(t *testing.T, event testserver.Event) {
	t.Helper()
	if event.Type != watch.Error || event.Object.Object["reason"] != string(metav1.StatusReasonExpired) {
		t.Errorf("the watch brought %s %v, want 410", event.Type, event.Object)
	}
}
