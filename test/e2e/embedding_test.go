package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

// It counts the goroutines of the whole process, so it is not parallel.
func TestAServerLeavesNothingBehindWhetherItStartsOrNot(t *testing.T) {
	s := testserver.Start(t) // the first server also starts what libraries keep for good
	s.Root().CreateConfigMap(t, "kept")
	s.Stop(t)
	before := runtime.NumGoroutine()

	// The kubeconfig is written last, so this start fails with etcd and the API running.
	obstacle := filepath.Join(s.Options.RootDirectory, "admin.kubeconfig")
	if err := errors.Join(os.Remove(obstacle), os.Mkdir(obstacle, 0o700)); err != nil {
		t.Fatal(err)
	}
	if _, err := server.Start(t.Context(), s.Options); err == nil || !strings.Contains(err.Error(), obstacle) {
		t.Fatalf("got %v, want an error that names %s", err, obstacle)
	}
	if err := os.Remove(obstacle); err != nil {
		t.Fatal(err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	running, err := server.Start(ctx, s.Options)
	cancel()
	if err != nil {
		t.Fatalf("the failed start still holds the port or the directory: %v", err)
	}
	s.Root().Get(t, testserver.ConfigMapsPath+"/kept").Expect(t, http.StatusOK)
	s.Root().Watch(t, testserver.ConfigMapsPath+"?watch=true").Next(t)
	if err := running.Close(); err != nil {
		t.Fatal(err)
	}
	<-running.Done()

	testserver.Eventually(t, "the servers' goroutines have ended", func() error {
		if after := runtime.NumGoroutine(); after > before {
			var stacks strings.Builder
			err := pprof.Lookup("goroutine").WriteTo(&stacks, 1)
			return errors.Join(fmt.Errorf("there are %d, up from %d:\n%s", after, before, &stacks), err)
		}
		return nil
	})
}
