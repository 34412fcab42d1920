package virtual

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
)

// foreignDefinitions returns the schemas of the other exports' resources that the virtual workspace's export claims.
//
// A consumer that has accepted a claim is served with the schema that it bound.
// Naming an identity is not enough to be shown that its export exists, or its schema.
func (v *exportWorkspace) foreignDefinitions() []*apiset.Definition {
	var foreign []*apiset.Definition
	unproven := directory.UnprovenClaims(v.export.Object)
	for _, claim := range v.export.Object.Spec.PermissionClaims {
		resource := storedAs(claim)
		if claim.IdentityHash == "" || v.export.Definition(resource) != nil {
			continue
		}
		if source, _ := v.consumer.Source(resource); source.Binding != nil && source.Identity == claim.IdentityHash && v.consumer.Accepts(v.export.ID, claim) {
			foreign = append(foreign, source.Definition)
		} else if definition, _ := v.index.Exported(resource, claim.IdentityHash); definition != nil &&
			(!slices.Contains(unproven, claim.String()) || v.index.Consented(v.export.ID, resource, claim.IdentityHash)) {
			foreign = append(foreign, definition)
		}
	}
	return foreign
}

func actionOf(resource *apiset.Resource, action string) schema.GroupResource {
	return schema.GroupResource{Group: resource.Group, Resource: resource.Resource + "/" + action}
}

// claimedActions returns other exports' resources with no verbs, and with only the actions whose claims the consumer has accepted.
func (v *exportWorkspace) claimedActions() (resources []*apiset.Resource) {
	for _, claim := range v.export.Object.Spec.PermissionClaims {
		objects, action := tenancy.SplitAction(storedAs(claim))
		source, _ := v.consumer.Source(objects)
		if action == "" || source.Binding == nil || source.Catalogue || source.Identity != claim.IdentityHash || v.export.Definition(objects) != nil || !v.consumer.Accepts(v.export.ID, claim) {
			continue
		}
		claimed := claimedVerbs(v.export, storedAs(claim))
		for _, version := range source.Definition.Resources {
			if served := v.consumer.APIs().Find(version.GroupVersionResource); served.IsAction(action) {
				sub, _ := served.Subresource(action) // it is there
				sub.Verbs = slices.DeleteFunc(slices.Clone(sub.Verbs), func(verb string) bool { return !slices.Contains(claimed, verb) })
				resources = append(resources, version.Limited().WithSubresources(sub))
			}
		}
	}
	return resources
}

// judgedObjects is a claim on another export's resource, across all consumers.
// One maximal permission policy judges such a request, so it leaves out the
// consumers of an export that shares the identity and has a policy of its own.
type judgedObjects struct {
	claimedObjects
	index *directory.Directory
	judge *directory.Export
}

func (j judgedObjects) Enters(bindings []*tenancy.Binding) bool {
	if !j.claimedObjects.Enters(bindings) {
		return false
	}
	owner := j.index.Export(binder(bindings, j.resource, j.identity).Export)
	return owner == nil || owner.Object.Spec.MaximalPermissionPolicy == nil || j.judge != nil && owner.ID == j.judge.ID
}
