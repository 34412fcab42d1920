package objectstore_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	auditapi "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/storage"

	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
)

func TestAListWhoseBodyIsAuditedIsChargedInFull(t *testing.T) {
	t.Parallel()
	const count, size = 24, 500_000
	p := newPods(t)
	for i := range count {
		pod := newPod(fmt.Sprint("p", i))
		pod.Spec.NodeName = strings.Repeat("x", size)
		must(t, p.Create(t.Context(), "/pods/test-ns/"+pod.Name, pod, nil, 0))
	}
	list := func(level auditapi.Level) (decoded int, charged int64) {
		ctx := audit.WithAuditContext(request.WithRequestInfo(t.Context(), &request.RequestInfo{Verb: "list"}))
		must(t, audit.AuditContextFrom(ctx).Init(audit.RequestAuditConfig{Level: level}, nil))
		ctx, release := objectstore.WithAllowance(ctx, func(_ context.Context, bytes int64) (func(), error) {
			charged = bytes
			return func() {}, nil
		})
		defer release()
		var found example.PodList
		objectstore.Around(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			must(t, p.GetList(r.Context(), "/pods/", storage.ListOptions{Recursive: true, Predicate: storage.Everything}, &found))
		}), true).ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/pods", nil))
		return len(found.Items), charged
	}

	// The objects, the answer and the audit event each hold the whole list.
	if decoded, charged := list(auditapi.LevelRequestResponse); decoded != count || charged < 3*count*size {
		t.Errorf("with its body audited, %d of %d objects were decoded at once, for a charge of %d bytes", decoded, count, charged)
	}
	if decoded, charged := list(auditapi.LevelMetadata); decoded == count || charged > count*size {
		t.Errorf("streamed, %d of %d objects were decoded at once, for a charge of %d bytes", decoded, count, charged)
	}
}
