package telemetry

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/component-base/tracing"
	tracingv1 "k8s.io/component-base/tracing/api/v1"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/config/textfile"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
)

const (
	// flushTimeout is how long a stop waits for a collector to take the last spans.
	flushTimeout = 2 * time.Second
	// maxSpanTextBytes keeps a batch of 512 spans within the 4 MiB that gRPC servers take by default.
	maxSpanTextBytes = 500
)

// Tracing sends spans to an OpenTelemetry collector. The zero value sends none.
type Tracing struct {
	provider  tracing.TracerProvider
	directory *directory.Directory
}

// StartTracing reads a TracingConfiguration, unless path is empty. It does not wait for the collector.
func StartTracing(ctx context.Context, path string, index *directory.Directory) (Tracing, error) {
	if path == "" {
		return Tracing{}, nil
	}
	var file apiserver.TracingConfiguration
	err := textfile.ReadConfiguration(path, "TracingConfiguration", &file)
	if err == nil {
		err = tracingv1.ValidateTracingConfiguration(&file.TracingConfiguration, nil, nil).ToAggregate()
	}
	t := Tracing{directory: index}
	if err == nil {
		t.provider, err = tracing.NewProvider(ctx, &file.TracingConfiguration,
			[]otlptracegrpc.Option{otlptracegrpc.WithDialOption(grpc.WithUnaryInterceptor(sendMended))},
			[]resource.Option{resource.WithAttributes(attribute.String("service.name", "warren")), resource.WithHost()})
	}
	if err != nil {
		return Tracing{}, fmt.Errorf("cannot use --tracing-config-file %q: %w", path, err)
	}
	return t, nil
}

// sendMended keeps one request from losing a whole batch of spans. They quote paths and headers,
// but protobuf refuses text that is not UTF-8, and a collector refuses a large batch.
func sendMended(ctx context.Context, method string, batch, reply any, connection *grpc.ClientConn, send grpc.UnaryInvoker, options ...grpc.CallOption) error {
	mendText(batch.(proto.Message).ProtoReflect())
	return send(ctx, method, batch, reply, connection, options...)
}

func mendText(message protoreflect.Message) {
	for field, value := range message.Range {
		switch held := value.Interface().(type) {
		case string:
			message.Set(field, protoreflect.ValueOfString(strings.ToValidUTF8(held[:min(len(held), maxSpanTextBytes)], "?")))
		case protoreflect.Message:
			mendText(held)
		case protoreflect.List:
			for i := 0; field.Message() != nil && i < held.Len(); i++ {
				mendText(held.Get(i).Message())
			}
		}
	}
}

// Close sends the last spans. A collector that is away is no failure of the server's.
func (t Tracing) Close() {
	if t.provider == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	if err := t.provider.Shutdown(ctx); err != nil {
		klog.ErrorS(err, "Cannot send the last spans")
	}
}

// Filter gives an authenticated request a span. The stock filter does not know warren's
// admins, and records the query, which can hold a token.
func (t Tracing) Filter(next http.Handler) http.Handler {
	if t.provider == nil {
		return next
	}
	described := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		trace.SpanFromContext(ctx).SetAttributes(attribute.String("warren.workspace", workspaceOf(ctx, t.directory)),
			attribute.String("warren.cluster", tenancy.ClusterFrom(ctx).String()), attribute.String("audit-id", audit.GetAuditIDTruncated(ctx)))
		next.ServeHTTP(w, r)
	})
	return otelhttp.NewHandler(described, "", otelhttp.WithTracerProvider(t.provider), otelhttp.WithMeterProvider(noop.NewMeterProvider()),
		otelhttp.WithPropagators(tracing.Propagators()), otelhttp.WithPublicEndpointFn(isStranger), otelhttp.WithSpanNameFormatter(spanName))
}

// isStranger is true of a caller whose own trace is only linked to, as joining it would let them choose what is sampled.
func isStranger(r *http.Request) bool {
	caller, _ := request.UserFrom(r.Context())
	return !authz.IsServerAdmin(caller) && !slices.Contains(caller.GetGroups(), user.MonitoringGroup)
}

func spanName(_ string, r *http.Request) string {
	info, _ := request.RequestInfoFrom(r.Context())
	if !info.IsResourceRequest {
		return short(r.Method)
	}
	return short(info.Verb + " " + path.Join(schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}.String(), info.Subresource))
}
