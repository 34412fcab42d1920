package e2e

import (
	"context"
	"encoding/hex"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	collectorv1 "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracev1 "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

// traceCollector keeps the spans that it is sent over OTLP.
type traceCollector struct {
	collectorv1.UnimplementedTraceServiceServer
	stuck bool

	mu    sync.Mutex
	spans []*tracev1.Span
}

func (c *traceCollector) Export(ctx context.Context, batch *collectorv1.ExportTraceServiceRequest) (*collectorv1.ExportTraceServiceResponse, error) {
	if c.stuck {
		<-ctx.Done()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range batch.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			c.spans = append(c.spans, scope.GetSpans()...)
		}
	}
	return &collectorv1.ExportTraceServiceResponse{}, ctx.Err()
}

func (c *traceCollector) listen(t *testing.T) (endpoint string) {
	listener, service := authnMust(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer()
	collectorv1.RegisterTraceServiceServer(service, c)
	go func() { _ = service.Serve(listener) }() // until Stop
	t.Cleanup(service.Stop)
	return listener.Addr().String()
}

func (c *traceCollector) all() []*tracev1.Span {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.spans)
}

// of returns the span of a request, or nil.
func (c *traceCollector) of(answer *testserver.Response) *tracev1.Span {
	for _, span := range c.all() {
		if span.GetKind() == tracev1.Span_SPAN_KIND_SERVER && traceAttribute(span, "audit-id") == answer.Header.Get("Audit-Id") {
			return span
		}
	}
	return nil
}

func traceAttribute(span *tracev1.Span, key string) string {
	for _, attribute := range span.GetAttributes() {
		if attribute.GetKey() == key {
			return attribute.GetValue().GetStringValue()
		}
	}
	return ""
}

const traceFileHead = "apiVersion: apiserver.config.k8s.io/v1\nkind: TracingConfiguration\n"

func traceFile(t *testing.T, endpoint string, perMillion int) string {
	return authnFile(t, "\ufeff"+strings.ReplaceAll(fmt.Sprintf("%sendpoint: %s\nsamplingRatePerMillion: %d\n", traceFileHead, endpoint, perMillion), "\n", "\r\n"))
}

// startTracing returns a server whose Stop sends the last spans.
func startTracing(t *testing.T, perMillion int) (*testserver.Server, *traceCollector) {
	collector := &traceCollector{}
	file := traceFile(t, collector.listen(t), perMillion)
	return testserver.Start(t, testserver.WithUser("alice"), testserver.WithUser("monitor", "system:monitoring"), proxyToLoopback,
		testserver.WithOptions(func(o *server.Options) { o.TracingConfigFile = file })), collector
}

const traceID, traceParentID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"

func traced(c *testserver.Client) *testserver.Client {
	return c.WithHeader("Traceparent", "00-"+traceID+"-"+traceParentID+"-01")
}

func TestSpansNameTheirWorkspaceAndHoldNoQuery(t *testing.T) {
	t.Parallel()
	s, collector := startTracing(t, 1_000_000)
	home := s.NewTenant(t)
	created := home.Create(t, accessMaps+"?token=hunter2", accessMap("plans"))
	home.Get(t, accessMaps+"?token=hunter2")
	home.Get(t, accessMaps+"?token=hunter2&watch=true&timeoutSeconds=1&resourceVersion=bad")
	proxyBackend(t, home, proxyEcho)
	home.Get(t, proxyURL+"/?token=hunter2").Expect(t, http.StatusOK)
	tenants := traced(home.As("alice")).Get(t, accessMaps)
	// Protobuf refuses text that is not UTF-8, and with it the whole batch.
	garbled := []*testserver.Response{home.Get(t, accessMaps+"/%FF"), home.As("alice").WithHeader("User-Agent", "\xff").Get(t, "/api/v1/%FF")}
	for range 5 { // more than a collector takes at once
		garbled = append(garbled, home.WithHeader("User-Agent", strings.Repeat("a", 900_000)).Get(t, accessMaps))
	}
	s.Stop(t)

	span := collector.of(created)
	if span.GetName() != "create configmaps" || traceAttribute(span, "warren.workspace") != home.Path || traceAttribute(span, "warren.cluster") != home.ID {
		t.Fatalf("of %d spans, that of a create is %v", len(collector.all()), span)
	}
	if !slices.ContainsFunc(collector.all(), func(other *tracev1.Span) bool {
		return other.GetName() == "commit" && slices.Equal(other.GetTraceId(), span.GetTraceId())
	}) {
		t.Error("the create's trace has no commit")
	}
	if span := collector.of(tenants); len(span.GetLinks()) != 1 || hex.EncodeToString(span.GetLinks()[0].GetTraceId()) != traceID || hex.EncodeToString(span.GetTraceId()) == traceID {
		t.Errorf("a tenant's trace is not just linked to in %v", span)
	}
	for _, answer := range garbled {
		if collector.of(answer) == nil {
			t.Errorf("no span for %v", answer)
		}
	}
	for _, span := range collector.all() {
		if text := span.String(); strings.Contains(text, "hunter2") || strings.Contains(text, s.RESTConfig().BearerToken) {
			t.Errorf("a span holds a query or a token: %s", text)
		}
	}
}

func TestOnlyAdminsAndMonitorsChooseWhatIsSampled(t *testing.T) {
	t.Parallel()
	s, collector := startTracing(t, 0)
	root := s.Root()
	joined := []*testserver.Response{traced(root.Client).Get(t, accessMaps), traced(root.As("monitor")).Get(t, accessMaps)}
	unsampled := []*testserver.Response{root.Get(t, accessMaps), traced(root.As("alice")).Get(t, accessMaps), traced(root.WithToken("")).Get(t, accessMaps),
		traced(accessAs(root.As("alice"), "boss", "system:kcp:admin")).Get(t, accessMaps)}
	s.Stop(t)
	for _, answer := range joined {
		if span := collector.of(answer); hex.EncodeToString(span.GetTraceId()) != traceID || hex.EncodeToString(span.GetParentSpanId()) != traceParentID {
			t.Errorf("%v\nhas the span %v", answer, span)
		}
	}
	for _, answer := range unsampled {
		if span := collector.of(answer); span != nil {
			t.Errorf("%v\nhas the span %v", answer, span)
		}
	}
}

func TestABadTracingFileStopsTheStart(t *testing.T) {
	t.Parallel()
	for want, content := range map[string]string{
		"kind TracingConfiguration":    "password: hunter2\n",
		`unknown field "samplingRate"`: traceFileHead + "samplingRate: 1",
		"one million":                  traceFileHead + "samplingRatePerMillion: 1000001",
		"must be positive":             traceFileHead + "samplingRatePerMillion: -1",
		"unsupported scheme":           traceFileHead + "endpoint: http://127.0.0.1:0",
		`more after a "---"`:           traceFileHead + "---\n" + traceFileHead,
	} {
		var options server.Options
		options.TracingConfigFile = authnFile(t, content)
		if got := authnStartError(t, options); !strings.Contains(got, want) || !strings.Contains(got, "--tracing-config-file") || strings.Contains(got, "hunter2") {
			t.Errorf("want an error about %s and no file's content, got: %s", want, got)
		}
	}
}

func TestAServerDoesNotWaitForItsCollector(t *testing.T) {
	t.Parallel()
	var servers []loggingServer
	for _, endpoint := range []string{"unix://" + filepath.Join(t.TempDir(), "absent"), (&traceCollector{stuck: true}).listen(t)} {
		s := startLogging(t, "json", "--tracing-config-file="+traceFile(t, endpoint, 1_000_000))
		s.Root().CreateConfigMap(t, "plans")
		servers = append(servers, s)
	}
	var stops sync.WaitGroup
	for _, s := range servers {
		stops.Go(func() {
			s.stopWithout(t)
			// Only the server's own deadline gives this line. The exporter would go on trying.
			wantText(t, s.process.Output(t), "Cannot send the last spans")
		})
	}
	stops.Wait()
}
