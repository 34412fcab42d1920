package openapi

import (
	"maps"
	"path"

	"k8s.io/apiserver/pkg/cel/openapi/resolver"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/warren-gateway/warren/openapi/internal/models"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
)

// Models returns the definitions that server-side apply needs: those of a Set
// of built-in kinds, of the meta types and of Scale, and all that they refer to.
// An empty Set gives just what custom resources need.
func Models(builtin *apiset.Set) (map[string]*spec.Schema, error) {
	return models.Builtin(models.V3, builtin.Resources(), true)
}

// SchemaOf returns the schema of one resource's objects, with all its references written out.
func SchemaOf(resource *apiset.Resource) (*spec.Schema, error) {
	var builtin []*apiset.Resource
	if resource.Definition == nil {
		builtin = append(builtin, resource)
	}
	all, err := models.Builtin(models.V3, builtin, false)
	if err != nil {
		return nil, err
	}
	if resource.Definition != nil {
		crd, err := resource.Definition.CRD()
		if err != nil {
			return nil, err
		}
		resource = models.Named(resource)
		own, err := models.Custom(models.V3, resource, crd)
		if err != nil {
			return nil, err
		}
		maps.Copy(all, own)
	}
	return resolver.PopulateRefs(func(reference string) (*spec.Schema, bool) {
		found, ok := all[path.Base(reference)]
		return found, ok
	}, resource.Model)
}
