package kcpapi

import (
	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// APIResourceSchema defines a resource that an APIExport can offer. Its name is
// <any prefix>.<plural>.<group>, and its spec never changes.
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type APIResourceSchema struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	// Spec defines the resource, much as the spec of a CustomResourceDefinition does.
	Spec APIResourceSchemaSpec `json:"spec"`
}

// APIResourceSchemaSpec defines a resource in all its versions.
type APIResourceSchemaSpec struct {
	// Group is the resource's API group.
	Group string `json:"group"`
	// Names are what clients call the resource.
	Names apiextensionsv1.CustomResourceDefinitionNames `json:"names"`
	// Scope is Namespaced or Cluster.
	Scope apiextensionsv1.ResourceScope `json:"scope"`
	// Versions of the resource, exactly one of which is the storage version.
	// +listType=map
	// +listMapKey=name
	Versions []APIResourceVersion `json:"versions"`
	// NameValidation is the rule for objects' names. Only DNS1123Subdomain, the default, is supported.
	NameValidation string `json:"nameValidation,omitempty"`
	// Conversion says how objects move between versions. It is needed if there are several.
	Conversion *apisv1alpha1.CustomResourceConversion `json:"conversion,omitempty"`
}

// APIResourceVersion is one version of a resource.
type APIResourceVersion struct {
	// Name is the version, such as v1alpha1.
	Name string `json:"name"`
	// Served says whether clients can use this version. It is true unless set.
	Served *bool `json:"served,omitempty"`
	// Storage says whether objects are stored in this version.
	Storage bool `json:"storage"`
	// Deprecated makes requests for this version get a warning.
	Deprecated bool `json:"deprecated,omitempty"`
	// DeprecationWarning replaces the text of that warning.
	DeprecationWarning *string `json:"deprecationWarning,omitempty"`
	// Schema is the structural OpenAPI v3 schema of the objects.
	Schema runtime.RawExtension `json:"schema"`
	// Subresources turns on status and scale.
	Subresources *apiextensionsv1.CustomResourceSubresources `json:"subresources,omitempty"`
	// AdditionalPrinterColumns are what kubectl get shows.
	// +listType=map
	// +listMapKey=name
	AdditionalPrinterColumns []apiextensionsv1.CustomResourceColumnDefinition `json:"additionalPrinterColumns,omitempty"`
	// SelectableFields are what field selectors can use.
	// +listType=atomic
	SelectableFields []apiextensionsv1.SelectableField `json:"selectableFields,omitempty"`
}

// APIResourceSchemaList is a list of APIResourceSchemas.
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type APIResourceSchemaList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []APIResourceSchema `json:"items"`
}

// APIBinding makes the resources of an APIExport available in this workspace.
// This is the older form of the APIBinding of apis.kcp.io.
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type APIBinding struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	// Spec says what to bind.
	Spec APIBindingSpec `json:"spec"`
	// Status says what has been bound.
	Status apisv1alpha1.APIBindingStatus `json:"status,omitempty"`
}

// APIBindingSpec says what to bind.
type APIBindingSpec struct {
	// Reference names the export. It never changes.
	Reference ExportReference `json:"reference"`
	// PermissionClaims answer the claims that the export makes.
	// +listType=map
	// +listMapKey=group
	// +listMapKey=resource
	// +listMapKey=identityHash
	PermissionClaims []apisv1alpha1.AcceptablePermissionClaim `json:"permissionClaims,omitempty"`
}

// ExportReference names an export.
type ExportReference struct {
	// Workspace names the export by its workspace.
	Workspace *WorkspaceExportReference `json:"workspace,omitempty"`
}

// WorkspaceExportReference names an export by its workspace.
type WorkspaceExportReference struct {
	// Path is the provider's workspace, and the binding's own if empty.
	Path string `json:"path,omitempty"`
	// ExportName is the name of the APIExport.
	ExportName string `json:"exportName"`
}

// APIBindingList is a list of APIBindings.
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type APIBindingList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []APIBinding `json:"items"`
}
