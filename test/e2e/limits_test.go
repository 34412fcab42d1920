package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"runtime"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

func wantOverflow(t *testing.T, answer *testserver.Response, flag string) {
	t.Helper()
	wantText(t, answer.Expect(t, http.StatusTooManyRequests).Status(t).Message, flag)
	if answer.Header.Get("Retry-After") == "" {
		t.Errorf("no Retry-After: %v", answer)
	}
}

// holdRequest starts a create whose body does not arrive until the returned function is called.
func holdRequest(t *testing.T, in *testserver.Workspace) (finish func()) {
	t.Helper()
	_, finish = startHeldRequest(t, in)
	return finish
}

// holdRunningRequest is holdRequest, and returns once the handler has read a
// good part of the body: it sends more than HTTP/2 lets go unread.
func holdRunningRequest(t *testing.T, in *testserver.Workspace) (finish func()) {
	t.Helper()
	body, finish := startHeldRequest(t, in)
	if _, err := io.WriteString(body, strings.Repeat(" ", 3_000_000)); err != nil {
		t.Fatal(err)
	}
	return finish
}

func startHeldRequest(t *testing.T, in *testserver.Workspace) (_ io.Writer, finish func()) {
	t.Helper()
	body, writer := io.Pipe()
	config := in.RESTConfig()
	config.Dial = new(net.Dialer).DialContext // a connection of its own, because a 401 makes the server close a shared one
	request := authnMust(kubernetes.NewForConfig(config)).CoreV1().RESTClient().Post().AbsPath(testserver.ConfigMapsPath).SetHeader("Content-Type", "application/json").Body(body)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer body.Close()
		request.Do(t.Context())
	}()
	finish = func() { _ = writer.Close(); <-ended }
	t.Cleanup(finish)
	return writer, finish
}

func TestEachLimitBindsOneWorkspaceAndNamesItsFlag(t *testing.T) {
	t.Parallel()
	limited := testserver.Start(t, testserver.WithUser("alice"), testserver.WithOptions(func(o *server.Options) {
		o.MaxRequestsPerWorkspace, o.MaxWatchesPerWorkspace, o.MaxProxiedConnectionsPerWorkspace = 1, 2, 1
		o.MaxCRDsPerWorkspace, o.MaxStoredBytesPerWorkspace = 1, 100_000
		o.EgressAllow = []string{"127.0.0.0/8"}
	}))
	other := limited.NewTenant(t)

	t.Run("requests", func(t *testing.T) {
		full := limited.NewTenant(t)
		for range 3 { // an outsider's requests take no share, though they never end
			holdRequest(t, &testserver.Workspace{Client: full.As("alice")})
			holdRequest(t, &testserver.Workspace{Client: full.WithToken("")})
		}
		full.Get(t, testserver.ConfigMapsPath).Expect(t, http.StatusOK)
		finish := holdRunningRequest(t, full)
		wantOverflow(t, full.Get(t, testserver.ConfigMapsPath), "--max-requests-per-workspace")
		other.Get(t, testserver.ConfigMapsPath).Expect(t, http.StatusOK)
		finish()
	})
	t.Run("watches", func(t *testing.T) {
		full, path := limited.NewTenant(t), testserver.ConfigMapsPath+"?watch=true"
		first := full.Open(t, http.MethodGet, path, nil)
		full.Watch(t, path)
		wantOverflow(t, full.Get(t, path), "--max-watches-per-workspace")
		other.Watch(t, path)
		_ = first.Body.Close()
		full.Await(t, path+"&timeoutSeconds=1", http.StatusOK)
	})
	t.Run("proxied connections", func(t *testing.T) {
		backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}))
		t.Cleanup(backend.Close)
		address, _ := url.Parse(backend.URL)
		full := limited.NewTenant(t)
		full.Create(t, "/api/v1/namespaces/default/services", testserver.YAML(`{metadata: {name: web}, spec: {ports: [{port: 80}]}}`))
		full.Create(t, "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", testserver.YAML(`
metadata: {name: web, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{port: `+address.Port()+`}]
endpoints: [{addresses: [127.0.0.1]}]`))
		const path = "/api/v1/namespaces/default/services/web:80/proxy/"
		if first := full.Open(t, http.MethodGet, path, nil); first.StatusCode != http.StatusOK {
			t.Fatalf("the first connection got %d", first.StatusCode)
		}
		wantOverflow(t, full.Get(t, path), "--max-proxied-connections-per-workspace")
	})
	t.Run("CRDs", func(t *testing.T) {
		full := limited.NewTenant(t)
		second := testserver.YAML(strings.ReplaceAll(string(ranchHorses("legs")), "stable.dev", "field.dev"))
		full.Create(t, ranchCRDs, ranchHorses("legs"))
		wantText(t, full.Do(t, http.MethodPost, ranchCRDs, second).Expect(t, http.StatusForbidden).Status(t).Message, "--max-crds-per-workspace")
		other.Create(t, ranchCRDs, second)
	})
	t.Run("stored bytes", func(t *testing.T) {
		full, data := limited.NewTenant(t), `"data": {"text": "`+strings.Repeat("x", 60_000)+`"}}`
		full.Create(t, testserver.ConfigMapsPath, `{"metadata": {"name": "first"}, `+data)
		small := full.CreateConfigMap(t, "small")
		for _, refused := range []*testserver.Response{
			full.Do(t, http.MethodPost, testserver.ConfigMapsPath, `{"metadata": {"name": "second"}, `+data),
			full.Do(t, http.MethodPatch, small, "{"+data),
		} {
			wantText(t, refused.Expect(t, http.StatusForbidden).Status(t).Message, "--max-stored-bytes-per-workspace")
		}
		other.Create(t, testserver.ConfigMapsPath, `{"metadata": {"name": "first"}, `+data)
		full.Do(t, http.MethodDelete, testserver.ConfigMapsPath+"/first", nil).Expect(t, http.StatusOK)
		full.Do(t, http.MethodPatch, small, "{"+data).Expect(t, http.StatusOK)
	})
}

func TestTheServersTotalsLeaveRoomForAModestTenant(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T, limit func(*server.Options)) (greedy, modest *testserver.Workspace) {
		t.Parallel()
		limited := testserver.Start(t, testserver.WithOptions(limit))
		return limited.NewTenant(t), limited.NewTenant(t)
	}
	t.Run("requests", func(t *testing.T) {
		greedy, modest := start(t, func(o *server.Options) { o.MaxRequestsInflight = 4 })
		holdRunningRequest(t, greedy)
		holdRunningRequest(t, greedy)
		wantOverflow(t, greedy.Get(t, testserver.ConfigMapsPath), "--max-requests-inflight")
		modest.Get(t, testserver.ConfigMapsPath).Expect(t, http.StatusOK)
	})
	t.Run("watches", func(t *testing.T) {
		greedy, modest := start(t, func(o *server.Options) { o.MaxLongRunningRequestsInflight = 4 })
		const path = testserver.ConfigMapsPath + "?watch=true"
		greedy.Watch(t, path)
		greedy.Watch(t, path)
		wantOverflow(t, greedy.Get(t, path), "--max-long-running-requests-inflight")
		modest.Watch(t, path)
	})
	t.Run("bodies", func(t *testing.T) {
		greedy, modest := start(t, func(o *server.Options) { o.MaxBodyBytesInflight = 6_200_000 })
		padded := func(name string, spaces int) string {
			return `{"metadata": {"name": "` + name + `"}}` + strings.Repeat(" ", spaces)
		}
		finish := holdRunningRequest(t, greedy)
		wantOverflow(t, greedy.Do(t, http.MethodPost, testserver.ConfigMapsPath, padded("large", 2_500_000)), "--max-body-bytes-inflight")
		modest.Create(t, testserver.ConfigMapsPath, padded("small", 1_000_000))
		finish()
		greedy.Create(t, testserver.ConfigMapsPath, padded("large", 2_500_000))
	})
}

func TestSelectorsHaveFewTermsUnlessTheOperatorAllowsMore(t *testing.T) {
	t.Parallel()
	home, lenient := shared.Server(t).NewTenant(t), testserver.Start(t, testserver.WithOptions(func(o *server.Options) { o.MaxSelectorTerms = 1000 }))
	byLabel, byField := "?labelSelector="+strings.Repeat("!a,", 300)+"!a", "?fieldSelector="+strings.Repeat("metadata.name!%3Da,", 300)
	for _, path := range []string{accessMaps + byLabel, accessMaps + byField, accessMaps + byLabel + "&watch=true", "/api/v1/watch/configmaps" + byLabel} {
		apiRefused(t, home.Get(t, path), http.StatusBadRequest, "--max-selector-terms")
		apiEqual(t, "the lenient server's answer", lenient.Root().Open(t, http.MethodGet, path, nil).StatusCode, http.StatusOK)
	}
	apiRefused(t, home.Do(t, http.MethodDelete, accessMaps+byLabel, nil), http.StatusBadRequest, "--max-selector-terms")
	home.Get(t, accessMaps+"?labelSelector=a+in+("+strings.Repeat("b,", 1000)+"b)").Expect(t, http.StatusOK)
}

func TestSlowRequestsDoNotKeepTheirSeats(t *testing.T) {
	t.Parallel()
	slow, quiet := shared.Server(t).NewTenant(t), shared.Server(t).NewTenant(t)
	for range min(4*runtime.GOMAXPROCS(0), 300) { // more than there are seats
		holdRequest(t, slow)
	}
	for range 20 {
		quiet.Get(t, testserver.ConfigMapsPath).Expect(t, http.StatusOK)
	}
}

func TestAWatcherThatStopsReadingIsDroppedAndDelaysNoOne(t *testing.T) {
	t.Parallel()
	own := testserver.Start(t, testserver.WithOptions(func(o *server.Options) { o.MaxWatchesPerWorkspace = 2 }))
	home, path := own.NewTenant(t), testserver.ConfigMapsPath+"?watch=true"
	home.Watch(t, path) // and never read
	reading := home.Watch(t, path)
	for i := range 12 { // more than HTTP/2 lets a stream have in flight
		home.Create(t, testserver.ConfigMapsPath, fmt.Sprintf(`{"metadata": {"name": "c%d"}, "data": {"text": "%s"}}`, i, strings.Repeat("x", 900_000)))
		if got := reading.Next(t).Object.GetName(); got != fmt.Sprint("c", i) {
			t.Fatalf("event %d is of %s", i, got)
		}
	}
	home.Await(t, "/api/v1/secrets?watch=true&timeoutSeconds=1", http.StatusOK) // its place is free again
}

// The server is a process of its own, so that its peak memory is its own too.
func TestHostileSizesAreRefusedInBoundedMemory(t *testing.T) {
	t.Parallel()
	_, server := testserver.StartProcess(t, t.TempDir())
	home := server.NewTenant(t)
	aliases := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		aliases += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	rule := func(limits, rule string) testserver.YAML {
		return testserver.YAML(`
metadata: {name: costs.test.dev}
spec:
  group: test.dev
  scope: Cluster
  names: {kind: Cost, plural: costs}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {
      numbers: {type: array, ` + limits + `items: {type: integer}, x-kubernetes-validations: [{rule: "` + rule + `"}]}}}}}`)
	}
	const quadratic = "self.all(a, self.all(b, a + b >= 0))"
	home.Create(t, ranchCRDs, rule("maxItems: 1000, ", quadratic))
	for name, answer := range map[string]*testserver.Response{
		"deep JSON":             home.Do(t, http.MethodPost, testserver.ConfigMapsPath, strings.Repeat(`{"a":`, 400_000)+"1"+strings.Repeat("}", 400_000)),
		"deep YAML":             home.Do(t, http.MethodPost, testserver.ConfigMapsPath, testserver.YAML(strings.Repeat("[", 1_000_000))),
		"YAML aliases":          home.Do(t, http.MethodPost, testserver.ConfigMapsPath, testserver.YAML(aliases)),
		"YAML aliases applied":  home.Do(t, http.MethodPatch, testserver.ConfigMapsPath+"/a?fieldManager=test", testserver.YAML(aliases)),
		"a huge selector":       home.Get(t, testserver.ConfigMapsPath+"?labelSelector="+strings.Repeat("a!%3Db,", 50_000)+"a"),
		"a huge field selector": home.Get(t, testserver.ConfigMapsPath+"?fieldSelector="+strings.Repeat("metadata.name!%3Db,", 20_000)+"metadata.name!%3Da"),
		"unbounded CEL":         home.Do(t, http.MethodPost, ranchCRDs+"?dryRun=All", rule("", quadratic)),
		"costly CEL": home.Do(t, http.MethodPost, "/apis/test.dev/v1/costs",
			`{"apiVersion": "test.dev/v1", "kind": "Cost", "metadata": {"name": "a"}, "numbers": [`+strings.Repeat("1,", 999)+"1]}"),
	} {
		if status := answer.Status(t); status.Code < 400 || status.Code > 499 || status.Message == "" {
			t.Errorf("%s: %v", name, answer)
		}
	}
	const limit = 1 << 30
	var obtained float64 // what the Go runtime has ever taken from the system
	_, line, _ := strings.Cut(string(server.Get(t, "/metrics").Body), "\ngo_memstats_sys_bytes ")
	if _, err := fmt.Sscan(line, &obtained); err != nil || obtained > limit {
		t.Errorf("the server has taken %.0f bytes, and the cap is %d: %v", obtained, limit, err)
	}
}
