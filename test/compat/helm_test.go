package compat

import (
	"net/http"
	"strings"
	"testing"
)

func TestHelmManagesAChartThatShipsCRDs(t *testing.T) {
	t.Parallel()
	home := startGateway(t).NewTenant(t)
	bind(t, home.Client, "cluster-admin", "alice")
	environment := append(home.As("alice").Environment(t), "HELM_NAMESPACE=ranch")
	helm := func(command string) string {
		t.Helper()
		output, err := runInstalled(t, "HELM", environment, strings.Fields(command)...)
		if err != nil {
			t.Fatalf("helm %s: %v\n%s", command, err, output)
		}
		return output
	}
	const core, herd = "/api/v1/namespaces/ranch", "/apis/wildwest.dev/v1/namespaces/ranch/herds/cattle"
	expectRelease := func(size, port string, barn int) {
		t.Helper()
		expectOutput(t, string(home.Get(t, herd).Body), `"spec":{"size":`+size+`}`)
		expectOutput(t, string(home.Get(t, core+"/services/gate").Body), `"ports":[{"protocol":"TCP","port":`+port+`,"targetPort":`+port+`}]`)
		home.Get(t, core+"/configmaps/barn").Expect(t, barn)
	}

	helm("install ranch testdata/chart --create-namespace --wait")
	expectRelease("1", "8001", http.StatusNotFound)

	helm("upgrade ranch testdata/chart --set size=5,barn=true --wait")
	expectRelease("5", "8005", http.StatusOK)
	if got, want := home.Get(t, core+"/configmaps/barn").Field(t, "data", "namespace"), home.Get(t, core).Field(t, "metadata", "uid"); got != want {
		t.Errorf("the template looked up the UID %q, want %q", got, want)
	}
	if got := home.Get(t, core+"/configmaps/hook").Field(t, "data", "revision"); got != "2" {
		t.Errorf("the hook last ran for revision %q", got)
	}

	output, err := runInstalled(t, "HELM", environment, "upgrade", "ranch", "testdata/chart", "--set=size=-1,barn=true", "--atomic")
	if err == nil {
		t.Errorf("an upgrade against the CRD's schema succeeded")
	}
	expectOutput(t, output, "spec.size", "has been rolled back")
	expectRelease("5", "8005", http.StatusOK)

	helm("rollback ranch 1 --wait")
	expectRelease("1", "8001", http.StatusNotFound)
	expectOutput(t, helm("history ranch"), "deployed ranch-1.0.0 Rollback to 1")
	expectOutput(t, helm("list --all-namespaces"), "ranch ranch 5")

	helm("uninstall ranch --wait")
	for _, path := range []string{herd, core + "/services/gate", core + "/serviceaccounts/hand", rbacPath + "/namespaces/ranch/rolebindings/hand"} {
		home.Get(t, path).Expect(t, http.StatusNotFound)
	}
	if records := home.Get(t, core+"/secrets").Items(t); len(records) > 0 {
		t.Errorf("%d records of the release are left", len(records))
	}
}
