package clients

import (
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/kcp-dev/multicluster-provider/envtest"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/warren-gateway/warren/test/testserver"

	// The provider's suite needs these, so go.mod must have them.
	_ "github.com/onsi/ginkgo/v2"
	_ "github.com/onsi/gomega"
	_ "github.com/stretchr/testify/require"
)

func TestEnvtestStartsWarrenInPlaceOfKcp(t *testing.T) {
	t.Setenv("TEST_ASSET_KCP", testserver.Warren.Path(t))
	environment := &envtest.Environment{}
	config, err := environment.Start()
	must(t, err)
	t.Cleanup(func() { must(t, environment.Stop()) })

	user, err := environment.AddUser(envtest.User{Name: "ann", Groups: []string{"system:kcp:admin"}}, config)
	must(t, err)
	config = user.Config()
	config.Host += "/clusters/root"
	client, err := kubernetes.NewForConfig(config)
	must(t, err)
	_, err = client.CoreV1().ConfigMaps("default").Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "hello"}}, metav1.CreateOptions{})
	must(t, err)
}

func TestTheProvidersOwnSuitePasses(t *testing.T) {
	t.Parallel()
	suite := exec.CommandContext(t.Context(), "go", "test", "-count=1", "-v", "-vet=off", "github.com/kcp-dev/multicluster-provider/test/e2e", "-ginkgo.no-color")
	suite.Env = append(os.Environ(), "TEST_ASSET_KCP="+testserver.Warren.Path(t))
	output, err := suite.CombinedOutput()
	summary := regexp.MustCompile(`[1-9]\d* Passed \| 0 Failed \| 0 Pending \| 0 Skipped`).Find(output)
	if err != nil || summary == nil {
		t.Fatalf("%v:\n%s", err, output[max(0, len(output)-12000):])
	}
	t.Logf("%s", summary)
}
