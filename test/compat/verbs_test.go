package compat

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

const herdsPath = "/apis/wildwest.dev/v1/namespaces/default/herds"

// desk is a workspace with the kind Herd and the herd cattle, and its admin's kubectl.
type desk struct {
	*testserver.Workspace
	kubectl testserver.KubectlCommand
}

func herd(name string, size int) testserver.YAML {
	return testserver.YAML(fmt.Sprintf("---\napiVersion: wildwest.dev/v1\nkind: Herd\nmetadata: {name: %s}\nspec: {size: %d}\n", name, size))
}

func (d desk) run(t *testing.T, command string) string {
	t.Helper()
	return d.kubectl.Run(t, strings.Fields(command)...)
}

func (d desk) expectSize(t *testing.T, size int) {
	t.Helper()
	expectOutput(t, string(d.Get(t, herdsPath+"/cattle").Body), fmt.Sprintf(`"spec":{"size":%d}`, size))
}

func TestKubectlsEverydayVerbs(t *testing.T) {
	t.Parallel()
	server := startGateway(t)
	for name, check := range map[string]func(*testing.T, desk){
		"get":           expectCategories,
		"api-resources": expectAPIResources,
		"describe":      expectDescribe,
		"events":        expectEvents,
		"edit":          expectEdit,
		"diff":          expectDiff,
		"wait":          expectWait,
		"prune":         expectPrune,
		"kustomize":     expectKustomize,
		"scale":         expectScale,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			home := server.NewTenant(t)
			bind(t, home.Client, "cluster-admin", "alice")
			d := desk{home, home.As("alice").Kubectl()}
			d.run(t, "apply -f testdata/chart/crds")
			d.kubectl.Apply(t, herd("cattle", 3))
			check(t, d)
		})
	}
}

func expectCategories(t *testing.T, d desk) {
	d.run(t, "create service clusterip gate --tcp=80")
	d.NewWorkspace(t, "child")
	expectOutput(t, d.run(t, "get all"), "service/gate ClusterIP", "NAME SIZE herd.wildwest.dev/cattle 3")
	expectOutput(t, d.run(t, "get ranch -A"), "default cattle 3")
	expectOutput(t, d.run(t, "get hd -o name"), "herd.wildwest.dev/cattle")
	expectOutput(t, d.run(t, "get kcp -o name"), "workspace.tenancy.kcp.io/child", "logicalcluster.core.kcp.io/cluster")
	expectOutput(t, d.run(t, "get api-extensions -o name"), "/herds.wildwest.dev")
}

func expectAPIResources(t *testing.T, d desk) {
	expectOutput(t, d.run(t, "api-resources"), "herds hd wildwest.dev/v1 true Herd", "workspaces ws tenancy.kcp.io/v1alpha1 false Workspace")
	// Whatever says that it can be listed must be.
	listable := strings.Fields(d.run(t, "api-resources --verbs=list -o name"))
	expectOutput(t, d.run(t, "get -A -o name "+strings.Join(listable, ",")), "namespace/default", "herd.wildwest.dev/cattle")
}

// report writes an event about the herd, in the API that controllers use.
func (d desk) report(t *testing.T, reason string) {
	t.Helper()
	d.Create(t, "/apis/events.k8s.io/v1/namespaces/default/events", testserver.YAML(fmt.Sprintf(`
metadata: {generateName: cattle-}
regarding: {apiVersion: wildwest.dev/v1, kind: Herd, namespace: default, name: cattle, uid: %q}
eventTime: "2026-01-01T00:00:00.000000Z"
type: Warning
reason: %s
action: Count
note: One is missing
reportingController: wildwest.dev/counter
reportingInstance: first`, d.Get(t, herdsPath+"/cattle").Field(t, "metadata", "uid"), reason)))
}

func expectDescribe(t *testing.T, d desk) {
	d.report(t, "Strayed")
	expectOutput(t, d.run(t, "describe herd cattle"), "Size: 3", "Warning Strayed", "One is missing")

	// kubectl has code of its own for these kinds, which also asks for others.
	d.NewWorkspace(t, "child")
	for _, command := range []string{
		"configmap it --from-literal=feed=hay", "secret generic it --from-literal=key=1234", "serviceaccount it", "namespace it",
		"service clusterip it --tcp=80", "quota it --hard=secrets=5", "role it --verb=get --resource=herds", "rolebinding it --role=it --user=bob",
	} {
		d.run(t, "create "+command)
	}
	for object, want := range map[string]string{
		"configmap/it": "feed: ---- hay", "secret/it": "key: 4 bytes", "serviceaccount/it": "Name: it", "namespace/it": "Status: Active",
		"service/it": "80/TCP", "quota/it": "Resource Used Hard", "role/it": "herds.wildwest.dev [] [] [get]", "rolebinding/it": "User bob",
		"namespace/default": "Resource Quotas Name: it", "workspace/child": "Phase: Ready", "crd/herds.wildwest.dev": "Established",
	} {
		expectOutput(t, d.run(t, "describe "+object), want)
	}
}

func expectEvents(t *testing.T, d desk) {
	d.report(t, "Strayed")
	d.kubectl.Apply(t, herd("sheep", 1))
	for _, command := range []string{"events", "events --for=herd/cattle --types=Warning", "get events"} {
		expectOutput(t, strings.ToLower(d.run(t, command)), "warning strayed herd/cattle one is missing")
	}
	if output := d.run(t, "events --for=herd/sheep"); output != "" {
		t.Errorf("the sheep have events:\n%s", output)
	}
}

func expectEdit(t *testing.T, d desk) {
	editor := filepath.Join(t.TempDir(), "editor")
	must(t, os.WriteFile(editor, []byte(`sed -e 's/size: 3/size: 7/' -e 's/feed: hay/feed: oats/' "$1" >"$0.out" && cat "$0.out" >"$1"`), 0o600))
	d.kubectl.Apply(t, configMap("settings", "data: {feed: hay}"))
	d.kubectl.Env("KUBE_EDITOR=sh "+editor).Run(t, "edit", "herd/cattle", "configmap/settings")
	d.expectSize(t, 7)
	if got := d.Get(t, testserver.ConfigMapsPath+"/settings").Field(t, "data", "feed"); got != "oats" {
		t.Errorf("after the edit, the feed is %q", got)
	}
}

func expectDiff(t *testing.T, d desk) {
	for _, mode := range []string{"--server-side=false", "--server-side"} {
		d.kubectl.Apply(t, herd("cattle", 3), mode)
		if output := d.kubectl.Stdin(herd("cattle", 3)).Run(t, "diff", "-f", "-", mode); output != "" {
			t.Errorf("diff %s finds a change where there is none:\n%s", mode, output)
		}
		output, _, same := d.kubectl.Stdin(herd("cattle", 9)+configMap("new", "")).Try(t, "diff", "-f", "-", mode)
		if expectOutput(t, output, "- size: 3 + size: 9", "+ name: new"); same {
			t.Errorf("diff %s exits as if nothing differed", mode)
		}
	}
	d.expectSize(t, 3)
	d.Get(t, testserver.ConfigMapsPath+"/new").Expect(t, http.StatusNotFound)
}

func expectWait(t *testing.T, d desk) {
	d.NewWorkspace(t, "child")
	d.run(t, "wait --for=condition=Established crd/herds.wildwest.dev")
	d.run(t, "wait --for=jsonpath={.status.phase}=Ready workspace/child")
	expectOutput(t, d.kubectl.Fail(t, "wait", "--for=condition=Fed", "herd/cattle", "--timeout=0"), "condition not met")

	// Each change is made once kubectl's log shows its watch, so it can learn of it only from there.
	for _, step := range []struct{ until, method, path, body string }{
		{"condition=Fed", http.MethodPatch, "/cattle/status", `{"status": {"conditions": [{"type": "Fed", "status": "True"}]}}`},
		{"delete", http.MethodDelete, "/cattle", "{}"},
	} {
		waiting := testserver.Kubectl.Launch(t, t.TempDir(), "--kubeconfig="+d.Kubeconfig(t), "--cache-dir=cache", "--v=6",
			"wait", "--for="+step.until, "herd/cattle", "--timeout="+testserver.Timeout.String())
		waiting.AwaitOutput(t, "watch=true")
		d.Do(t, step.method, herdsPath+step.path, step.body).Expect(t, http.StatusOK)
		if code := waiting.Wait(t); code != 0 {
			t.Errorf("the wait for %s exited with %d:\n%s", step.until, code, waiting.Output(t))
		}
	}
}

func expectPrune(t *testing.T, d desk) {
	kubectl := d.kubectl.Env("KUBECTL_APPLYSET=true")
	for name, flags := range map[string]string{
		"listed":   "--all --prune-allowlist=core/v1/ConfigMap --prune-allowlist=wildwest.dev/v1/Herd",
		"applyset": "--applyset=ranch",
	} {
		d.run(t, "create namespace "+name)
		args := append(strings.Fields(flags), "--prune", "--namespace="+name)
		kubectl.Apply(t, herd("kept", 1)+herd("dropped", 1)+configMap("dropped", ""), args...)
		kubectl.Apply(t, herd("kept", 1), args...)
		if got := d.run(t, "get herds,configmaps -o name --namespace="+name); got != "herd.wildwest.dev/kept\n" {
			t.Errorf("pruning with %s leaves:\n%s", flags, got)
		}
	}
}

func expectKustomize(t *testing.T, d desk) {
	d.run(t, "apply -k testdata/kustomize")
	expectOutput(t, d.run(t, "get herds,configmaps --namespace=staging"), "staged-cattle 4", "configmap/staged-settings 1")
	// This deletes the namespace first, and then expects to find what was in it.
	d.run(t, "delete -k testdata/kustomize")
	d.Get(t, "/api/v1/namespaces/staging").Expect(t, http.StatusNotFound)
}

func expectScale(t *testing.T, d desk) {
	d.run(t, "scale herd/cattle --replicas=5")
	d.expectSize(t, 5)
	// With a precondition, kubectl reads and updates the scale instead of patching it.
	d.run(t, "scale herd/cattle --current-replicas=5 --replicas=6")
	expectOutput(t, d.kubectl.Fail(t, "scale", "herd/cattle", "--current-replicas=5", "--replicas=7"), "was 6")
	d.expectSize(t, 6)
}
