// Package discovery describes an API set as Kubernetes' discovery documents,
// both the legacy ones and the aggregated one.
package discovery

import (
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apidiscoveryv2beta1 "k8s.io/api/apidiscovery/v2beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	discoveryconversion "k8s.io/apiserver/pkg/apis/apidiscovery/v2"
	endpointdiscovery "k8s.io/apiserver/pkg/endpoints/discovery"

	"github.com/warren-gateway/warren/tenancy/apis/apiset"
)

func typeMeta(kind string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: "v1", Kind: kind} }

// CoreVersions is the legacy document at /api.
func CoreVersions(core []apiset.Group) runtime.Object {
	document := &metav1.APIVersions{
		TypeMeta: typeMeta("APIVersions"), ServerAddressByClientCIDRs: []metav1.ServerAddressByClientCIDR{},
	}
	for _, group := range core {
		for _, version := range group.Versions {
			document.Versions = append(document.Versions, version.Name)
		}
	}
	return document
}

// Groups is the legacy document at /apis.
func Groups(groups []apiset.Group) runtime.Object {
	document := &metav1.APIGroupList{TypeMeta: typeMeta("APIGroupList"), Groups: []metav1.APIGroup{}}
	for _, group := range groups {
		document.Groups = append(document.Groups, describeGroup(group))
	}
	return document
}

// Group is the document at /apis/<group>.
func Group(group apiset.Group) runtime.Object {
	document := describeGroup(group)
	document.TypeMeta = typeMeta("APIGroup")
	return &document
}

func describeGroup(group apiset.Group) metav1.APIGroup {
	described := metav1.APIGroup{Name: group.Name}
	for _, version := range group.Versions {
		described.Versions = append(described.Versions, metav1.GroupVersionForDiscovery{
			GroupVersion: group.Name + "/" + version.Name, Version: version.Name,
		})
	}
	described.PreferredVersion = described.Versions[0]
	return described
}

// Resources is the document of one version of a group.
func Resources(version schema.GroupVersion, resources []*apiset.Resource) runtime.Object {
	document := &metav1.APIResourceList{TypeMeta: typeMeta("APIResourceList"), GroupVersion: version.String(), APIResources: []metav1.APIResource{}}
	for _, r := range resources {
		document.APIResources = append(document.APIResources, metav1.APIResource{
			Name: r.Resource, SingularName: r.Singular, Namespaced: r.Namespaced, Kind: r.Kind,
			Verbs: r.Verbs, ShortNames: r.ShortNames, Categories: r.Categories, StorageVersionHash: storageVersionHash(r.StoredKind),
		})
		for _, sub := range r.Subresources {
			entry := metav1.APIResource{Name: r.Resource + "/" + sub.Name, Namespaced: r.Namespaced, Kind: sub.Kind.Kind, Verbs: sub.Verbs}
			if sub.Kind.GroupVersion() != version {
				entry.Group, entry.Version = sub.Kind.Group, sub.Kind.Version
			}
			document.APIResources = append(document.APIResources, entry)
		}
	}
	return document
}

func storageVersionHash(kind schema.GroupVersionKind) string {
	if kind.Empty() {
		return ""
	}
	return endpointdiscovery.StorageVersionHash(kind.Group, kind.Version, kind.Kind)
}

const aggregatedKind = "APIGroupDiscoveryList"

// IsAggregated reports whether [Aggregated] can be had as this kind.
func IsAggregated(kind schema.GroupVersionKind) bool {
	return kind == apidiscoveryv2.SchemeGroupVersion.WithKind(aggregatedKind) || kind == apidiscoveryv2beta1.SchemeGroupVersion.WithKind(aggregatedKind)
}

// Aggregated describes groups and all their resources in one document.
func Aggregated(kind schema.GroupVersionKind, groups []apiset.Group) (runtime.Object, error) {
	document := &apidiscoveryv2.APIGroupDiscoveryList{Items: []apidiscoveryv2.APIGroupDiscovery{}}
	for _, group := range groups {
		item := apidiscoveryv2.APIGroupDiscovery{ObjectMeta: metav1.ObjectMeta{Name: group.Name}}
		for _, version := range group.Versions {
			entry := apidiscoveryv2.APIVersionDiscovery{Version: version.Name, Freshness: apidiscoveryv2.DiscoveryFreshnessCurrent}
			for _, r := range version.Resources {
				entry.Resources = append(entry.Resources, aggregatedResource(r))
			}
			item.Versions = append(item.Versions, entry)
		}
		document.Items = append(document.Items, item)
	}
	if kind.Version == apidiscoveryv2.SchemeGroupVersion.Version {
		document.SetGroupVersionKind(kind)
		return document, nil
	}
	beta := &apidiscoveryv2beta1.APIGroupDiscoveryList{}
	beta.SetGroupVersionKind(kind)
	return beta, discoveryconversion.Convertv2APIGroupDiscoveryListTov2beta1APIGroupDiscoveryList(document, beta, nil)
}

func aggregatedResource(r *apiset.Resource) apidiscoveryv2.APIResourceDiscovery {
	described := apidiscoveryv2.APIResourceDiscovery{
		Resource: r.Resource, SingularResource: r.Singular, Scope: apidiscoveryv2.ScopeCluster,
		ResponseKind: &metav1.GroupVersionKind{Group: r.Group, Version: r.Version, Kind: r.Kind},
		Verbs:        r.Verbs, ShortNames: r.ShortNames, Categories: r.Categories,
	}
	if r.Namespaced {
		described.Scope = apidiscoveryv2.ScopeNamespace
	}
	for _, sub := range r.Subresources {
		described.Subresources = append(described.Subresources, apidiscoveryv2.APISubresourceDiscovery{
			Subresource: sub.Name, ResponseKind: new(metav1.GroupVersionKind(sub.Kind)), Verbs: sub.Verbs,
		})
	}
	return described
}
