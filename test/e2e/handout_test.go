package e2e

import (
	"bytes"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

// handedOut is what `warren kubeconfig` printed.
type handedOut struct {
	file, notes, token string
	cluster            *clientcmdapi.Cluster
	namespace          string
}

func handOut(t *testing.T, flags ...string) handedOut {
	t.Helper()
	var notes strings.Builder
	command := exec.CommandContext(t.Context(), testserver.Warren.Path(t), append([]string{"kubeconfig"}, flags...)...)
	command.Stderr = &notes
	content, err := command.Output()
	if err != nil {
		t.Fatalf("warren kubeconfig %q: %v\n%s", flags, err, &notes)
	}
	file, err := clientcmd.Load(content)
	if err != nil || len(file.AuthInfos) != 1 {
		t.Fatalf("want a kubeconfig with one user, got %v:\n%s", err, content)
	}
	current := file.Contexts[file.CurrentContext]
	return handedOut{
		file: writeTestFile(t, filepath.Join(t.TempDir(), "kubeconfig"), string(content)), notes: notes.String(),
		token: file.AuthInfos[current.AuthInfo].Token, cluster: file.Clusters[current.Cluster], namespace: current.Namespace,
	}
}

// life is zero for a token that does not expire.
func (h handedOut) life(t *testing.T) time.Duration {
	t.Helper()
	var claims jwt.Claims
	token, err := jwt.ParseSigned(h.token, []jose.SignatureAlgorithm{jose.RS256, jose.ES256})
	if err == nil {
		err = token.UnsafeClaimsWithoutVerification(&claims)
	}
	if err != nil {
		t.Fatal(err)
	}
	if claims.Expiry == nil {
		return 0
	}
	return claims.Expiry.Time().Sub(claims.IssuedAt.Time())
}

// editedKubeconfig returns the flag for a copy of the admin's kubeconfig.
func editedKubeconfig(t *testing.T, s *testserver.Server, edit func(*clientcmdapi.Cluster, *clientcmdapi.AuthInfo)) string {
	t.Helper()
	file, err := clientcmd.LoadFromFile(filepath.Join(s.Options.RootDirectory, "admin.kubeconfig"))
	if err != nil {
		t.Fatal(err)
	}
	edit(file.Clusters["root"], file.AuthInfos["kcp-admin"])
	path := filepath.Join(t.TempDir(), "kubeconfig")
	if err := clientcmd.WriteToFile(*file, path); err != nil {
		t.Fatal(err)
	}
	return "--kubeconfig=" + path
}

func TestAHandedOutKubeconfigIsTheAccountsAndNoMore(t *testing.T) {
	t.Parallel()
	s := shared.Server(t)
	home := s.NewTenant(t)
	home.Create(t, "/api/v1/namespaces", `{"metadata": {"name": "ci"}}`)
	robot := []string{kubeconfigFlag(s), "--workspace=" + home.Path, "--service-account=robot", "-n", "ci", "--create"}
	got := handOut(t, robot...)
	if got.cluster.Server != home.URL() || got.namespace != "ci" || got.life(t) != 90*24*time.Hour {
		t.Errorf("got %s, namespace %q, for %v", got.cluster.Server, got.namespace, got.life(t))
	}
	wantText(t, got.notes, "expires at", "only on this machine")

	const configMaps = "/api/v1/namespaces/ci/configmaps"
	client := testserver.FromKubeconfig(t, got.file)
	wantText(t, client.Get(t, configMaps).Expect(t, http.StatusForbidden).Status(t).Message, "system:serviceaccount:ci:robot")
	home.Create(t, archiveRoles, testserver.YAML(`{metadata: {name: robot}, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: ServiceAccount, namespace: ci, name: robot}]}`))
	client.Get(t, configMaps).Expect(t, http.StatusOK)

	if life := handOut(t, append(robot, "--duration=2h")...).life(t); life != 2*time.Hour {
		t.Errorf("a token for 2h lasts %v", life)
	}
	lasting, again := handOut(t, append(robot, "--secret=key")...), handOut(t, append(robot, "--secret=key")...)
	if lasting.life(t) != 0 || lasting.token != again.token {
		t.Errorf("the Secret's token lasts %v, or is not the same each time", lasting.life(t))
	}
	testserver.FromKubeconfig(t, lasting.file).Get(t, configMaps).Expect(t, http.StatusOK)
	home.Do(t, http.MethodDelete, "/api/v1/namespaces/ci/secrets/key", nil).Expect(t, http.StatusOK)
	testserver.FromKubeconfig(t, lasting.file).Get(t, configMaps).Expect(t, http.StatusUnauthorized)

	// An editor may make tokens, but not read the workspace's own record.
	home.Create(t, archiveRoles, testserver.YAML(`{metadata: {name: edits}, roleRef: {kind: ClusterRole, name: edit}, subjects: [{kind: ServiceAccount, namespace: ci, name: robot}]}`))
	second := handOut(t, "--kubeconfig="+got.file, "--workspace="+home.ID, "--service-account=second", "--create")
	testserver.FromKubeconfig(t, second.file).Get(t, "/api").Expect(t, http.StatusOK)
}

func TestAHandedOutKubeconfigLeadsWhereTheReceiverCanGo(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t, testserver.WithOptions(func(o *server.Options) {
		o.ExternalURL, o.ServiceAccountMaxTokenExpiration = "https://warren.example.com/k8s", 24*time.Hour
	}))
	robot := func(flags ...string) handedOut {
		return handOut(t, append([]string{kubeconfigFlag(s), "--workspace=root", "--service-account=robot", "--create"}, flags...)...)
	}
	ownCA := s.RESTConfig().CAData
	got := robot()
	if got.cluster.Server != "https://warren.example.com/k8s/clusters/root" || !bytes.Equal(got.cluster.CertificateAuthorityData, ownCA) || got.life(t) != 24*time.Hour {
		t.Errorf("got %+v for %v", got.cluster, got.life(t))
	}
	wantText(t, got.notes, "--service-account-max-token-expiration")
	if got := robot("--public-ca"); len(got.cluster.CertificateAuthorityData) > 0 {
		t.Error("there is a CA in spite of --public-ca")
	}

	front := s.At("").Behind(t, testserver.Front{Prefix: "/k8s"})
	key, err := os.ReadFile(filepath.Join(s.Options.RootDirectory, "ca.key"))
	if err != nil {
		t.Fatal(err)
	}
	bundle := writeTestFile(t, filepath.Join(t.TempDir(), "bundle.pem"), "\ufeff"+string(front.RESTConfig().CAData)+string(key))
	for _, address := range []string{front.URL() + "/", front.URL() + "/clusters/root"} {
		got = robot("--server="+address, "--certificate-authority="+bundle)
		testserver.FromKubeconfig(t, got.file).Get(t, "/api").Expect(t, http.StatusOK)
		if bytes.Contains(got.cluster.CertificateAuthorityData, []byte("PRIVATE")) {
			t.Error("the key in the CA's file was handed out")
		}
	}

	got = robot(editedKubeconfig(t, s, func(cluster *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
		cluster.CertificateAuthorityData, cluster.CertificateAuthority = nil, filepath.Join(s.Options.RootDirectory, "ca.crt")
	}))
	if got.cluster.CertificateAuthority != "" || !bytes.Equal(got.cluster.CertificateAuthorityData, ownCA) {
		t.Errorf("the CA's file is not inline: %+v", got.cluster)
	}
}

func TestAKubeconfigThatCannotBeMadeGivesOneClearLine(t *testing.T) {
	t.Parallel()
	s := shared.Server(t)
	home, other := s.NewTenant(t), s.NewTenant(t)
	home.Create(t, "/api/v1/namespaces/default/serviceaccounts", `{"metadata": {"name": "robot"}}`)
	home.Create(t, "/api/v1/namespaces/default/secrets", `{"metadata": {"name": "password"}}`)
	withToken := func(token string) string {
		return editedKubeconfig(t, s, func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) { user.Token = token })
	}
	target, err := os.ReadFile(strings.TrimPrefix(editedKubeconfig(t, s, func(cluster *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) { cluster.Server = other.URL() }), "--kubeconfig="))
	if err != nil {
		t.Fatal(err)
	}
	home.Create(t, "/api/v1/namespaces/default/secrets", map[string]any{"metadata": map[string]string{"name": "target"}, "data": map[string][]byte{"kubeconfig": target}})
	home.Create(t, testserver.WorkspacesPath, testserver.YAML(`{metadata: {name: far}, spec: {mount: {ref: {apiVersion: v1, kind: Secret, namespace: default, name: target}}}}`))
	unverified := editedKubeconfig(t, s, func(cluster *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
		cluster.CertificateAuthorityData, cluster.InsecureSkipTLSVerify = nil, true
	})
	serverless := editedKubeconfig(t, s, func(cluster *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) { cluster.Server = "" })
	empty := writeTestFile(t, filepath.Join(t.TempDir(), "empty"), "")

	for flags, want := range map[string]string{
		"--service-account=nobody":            `has no service account "nobody" in namespace "default": add --create`,
		"--service-account=nobody --secret=a": `has no service account "nobody"`,
		"--service-account=default:robot":     "give its namespace with --namespace",
		"--service-account=Robot":             "lower-case",
		"--namespace=nowhere --create":        `namespaces "nowhere" not found`,
		"--workspace=root:nowhere":            "does not exist, or user",
		"--workspace=root/acme":               `--workspace "root/acme" is malformed`,
		"--workspace=" + home.Path + ":far":   "it is a mount",
		"--duration=1m":                       "at least 10m",
		"--duration=1h --secret=a":            "[duration secret]",
		"--secret=password":                   "choose another --secret",
		"--server=warren.example.com":         "--server must be a URL that starts with https://",
		"--certificate-authority=" + empty:    "cannot use the certificate authority",
		"--kubeconfig=" + empty:               "it is empty",
		"--kubeconfig=missing":                "no such file",
		"--context=elsewhere":                 "elsewhere",
		serverless:                            `no server for the cluster "root"`,
		unverified:                            "give --certificate-authority or --public-ca",
		withToken("wrong"):                    "Unauthorized",
		withToken(testserver.Token("alice")):  "has no access to it",
	} {
		output := runWarren(t, 1, append([]string{"kubeconfig", kubeconfigFlag(s), "--workspace=" + home.Path, "--service-account=robot"}, strings.Fields(flags)...)...)
		if !strings.Contains(output, want) || strings.Count(output, "\n") != 1 {
			t.Errorf("%s: got %q, want one line with %q", flags, output, want)
		}
	}
}

func TestCommandsFindTheServerOfTheirDirectory(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := testserver.Start(t, testserver.WithOptions(func(o *server.Options) { o.RootDirectory = filepath.Join(dir, ".warren") }))
	for _, tc := range []struct{ variable, want string }{
		{"", s.URL()},
		{strings.TrimPrefix(kubeconfigFlag(shared.Server(t)), "--kubeconfig="), shared.Server(t).URL()},
	} {
		command := exec.CommandContext(t.Context(), testserver.Warren.Path(t), "kubeconfig", "--workspace=root", "--service-account=found", "--create")
		command.Dir, command.Env = dir, []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + tc.variable}
		output, _ := command.CombinedOutput() // a failure shows in it
		wantText(t, string(output), "server: "+tc.want+"/clusters/root")
	}
}
