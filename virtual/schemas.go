package virtual

import (
	"cmp"
	"context"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/destination"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Schemas finds the virtual workspaces in which a consumer reads the schemas that it has bound.
func Schemas(index *directory.Directory, rbac *authz.Authorizer) destination.Finder {
	apis := apiset.New(index.Builtin().Find(kcpapi.Schemas.Resource().WithVersion("v1alpha1")).Limited(readVerbs...))
	return func(source storage.Source, address tenancy.Address) destination.Interface {
		index := index.At(source)
		consumer := index.Resolve(address.Owner)
		if consumer == nil {
			return nil
		}
		found := boundSchemas{rbac: rbac.At(source), consumer: consumer, apis: apis}
		if address.Workspace != logicalcluster.Wildcard && index.Resolve(address.Workspace) != consumer {
			found.misaddressed = status.Forbidden("the schemas of workspace %q are below /clusters/* or its own name", address.Owner)
		}
		return found
	}
}

type boundSchemas struct {
	rbac         *authz.Authorizer
	consumer     *directory.Cluster
	apis         *apiset.Set
	misaddressed error
}

func (v boundSchemas) Cluster() logicalcluster.Name { return v.consumer.ID }

func (v boundSchemas) APIs() *apiset.Set { return v.apis }

func (v boundSchemas) CanAccess(_ context.Context, caller user.Info) (bool, error) {
	if enters, err := v.rbac.CanAccess(v.consumer, caller); !enters {
		return false, err
	}
	return v.rbac.May(v.consumer.ID, caller, "get", storage.Bindings.Resource(), "")
}

func (v boundSchemas) Why(request authorizer.Attributes) string {
	return v.rbac.Why(v.consumer.ID, authz.Question(request.GetUser(), "get", storage.Bindings.Resource(), ""))
}

func (v boundSchemas) WhyNot(request authorizer.Attributes) string {
	return v.rbac.WhyNot(v.consumer, authz.Question(request.GetUser(), "get", storage.Bindings.Resource(), ""))
}

func (v boundSchemas) Unusable() error {
	return cmp.Or(v.misaddressed, destination.Inactive(v.consumer))
}

func (boundSchemas) Authorize(context.Context, authorizer.Attributes) error { return nil }

// Open shows the server's copies, which outlive their provider and hold none of its metadata.
func (v boundSchemas) Open(name schema.GroupVersionResource, _ string) (*apiset.Resource, objectstore.Subset, error) {
	resource := v.apis.Find(name)
	if resource == nil {
		return nil, objectstore.Subset{}, v.apis.Missing(name)
	}
	return resource, objectstore.Subset{Collection: kcpapi.Schemas.Collection, Picks: copiesFor}, nil
}

func copiesFor(bindings []*tenancy.Binding) (keys []string) {
	for _, binding := range bindings {
		for _, bound := range binding.Resources {
			keys = append(keys, kcpapi.SchemaCopies+string(bound.SchemaUID))
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}
