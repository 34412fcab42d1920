// Package kcpapi has the two types of kcp's API that its SDK cannot express:
// an APIResourceSchema that can tell an unset field from a false one, and the
// APIBinding of the older group apis.kcp.dev. It also has what all of kcp's kinds share.
//
// It is not for use outside warren.
//
// +k8s:openapi-gen=true
// +k8s:openapi-model-package=dev.warren.kcpapi
// +k8s:deepcopy-gen=package
package kcpapi

//go:generate go tool deepcopy-gen --go-header-file=/dev/null --output-file=zz_generated.deepcopy.go .
//go:generate go tool openapi-gen --output-dir=. --output-pkg=github.com/warren-gateway/warren/tenancy/controlplane/kcpapi --output-file=zz_generated.openapi.go --output-model-name-file=zz_generated.model_name.go --report-filename=/dev/null .
