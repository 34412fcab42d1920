package openapi

import (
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
