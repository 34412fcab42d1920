package export

import (
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy/apis/apiset"
)

// workloadGroups are Kubernetes' groups whose names have no dot. People define their kinds to sync workloads elsewhere.
var workloadGroups = []string{"", "apps", "autoscaling", "batch", "extensions", "policy"}

// validateGroup refuses a definition that would shadow a built-in kind.
func (m *Manager) validateGroup(spec *apiextensionsv1.CustomResourceDefinitionSpec) *field.Error {
	at := field.NewPath("spec")
	if spec.Group != "" {
		if m.isReserved(spec.Group, spec.Names.Plural) {
			return field.Invalid(at.Child("group"), spec.Group, "warren itself serves this group; use a domain of your own")
		}
		return nil
	}
	builtin := takenNames{}
	for _, r := range m.Directory.Builtin().Resources() {
		names := apiextensionsv1.CustomResourceDefinitionNames{Plural: r.Resource, Singular: r.Singular, ShortNames: r.ShortNames, Kind: r.Kind, ListKind: r.Kind + "List"}
		for _, name := range groupNames(r.Group, names) {
			builtin[name] = r.Resource
		}
	}
	for _, kind := range []string{"List", "Status", "WatchEvent"} { // which clients find in the core group
		builtin[groupName{name: kind, isKind: true}] = "its answers"
	}
	if name, holder := builtin.find("", spec.Names); name != "" {
		return field.Invalid(at.Child("names"), name, "warren itself uses this name in the core group, for "+holder)
	}
	for i, version := range spec.Versions {
		if version.Name != "v1" {
			return field.NotSupported(at.Child("versions").Index(i).Child("name"), version.Name, []string{"v1"})
		}
	}
	return nil
}

// inDomain lets the library validate a CRD of one of the workloadGroups, by giving it a group that has a dot. crd may be nil.
func inDomain(crd *apiextensions.CustomResourceDefinition) {
	const domain = ".invalid"
	if crd == nil || !slices.Contains(workloadGroups, crd.Spec.Group) {
		return
	}
	crd.Name += domain
	crd.Spec.Group = strings.TrimPrefix(apiset.CRDName(schema.GroupResource{Group: crd.Spec.Group}), ".") + domain
}
