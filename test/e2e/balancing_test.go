package e2e

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

func TestGoawayMakesAClientConnectAnewWithoutErrors(t *testing.T) {
	t.Parallel()
	root := testserver.Start(t, testserver.WithOptions(func(o *server.Options) { o.GoawayChance = 0.02 })).Root()
	var dials atomic.Int32
	config := root.RESTConfig()
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		dials.Add(1)
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	ctx, cancel := context.WithTimeout(t.Context(), testserver.Timeout)
	defer cancel()
	maps := authnMust(kubernetes.NewForConfig(config)).CoreV1().ConfigMaps("default")
	open := authnMust(maps.Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=plans"}))
	defer open.Stop()

	plans := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "plans"}}
	for sent := 0; dials.Load() < 4; sent++ {
		if _, err := maps.Create(ctx, plans, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil || sent == 2000 { // 40 are to be expected by then
			t.Fatalf("after %d requests on %d connections: %v", sent, dials.Load(), err)
		}
	}
	authnMust(maps.Create(ctx, plans, metav1.CreateOptions{}))
	apiEqual(t, "what a watch on the first connection sees", (<-open.ResultChan()).Type, watch.Added)
}

func TestAServerStillServesDuringItsShutdownDelay(t *testing.T) {
	t.Parallel()
	process, admin := testserver.StartProcess(t, t.TempDir(), "--shutdown-delay-duration=1h")
	admin.Get(t, "/readyz").Expect(t, http.StatusOK)
	open := accessWatch(t, admin.Root().Client, accessMaps)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		process.Stop(t, syscall.SIGTERM)
	}()
	wantText(t, string(admin.Await(t, "/readyz", http.StatusServiceUnavailable).Body), "shutting down")

	newcomer := testserver.FromRESTConfig(t, admin.RESTConfig())
	newcomer.Get(t, "/livez").Expect(t, http.StatusOK)
	newcomer.Root().CreateConfigMap(t, "late")
	apiEvents(t, open, "ADDED late")
	apiEqual(t, "the exit code after a second signal", process.Stop(t, syscall.SIGTERM), -1)
	<-ended
}

func TestAServerStopsCleanlyAfterItsShutdownDelay(t *testing.T) {
	t.Parallel()
	process, admin := testserver.StartProcess(t, t.TempDir(), "--shutdown-delay-duration=50ms")
	open := accessWatch(t, admin.Root().Client, accessMaps)
	stopCleanly(t, process)
	open.Rest(t)
}
