// Package models owns the OpenAPI definitions of kinds: the built-in ones, from
// generated code, and those of custom resources, from their schemas.
package models

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	kcpopenapi "github.com/kcp-dev/sdk/openapi"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apiextensionsopenapi "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	builder3util "k8s.io/kube-openapi/pkg/builder3/util"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/schemamutation"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/warren-gateway/warren/openapi/internal/models/kube"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
)

// KindExtension tells clients which kind a definition or an operation is about.
const KindExtension = "x-kubernetes-group-version-kind"

// The definitions that any resource may refer to.
var (
	DeleteOptions = metav1.DeleteOptions{}.OpenAPIModelName()
	Patch         = metav1.Patch{}.OpenAPIModelName()
	Scale         = autoscalingv1.Scale{}.OpenAPIModelName()
	Status        = metav1.Status{}.OpenAPIModelName()
)

// Dialect is a major version of OpenAPI.
type Dialect string

// The dialects.
const (
	V2 Dialect = "v2"
	V3 Dialect = "v3"
)

// Ref points to a definition.
func (d Dialect) Ref(name string) spec.Ref {
	if d == V2 {
		return spec.MustCreateRef("#/definitions/" + name)
	}
	return spec.MustCreateRef("#/components/schemas/" + name)
}

// Schemas are definitions by name.
type Schemas map[string]*spec.Schema

// Builtin returns new copies of the definitions of built-in resources, of those
// that every resource uses, of Scale if asked for, and of all that they refer to.
func Builtin(dialect Dialect, resources []*apiset.Resource, withScale bool) (Schemas, error) {
	kinds := map[string][]schema.GroupVersionKind{
		metav1.ObjectMeta{}.OpenAPIModelName(): nil, metav1.ListMeta{}.OpenAPIModelName(): nil, DeleteOptions: nil, Patch: nil, Status: nil,
	}
	add := func(name string, kind schema.GroupVersionKind) {
		if name != "" && !slices.Contains(kinds[name], kind) {
			kinds[name] = append(kinds[name], kind)
		}
	}
	if withScale {
		add(Scale, autoscalingv1.SchemeGroupVersion.WithKind("Scale"))
	}
	for _, r := range resources {
		if r.Model == "" {
			return nil, fmt.Errorf("the Go type of %s has no OpenAPIModelName method", r.GroupResource())
		}
		add(r.Model, r.GroupVersion().WithKind(r.Kind))
		add(r.ListModel, r.GroupVersion().WithKind(r.Kind+"List"))
		for _, sub := range r.Subresources {
			add(sub.Model, sub.Kind)
		}
	}

	all, schemas := generated(dialect), Schemas{}
	for pending := slices.Collect(maps.Keys(kinds)); len(pending) > 0; pending = pending[1:] {
		name := modelName(pending[0])
		if schemas[name] != nil {
			continue
		}
		definition, ok := all[name]
		if !ok {
			return nil, fmt.Errorf("no OpenAPI definition of %s has been generated; run make generate", name)
		}
		pending = append(pending, definition.Dependencies...)
		schemas[name] = dialect.adapt(&definition.Schema)
		setKinds(schemas[name], kinds[name]...)
	}
	return schemas, nil
}

// generated returns new copies of all the built-in definitions.
func generated(dialect Dialect) map[string]common.OpenAPIDefinition {
	ref := func(name string) spec.Ref { return dialect.Ref(modelName(name)) }
	all := kcpopenapi.GetOpenAPIDefinitions(ref)
	correctKCP(all)
	// This replaces the SDK's older copy of the meta types.
	maps.Copy(all, apiextensionsopenapi.GetOpenAPIDefinitions(ref))
	maps.Copy(all, kube.GetOpenAPIDefinitions(ref))
	maps.Copy(all, kcpapi.GetOpenAPIDefinitions(ref))
	maps.Copy(all, treeapi.GetOpenAPIDefinitions(ref))
	return all
}

// modelName mends a reference to a type that was generated in another run,
// which openapi-gen writes as an import path.
func modelName(name string) string {
	if strings.Contains(name, "/") {
		return util.ToRESTFriendlyName(name)
	}
	return name
}

// adapt turns a generated definition, which serves both dialects, into one of them.
func (d Dialect) adapt(definition *spec.Schema) *spec.Schema {
	if d == V3 {
		delete(definition.Extensions, common.ExtensionV2Schema)
		return builder3util.WrapRefs(definition)
	}
	if v2, ok := definition.Extensions[common.ExtensionV2Schema].(spec.Schema); ok {
		definition = &v2
	}
	return withoutDefaults(definition)
}

// withoutDefaults follows Kubernetes, whose v2 document has none.
func withoutDefaults(definition *spec.Schema) *spec.Schema {
	walker := schemamutation.Walker{RefCallback: schemamutation.RefCallbackNoop, SchemaCallback: func(s *spec.Schema) *spec.Schema {
		if s.Default == nil {
			return s
		}
		bare := *s
		bare.Default = nil
		return &bare
	}}
	return walker.WalkSchema(definition)
}

// KindValue is a kind as [KindExtension] spells it. Server-side apply reads only this Go type.
func KindValue(kind schema.GroupVersionKind) map[string]any {
	return map[string]any{"group": kind.Group, "version": kind.Version, "kind": kind.Kind}
}

func setKinds(definition *spec.Schema, kinds ...schema.GroupVersionKind) {
	var values []any
	for _, kind := range kinds {
		values = append(values, KindValue(kind))
	}
	if values != nil {
		definition.AddExtension(KindExtension, values)
	}
}
