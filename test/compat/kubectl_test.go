package compat

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

func TestKubectlInAWorkspace(t *testing.T) {
	t.Parallel()
	home := startGateway(t).NewTenant(t)
	furnish(t, home.Client)
	tryEveryKubectl(t, home.As("alice"), home.Client)
}

func TestKubectlThroughAMountOfAnotherWarren(t *testing.T) {
	t.Parallel()
	target := testserver.Start(t).NewTenant(t)
	furnish(t, target.Client)
	tryEveryKubectl(t, mount(t, startGateway(t), target.Client).As("alice"), target.Client)
}

// tryEveryKubectl runs each release as caller, directly and below a prefix.
// What it writes is read back from target.
func tryEveryKubectl(t *testing.T, caller, target *testserver.Client) {
	t.Helper()
	for way, client := range map[string]*testserver.Client{
		"directly":                  caller,
		"below a prefix":            caller.Behind(t, testserver.Front{Prefix: "/k8s-proxy"}),
		"below an announced prefix": caller.Behind(t, testserver.Front{Prefix: "/k8s-proxy", Announce: true}),
	} {
		for _, program := range []testserver.Program{testserver.Kubectl123, testserver.Kubectl127, testserver.Kubectl} {
			t.Run(way+"/"+program.String(), func(t *testing.T) {
				t.Parallel()
				// The report from GitLab's users had a slash at the end of the URL.
				kubectl := client.At(client.URL() + "/").Kubectl().Using(program)
				expectApply(t, kubectl, target)
				expectStrictValidation(t, kubectl, target)
				expectExplain(t, kubectl)
			})
		}
	}
}

func cowboy(name, spec string) testserver.YAML {
	return testserver.YAML(fmt.Sprintf("---\napiVersion: wildwest.dev/v1\nkind: Cowboy\nmetadata: {name: %s}\nspec: {%s}\n", name, spec))
}

func configMap(name, body string) testserver.YAML {
	return testserver.YAML(fmt.Sprintf("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s}\n%s\n", name, body))
}

// expectApply creates, patches and applies on the server, a custom kind and a built-in one.
func expectApply(t *testing.T, kubectl testserver.KubectlCommand, target *testserver.Client) {
	t.Helper()
	name := testserver.UniqueName("applied")
	for _, step := range []struct{ intent, flag string }{
		{"create", "--server-side=false"}, {"patch", "--server-side=false"}, {"merge", "--server-side"},
	} {
		manifest := cowboy(name, "intent: "+step.intent) + configMap(name, "data: {intent: "+step.intent+"}")
		// A warning would mean that kubectl had to do without a schema.
		if stdout, stderr, ok := kubectl.Stdin(manifest).Try(t, "apply", "-f", "-", step.flag); !ok || stderr != "" {
			t.Fatalf("apply to %s failed or warned:\n%s%s", step.intent, stdout, stderr)
		}
		custom := target.Get(t, cowboysPath+"/"+name).Field(t, "spec", "intent")
		builtIn := target.Get(t, testserver.ConfigMapsPath+"/"+name).Field(t, "data", "intent")
		if custom != step.intent || builtIn != step.intent {
			t.Errorf("after the apply to %s, the Cowboy has %q and the ConfigMap %q", step.intent, custom, builtIn)
		}
	}
}

func expectStrictValidation(t *testing.T, kubectl testserver.KubectlCommand, target *testserver.Client) {
	t.Helper()
	name := testserver.UniqueName("refused")
	for collection, manifest := range map[string]testserver.YAML{
		cowboysPath: cowboy(name, "typo: x"), testserver.ConfigMapsPath: configMap(name, "typo: x"),
	} {
		// true means strict, and is the only spelling that 1.23 knows.
		output := kubectl.Stdin(manifest).Fail(t, "apply", "--validate=true", "-f", "-")
		if !strings.Contains(output, "unknown field") || !strings.Contains(output, `typo"`) {
			t.Errorf("the refusal does not name the unknown field:\n%s", output)
		}
		target.Get(t, collection+"/"+name).Expect(t, http.StatusNotFound)
	}
}

func expectExplain(t *testing.T, kubectl testserver.KubectlCommand) {
	t.Helper()
	for field, want := range map[string]string{"cowboy.spec.intent": "What he is up to.", "configmap.metadata": "resourceVersion"} {
		if output := kubectl.Run(t, "explain", field); !strings.Contains(output, want) {
			t.Errorf("explain %s lacks %q:\n%s", field, want, output)
		}
	}
}
