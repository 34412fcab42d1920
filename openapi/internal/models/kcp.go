package models

import (
	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	cachev1alpha1 "github.com/kcp-dev/sdk/apis/cache/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/util"
)

// correctKCP adds what the SDK's definitions lack because kcp serves these
// kinds from CRDs, whose defaults openapi-gen does not read.
func correctKCP(all map[string]common.OpenAPIDefinition) {
	// The server fills in a Workspace's spec, so a client must not insist on one.
	name := tenancyv1alpha1.Workspace{}.OpenAPIModelName()
	workspace := all[name]
	workspace.Schema.Required = nil
	all[name] = workspace

	// The slice that the server makes for a CachedResource is for no one export.
	name = cachev1alpha1.CachedResourceEndpointSliceSpec{}.OpenAPIModelName()
	slice := all[name]
	slice.Schema.Required = []string{"cachedResource"}
	all[name] = slice

	// Where one version has a whole list and another has keyed items, apply
	// cannot remove an item, and a claim would stay accepted once it was withdrawn.
	const claims = "permissionClaims"
	older := all[apisv1alpha1.APIBindingSpec{}.OpenAPIModelName()].Schema.Properties
	keyed := older[claims]
	keyed.Extensions = all[apisv1alpha2.APIBindingSpec{}.OpenAPIModelName()].Schema.Properties[claims].Extensions
	older[claims] = keyed

	// Lists of claims are keyed by fields that are left out when empty. Without
	// a default, apply would take `group: ""` and no group for different claims.
	for _, claim := range []util.OpenAPIModelNamer{
		apisv1alpha1.PermissionClaim{}, apisv1alpha1.AcceptablePermissionClaim{},
		apisv1alpha2.PermissionClaim{}, apisv1alpha2.ScopedPermissionClaim{}, apisv1alpha2.AcceptablePermissionClaim{},
	} {
		properties := all[claim.OpenAPIModelName()].Schema.Properties
		for _, key := range []string{"group", "identityHash"} {
			property := properties[key]
			property.Default = ""
			properties[key] = property
		}
	}
}
