package e2e

import (
	"net/http"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/warren-gateway/warren/test/testserver"
)

// workloadsHome returns a workspace that has the example's kinds, and a client that sends protobuf.
func workloadsHome(t *testing.T) (*testserver.Workspace, *kubernetes.Clientset) {
	t.Helper()
	home := shared.Server(t).NewTenant(t)
	home.Kubectl().Run(t, "apply", "-f", testserver.RepositoryPath(t, "config/examples/workloads.yaml"))
	config := home.RESTConfig()
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON
	return home, authnMust(kubernetes.NewForConfig(config))
}

func workloadsPodSpec() corev1.PodSpec {
	return corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app:1"}, {Name: "helper", Image: "helper:1"}}}
}

func TestTypedClientsWorkOnDeployments(t *testing.T) {
	t.Parallel()
	home, typed := workloadsHome(t)
	deployments, ctx := typed.AppsV1().Deployments("default"), t.Context()
	wanted := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: appsv1.DeploymentSpec{Template: corev1.PodTemplateSpec{Spec: workloadsPodSpec()}}}
	authnMust(deployments.Create(ctx, wanted, metav1.CreateOptions{}))
	scale := authnMust(deployments.GetScale(ctx, "web", metav1.GetOptions{}))
	scale.Spec.Replicas = 3
	authnMust(deployments.UpdateScale(ctx, "web", scale, metav1.UpdateOptions{}))
	home.Kubectl().Run(t, "set", "image", "deployment/web", "helper=helper:2")

	const path = "/apis/apps/v1/namespaces/default/deployments/web"
	apiHolds(t, home.Get(t, path), "spec.replicas", "3")
	apiHolds(t, home.Get(t, path), "spec.template.spec.containers", `[{name: app, image: "app:1", resources: {}}, {name: helper, image: "helper:2", resources: {}}]`)
	strategic := home.WithHeader("Content-Type", string(types.StrategicMergePatchType))
	apiRefused(t, strategic.Do(t, http.MethodPatch, path, `{"metadata":{"resourceVersion":"1"},"spec":{"paused":true}}`), http.StatusConflict)
	apiRefused(t, strategic.Do(t, http.MethodPatch, path, `{"spec":{"replicas":-1}}`), http.StatusUnprocessableEntity, "spec.replicas")
	apiRefused(t, strategic.Do(t, http.MethodPatch, path, `{"spec":{"template":{"spec":{"containers":[{"image":"x"}]}}}}`), http.StatusBadRequest, "merge key")
}

func TestPodsLiveInTheCoreGroup(t *testing.T) {
	t.Parallel()
	home, typed := workloadsHome(t)
	pods, ctx := typed.CoreV1().Pods("default"), t.Context()
	owner := authnMust(typed.CoreV1().ConfigMaps("default").Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "owner"}}, metav1.CreateOptions{}))
	pod := authnMust(pods.Create(ctx, &corev1.Pod{Spec: workloadsPodSpec(), ObjectMeta: metav1.ObjectMeta{
		Name: "web", OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: owner.Name, UID: owner.UID}},
	}}, metav1.CreateOptions{}))
	pod.Status.Phase = corev1.PodRunning
	apiEqual(t, "the phase", authnMust(pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})).Status.Phase, corev1.PodRunning)
	apiEqual(t, "kubectl's list", strings.TrimSpace(home.Kubectl().Run(t, "get", "po", "-o", "name")), "pod/web")

	const path = "/api/v1/namespaces/default/pods"
	apiRefused(t, home.Do(t, http.MethodPost, path, testserver.YAML("{apiVersion: v1, kind: Pod, metadata: {name: bad}, spec: {containers: 1}}")), http.StatusUnprocessableEntity, "spec.containers")
	apiRefused(t, shared.Server(t).NewTenant(t).Get(t, path), http.StatusNotFound, "operation not supported")
	home.Do(t, http.MethodDelete, testserver.ConfigMapsPath+"/owner", nil).Expect(t, http.StatusOK)
	home.Await(t, path+"/web", http.StatusNotFound)
}

func TestNoDefinitionShadowsABuiltInKind(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	for name, spec := range map[string]string{
		"secrets.core":                     `group: "", names: {plural: secrets, kind: Lookalike}`,
		"lookalikes.core":                  `group: "", names: {plural: lookalikes, kind: Secret}`,
		"maps.core":                        `group: "", names: {plural: maps, kind: Map, shortNames: [cm]}`,
		"grants.rbac.authorization.k8s.io": `group: rbac.authorization.k8s.io, names: {plural: grants, kind: Grant}`,
	} {
		crd := marketObject("apiextensions.k8s.io/v1", "CustomResourceDefinition", name,
			spec+", scope: Namespaced, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]")
		apiRefused(t, home.Do(t, http.MethodPost, marketCRDs, crd), http.StatusUnprocessableEntity, "warren itself")
	}
}
