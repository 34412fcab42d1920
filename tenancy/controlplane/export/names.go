package export

import (
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// groupName is one by which clients could not tell two resources of a group apart.
type groupName struct {
	group, name string
	isKind      bool
}

func groupNames(group string, names apiextensionsv1.CustomResourceDefinitionNames) []groupName {
	var all []groupName
	for _, name := range append([]string{names.Plural, names.Singular}, names.ShortNames...) {
		all = append(all, groupName{group, name, false})
	}
	return append(all, groupName{group, names.Kind, true}, groupName{group, names.ListKind, true})
}

// takenNames says what holds each name.
type takenNames map[groupName]string

func (t takenNames) add(definition *apiset.Definition, holder string) {
	for _, name := range groupNames(definition.Group, definition.Names) {
		t[name] = holder
	}
}

// find returns the first of some names that is taken, or nothing.
func (t takenNames) find(group string, names apiextensionsv1.CustomResourceDefinitionNames) (name, holder string) {
	for _, wanted := range groupNames(group, names) {
		if holder, taken := t[wanted]; taken {
			return wanted.name, holder
		}
	}
	return "", ""
}

// claimNames checks that nothing else serves any of the names in a workspace,
// and makes the transaction fail if something comes to.
type claimNames func(group string, names apiextensionsv1.CustomResourceDefinitionNames) error

// rivalNames returns the claimNames of the CRD or binding at claimant. It
// looks through the workspace once for each group, however many names are claimed.
func (m *Manager) rivalNames(txn *storage.Txn, id logicalcluster.Name, claimant string, await controller.Await) claimNames {
	taken, indexed := takenNames{}, map[string]bool{}
	return func(group string, names apiextensionsv1.CustomResourceDefinitionNames) error {
		for _, rivals := range []string{storage.CRDs.Prefix(id, ""), storage.Bindings.Prefix(id, "")} {
			await(rivals)
			txn.Unchanged(rivals)
		}
		cluster := m.Directory.Cluster(id)
		if cluster == nil {
			return fmt.Errorf("the workspace has been deleted")
		}
		if !indexed[group] {
			indexed[group] = true
			for _, source := range cluster.Sources {
				switch {
				case source.Definition.Group != group, source.Key(id) == claimant:
				case source.Binding != nil:
					taken.add(source.Definition, "APIBinding "+source.Binding.Name)
				default:
					taken.add(source.Definition, "CustomResourceDefinition "+apiset.CRDName(source.Definition.GroupResource))
				}
			}
		}
		if name, holder := taken.find(group, names); name != "" {
			return fmt.Errorf("the name %q in group %s is already served by %s", name, group, holder)
		}
		return nil
	}
}
