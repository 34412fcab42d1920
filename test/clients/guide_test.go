package clients

import (
	"bufio"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/manual"
	"github.com/warren-gateway/warren/test/testserver"
)

func TestTheGuideForProvidersWorks(t *testing.T) {
	t.Parallel()
	dir, port := t.TempDir(), testserver.FreePort(t)
	must(t, os.CopyFS(filepath.Join(dir, "config/examples"), os.DirFS(testserver.RepositoryPath(t, "config/examples"))))
	must(t, os.CopyFS(filepath.Join(dir, "test/clients/databases"), os.DirFS(testserver.RepositoryPath(t, "test/clients/databases"))))
	schema := filepath.Join(dir, "test/clients/databases/both-versions.yaml")
	text, err := os.ReadFile(schema)
	must(t, err)
	must(t, os.WriteFile(schema, []byte(strings.ReplaceAll(string(text), "9443", port)), 0o600))

	reader := manual.NewReader(t, dir, testserver.Warren.Path(t))
	reader.Ports = map[string]string{"9443": port}
	reader.Servers = map[string]func(args []string){"databases": func(args []string) {
		testserver.Databases.Launch(t, dir, args...).AwaitOutput(t, "Serving")
	}}
	reader.Follow(t, manual.Steps(t, testserver.RepositoryPath(t, "docs/guides/run-a-service.md")))

	const logs = "/apis/example.com/v2/namespaces/default/databases/orders/logs"
	consumer := testserver.FromKubeconfig(t, filepath.Join(dir, ".warren", "admin.kubeconfig")).At("/clusters/root:consumer")
	stream := consumer.Open(t, http.MethodGet, logs+"?follow=true", nil)
	defer stream.Body.Close()
	lines := bufio.NewScanner(stream.Body)
	for _, want := range []string{"log opened", "checkpoint complete"} {
		if !lines.Scan() || !strings.Contains(lines.Text(), want) {
			t.Errorf("the stream has %q (%v), want %q", lines.Text(), lines.Err(), want)
		}
	}

	// Another provider names the same server.
	rival := consumer.NewTenant(t)
	apply(t, rival, "config/examples/schema.yaml", "test/clients/databases/logs.yaml")
	server := consumer.At("/clusters/root:provider").Get(t, "/apis/example.com/v1/servers/main").Object(t)
	server.SetResourceVersion("")
	rival.Create(t, "/apis/example.com/v1/servers", server)
	rival.Create(t, "/apis/apis.kcp.io/v1alpha2/apiexports", testserver.YAML(`{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: databases}, spec: {resources: [
  {name: databases, group: example.com, schema: rev1.databases.example.com},
  {name: databases/logs, group: example.com, schema: rev1.logs.example.com, storage: {virtual: {reference: {apiGroup: example.com, kind: Server, name: main}}}}]}}`))
	rival.Create(t, "/apis/apis.kcp.io/v1alpha2/apibindings", testserver.YAML(`{apiVersion: apis.kcp.io/v1alpha2, kind: APIBinding, metadata: {name: own}, spec: {reference: {export: {name: databases}}}}`))
	apply(t, rival, "config/examples/database.yaml")
	if answer := rival.Get(t, ordersPath+"/logs").Expect(t, http.StatusForbidden); !strings.Contains(string(answer.Body), "audience") {
		t.Errorf("the rival's call is refused for another reason: %v", answer)
	}
}
