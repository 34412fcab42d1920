package destination

import (
	"context"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Workspaces finds the destinations below /clusters/.
func Workspaces(index *directory.Directory, rbac *authz.Authorizer) Finder {
	everywhere := apiset.New(ForWildcard(index.Builtin().Resources())...)
	return func(source storage.Source, address tenancy.Address) Interface {
		index := index.At(source)
		if address.Workspace == logicalcluster.Wildcard {
			return wildcard{index: index, apis: everywhere}
		}
		if cluster := index.Resolve(address.Workspace); cluster != nil {
			return workspace{index: index, cluster: cluster, rbac: rbac.At(source)}
		}
		return nil
	}
}

// ForWildcard returns what is left of resources across all workspaces: list and watch.
func ForWildcard(resources []*apiset.Resource) []*apiset.Resource {
	var limited []*apiset.Resource
	for _, resource := range resources {
		if resource = resource.Limited("list", "watch"); len(resource.Verbs) > 0 {
			limited = append(limited, resource)
		}
	}
	return limited
}

type workspace struct {
	index   *directory.Directory
	cluster *directory.Cluster
	rbac    *authz.Authorizer
}

func (w workspace) Cluster() logicalcluster.Name { return w.cluster.ID }

func (w workspace) APIs() *apiset.Set { return w.cluster.APIs() }

func (w workspace) CanAccess(ctx context.Context, _ user.Info) (bool, error) {
	return w.rbac.CanEnterFor(w.cluster, Asked(ctx))
}

func (w workspace) Unusable() error { return nil }

func (w workspace) Authorize(_ context.Context, request authorizer.Attributes) error {
	if !request.IsResourceRequest() {
		return nil // discovery and OpenAPI, which are all there is, come with access
	}
	return w.rbac.Authorize(w.cluster, request)
}

func (w workspace) Why(request authorizer.Attributes) string {
	if !request.IsResourceRequest() {
		return w.rbac.WhyEntered(w.cluster, request)
	}
	return w.rbac.Why(w.cluster.ID, request)
}

func (w workspace) WhyNot(request authorizer.Attributes) string {
	return w.rbac.WhyNot(w.cluster, request)
}

func (w workspace) Open(name schema.GroupVersionResource, _ string) (*apiset.Resource, objectstore.Subset, error) {
	return OpenIn(w.index, w.cluster, name)
}

// OpenIn opens the whole of one of a workspace's resources.
func OpenIn(index *directory.Directory, cluster *directory.Cluster, name schema.GroupVersionResource) (*apiset.Resource, objectstore.Subset, error) {
	resource := cluster.APIs().Find(name)
	if resource == nil {
		return nil, objectstore.Subset{}, cluster.APIs().Missing(name)
	}
	if err := Inactive(cluster); err != nil && resource.Stored != storage.LogicalClusters.Resource() {
		return nil, objectstore.Subset{}, err
	}
	if resource.Definition == nil {
		return resource, objectstore.Subset{Collection: storage.Builtin(resource.Stored)}, nil
	}
	source, _ := cluster.Source(resource.Stored)
	subset, err := index.Objects(cluster.ID, source)
	return resource, subset, err
}

// Inactive is the refusal of a workspace that a server admin has closed, and nil for any other. cluster may be nil.
func Inactive(cluster *directory.Cluster) error {
	if cluster == nil || cluster.Phase != corev1alpha1.LogicalClusterPhaseInactive {
		return nil
	}
	return status.Forbidden("the workspace is inactive until a server admin removes the annotation %s from its LogicalCluster", corev1alpha1.LogicalClusterInactiveAnnotationKey)
}

// wildcard is /clusters/*: every workspace at once, for server admins.
type wildcard struct {
	index *directory.Directory
	apis  *apiset.Set
}

func (w wildcard) Cluster() logicalcluster.Name { return tenancy.Wildcard }

func (w wildcard) APIs() *apiset.Set { return w.apis }

func (w wildcard) CanAccess(_ context.Context, caller user.Info) (bool, error) {
	return authz.IsServerAdmin(caller), nil
}

func (wildcard) Why(authorizer.Attributes) string { return "allowed to a server admin" }

func (wildcard) WhyNot(authorizer.Attributes) string { return "entry: only a server admin may enter *" }

func (w wildcard) Unusable() error { return nil }

func (w wildcard) Authorize(context.Context, authorizer.Attributes) error { return nil }

// Open also takes an exported resource as <plural>:<identity hash>, since its
// plain name can mean another thing in each workspace. That name gives the metadata of CRDs' objects.
func (w wildcard) Open(name schema.GroupVersionResource, _ string) (*apiset.Resource, objectstore.Subset, error) {
	if resource := w.apis.Find(name); resource != nil {
		return resource, objectstore.Subset{Collection: storage.Builtin(resource.Stored)}, nil
	}
	plain := name
	var identity string
	plain.Resource, identity, _ = strings.Cut(name.Resource, ":")
	if definition, _ := w.index.Exported(plain.GroupResource(), identity); definition != nil {
		if resource := apiset.New(ForWildcard(definition.Resources)...).Find(plain); resource != nil {
			return resource, objectstore.Subset{Collection: storage.Custom(resource.Stored, identity)}, nil
		}
	}
	if w.index.Defines(name) {
		definition, err := apiset.MetadataOf(name)
		if err != nil {
			return nil, objectstore.Subset{}, err
		}
		return ForWildcard(definition.Resources)[0], objectstore.Subset{Collection: storage.Custom(name.GroupResource(), storage.LocalIdentity)}, nil
	}
	return nil, objectstore.Subset{}, w.apis.Missing(name)
}
