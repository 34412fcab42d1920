package storage

import (
	"container/heap"

	"github.com/kcp-dev/logicalcluster/v3"
)

// holdings says who has how much of the history, and who is to lose some next. It knows only those who have some.
type holdings struct {
	all                 members
	tenants, workspaces map[logicalcluster.Name]*holder
}

// holder is a workspace, which has a tenant, or a tenant, which has members.
type holder struct {
	cluster logicalcluster.Name
	weight  int
	// oldest is the revision of its first change.
	oldest              int64
	weightRank, ageRank int32
	tenant              *holder
	members             *members
}

// members are the workspaces of a tenant, or all tenants.
type members struct {
	weight   int
	byWeight ranking[heaviest]
	byAge    ranking[earliest]
}

func newHoldings() holdings {
	return holdings{tenants: map[logicalcluster.Name]*holder{}, workspaces: map[logicalcluster.Name]*holder{}}
}

// weight is that of all changes, and of knowing whose they are.
func (h *holdings) weight() int { return h.all.weight + len(h.workspaces) }

// loser returns the workspace whose oldest changes are to go. What has been compacted goes first, then
// what is more than a modest share, then the oldest. So within a modest share, a change stays until it is the oldest of all.
func (h *holdings) loser(compacted int64) *holder {
	tenant := h.all.immodest()
	if first := h.all.byAge[0]; tenant == nil || first.oldest <= compacted {
		return first.members.byAge[0]
	}
	if workspace := tenant.members.immodest(); workspace != nil {
		return workspace
	}
	return tenant.members.byAge[0]
}

func (m *members) immodest() *holder {
	if largest := m.byWeight[0]; largest.weight > m.weight/modestShare {
		return largest
	}
	return nil
}

// add counts a workspace's newest change. If the workspace has moved to another tenant, all that it holds goes with it.
func (h *holdings) add(tenant, cluster logicalcluster.Name, weight int, revision int64) {
	workspace := h.workspaces[cluster]
	if workspace != nil {
		if revision = workspace.oldest; workspace.tenant.cluster != tenant {
			weight += workspace.weight
			h.change(workspace, -workspace.weight, 0)
			workspace = nil
		}
	}
	if workspace == nil {
		if h.tenants[tenant] == nil {
			h.tenants[tenant] = &holder{cluster: tenant, members: &members{}}
		}
		workspace = &holder{cluster: cluster, tenant: h.tenants[tenant]}
		h.workspaces[cluster] = workspace
	}
	h.change(workspace, weight, revision)
}

func (h *holdings) change(workspace *holder, growth int, oldest int64) {
	tenant := workspace.tenant
	if tenant.members.change(workspace, growth, oldest); workspace.weight == 0 {
		delete(h.workspaces, workspace.cluster)
	}
	if tenant.members.weight == 0 {
		delete(h.tenants, tenant.cluster)
	} else {
		oldest = tenant.members.byAge[0].oldest
	}
	h.all.change(tenant, growth, oldest)
}

func (m *members) change(h *holder, growth int, oldest int64) {
	m.weight, h.weight, h.oldest = m.weight+growth, h.weight+growth, oldest
	switch h.weight {
	case growth:
		heap.Push(&m.byWeight, h)
		heap.Push(&m.byAge, h)
	case 0:
		heap.Remove(&m.byWeight, int(h.weightRank))
		heap.Remove(&m.byAge, int(h.ageRank))
	default:
		heap.Fix(&m.byWeight, int(h.weightRank))
		heap.Fix(&m.byAge, int(h.ageRank))
	}
}

type order interface {
	before(a, b *holder) bool
	rank(h *holder) *int32
}

type heaviest struct{}

func (heaviest) before(a, b *holder) bool { return a.weight > b.weight }
func (heaviest) rank(h *holder) *int32    { return &h.weightRank }

type earliest struct{}

func (earliest) before(a, b *holder) bool { return a.oldest < b.oldest }
func (earliest) rank(h *holder) *int32    { return &h.ageRank }

// ranking is a [heap.Interface].
type ranking[O order] []*holder

func (r *ranking[O]) Len() int { return len(*r) }

func (r *ranking[O]) Less(i, j int) bool {
	var by O
	return by.before((*r)[i], (*r)[j])
}

func (r *ranking[O]) Swap(i, j int) {
	var by O
	all := *r
	all[i], all[j] = all[j], all[i]
	*by.rank(all[i]), *by.rank(all[j]) = int32(i), int32(j)
}

func (r *ranking[O]) Push(added any) {
	var by O
	h := added.(*holder)
	*by.rank(h), *r = int32(len(*r)), append(*r, h)
}

func (r *ranking[O]) Pop() any {
	last := len(*r) - 1
	h := (*r)[last]
	(*r)[last], *r = nil, (*r)[:last]
	return h
}
