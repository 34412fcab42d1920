package admission

import (
	"context"
	"maps"

	"k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"

	"github.com/warren-gateway/warren/tenancy/apis/apiset"
)

// structures tells mutating policies how a workspace's kinds merge.
type structures struct{ at workspace }

var _ patch.TypeConverterManager = structures{}

// Run has nothing to refresh.
func (structures) Run(context.Context) {}

// GetTypeConverter returns nil for a schema that cannot be described.
func (s structures) GetTypeConverter(kind schema.GroupVersionKind) managedfields.TypeConverter {
	cluster := s.at.Directory.Cluster(s.at.id)
	if cluster == nil {
		return nil
	}
	for _, source := range cluster.Sources {
		if definition := source.Definition; definition.Group == kind.Group && definition.Names.Kind == kind.Kind {
			structure, err := s.at.structures.Get(definition.Hash+kind.Version, func() (managedfields.TypeConverter, int, error) {
				structure, err := s.describe(definition, kind.Version)
				return structure, bytesPerEntry + growthOnCompiling*definition.Size, err
			})
			utilruntime.HandleError(s.at.unread.note(err))
			return structure
		}
	}
	return s.at.Structure
}

func (s structures) describe(definition *apiset.Definition, version string) (managedfields.TypeConverter, error) {
	crd, err := definition.CRD()
	if err != nil {
		return nil, err
	}
	document, err := builder.BuildOpenAPIV3(crd, version, builder.Options{})
	if err != nil {
		return nil, err
	}
	maps.Copy(document.Components.Schemas, s.at.MetaModels)
	return managedfields.NewTypeConverter(document.Components.Schemas, false)
}
