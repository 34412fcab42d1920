// Package virtual serves /services/: narrower views of other people's
// workspaces. What a view shows is derived from bindings and claims as it is
// read, and nothing is stamped on the objects. Its limits bind server admins too.
//
// It is not for use outside warren.
package virtual

import (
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
	"github.com/warren-gateway/warren/tenancy/apiset"
	"github.com/warren-gateway/warren/tenancy/authz"
	"github.com/warren-gateway/warren/tenancy/directory"
	"github.com/warren-gateway/warren/tenancy/scoped"
	"github.com/warren-gateway/warren/tenancy/site"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/store"
)

// cachedSets bounds the API sets that are kept ready for export views.
const cachedSets = 1024

var (
	exportContent = schema.GroupResource{Group: "apis.kcp.io", Resource: "apiexports/content"}
	readVerbs     = []string{"get", "list", "watch"}
)

// Exports finds the views of APIExports.
func Exports(index *directory.Directory, rbac *authz.Authorizer) site.Finder {
	sets := lru.New(cachedSets)
	return func(address tenancy.Address) site.Site {
		provider := index.Resolve(address.Owner)
		export := provider.Export(address.Name)
		if export == nil {
			return nil
		}
		view := &exportView{index: index, rbac: rbac, address: address, provider: provider, export: export}
		if address.Workspace == logicalcluster.Wildcard {
			view.cluster = tenancy.Wildcard
		} else if consumer := index.Resolve(address.Workspace); consumer != nil && binds(consumer.Bindings, export.ID) {
			view.cluster, view.consumer = consumer.ID, consumer
		}
		view.apis = view.cachedAPIs(sets)
		return view
	}
}

// exportView is one export's view of one consumer, or of all.
type exportView struct {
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

func (v *exportView) cachedAPIs(sets *lru.Cache) *apiset.Set {
	key := struct {
		export   *directory.Export
		wildcard bool
		foreign  string
	}{export: v.export, wildcard: v.cluster == tenancy.Wildcard}
	foreign, hashes := v.foreignDefinitions(), strings.Builder{}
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
		if resource.Stored == store.Bindings.Resource() {
			verbs = slices.Concat(verbs, readVerbs)
		}
		if resource = forClaim(resource, verbs); len(resource.Verbs) > 0 {
			resources = append(resources, resource)
		}
	}
	for _, definition := range v.export.Definitions {
		resources = append(resources, definition.Resources...)
	}
	if key.wildcard {
		resources = site.ForWildcard(resources)
	}
	apis := apiset.New(resources...)
	sets.Add(key, apis)
	return apis
}

func (v *exportView) Cluster() logicalcluster.Name { return v.cluster }

func (v *exportView) APIs() *apiset.Set { return v.apis }

func (v *exportView) mayUse(caller user.Info, verb string) bool {
	return v.rbac.May(v.provider.ID, caller, verb, exportContent, v.export.ID.Name)
}

func (v *exportView) Admits(_ context.Context, caller user.Info) bool {
	return v.rbac.Admits(v.provider, caller) && slices.ContainsFunc(slices.Concat(readVerbs, apiset.AllVerbs), func(verb string) bool { return v.mayUse(caller, verb) })
}

func (v *exportView) Unusable() error {
	if v.cluster != "" {
		return nil
	}
	return status.Forbidden("workspace %q does not exist or has no APIBinding to APIExport %q in workspace %q",
		v.address.Workspace, v.address.Name, v.address.Owner)
}

// claimOn describes a claim on a resource that the export does not itself offer.
func (v *exportView) claimOn(resource schema.GroupResource, custom bool, verb string) claimedObjects {
	claimed := claimedObjects{export: v.export.ID, resource: resource, verb: verb}
	for _, claim := range v.export.Object.Spec.PermissionClaims {
		if custom && storedAs(claim) == resource {
			claimed.identity = claim.IdentityHash
		}
	}
	return claimed
}

func (v *exportView) Open(name schema.GroupVersionResource, verb string) (*apiset.Resource, scoped.Scope, error) {
	resource := v.apis.Find(name)
	if resource == nil {
		return nil, scoped.Scope{}, v.apis.Missing(name)
	}
	id := v.export.ID
	scope := scoped.Scope{Causes: []string{store.Exports.Key(id.Cluster, "", id.Name), store.Schemas.Prefix(id.Cluster, "")}}
	if v.export.Definition(resource.Stored) != nil {
		objects := exportedObjects{export: id, resource: resource.Stored, identity: v.export.Identity}
		if v.consumer != nil && !objects.Enters(v.consumer.Bindings) {
			return nil, scope, status.Forbidden("the APIBinding in workspace %q has not bound %s; its conditions say why", v.address.Workspace, resource.Stored)
		}
		scope.View, scope.Collection = objects, store.Custom(resource.Stored, objects.identity)
		return resource, scope, v.checkReadable(resource, verb)
	}

	claimed := v.claimOn(resource.Stored, resource.Definition != nil, verb)
	if scope.View = claimed; resource.Stored == store.Bindings.Resource() && slices.Contains(readVerbs, verb) {
		scope.View = ownBindings{claimed}
	}
	if resource.Definition != nil {
		scope.Collection = store.Custom(resource.Stored, claimed.identity)
		if v.consumer == nil {
			_, first := v.index.Exported(resource.Stored, claimed.identity)
			scope.View = judgedObjects{claimedObjects: claimed, index: v.index, judge: first}
		}
	}
	if v.consumer != nil {
		if selectors := claimed.selectors(v.consumer.Bindings); len(selectors) > 0 {
			scope.Labels = selectors[0].MatchLabels
		}
	}
	return resource, scope, nil
}

// checkReadable keeps a provider from storing what a consumer, whose binding
// has not taken up a new schema, could not read back.
func (v *exportView) checkReadable(resource *apiset.Resource, verb string) error {
	source, bound := v.consumer.Source(resource.Stored)
	if !bound || slices.Contains(readVerbs, verb) {
		return nil
	}
	if err := source.Definition.Reads(resource.Definition); err != nil {
		return apierrors.NewServiceUnavailable(fmt.Sprintf("the APIBinding in workspace %q has not taken up the export's schema of %s yet", v.address.Workspace, resource.Stored))
	}
	return nil
}

func (v *exportView) Authorize(_ context.Context, request authorizer.Attributes) error {
	verb := request.GetVerb()
	if !request.IsResourceRequest() {
		verb = "get"
	}
	if !v.mayUse(request.GetUser(), verb) {
		return authz.Refuse(request, fmt.Sprintf("that needs the verb %s on %s %q in workspace %q", verb, exportContent.Resource, v.address.Name, v.address.Owner))
	}
	if !request.IsResourceRequest() {
		return nil
	}
	resource := v.apis.Find(schema.GroupVersionResource{Group: request.GetAPIGroup(), Version: request.GetAPIVersion(), Resource: request.GetResource()})
	switch {
	case resource == nil:
		return authz.Refuse(request, "the export neither offers nor claims it")
	case v.export.Definition(resource.Stored) != nil, resource.Stored == store.Bindings.Resource() && slices.Contains(readVerbs, verb):
		return nil
	}
	claimed := v.claimOn(resource.Stored, resource.Definition != nil, verb)
	if v.consumer != nil && !claimed.Enters(v.consumer.Bindings) {
		return authz.Refuse(request, fmt.Sprintf("workspace %q has accepted no permission claim for it", v.address.Workspace))
	}
	_, owner := v.index.Exported(resource.Stored, claimed.identity)
	if source, _ := v.consumer.Source(resource.Stored); source.Binding != nil {
		owner = v.index.Export(source.Binding.Export)
	}
	return v.rbac.WithinMaximum(owner, request)
}
