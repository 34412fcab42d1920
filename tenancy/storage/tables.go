package storage

import (
	"time"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	cachev1alpha1 "github.com/kcp-dev/sdk/apis/cache/v1alpha1"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The tables that several parts of the server share.
var (
	Namespaces                   = TableOf[*corev1.Namespace]("", "namespaces")
	Secrets                      = TableOf[*corev1.Secret]("", "secrets")
	Roles                        = TableOf[*rbacv1.Role](rbacv1.GroupName, "roles")
	RoleBindings                 = TableOf[*rbacv1.RoleBinding](rbacv1.GroupName, "rolebindings")
	ClusterRoles                 = TableOf[*rbacv1.ClusterRole](rbacv1.GroupName, "clusterroles")
	ClusterRoleBindings          = TableOf[*rbacv1.ClusterRoleBinding](rbacv1.GroupName, "clusterrolebindings")
	Policies                     = TableOf[*admissionregistrationv1.ValidatingAdmissionPolicy](admissionregistrationv1.GroupName, "validatingadmissionpolicies")
	PolicyBindings               = TableOf[*admissionregistrationv1.ValidatingAdmissionPolicyBinding](admissionregistrationv1.GroupName, "validatingadmissionpolicybindings")
	CRDs                         = TableOf[*apiextensionsv1.CustomResourceDefinition](apiextensionsv1.GroupName, "customresourcedefinitions")
	LogicalClusters              = TableOf[*corev1alpha1.LogicalCluster]("core.kcp.io", "logicalclusters")
	Workspaces                   = TableOf[*tenancyv1alpha1.Workspace]("tenancy.kcp.io", "workspaces")
	WorkspaceTypes               = TableOf[*tenancyv1alpha1.WorkspaceType]("tenancy.kcp.io", "workspacetypes")
	AuthenticationConfigurations = TableOf[*tenancyv1alpha1.WorkspaceAuthenticationConfiguration]("tenancy.kcp.io", "workspaceauthenticationconfigurations")
	Exports                      = TableOf[*apisv1alpha2.APIExport]("apis.kcp.io", "apiexports")
	Bindings                     = TableOf[*apisv1alpha2.APIBinding]("apis.kcp.io", "apibindings")
	ExportSlices                 = TableOf[*apisv1alpha1.APIExportEndpointSlice]("apis.kcp.io", "apiexportendpointslices")
	CachedResources              = TableOf[*cachev1alpha1.CachedResource]("cache.kcp.io", "cachedresources")
	CachedSlices                 = TableOf[*cachev1alpha1.CachedResourceEndpointSlice]("cache.kcp.io", "cachedresourceendpointslices")
)

// Events is the one collection whose keys expire, each EventTTL after its last write.
const (
	Events   Collection = builtinPrefix + coreGroup + "/events/"
	EventTTL            = time.Hour
)

// NewNamespace returns a namespace as the API would have made it.
func NewNamespace(name string) *corev1.Namespace {
	return &corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelMetadataName: name}},
		Spec:       corev1.NamespaceSpec{Finalizers: []corev1.FinalizerName{corev1.FinalizerKubernetes}},
		Status:     corev1.NamespaceStatus{Phase: corev1.NamespaceActive},
	}
}
