package export

import (
	"fmt"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/warren-gateway/warren/tenancy/controller"
	"github.com/warren-gateway/warren/tenancy/store"
)

// claimNames checks that no CRD or binding but the one at claimant serves any
// of the names in a workspace, and makes the transaction fail if one comes to.
func (m *Manager) claimNames(txn *store.Txn, id logicalcluster.Name, claimant, group string,
	names apiextensionsv1.CustomResourceDefinitionNames, await controller.Await,
) error {
	for _, rivals := range []string{store.CRDs.Prefix(id, ""), store.Bindings.Prefix(id, "")} {
		await(rivals)
		txn.Unchanged(rivals)
	}
	cluster := m.Directory.Cluster(id)
	if cluster == nil {
		return fmt.Errorf("the workspace has been deleted")
	}
	for _, source := range cluster.Sources {
		if source.Definition.Group != group || source.Key(id) == claimant {
			continue
		}
		if name := sharedName(names, source.Definition.Names); name != "" {
			holder := "CustomResourceDefinition " + source.Definition.String()
			if source.Binding != nil {
				holder = "APIBinding " + source.Binding.Name
			}
			return fmt.Errorf("the name %q in group %s is already served by %s", name, group, holder)
		}
	}
	return nil
}

// sharedName returns a name by which clients could not tell two resources of one group apart.
func sharedName(a, b apiextensionsv1.CustomResourceDefinitionNames) string {
	resourceNames := func(n apiextensionsv1.CustomResourceDefinitionNames) []string {
		return append([]string{n.Plural, n.Singular}, n.ShortNames...)
	}
	for _, name := range resourceNames(a) {
		if slices.Contains(resourceNames(b), name) {
			return name
		}
	}
	for _, kind := range []string{a.Kind, a.ListKind} {
		if kind == b.Kind || kind == b.ListKind {
			return kind
		}
	}
	return ""
}
