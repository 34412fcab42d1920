package e2e

import (
	"fmt"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	ranchCowboys = "/apis/wildwest.dev/v1/namespaces/default/cowboys"
	ranchCRDs    = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
)

// ranch is a provider that exports cowboys as "wildwest", and a consumer that has bound them.
type ranch struct{ provider, consumer *testserver.Workspace }

func newRanch(t *testing.T) ranch {
	t.Helper()
	provider := shared.Server(t).NewTenant(t)
	r := ranch{provider, provider.NewWorkspace(t, "consumer")}
	provider.Create(t, "/apis/apis.kcp.io/v1alpha1/apiresourceschemas", ranchSchema)
	provider.Create(t, "/apis/apis.kcp.io/v1alpha2/apiexports", ranchExport)
	r.consumer.Create(t, "/apis/apis.kcp.io/v1alpha2/apibindings", testserver.YAML(`
apiVersion: apis.kcp.io/v1alpha2
kind: APIBinding
metadata: {name: wildwest}
spec: {reference: {export: {path: "`+provider.Path+`", name: wildwest}}}`))
	return r
}

// view is the export's URL for a consumer's path or ID, or for *.
func (r ranch) view(consumer string) *testserver.Client {
	return r.provider.At("/services/apiexport/" + r.provider.ID + "/wildwest/clusters/" + consumer)
}

const ranchSchema testserver.YAML = `
apiVersion: apis.kcp.io/v1alpha1
kind: APIResourceSchema
metadata: {name: today.cowboys.wildwest.dev}
spec:
  group: wildwest.dev
  scope: Namespaced
  names: {kind: Cowboy, listKind: CowboyList, plural: cowboys, singular: cowboy}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      type: object
      properties:
        spec: {type: object, properties: {intent: {type: string, description: What he is up to.}}}
        status: {type: object, properties: {result: {type: string}}}`

const ranchExport testserver.YAML = `
apiVersion: apis.kcp.io/v1alpha2
kind: APIExport
metadata: {name: wildwest}
spec:
  resources: [{name: cowboys, group: wildwest.dev, schema: today.cowboys.wildwest.dev, storage: {crd: {}}}]`

func ranchCowboy(name, spec string) testserver.YAML {
	return testserver.YAML(fmt.Sprintf("apiVersion: wildwest.dev/v1\nkind: Cowboy\nmetadata: {name: %s}\nspec: {%s}", name, spec))
}

// ranchHorses is a cluster-scoped CRD in two versions, whose spec has the one field given.
func ranchHorses(field string) testserver.YAML {
	return testserver.YAML(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: horses.stable.dev}
spec:
  group: stable.dev
  scope: Cluster
  names: {kind: Horse, plural: horses}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {scale: {specReplicasPath: .spec.` + field + `, statusReplicasPath: .status.replicas}}
    schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {` + field + `: {type: integer}}}}}}
  - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}
  - {name: v3, served: false, storage: false, schema: {openAPIV3Schema: {type: object}}}`)
}
