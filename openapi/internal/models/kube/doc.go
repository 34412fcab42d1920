// Package kube holds the generated OpenAPI definitions of the Kubernetes kinds
// that warren serves, for which no library ships any. make generate writes them.
package kube
