package tree

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// InheritedBindings describes InheritedBindings.
func (m *Manager) InheritedBindings() *registry.Kind[*treeapi.InheritedBinding] {
	type inherited = treeapi.InheritedBinding
	kind := newKind[*inherited]("inheritedbindings", &treeapi.InheritedBindingList{})
	kind.Compute = m.inherited
	kind.Columns = []registry.Column[*inherited]{
		{Name: "From", Text: func(b *inherited) string { return b.Spec.Path }},
		{Name: "Binds", Text: func(b *inherited) string { return b.Spec.Binds }},
		{Name: "Effect", Text: func(b *inherited) string {
			if len(b.Spec.Actions) > 0 {
				return strings.Join(b.Spec.Actions, ",") + ": " + status.List(b.Spec.Validations)
			}
			var subjects []string
			for _, subject := range b.Spec.Subjects {
				subjects = append(subjects, subject.Kind+" "+path.Join(subject.Namespace, subject.Name))
			}
			return "granted to " + status.List(subjects)
		}},
	}
	return kind
}

// inherited names each by its ancestor's level below the top, which keeps them apart and in order.
func (m *Manager) inherited(ctx context.Context, names registry.Names, take func(*treeapi.InheritedBinding) bool) error {
	m = m.at(ctx)
	ancestors := m.Directory.Lineage(tenancy.ClusterFrom(ctx)).Ancestors()
	for i, ancestor := range slices.Backward(ancestors) {
		for _, sort := range []struct {
			word     string
			bindings storage.Collection
			inForce  bool
			describe func(*storage.Record) (treeapi.InheritedBindingSpec, error)
		}{
			{"grant", storage.ClusterRoleBindings.Collection, m.Authorizer.InheritAccess, describeGrant},
			{"rule", storage.PolicyBindings.Collection, true, m.describeRule},
		} {
			for _, record := range m.Directory.Passed(ancestor.ID, sort.bindings) {
				own := storage.PlaceOf(record.Key).Name
				name := fmt.Sprintf("%02d.%s.%s", len(ancestors)-1-i, sort.word, own)
				if !sort.inForce || !names.Holds(name) {
					continue
				}
				spec, err := sort.describe(record)
				spec.Path, spec.Name = ancestors[i:].Path().String(), own
				if err != nil || !take(&treeapi.InheritedBinding{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}) {
					return err
				}
			}
		}
	}
	return nil
}

func describeGrant(record *storage.Record) (spec treeapi.InheritedBindingSpec, err error) {
	binding, err := storage.ClusterRoleBindings.Decode(record)
	if err == nil {
		spec = treeapi.InheritedBindingSpec{Kind: "ClusterRoleBinding", Binds: binding.RoleRef.Name, Subjects: binding.Subjects}
	}
	return spec, err
}

// describeRule leaves out the params, which may be confidential.
func (m *Manager) describeRule(record *storage.Record) (spec treeapi.InheritedBindingSpec, err error) {
	binding, err := storage.PolicyBindings.Decode(record)
	if err != nil {
		return spec, err
	}
	spec = treeapi.InheritedBindingSpec{Kind: "ValidatingAdmissionPolicyBinding", Binds: binding.Spec.PolicyName}
	for _, action := range binding.Spec.ValidationActions {
		spec.Actions = append(spec.Actions, string(action))
	}
	policy, err := storage.Policies.Get(m.Directory.Snapshot(), record.Cluster, "", spec.Binds)
	if policy != nil {
		for _, rule := range policy.Spec.Validations {
			spec.Validations = append(spec.Validations, cmp.Or(rule.Message, rule.Expression))
		}
	}
	return spec, err
}
