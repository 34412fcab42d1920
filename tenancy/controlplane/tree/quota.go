package tree

import (
	"context"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/status"
)

// maxNames bounds the work of indexing one quota, which every write waits for.
const maxNames = 1000

// WorkspaceQuotas describes WorkspaceQuotas.
func WorkspaceQuotas() *registry.Kind[*treeapi.WorkspaceQuota] {
	kind := newKind[*treeapi.WorkspaceQuota](treeapi.Quotas.Resource().Resource, &treeapi.WorkspaceQuotaList{})
	kind.CountsGenerations = true
	kind.Validate = func(_ context.Context, quota, _ *treeapi.WorkspaceQuota) field.ErrorList {
		return validateQuota(field.NewPath("spec"), quota.Spec)
	}
	kind.Columns = []registry.Column[*treeapi.WorkspaceQuota]{{Name: "Children", Text: func(quota *treeapi.WorkspaceQuota) string {
		if len(quota.Spec.WorkspaceNames) == 0 {
			return "<all others>"
		}
		return status.List(quota.Spec.WorkspaceNames)
	}}}
	for _, name := range treeapi.AmountNames {
		kind.Columns = append(kind.Columns, registry.Column[*treeapi.WorkspaceQuota]{Name: heading(name), Text: func(quota *treeapi.WorkspaceQuota) string {
			if limit, set := quota.Spec.Hard[name]; set {
				return limit.String()
			}
			return "<unlimited>"
		}})
	}
	return kind
}

func heading(name string) string { return strings.ToUpper(name[:1]) + name[1:] }

func validateQuota(at *field.Path, spec treeapi.WorkspaceQuotaSpec) (errs field.ErrorList) {
	if len(spec.WorkspaceNames) > maxNames {
		return field.ErrorList{field.TooMany(at.Child("workspaceNames"), len(spec.WorkspaceNames), maxNames)}
	}
	named := validate.Seen[string]{}
	for i, name := range spec.WorkspaceNames {
		at := at.Child("workspaceNames").Index(i)
		errs = slices.Concat(errs, validate.Complaints(at, name, validation.IsDNS1123Label(name)), validate.That(named.First(name), field.Duplicate(at, name)))
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Hard)) {
		at, limit := at.Child("hard").Key(name), spec.Hard[name]
		if !slices.Contains(treeapi.AmountNames[:], name) {
			errs = append(errs, field.NotSupported(at, name, treeapi.AmountNames[:]))
		} else if _, err := bounds.ParseAmount(limit.String()); err != nil {
			errs = append(errs, field.Invalid(at, limit.String(), err.Error()))
		}
	}
	return errs
}

// WorkspaceUsages describes WorkspaceUsages.
func (m *Manager) WorkspaceUsages() *registry.Kind[*treeapi.WorkspaceUsage] {
	kind := newKind[*treeapi.WorkspaceUsage]("workspaceusages", &treeapi.WorkspaceUsageList{})
	kind.Compute = m.usages
	for _, name := range treeapi.AmountNames {
		kind.Columns = append(kind.Columns, registry.Column[*treeapi.WorkspaceUsage]{Name: heading(name), Text: func(usage *treeapi.WorkspaceUsage) string {
			return usage.Status.Describe(name)
		}})
	}
	return kind
}

func (m *Manager) usages(ctx context.Context, names registry.Names, take func(*treeapi.WorkspaceUsage) bool) error {
	index := m.at(ctx).Directory
	parent := index.Cluster(tenancy.ClusterFrom(ctx))
	if parent == nil {
		return nil
	}
	for child := range index.Children(parent.ID, names.From) {
		hard := treeapi.NoLimits
		for _, quota := range index.Quotas(parent, child.Name) {
			for i := range hard {
				hard[i] = min(hard[i], quota.Hard[i])
			}
		}
		usage := &treeapi.WorkspaceUsage{Status: treeapi.WorkspaceUsageStatus{Used: index.Used(child.ID).ByName(), Hard: hard.ByName()}}
		if usage.Name = child.Name; !names.Holds(child.Name) || !take(usage) {
			break
		}
	}
	return nil
}
