// Package virtual serves /services/: narrower virtual workspaces of other people's
// workspaces. What a virtual workspace shows is derived from bindings and claims as it is
// read, and nothing is stamped on the objects. Its limits bind server admins too.
//
// It is not for use outside warren.
package virtual

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/utils/lru"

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

// cachedSets bounds the API sets that are kept ready for export virtual workspaces.
const cachedSets = 1024

var (
	exportContent = schema.GroupResource{Group: "apis.kcp.io", Resource: "apiexports/content"}
	readVerbs     = apiset.ReadVerbs
)

// Exports finds the virtual workspaces of APIExports.
func Exports(index *directory.Directory, rbac *authz.Authorizer) destination.Finder {
	sets := lru.New(cachedSets)
	return func(source storage.Source, address tenancy.Address) destination.Interface {
		index, rbac := index.At(source), rbac.At(source)
		provider := index.Resolve(address.Owner)
		export := provider.Export(address.Name)
		if export == nil {
			return nil
		}
		found := &exportWorkspace{index: index, rbac: rbac, address: address, provider: provider, export: export}
		if address.Workspace == logicalcluster.Wildcard {
			found.cluster = tenancy.Wildcard
		} else if consumer := index.Resolve(address.Workspace); consumer != nil && binds(consumer.Bindings, export.ID) {
			found.cluster, found.consumer = consumer.ID, consumer
		}
		found.apis = found.cachedAPIs(sets)
		return found
	}
}

// exportWorkspace is one export's virtual workspace of one consumer, or of all.
type exportWorkspace struct {
	index    *directory.Directory
	rbac     *authz.Authorizer
	address  tenancy.Address
	provider *directory.Cluster
	export   *directory.Export
	apis     *apiset.Set
	// cluster is empty if the address names no consumer. A provider is not told
	// whether the workspace is missing or only unbound.
	cluster  logicalcluster.Name
	consumer *directory.Cluster
}

func (v *exportWorkspace) cachedAPIs(sets *lru.Cache) *apiset.Set {
	key := struct {
		export           *directory.Export
		wildcard, canary bool
		foreign          string
	}{export: v.export, wildcard: v.cluster == tenancy.Wildcard, canary: v.export.Canary.Consumers.Has(v.cluster.String())}
	foreign, actions, hashes := v.foreignDefinitions(), v.claimedActions(), strings.Builder{}
	for _, resource := range actions {
		fmt.Fprint(&hashes, resource.GroupVersionResource, resource.Definition.Hash, resource.Subresources)
	}
	for _, definition := range foreign {
		hashes.WriteString(definition.Hash)
	}
	key.foreign = hashes.String()
	if cached, ok := sets.Get(key); ok {
		return cached.(*apiset.Set)
	}

	var resources []*apiset.Resource
	claimable := v.index.Builtin().Resources()
	for _, definition := range foreign {
		claimable = append(claimable, definition.Resources...)
	}
	for _, resource := range claimable {
		verbs := claimedVerbs(v.export, resource.Stored)
		if resource.Stored == storage.Bindings.Resource() {
			verbs = slices.Concat(verbs, readVerbs)
		}
		if resource = forClaim(resource, verbs); len(resource.Verbs) > 0 {
			resources = append(resources, resource)
		}
	}
	for _, called := range actions {
		if i := slices.IndexFunc(resources, func(r *apiset.Resource) bool { return r.GroupVersionResource == called.GroupVersionResource }); i >= 0 {
			resources[i] = resources[i].WithSubresources(called.Subresources...)
		} else {
			resources = append(resources, called)
		}
	}
	own := v.export.DefinitionsIn(v.cluster)
	if key.wildcard {
		own = v.export.Definitions
	}
	for _, definition := range own {
		for _, resource := range definition.Resources {
			if v.export.Virtual(resource.Stored) != nil {
				resource = resource.Limited(readVerbs...)
			}
			resources = append(resources, resource)
		}
	}
	if key.wildcard {
		resources = destination.ForWildcard(resources)
	}
	apis := apiset.New(resources...)
	sets.Add(key, apis)
	return apis
}

func (v *exportWorkspace) Cluster() logicalcluster.Name { return v.cluster }

func (v *exportWorkspace) APIs() *apiset.Set { return v.apis }

// use is what a request asks of the provider's workspace.
func (v *exportWorkspace) use(request authorizer.Attributes) authorizer.Attributes {
	verb := request.GetVerb()
	if !request.IsResourceRequest() {
		verb = "get"
	}
	return authz.Question(request.GetUser(), verb, exportContent, v.export.ID.Name)
}

func (v *exportWorkspace) CanAccess(ctx context.Context, caller user.Info) (bool, error) {
	use := v.use(destination.Asked(ctx))
	if enters, err := v.rbac.CanEnterFor(v.provider, use); !enters {
		return false, err
	}
	for _, verb := range slices.Concat(readVerbs, apiset.AllVerbs) {
		if may, err := v.rbac.WithoutWebhook().May(v.provider.ID, caller, verb, exportContent, v.export.ID.Name); err != nil {
			return false, err
		} else if may {
			return isOpen(v.index, v.consumer, caller)
		}
	}
	if !v.rbac.WebhookAllows(v.provider.ID, use) {
		return false, nil
	}
	return isOpen(v.index, v.consumer, caller)
}

func (v *exportWorkspace) Why(request authorizer.Attributes) string {
	return inOwner(v.rbac.Why(v.provider.ID, v.use(request)))
}

func (v *exportWorkspace) WhyNot(request authorizer.Attributes) string {
	return inOwner(v.rbac.WhyNot(v.provider, v.use(request)))
}

// inOwner marks a reason as being about the workspace that a virtual workspace belongs to.
func inOwner(reason string) string {
	if reason == "" {
		return ""
	}
	return "in the owner's workspace, " + reason
}

func (v *exportWorkspace) Unusable() error {
	if v.cluster != "" {
		return destination.Inactive(v.consumer)
	}
	return status.Forbidden("workspace %q does not exist or has no APIBinding to APIExport %q in workspace %q",
		v.address.Workspace, v.address.Name, v.address.Owner)
}

// claimOn describes a claim on a resource that the export does not itself offer.
func (v *exportWorkspace) claimOn(resource schema.GroupResource, custom bool, verb string) claimedObjects {
	claimed := claimedObjects{export: v.export.ID, resource: resource, verb: verb}
	for _, claim := range v.export.Object.Spec.PermissionClaims {
		if custom && storedAs(claim) == resource {
			claimed.identity = claim.IdentityHash
		}
	}
	return claimed
}

func (v *exportWorkspace) Open(name schema.GroupVersionResource, verb string) (*apiset.Resource, objectstore.Subset, error) {
	resource := v.apis.Find(name)
	if resource == nil {
		return nil, objectstore.Subset{}, v.apis.Missing(name)
	}
	id := v.export.ID
	subset := objectstore.Subset{
		Collection: storage.Builtin(resource.Stored),
		Export:     id,
		Causes:     []string{storage.Exports.Key(id.Cluster, "", id.Name), kcpapi.Schemas.Prefix(id.Cluster, "")},
	}
	if binding := v.consumer.BindingTo(id); binding != nil && binding.Importing && resource.Stored != storage.Bindings.Resource() {
		return nil, subset, status.Forbidden("workspace %q is being imported, and its objects show once they are whole", v.address.Workspace)
	}
	if v.export.Definition(resource.Stored) != nil {
		objects := exportedObjects{export: id, resource: resource.Stored, identity: v.export.Identity}
		if v.consumer != nil && !objects.Enters(v.consumer.Bindings) {
			return nil, subset, status.Forbidden("the APIBinding in workspace %q has not bound %s; its conditions say why", v.address.Workspace, resource.Stored)
		}
		if v.export.Virtual(resource.Stored) != nil { // across consumers, it shows once
			subset, err := v.index.ServedCatalogue(v.export, resource.Definition)
			return resource, subset, err
		}
		subset.Filter, subset.Collection = objects, storage.Custom(resource.Stored, objects.identity)
		return resource, subset, v.checkReadable(resource, verb)
	}

	claimed := v.claimOn(resource.Stored, resource.Definition != nil, verb)
	if subset.Filter = claimed; resource.Stored == storage.Bindings.Resource() && slices.Contains(readVerbs, verb) {
		subset.Filter = ownBindings{claimed}
	}
	if resource.Definition != nil {
		source, _ := v.consumer.Source(resource.Stored)
		subset.Collection = storage.Custom(resource.Stored, cmp.Or(claimed.identity, source.Identity)) // if only an action is claimed, the Filter shows none
		subset.Below = func(action string) objectstore.Filter { return v.claimOn(actionOf(resource, action), true, verb) }
		if v.consumer == nil {
			_, first := v.index.Exported(resource.Stored, claimed.identity)
			subset.Filter = judgedObjects{claimedObjects: claimed, index: v.index, judge: first}
		}
	}
	if v.consumer != nil {
		if selectors := claimed.selectors(v.consumer.Bindings); len(selectors) > 0 {
			subset.Labels = selectors[0].MatchLabels
		}
	}
	return resource, subset, nil
}

// checkReadable keeps a provider from storing what a consumer, whose binding
// has not taken up a new schema, could not read back.
func (v *exportWorkspace) checkReadable(resource *apiset.Resource, verb string) error {
	source, bound := v.consumer.Source(resource.Stored)
	if !bound || slices.Contains(readVerbs, verb) {
		return nil
	}
	if err := source.Definition.Reads(resource.Definition); err != nil {
		return apierrors.NewServiceUnavailable(fmt.Sprintf("the APIBinding in workspace %q has not taken up the export's schema of %s yet", v.address.Workspace, resource.Stored))
	}
	return nil
}

func (v *exportWorkspace) Authorize(_ context.Context, request authorizer.Attributes) error {
	use := v.use(request)
	verb := use.GetVerb()
	if may, err := v.rbac.Allows(v.provider.ID, use); err != nil {
		return err
	} else if !may {
		return authz.Refuse(request, fmt.Sprintf("that needs the verb %s on %s %q in workspace %q", verb, exportContent.Resource, v.address.Name, v.address.Owner))
	}
	if !request.IsResourceRequest() {
		return nil
	}
	resource := v.apis.Find(schema.GroupVersionResource{Group: request.GetAPIGroup(), Version: request.GetAPIVersion(), Resource: request.GetResource()})
	switch {
	case resource == nil:
		return authz.Refuse(request, "the export neither offers nor claims it")
	case v.export.Definition(resource.Stored) != nil, resource.Stored == storage.Bindings.Resource() && slices.Contains(readVerbs, verb):
		return nil
	}
	claimed := v.claimOn(resource.Stored, resource.Definition != nil, verb)
	if resource.IsAction(request.GetSubresource()) {
		claimed = v.claimOn(actionOf(resource, request.GetSubresource()), true, verb)
	}
	if v.consumer != nil && !claimed.Enters(v.consumer.Bindings) {
		return authz.Refuse(request, fmt.Sprintf("workspace %q has accepted no permission claim for it", v.address.Workspace))
	}
	_, owner := v.index.Exported(resource.Stored, claimed.identity)
	if source, _ := v.consumer.Source(resource.Stored); source.Binding != nil {
		owner = v.index.Export(source.Binding.Export)
	}
	return v.rbac.WithinMaximum(owner, request)
}
