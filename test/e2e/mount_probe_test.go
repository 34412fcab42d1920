package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren-gateway/warren/test/testserver"
)

func TestMountProbes(t *testing.T) {
	t.Parallel()
	gateway := testserver.Start(t, proxyToLoopback)
	for name, test := range map[string]func(*testing.T, *testserver.Workspace){
		"NoWriteToTheWorkspaceCausesOne": probeNotCausedByWrites,
		"NoRedirectIsFollowed":           probeFollowsNoRedirect,
		"HugeHeadersAreNotRead":          probeReadsLittle,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, gateway.NewTenant(t))
		})
	}
}

func probeNotCausedByWrites(t *testing.T, home *testserver.Workspace) {
	var probes atomic.Int64
	_, target := mountMock(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(500 + int(probes.Add(1)%50)) })
	start := time.Now()
	mountAt(t, home, target)
	mountAwaitStatus(t, home, "Unavailable", "with status 5")
	for i := range 20 {
		home.Do(t, http.MethodPatch, mountPath, fmt.Sprintf(`{"metadata": {"labels": {"round": "%d"}}}`, i)).Expect(t, http.StatusOK)
	}
	// A slow machine only raises this bound.
	if got, due := probes.Load(), 1+int64(time.Since(start)/(10*time.Second)); got > due {
		t.Errorf("the server got %d probes, and %d were due", got, due)
	}
}

func probeFollowsNoRedirect(t *testing.T, home *testserver.Workspace) {
	_, target := mountMock(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/collect" {
			t.Errorf("the probe came with %q", r.Header.Get("Authorization"))
		}
		http.Redirect(w, r, "/collect", http.StatusTemporaryRedirect)
	})
	mountAt(t, home, target)
	mountAwaitStatus(t, home, "Unavailable", "with status 307")
}

func probeReadsLittle(t *testing.T, home *testserver.Workspace) {
	_, target := mountMock(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Padding", strings.Repeat("x", 100<<10))
	})
	mountAt(t, home, target)
	mountAwaitStatus(t, home, "Unavailable", "no valid answer")
}
