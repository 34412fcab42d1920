package e2e

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	mountSecretsPath = "/api/v1/namespaces/default/secrets"
	mountPath        = testserver.WorkspacesPath + "/prod"
	mountManifest    = testserver.YAML("metadata: {name: prod}\nspec: {mount: {ref: {apiVersion: v1, kind: Secret, namespace: default, name: prod}}}")
	mountAccessRule  = "{apiGroups: [tenancy.kcp.io], resources: [workspaces], resourceNames: [prod], verbs: [access]}"
)

func mountKubeconfig(target *rest.Config) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: target
contexts: [{name: target, context: {cluster: target, user: target}}]
clusters: [{name: target, cluster: {server: %q, certificate-authority-data: %q, tls-server-name: %q}}]
users: [{name: target, user: {token: %q}}]
`, target.Host, base64.StdEncoding.EncodeToString(target.CAData), target.ServerName, target.BearerToken)
}

// mountPutSecret creates or replaces the Secret that mountManifest names.
func mountPutSecret(t *testing.T, home *testserver.Workspace, kubeconfig string) {
	t.Helper()
	secret := corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "prod"}, Data: map[string][]byte{"kubeconfig": []byte(kubeconfig)}}
	if home.Do(t, http.MethodPut, mountSecretsPath+"/prod", secret).Code != http.StatusOK {
		home.Create(t, mountSecretsPath, secret)
	}
}

// mountAt mounts a server as the child prod, and returns the admin there.
func mountAt(t *testing.T, home *testserver.Workspace, target *rest.Config) *testserver.Client {
	t.Helper()
	mountPutSecret(t, home, mountKubeconfig(target))
	return home.At(home.Create(t, testserver.WorkspacesPath, mountManifest).Field(t, "spec", "URL"))
}

// mountMock starts a stand-in for an API server, whose URL has the path /base.
func mountMock(t *testing.T, handler http.HandlerFunc) (*httptest.Server, *rest.Config) {
	t.Helper()
	mock := httptest.NewTLSServer(handler)
	t.Cleanup(mock.Close)
	return mock, &rest.Config{Host: mock.URL + "/base/", BearerToken: "private", TLSClientConfig: mountTrust(mock)}
}

func mountTrust(mock *httptest.Server) rest.TLSClientConfig {
	return rest.TLSClientConfig{CAData: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: mock.Certificate().Raw})}
}

// mountAwaitStatus waits for a probe that leaves the phase, and words in the condition.
func mountAwaitStatus(t *testing.T, home *testserver.Workspace, phase, words string) {
	t.Helper()
	testserver.Eventually(t, "the mount is "+phase+" "+words, func() error {
		var mounted tenancyv1alpha1.Workspace
		home.Get(t, mountPath).Into(t, &mounted)
		ready := conditions.Get(&mounted, tenancyv1alpha1.MountConditionReady)
		if ready == nil || string(mounted.Status.Phase) != phase || !strings.Contains(ready.Message, words) {
			return fmt.Errorf("its status is %+v", mounted.Status)
		}
		if strings.Contains(ready.Message, "127.0.0.1") {
			t.Errorf("the status gives away the server's address: %s", ready.Message)
		}
		return nil
	})
}

func TestMounts(t *testing.T) {
	t.Parallel()
	gateway := testserver.Start(t, proxyToLoopback, testserver.WithUser("alice", "staff"), testserver.WithUser("bob"))
	for name, test := range map[string]func(*testing.T, *testserver.Workspace){
		"KubectlAndWatchWorkOnASecondWarren":   mountKubectlAndWatch,
		"TheTargetJudgesTheCaller":             mountTargetJudgesCaller,
		"TheTargetGetsOnlyTheCallersName":      mountTargetGetsName,
		"StreamsRedirectsAndOldClients":        mountStreamsAndRedirects,
		"AStrangerSeesAMissingWorkspace":       mountLooksMissing,
		"TheCreatorMustBeAbleToReadTheSecret":  mountNeedsSecret,
		"OnlyInlineCredentialsAreAccepted":     mountOnlyInline,
		"KubeconfigsWorkAsEditorsSaveThem":     mountSavedKubeconfigs,
		"StatusFollowsTheSecretAndTheTarget":   mountStatusFollows,
		"LosingAccessEndsAWatch":               mountRevocationEndsWatch,
		"RequiredGroupsHold":                   mountRequiredGroups,
		"AClientCertificateSignsIn":            mountClientCertificate,
		"NoneIsMadeThroughAView":               mountNotThroughViews,
		"AMountOfItselfComesToAnEnd":           mountCircleEnds,
		"DeletingOneLeavesTheTargetsDataAlone": mountDeletion,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, gateway.NewTenant(t))
		})
	}
}

func mountKubectlAndWatch(t *testing.T, home *testserver.Workspace) {
	target := shared.Server(t).NewTenant(t)
	mounted := mountAt(t, home, target.RESTConfig())
	mounted.Do(t, http.MethodHead, testserver.ConfigMapsPath+"?watch=true", nil).Expect(t, http.StatusOK)
	events := mounted.Watch(t, testserver.ConfigMapsPath+"?watch=true")
	const manifest = testserver.YAML("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: plans}\n")
	mounted.Kubectl().Apply(t, manifest, "--server-side")
	if event := events.Next(t); event.Type != watch.Added || event.Object.GetAnnotations()["kcp.io/cluster"] != target.ID {
		t.Errorf("the watch gave %v", event)
	}
	target.Get(t, testserver.ConfigMapsPath+"/plans").Expect(t, http.StatusOK)
	if refusal := mounted.Kubectl().Stdin(manifest+"typo: x").Fail(t, "apply", "-f", "-"); !strings.Contains(refusal, "typo") {
		t.Errorf("kubectl said %s", refusal)
	}
	if text := mounted.Kubectl().Run(t, "explain", "configmap"); !strings.Contains(text, "binaryData") {
		t.Errorf("kubectl explained %s", text)
	}
}

func mountTargetJudgesCaller(t *testing.T, home *testserver.Workspace) {
	target := shared.Server(t).NewTenant(t)
	// The kubeconfig is that of a user who can do nothing but impersonate.
	proxyGrant(t, target, proxyUser("bob"), proxyEnterRule, `{apiGroups: [""], resources: [users, groups], verbs: [impersonate]}`)
	proxyGrant(t, target, "{kind: Group, name: staff}", proxyEnterRule, `{apiGroups: [""], resources: [configmaps], verbs: [list]}`)
	alice := mountAt(t, home, target.As("bob").RESTConfig()).As("alice")
	proxyGrant(t, home, proxyUser("alice"), mountAccessRule)
	alice.Get(t, testserver.ConfigMapsPath).Expect(t, http.StatusOK)
	proxyExpectRefusal(t, alice.Get(t, mountSecretsPath), http.StatusForbidden, `User "alice" cannot list`)
	alice.At("/clusters/"+home.ID+":prod").Get(t, testserver.ConfigMapsPath).Expect(t, http.StatusOK)
}

func mountTargetGetsName(t *testing.T, home *testserver.Workspace) {
	_, target := mountMock(t, proxyEcho)
	mounted := mountAt(t, home, target)
	const accounts = "/api/v1/namespaces/default/serviceaccounts"
	home.Create(t, accounts, testserver.YAML("metadata: {name: robot}"))
	robot := mounted.WithToken(home.Create(t, accounts+"/robot/token", testserver.YAML("spec: {}")).Field(t, "status", "token"))
	proxyGrant(t, home, proxyUser("alice")+", {kind: ServiceAccount, namespace: default, name: robot}",
		proxyEnterRule, mountAccessRule, `{apiGroups: [""], resources: [users, groups], verbs: [impersonate]}`)
	for _, tc := range []struct {
		caller *testserver.Client
		want   []string
	}{
		{mounted.As("alice"), []string{"alice", "staff", "system:authenticated"}},
		{robot, []string{"system:kcp:serviceaccount:" + home.ID + ":default:robot", "system:authenticated", "system:cluster:" + home.ID}},
	} {
		seen := proxySaw(t, tc.caller.WithHeader("X-Remote-User", "root").Get(t, "/api/v1/a%2Fb?x=1;y"))
		if got := slices.Concat(seen.Header["Impersonate-User"], seen.Header["Impersonate-Group"]); !slices.Equal(got, tc.want) ||
			!slices.Equal(seen.Header["Authorization"], []string{"Bearer private"}) || seen.Header["X-Remote-User"] != nil || seen.Target != "/base/api/v1/a%2Fb?x=1;y" {
			t.Errorf("for %v the target saw %+v", tc.want, seen)
		}
	}
	// The right to impersonate in the parent stops there.
	robot.WithHeader("Impersonate-User", "alice").Get(t, "/api").Expect(t, http.StatusForbidden)
	proxyExpectRefusal(t, mounted.Do(t, http.MethodTrace, "/api", nil), http.StatusForbidden, "would repeat the kubeconfig's credential")
	for _, path := range []string{"/../other", "/api/%2e%2e%2F..%2Fother", "/..%5Cother", "/..;/other"} {
		proxyExpectRefusal(t, mounted.Get(t, path), http.StatusBadRequest, `".."`)
	}
}

func mountStreamsAndRedirects(t *testing.T, home *testserver.Workspace) {
	_, target := mountMock(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Upgrade") != "":
			proxyUpgradedEcho(w, r)
		case r.URL.Query().Get("hash") == "stale":
			http.Redirect(w, r, r.URL.Path+"?hash=fresh", http.StatusMovedPermanently)
		}
	})
	mounted := mountAt(t, home, target)
	// An ordinary request would time out at once.
	proxyExpectUpgrades(t, mounted, "/api/v1/namespaces/default/pods/web/exec?timeout=1ns")
	proxyExpectUpgrades(t, mounted, "/apis/machines.example.com/v1/machines/one/console?timeout=1ns")
	mounted.Get(t, "/api/v1/namespaces/default/pods/web/log?timeout=1ns").Expect(t, http.StatusOK)

	mounted.Get(t, "/openapi/v3/api/v1?hash=stale").Expect(t, http.StatusOK)
	want := "/clusters/" + home.Path + ":prod/moved?hash=fresh"
	if got := mounted.Get(t, "/moved?hash=stale").Header.Get("Location"); got != want {
		t.Errorf("the redirect leads to %s, want %s", got, want)
	}
	mounted.WithHeader("User-Agent", "kubectl/v1.27.1").Get(t, "/openapi/v3").Expect(t, http.StatusNotFound)
	mounted.WithHeader("User-Agent", "kubectl/v1.27.2").Get(t, "/openapi/v3").Expect(t, http.StatusOK)
}

func mountLooksMissing(t *testing.T, home *testserver.Workspace) {
	proxyGrant(t, home, proxyUser("bob"), proxyEnterRule, "{apiGroups: [tenancy.kcp.io], resources: [workspaces], resourceNames: [other], verbs: [access]}")
	bob := home.At("/clusters/" + home.Path + ":prod").As("bob")
	answers := func() (all []string) {
		for _, caller := range []*testserver.Client{bob, bob.WithToken(""), bob.WithHeader("Impersonate-User", "alice"), bob.WithHeader("User-Agent", "kubectl/v1.27.1")} {
			for _, path := range []string{"/api", "/openapi/v3", "/../x", mountSecretsPath, mountSecretsPath + "?timeout=soon", proxyURL} {
				answer := caller.Get(t, path).Expect(t, http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden)
				all = append(all, fmt.Sprint(answer, answer.Header["Warning"]))
			}
		}
		return all
	}
	missing := answers()
	_, target := mountMock(t, proxyEcho)
	mountAt(t, home, target)
	for i, answer := range answers() {
		if answer != missing[i] {
			t.Errorf("a mount gives\n%s\nand a missing workspace\n%s", answer, missing[i])
		}
	}
}

func mountNeedsSecret(t *testing.T, home *testserver.Workspace) {
	proxyGrant(t, home, proxyUser("alice"), proxyEnterRule, `{apiGroups: [tenancy.kcp.io], resources: [workspaces], verbs: ["*"]}`,
		`{apiGroups: [""], resources: [secrets], resourceNames: [own], verbs: [get]}`)
	alice := home.As("alice")
	absent := alice.Do(t, http.MethodPost, testserver.WorkspacesPath, mountManifest)
	proxyExpectRefusal(t, absent, http.StatusForbidden, "must be able to read its Secret")
	mountPutSecret(t, home, "private")
	if present := alice.Do(t, http.MethodPost, testserver.WorkspacesPath, mountManifest); present.String() != absent.String() {
		t.Errorf("the refusal tells that the Secret exists: %v", present)
	}
	const typed = "apiVersion: tenancy.kcp.io/v1alpha1\nkind: Workspace\n"
	alice.Do(t, http.MethodPatch, mountPath+"?fieldManager=test", typed+mountManifest).Expect(t, http.StatusForbidden)

	// Nor can an existing workspace be pointed at the Secret.
	alice.Create(t, testserver.WorkspacesPath, testserver.YAML(strings.Replace(string(mountManifest), "name: prod}}", "name: own}}", 1)))
	alice.Create(t, testserver.WorkspacesPath, testserver.YAML("metadata: {name: plain}"))
	for _, name := range []string{"prod", "plain"} {
		proxyExpectRefusal(t, alice.Do(t, http.MethodPatch, testserver.WorkspacesPath+"/"+name,
			`{"spec":{"mount":{"ref":{"apiVersion":"v1","kind":"Secret","namespace":"default","name":"prod"}}}}`), http.StatusUnprocessableEntity, "immutable")
	}
	for field, change := range map[string][2]string{"kind": {"Secret", "ConfigMap"}, "namespace": {"namespace: default, ", ""}, "name": {"prod}}", "../prod}}"}} {
		manifest := testserver.YAML(strings.Replace(string(mountManifest), change[0], change[1], 1))
		proxyExpectRefusal(t, home.Do(t, http.MethodPost, testserver.WorkspacesPath, manifest), http.StatusUnprocessableEntity, "spec.mount.ref."+field+":")
	}
}

func mountOnlyInline(t *testing.T, home *testserver.Workspace) {
	mock, target := mountMock(t, proxyEcho)
	good := mountKubeconfig(target)
	bad := map[string]string{"not a kubeconfig": "users: private", "current-context": strings.Replace(good, "current-context: target", "", 1)}
	bad["not in base64"] = strings.Replace(good, "user: {", "user: {client-key-data: private, ", 1)
	for section, settings := range map[string][]string{
		"user: {":    {"exec: {command: private}", "auth-provider: {name: private}", "tokenFile: private", "client-certificate: private", "client-key: private", "as: private"},
		"cluster: {": {"proxy-url: '" + mock.URL + "'", "certificate-authority: private"},
	} {
		for _, setting := range settings {
			name, _, _ := strings.Cut(setting, ":")
			bad[`"`+name+`"`] = strings.Replace(good, section, section+setting+", ", 1)
		}
	}
	expect := func(code int, try func() *testserver.Response) {
		for words, kubeconfig := range bad {
			mountPutSecret(t, home, kubeconfig)
			answer := try()
			if proxyExpectRefusal(t, answer, code, words); strings.Contains(string(answer.Body), "private") {
				t.Errorf("the refusal repeats the Secret: %v", answer)
			}
		}
	}
	expect(http.StatusUnprocessableEntity, func() *testserver.Response {
		return home.Do(t, http.MethodPost, testserver.WorkspacesPath, mountManifest)
	})
	mounted := mountAt(t, home, target)
	expect(http.StatusServiceUnavailable, func() *testserver.Response { return mounted.Get(t, "/api") })
}

func mountSavedKubeconfigs(t *testing.T, home *testserver.Workspace) {
	_, target := mountMock(t, proxyEcho)
	mounted, clean := mountAt(t, home, target), mountKubeconfig(target)
	for _, saved := range []string{
		"\ufeff" + clean, "\r\n" + strings.ReplaceAll(clean, "\n", "\r\n\r\n"), "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
	} {
		mountPutSecret(t, home, saved)
		proxySaw(t, mounted.Get(t, "/api"))
	}
	for _, key := range []string{"config", "admin.conf", "value"} { // of vcluster, Kamaji and Cluster API
		secret := corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "prod"}, StringData: map[string]string{key: clean, "admin.svc": "other"}}
		home.Do(t, http.MethodPut, mountSecretsPath+"/prod", secret).Expect(t, http.StatusOK)
		proxySaw(t, mounted.Get(t, "/api"))
	}
}

func mountStatusFollows(t *testing.T, home *testserver.Workspace) {
	mounted := home.At(home.Create(t, testserver.WorkspacesPath, mountManifest).Field(t, "spec", "URL"))
	expect := func(code int, words string) {
		t.Helper()
		proxyExpectRefusal(t, mounted.Get(t, "/api"), code, words)
		mountAwaitStatus(t, home, "Unavailable", words)
	}
	expect(http.StatusServiceUnavailable, `no Secret "prod"`)

	second := shared.Server(t).Root()
	mountPutSecret(t, home, mountKubeconfig(second.WithToken("wrong").RESTConfig()))
	expect(http.StatusBadGateway, "does not accept")

	mock, target := mountMock(t, proxyEcho)
	untrusted := second.RESTConfig()
	untrusted.CAData = target.CAData
	mountPutSecret(t, home, mountKubeconfig(untrusted))
	expect(http.StatusBadGateway, "certificate")

	mountPutSecret(t, home, mountKubeconfig(target))
	mountAwaitStatus(t, home, "Ready", "")
	mock.Close()
	expect(http.StatusBadGateway, "unreachable")
}

func mountRevocationEndsWatch(t *testing.T, home *testserver.Workspace) {
	_, target := mountMock(t, func(w http.ResponseWriter, r *http.Request) {
		if _ = http.NewResponseController(w).Flush(); r.URL.Query().Has("watch") {
			<-r.Context().Done()
		}
	})
	proxyGrant(t, home, proxyUser("alice"), mountAccessRule)
	stream := mountAt(t, home, target).As("alice").Open(t, http.MethodGet, testserver.ConfigMapsPath+"?watch=true", nil) //nolint:bodyclose // Open closes it
	if stream.StatusCode != http.StatusOK {
		t.Fatalf("the watch got %s", stream.Status)
	}
	ended := make(chan error, 1)
	go func() {
		_, err := io.ReadAll(stream.Body)
		ended <- err
	}()
	home.Do(t, http.MethodDelete, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", nil).Expect(t, http.StatusOK)
	testserver.Eventually(t, "the watch ends", func() error {
		if len(ended) == 0 {
			return errors.New("it is open")
		}
		return nil
	})
	if <-ended == nil {
		t.Error("the cut stream looks complete")
	}
}

func mountRequiredGroups(t *testing.T, home *testserver.Workspace) {
	_, target := mountMock(t, proxyEcho)
	mountPutSecret(t, home, mountKubeconfig(target))
	manifest := strings.Replace(string(mountManifest), "metadata: {", "metadata: {annotations: {authorization.kcp.io/required-groups: staff}, ", 1)
	mounted := home.At(home.Create(t, testserver.WorkspacesPath, testserver.YAML(manifest)).Field(t, "spec", "URL"))
	proxyGrant(t, home, proxyUser("alice")+", "+proxyUser("bob"), mountAccessRule)
	mounted.As("alice").Get(t, "/api").Expect(t, http.StatusOK)
	mounted.As("bob").Get(t, "/api").Expect(t, http.StatusForbidden)
}

func mountClientCertificate(t *testing.T, home *testserver.Workspace) {
	mock := httptest.NewUnstartedServer(http.HandlerFunc(proxyEcho))
	mock.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	mock.StartTLS()
	t.Cleanup(mock.Close)
	certificate, key, err := cert.GenerateSelfSignedCertKey("gateway", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	target := &rest.Config{Host: mock.URL, TLSClientConfig: mountTrust(mock)}
	mounted := mountAt(t, home, target)
	mounted.Get(t, "/api").Expect(t, http.StatusBadGateway)
	inline := fmt.Sprintf("client-certificate-data: %s, client-key-data: %s", base64.StdEncoding.EncodeToString(certificate), base64.StdEncoding.EncodeToString(key))
	mountPutSecret(t, home, strings.Replace(mountKubeconfig(target), `token: ""`, inline, 1))
	if seen := proxySaw(t, mounted.Get(t, "/api")); seen.Header["Authorization"] != nil {
		t.Errorf("the target saw %+v", seen)
	}
}

func mountNotThroughViews(t *testing.T, home *testserver.Workspace) {
	home.Create(t, "/apis/tenancy.kcp.io/v1alpha1/workspacetypes", testserver.YAML("metadata: {name: slow}\nspec: {initializer: true, extend: {with: [{name: universal, path: root}]}}"))
	home.Create(t, testserver.WorkspacesPath, testserver.YAML("metadata: {name: child}\nspec: {type: {name: slow}}"))
	view := home.At("/services/initializingworkspaces/" + home.ID + ":slow/clusters/" + home.Path + ":child")
	proxyExpectRefusal(t, view.Do(t, http.MethodPost, testserver.WorkspacesPath, mountManifest), http.StatusForbidden, "through a virtual workspace")
}

func mountCircleEnds(t *testing.T, home *testserver.Workspace) {
	mounted := mountAt(t, home, home.At("/clusters/"+home.Path+":prod").RESTConfig())
	proxyExpectRefusal(t, mounted.Get(t, "/api"), http.StatusLoopDetected, "circle")
}

func mountDeletion(t *testing.T, home *testserver.Workspace) {
	target := shared.Server(t).NewTenant(t)
	plans, parent := target.CreateConfigMap(t, "plans"), home.NewWorkspace(t, "parent")
	mounted := mountAt(t, parent, target.RESTConfig())
	if id := parent.Get(t, mountPath).Field(t, "spec", "cluster"); id != "" {
		t.Errorf("the mount has the logical cluster %s", id)
	}
	parent.Do(t, http.MethodDelete, mountPath, nil).Expect(t, http.StatusOK)
	mounted.Get(t, plans).Expect(t, http.StatusForbidden)
	parent.Await(t, mountPath, http.StatusNotFound)

	mountAt(t, parent, target.RESTConfig()).Get(t, plans).Expect(t, http.StatusOK)
	home.Do(t, http.MethodDelete, testserver.WorkspacesPath+"/parent", nil).Expect(t, http.StatusOK)
	home.Await(t, testserver.WorkspacesPath+"/parent", http.StatusNotFound)
	target.Get(t, plans).Expect(t, http.StatusOK)
}

func TestMountsObeyTheEgressGuard(t *testing.T) {
	t.Parallel()
	home := testserver.Start(t).NewTenant(t)
	_, target := mountMock(t, func(http.ResponseWriter, *http.Request) { t.Error("the target was reached") })
	proxyExpectRefusal(t, mountAt(t, home, target).Get(t, "/api"), http.StatusForbidden, "--egress-allow")
	mountAwaitStatus(t, home, "Unavailable", "--egress-allow")
}
