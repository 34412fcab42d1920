package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

func TestTheAdminsTokenRotatesWithNoRestart(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t, testserver.WithUser("alice"))
	dir := s.Options.RootDirectory
	old := testserver.FromKubeconfig(t, filepath.Join(dir, "admin.kubeconfig")).At("")
	events := accessWatch(t, old.Root().Client, accessMaps)
	old.Get(t, "/rotate-token").Expect(t, http.StatusMethodNotAllowed)

	wantText(t, runWarren(t, 0, "admin", "rotate-token", "--root-directory", dir), "admin.kubeconfig")
	rotated := testserver.FromKubeconfig(t, filepath.Join(dir, "admin.kubeconfig")).At("")
	rotated.Root().CreateConfigMap(t, "later")
	accessExpired(t, "the old token", events)
	old.Root().Get(t, accessMaps).Expect(t, http.StatusUnauthorized)
	old.Do(t, http.MethodPost, "/rotate-token", nil).Expect(t, http.StatusUnauthorized)
	old.As("alice").Get(t, "/clusters/root/api").Expect(t, http.StatusOK)

	if answer := rotated.Do(t, http.MethodPost, "/rotate-token", nil).Expect(t, http.StatusNoContent); len(answer.Body) > 0 {
		t.Errorf("the answer tells the caller %q", answer.Body)
	}
	latest := testserver.FromKubeconfig(t, filepath.Join(dir, "admin.kubeconfig")).RESTConfig().BearerToken
	s.Restart(t)
	s.WithToken(latest).Root().Get(t, accessMaps).Expect(t, http.StatusOK)
	s.WithToken(rotated.RESTConfig().BearerToken).Root().Get(t, accessMaps).Expect(t, http.StatusUnauthorized)
}

func TestATokenThatCannotBeStoredIsNotRotated(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t)
	file := filepath.Join(s.Options.RootDirectory, "admin.token")
	if err := os.MkdirAll(filepath.Join(authnMust(file, os.Remove(file)), "in the way"), 0o700); err != nil {
		t.Fatal(err)
	}
	wantText(t, runWarren(t, 1, "admin", "rotate-token", "--root-directory", s.Options.RootDirectory), "unchanged", "admin.token")
	s.Root().Get(t, accessMaps).Expect(t, http.StatusOK)
}
