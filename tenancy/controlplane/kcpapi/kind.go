package kcpapi

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// NewKind starts a kind that behaves as it does in kcp, where it is a custom resource.
func NewKind[T storage.Object](version schema.GroupVersion, resource string, list runtime.Object) *registry.Kind[T] {
	return &registry.Kind[T]{
		Resource: version.WithResource(resource), List: list, Categories: []string{"kcp"}, CountsGenerations: true, RequireVersion: true,
		BareFinalizers: true,
	}
}
