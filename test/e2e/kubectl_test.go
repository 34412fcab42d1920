package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

// quietKubectl runs a command that must succeed without a warning.
func quietKubectl(t *testing.T, kubectl testserver.KubectlCommand, manifest testserver.YAML, command string) string {
	t.Helper()
	stdout, stderr, ok := kubectl.Stdin(manifest).Try(t, strings.Fields(command)...)
	if !ok || stderr != "" {
		t.Fatalf("kubectl %s failed or warned:\n%s%s", command, stdout, stderr)
	}
	return stdout
}

// In kcp these failed with "the server could not find the requested resource",
// because an export's URL had no /openapi/v2.
func TestRegressionKubectlAppliesAndCreatesAtAnExportsURL(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]func(ranch) *testserver.Client{
		"IDs":                      func(r ranch) *testserver.Client { return r.view(r.consumer.ID) },
		"IDs and a trailing slash": func(r ranch) *testserver.Client { return r.view(r.consumer.ID + "/") },
		"paths and a trailing slash": func(r ranch) *testserver.Client {
			return r.provider.At("/services/apiexport/" + r.provider.Path + "/wildwest/clusters/" + r.consumer.Path + "/")
		},
		"paths in the short form": func(r ranch) *testserver.Client {
			return r.provider.At("/services/" + r.provider.Path + ":wildwest/clusters/" + r.consumer.Path)
		},
	} {
		for _, program := range []testserver.Program{testserver.Kubectl, testserver.Kubectl123} {
			t.Run(name+"/"+program.String(), func(t *testing.T) {
				t.Parallel()
				r := newRanch(t)
				kubectl := url(r).Kubectl().Using(program)
				quietKubectl(t, kubectl, ranchCowboy("applied", "intent: first"), "apply -f -")
				quietKubectl(t, kubectl, ranchCowboy("applied", "intent: applied"), "apply -f -")
				quietKubectl(t, kubectl, ranchCowboy("created", "intent: created"), "create -f -")
				for _, name := range []string{"applied", "created"} {
					if got := r.consumer.Get(t, ranchCowboys+"/"+name).Field(t, "spec", "intent"); got != name {
						t.Errorf("the consumer sees intent %q, want %q", got, name)
					}
				}
				if output := kubectl.Stdin(ranchCowboy("bad", "typo: x")).Fail(t, "apply", "-f", "-"); !strings.Contains(output, "typo") {
					t.Errorf("the refusal does not name the unknown field:\n%s", output)
				}
				r.consumer.Get(t, ranchCowboys+"/bad").Expect(t, http.StatusNotFound)
			})
		}
	}
}

func TestKubectlFindsWhatItNeedsInOpenAPI(t *testing.T) {
	t.Parallel()
	for _, program := range []testserver.Program{testserver.Kubectl, testserver.Kubectl123} {
		t.Run(program.String(), func(t *testing.T) {
			t.Parallel()
			r := newRanch(t)
			view, home := r.view(r.consumer.Path).Kubectl().Using(program), r.provider.Kubectl().Using(program)

			quietKubectl(t, view, ranchCowboy("luke", "intent: ride"), "apply --server-side -f -")
			quietKubectl(t, view, ranchCowboy("luke", "intent: rest"), "apply --server-side --dry-run=server -f -")
			if got := r.consumer.Get(t, ranchCowboys+"/luke").Field(t, "spec", "intent"); got != "ride" {
				t.Errorf("after an apply and a dry run, intent is %q", got)
			}
			// A List belongs to the core group, of which this view has no resource.
			exported := quietKubectl(t, view, "", "get cowboys -o yaml")
			quietKubectl(t, view, testserver.YAML(strings.ReplaceAll(exported, "intent: ride", "intent: listed")), "apply --server-side -f -")
			if got := r.consumer.Get(t, ranchCowboys+"/luke").Field(t, "spec", "intent"); got != "listed" {
				t.Errorf("after applying a List, intent is %q", got)
			}
			all := r.view("*").Kubectl().Using(program)
			if got := quietKubectl(t, all, "", "explain cowboy.spec.intent"); !strings.Contains(got, "What he is up to.") {
				t.Errorf("explain lacks the field's description:\n%s", got)
			}
			if got := quietKubectl(t, home, "", "explain apiexport.spec.identity.secretRef"); !strings.Contains(got, "namespace") {
				t.Errorf("explain does not follow a reference from kcp's types to Kubernetes':\n%s", got)
			}

			// kubectl works out these patches from the definitions of built-in kinds.
			provider := r.provider.NewWorkspace(t, "second")
			home = provider.Kubectl().Using(program)
			const workspace = "\n---\napiVersion: tenancy.kcp.io/v1alpha1\nkind: Workspace\nmetadata: {name: without-spec}\n---"
			for _, claims := range []testserver.YAML{`[{resource: secrets, verbs: [get]}]`, `[{group: "", resource: configmaps, verbs: [list]}]`} {
				quietKubectl(t, home, ranchSchema+workspace+ranchHorses("legs")+"\n---"+ranchExport+"\n  permissionClaims: "+claims, "apply -f -")
			}
			if got := quietKubectl(t, home, "", "get apiexport wildwest -o jsonpath={.spec.permissionClaims[*].resource}"); got != "configmaps" {
				t.Errorf("after the second apply, the claims are %q, want configmaps", got)
			}
		})
	}
}
