// Package treeapi has the types and annotations of tenancy.warren.dev, by which a
// parent manages the trees below it. They are warren's own, so kcp's groups stay kcp's.
//
// It is not for use outside warren.
//
// +k8s:openapi-gen=true
// +k8s:openapi-model-package=dev.warren.tenancy.v1alpha1
// +k8s:deepcopy-gen=package
package treeapi

//go:generate go tool deepcopy-gen --go-header-file=/dev/null --output-file=zz_generated.deepcopy.go .
//go:generate go tool openapi-gen --output-dir=. --output-pkg=github.com/warren-gateway/warren/tenancy/controlplane/treeapi --output-file=zz_generated.openapi.go --output-model-name-file=zz_generated.model_name.go --report-filename=/dev/null .
