package mount

import (
	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/warren-gateway/warren/tenancy"
)

// The most probes under way. A tenant can make any number of workspaces, so
// the tree below a child of root, or below a home, has a share too.
const (
	maxProbes             = 512
	maxProbesPerTree      = 64
	maxProbesPerWorkspace = 8
)

// slots counts the probes under way by the path of their mount's parent. Its user locks it.
type slots struct {
	total             int
	trees, workspaces map[string]int
}

func newSlots() slots { return slots{trees: map[string]int{}, workspaces: map[string]int{}} }

func (s *slots) take(parent logicalcluster.Path) bool {
	if s.total >= maxProbes || s.trees[tenancy.TreeOf(parent).String()] >= maxProbesPerTree || s.workspaces[parent.String()] >= maxProbesPerWorkspace {
		return false
	}
	s.add(parent, 1)
	return true
}

func (s *slots) release(parent logicalcluster.Path) { s.add(parent, -1) }

func (s *slots) add(parent logicalcluster.Path, n int) {
	count := func(counts map[string]int, key string) {
		if counts[key] += n; counts[key] == 0 {
			delete(counts, key)
		}
	}
	s.total += n
	count(s.trees, tenancy.TreeOf(parent).String())
	count(s.workspaces, parent.String())
}
