package directory

import (
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

func (x *index) total(id logicalcluster.Name) treeapi.Amounts {
	total, _ := x.totals.Get(id)
	return total
}

// addUp counts for a workspace and its ancestors but root, which nothing limits. A load meets workspaces
// in any order, so it stops at one that is unknown, which passes its total on when it comes.
func (x *index) addUp(id logicalcluster.Name, growth treeapi.Amounts) {
	for depth := 0; id != "" && id != tenancy.Root && growth != (treeapi.Amounts{}) && depth < maxLineage; depth++ {
		if total := x.total(id).Plus(1, growth); total == (treeapi.Amounts{}) {
			x.totals.Delete(id)
		} else {
			x.totals.Set(id, total)
		}
		cluster := x.cluster(id)
		if cluster == nil {
			return
		}
		id = cluster.Parent
	}
}

// Used returns what a workspace holds, together with everything below it.
func (d *Directory) Used(id logicalcluster.Name) treeapi.Amounts { return d.index().total(id) }

// Quota is a WorkspaceQuota.
type Quota struct {
	Name     string
	Hard     treeapi.Amounts
	children []string
}

// quotasFor starts the keys of a parent's quotas that name a child, or that name none if that is empty.
func quotasFor(parent logicalcluster.Name, child string) string { return fact(parent.String(), child) }

// allQuotas is in the place of the child, where a quota is found by its own name.
const allQuotas = "*"

func (d *draft) readQuota(name string, record *storage.Record) error {
	if old, found := d.index.quotas.Delete(quotasFor(d.ID, allQuotas) + name); found {
		d.quotas--
		for _, child := range old.children {
			d.index.quotas.Delete(quotasFor(d.ID, child) + name)
		}
	}
	if record == nil {
		return nil
	}
	quota := &Quota{Name: name, children: []string{""}} // one that is damaged allows nothing
	object, err := treeapi.Quotas.Decode(record)
	if err == nil {
		quota.Hard = treeapi.NoLimits
		for i, amount := range treeapi.AmountNames {
			if limit, set := object.Spec.Hard[amount]; set {
				quota.Hard[i], _ = bounds.ParseAmount(limit.String()) // validation has parsed it
			}
		}
		if len(object.Spec.WorkspaceNames) > 0 {
			quota.children = object.Spec.WorkspaceNames
		}
	}
	d.quotas++
	for _, child := range append([]string{allQuotas}, quota.children...) {
		d.index.quotas.Set(quotasFor(d.ID, child)+name, quota)
	}
	return err
}

// Quotas returns those of a workspace that limit its child of some name.
func (d *Directory) Quotas(parent *Cluster, child string) (quotas []*Quota) {
	for _, child := range []string{child, ""} {
		if parent.quotas == 0 || len(quotas) > 0 {
			break
		}
		prefix := quotasFor(parent.ID, child)
		d.index().quotas.Ascend(prefix, func(key string, quota *Quota) bool {
			if strings.HasPrefix(key, prefix) {
				quotas = append(quotas, quota)
			}
			return strings.HasPrefix(key, prefix)
		})
	}
	return quotas
}
