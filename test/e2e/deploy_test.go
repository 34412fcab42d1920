package e2e

import (
	"encoding/json"
	"net/http"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/test/testserver"
)

// startOptions returns what the arguments of `warren start` mean. They must be valid.
func startOptions(t *testing.T, args []string) config.Options {
	t.Helper()
	var options config.Options
	flags := pflag.NewFlagSet("warren", pflag.ContinueOnError)
	for _, topic := range config.FlagSets(&options) {
		flags.AddFlagSet(topic)
	}
	if err := flags.Parse(args); err != nil || !slices.Equal(flags.Args(), []string{"start"}) {
		t.Fatalf("%q does not start a server: %v", args, err)
	}
	options, err := config.Complete(options)
	if err != nil {
		t.Fatalf("%q: %v", args, err)
	}
	return options
}

// setting returns the rest of the line of a file that begins with a pattern.
func setting(t *testing.T, file, pattern string) string {
	t.Helper()
	found := regexp.MustCompile(`(?m)^` + pattern + `(.*)$`).FindStringSubmatch(readRepositoryFile(t, file))
	if found == nil {
		t.Fatalf("%s has no line %s", file, pattern)
	}
	return found[1]
}

func TestTheSystemdUnitStartsAServerWhereItMayWrite(t *testing.T) {
	t.Parallel()
	const unit = "config/deploy/warren.service"
	command := strings.Replace(setting(t, unit, `ExecStart=\S+`), "$WARREN_FLAGS", strings.Trim(setting(t, unit, `# +WARREN_FLAGS=`), `"`), 1)
	if got, want := startOptions(t, strings.Fields(command)).RootDirectory, "/var/lib/"+setting(t, unit, "StateDirectory="); got != want {
		t.Errorf("the root directory is %s, want %s", got, want)
	}
}

func TestTheDockerfileCopiesEveryPackageAndKeepsDataInItsVolume(t *testing.T) {
	t.Parallel()
	const dockerfile = "config/deploy/Dockerfile"
	var args []string
	if err := json.Unmarshal([]byte(setting(t, dockerfile, "CMD ")), &args); err != nil {
		t.Fatal(err)
	}
	if got, want := startOptions(t, args).RootDirectory, setting(t, dockerfile, "VOLUME "); got != want {
		t.Errorf("the root directory is %s, want %s", got, want)
	}
	packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", testserver.RepositoryPath(t, "cmd/warren")).Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, tree := range regexp.MustCompile(`warren-gateway/warren/(\w+)`).FindAllStringSubmatch(string(packages), -1) {
		setting(t, dockerfile, "COPY "+tree[1]+" ")
	}
	if image := setting(t, dockerfile, `FROM .*golang:`); !strings.HasPrefix(setting(t, "go.mod", "go "), strings.Fields(image)[0]) {
		t.Errorf("the image golang:%s is not of go.mod's version", image)
	}
}

func TestTheKubernetesManifestsDescribeReplicasThatCanStart(t *testing.T) {
	t.Parallel()
	strict := serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer()
	var container corev1.Container
	for document := range strings.SplitSeq(readRepositoryFile(t, "config/deploy/kubernetes.yaml"), "\n---\n") {
		object, err := runtime.Decode(strict, []byte(document))
		if err != nil {
			t.Fatal(err)
		}
		if deployment, ok := object.(*appsv1.Deployment); ok {
			container = deployment.Spec.Template.Spec.Containers[0]
		}
	}
	options := startOptions(t, container.Args)
	if len(options.EtcdServers) == 0 || options.SecurePort != int(container.Ports[0].ContainerPort) {
		t.Errorf("etcd is at %v, and the port %d", options.EtcdServers, options.SecurePort)
	}
	for _, file := range []string{
		options.RootDirectory + "/lock", options.TLSCertFile, options.TLSPrivateKeyFile, options.TokenAuthFile, options.EtcdCAFile, options.EtcdCertFile, options.EtcdKeyFile,
	} {
		if !slices.ContainsFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool { return mount.MountPath == path.Dir(file) }) {
			t.Errorf("no volume holds %q", file)
		}
	}
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.LivenessProbe, container.ReadinessProbe} {
		shared.Server(t).WithToken("").Get(t, probe.HTTPGet.Path).Expect(t, http.StatusOK)
	}
}

func TestTheAlertsUseMetricsAndLabelsThatExist(t *testing.T) {
	t.Parallel()
	var file struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	if err := yaml.Unmarshal([]byte(readRepositoryFile(t, "config/deploy/alerts.yaml")), &file); err != nil {
		t.Fatal(err)
	}
	s := shared.Server(t)
	s.NewTenant(t) // a counter has no series before its first request
	metrics := string(s.Get(t, "/metrics").Expect(t, http.StatusOK).Body) + "\nup 1\n"
	// Each selector begins with the job, which Prometheus adds, as it does the metric up.
	selector := regexp.MustCompile(`(\w+)\{job="warren"(?:, (\w+))?`)
	for _, rule := range file.Groups[0].Rules {
		selectors := selector.FindAllStringSubmatch(rule.Expr, -1)
		if len(selectors) == 0 || len(selectors) != strings.Count(rule.Expr, "{") {
			t.Errorf("%s has a selector for another job, or none", rule.Alert)
		}
		for _, found := range selectors {
			if !regexp.MustCompile(`(?m)^` + found[1] + `\b.*` + found[2]).MatchString(metrics) {
				t.Errorf("%s uses %s, and the server has no such series", rule.Alert, found[0])
			}
		}
	}
}
