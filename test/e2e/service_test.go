package e2e

import (
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	proxyServicesPath = "/api/v1/namespaces/default/services"
	proxySlicesPath   = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"
)

func TestServicesAreAppliedDefaultedAndPrinted(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	home.Kubectl().Apply(t, testserver.YAML(`
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{name: http, port: 80}, {name: dns, port: 53, protocol: UDP, targetPort: dns}]}
---
apiVersion: v1
kind: Service
metadata: {name: docs}
spec: {type: ExternalName, externalName: docs.example.com.}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web-1}
addressType: IPv4
ports: [{port: 8080}]
endpoints: [{addresses: [127.0.0.1]}]
`))
	var web corev1.Service
	home.Get(t, proxyServicesPath+"/web").Into(t, &web)
	want := corev1.ServicePort{Name: "http", Port: 80, Protocol: corev1.ProtocolTCP, TargetPort: intstr.FromInt32(80)}
	if web.Spec.Type != corev1.ServiceTypeClusterIP || web.Spec.ClusterIP != corev1.ClusterIPNone || web.Spec.Ports[0] != want {
		t.Errorf("the Service was stored as %+v", web.Spec)
	}
	table := strings.Join(strings.Fields(home.Kubectl().Run(t, "get", "svc,endpointslices")), " ")
	for _, row := range []string{"web ClusterIP None <none> 80/TCP,53/UDP", "docs ExternalName <none> docs.example.com. <none>", "web-1 IPv4 8080 127.0.0.1"} {
		if !strings.Contains(table, row) {
			t.Errorf("no row %q in %s", row, table)
		}
	}
}

func TestAServiceIsHeadlessUnlessItNamesAnAddress(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	home.Create(t, proxyServicesPath, testserver.YAML("metadata: {name: web}\nspec: {ports: [{port: 80}]}"))
	for _, step := range []struct{ spec, want string }{
		{`{"type": "NodePort"}`, "None"},
		{`{"clusterIP": "10.0.0.7"}`, "10.0.0.7"},
		{`{"clusterIP": null}`, "None"},
		{`{"type": "ExternalName", "externalName": "example.com"}`, ""},
	} {
		patched := home.Do(t, http.MethodPatch, proxyServicesPath+"/web", `{"spec": `+step.spec+`}`).Expect(t, http.StatusOK)
		if got := patched.Field(t, "spec", "clusterIP"); got != step.want {
			t.Errorf("after the patch %s, the cluster IP is %q, want %q", step.spec, got, step.want)
		}
	}
}

func TestInvalidServicesAndSlicesAreRefusedByField(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	for _, tc := range []struct{ path, fields, field string }{
		{proxyServicesPath, "spec: {}", "spec.ports"},
		{proxyServicesPath, "spec: {type: Magic, ports: [{port: 80}]}", "spec.type"},
		{proxyServicesPath, "spec: {ports: [{port: 70000}]}", "spec.ports[0].port"},
		{proxyServicesPath, "spec: {ports: [{port: 80}, {name: b, port: 81}]}", "spec.ports[0].name"},
		{proxyServicesPath, "spec: {ports: [{name: a, port: 80}, {name: a, port: 81}]}", "spec.ports[1].name"},
		{proxyServicesPath, "spec: {ports: [{name: a, port: 80}, {name: b, port: 80}]}", "spec.ports[1]"},
		{proxyServicesPath, "spec: {type: ExternalName}", "spec.externalName"},
		{proxyServicesPath, "spec: {type: ExternalName, externalName: 'https://example.com/'}", "spec.externalName"},
		{proxySlicesPath, "endpoints: []", "addressType"},
		{proxySlicesPath, "addressType: IPv4\nendpoints: [{addresses: ['::1']}]", "endpoints[0].addresses[0]"},
		{proxySlicesPath, "addressType: IPv6\nendpoints: [{addresses: []}]", "endpoints[0].addresses"},
		{proxySlicesPath, "addressType: IPv4\nports: [{port: 1}, {port: 2}]", "ports[1].name"},
	} {
		refusal := home.Do(t, http.MethodPost, tc.path, testserver.YAML("metadata: {name: bad}\n"+tc.fields)).Expect(t, http.StatusUnprocessableEntity).Status(t)
		if got := refusal.Details.Causes[0].Field; got != tc.field {
			t.Errorf("%s is refused for %s, want %s", tc.fields, got, tc.field)
		}
	}
}
