package storage

import (
	"iter"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/tidwall/btree"

	"github.com/warren-gateway/warren/tenancy"
)

const (
	// historyShare is the part of the cache for the history, of which a change takes about bytesPerChange.
	historyShare, bytesPerChange = 8, 320
	minHistory                   = 1024
	// A workspace loses this part of its changes at once, up to maxTrimmed, as those raise the same floors.
	trimmedShare, maxTrimmed = 32, 256
	// maxFloors is how many floors are kept past compaction. Each new change has floorsPerChange of them looked at.
	maxFloors, floorsPerChange = 100_000, 8
	maxGaps                    = 16
)

// history is the latest changes of each workspace. It holds records, whose values are in the cache or the backend.
type history struct {
	byCluster, byCollection *btree.BTreeG[*Change]
	// floors has the last revision that was dropped, for each [Interest]. floor holds for all of them.
	floors *btree.Map[string, int64]
	floor  int64
	// lost is the last revision from before the backend was restored to an earlier one.
	lost int64
	// gaps are the latest runs of revisions that the backend has skipped, as they may have been used before a failover.
	gaps []gap
	// sweptTo is the next floor to look at.
	sweptTo string
}

// gap is the revisions between two.
type gap struct{ after, before int64 }

func (h *history) skip(after, before int64) {
	if h.gaps = append(slices.Clip(h.gaps), gap{after, before}); len(h.gaps) > maxGaps {
		h.floor, h.gaps = max(h.floor, h.gaps[0].before), h.gaps[1:]
	}
}

func inOrder(a, b *Change) bool {
	if a.Revision != b.Revision {
		return a.Revision < b.Revision
	}
	return a.Record().Key < b.Record().Key
}

func newHistory() history {
	return history{
		floors: btree.NewMap[string, int64](degree),
		byCluster: newTree(func(a, b *Change) bool {
			if x, y := a.Record().Cluster, b.Record().Cluster; x != y {
				return x < y
			}
			return inOrder(a, b)
		}),
		byCollection: newTree(func(a, b *Change) bool {
			if a.collection != b.collection {
				return a.collection < b.collection
			}
			return inOrder(a, b)
		}),
	}
}

func (h history) fork() history {
	h.byCluster, h.byCollection, h.floors = h.byCluster.Copy(), h.byCollection.Copy(), h.floors.Copy()
	return h
}

// Interest is the changes that a watch or list can see.
type Interest struct {
	Collection Collection
	// Cluster is one workspace, or the wildcard.
	Cluster logicalcluster.Name
	// Export, if set, narrows the wildcard to that export's consumers.
	Export tenancy.ExportID
}

func (i Interest) floorKey() string {
	if i.Cluster == tenancy.Wildcard && i.Export != (tenancy.ExportID{}) {
		return string(i.Collection) + "@" + i.Export.Cluster.String() + "/" + i.Export.Name
	}
	return i.Collection.Prefix(i.Cluster, "")
}

// holds reports whether every change of an interest after a revision is here.
func (h history) holds(interest Interest, after int64) bool {
	floor, _ := h.floors.Get(interest.floorKey())
	return after >= max(floor, h.floor) && !slices.ContainsFunc(h.gaps, func(g gap) bool { return g.after < after && after < g.before })
}

// since yields the changes after a revision, in order: all of a workspace's, or for the wildcard a collection's.
func (h history) since(interest Interest, after int64) iter.Seq[*Change] {
	pivot := &Change{New: &Record{Cluster: interest.Cluster}, Revision: after + 1, collection: interest.Collection}
	return func(yield func(*Change) bool) {
		if interest.Cluster == tenancy.Wildcard {
			h.byCollection.Ascend(pivot, func(change *Change) bool { return change.collection == interest.Collection && yield(change) })
		} else {
			h.byCluster.Ascend(pivot, func(change *Change) bool { return change.Record().Cluster == interest.Cluster && yield(change) })
		}
	}
}

// isHistory is false of a change that nobody can watch.
func (c *Change) isHistory() bool { return c.Record().Cluster != "" && !IsPrivate(c.Record().Key) }

func (h history) add(change *Change) {
	if change.isHistory() {
		h.byCluster.Set(change)
		h.byCollection.Set(change)
	}
}

// weight is a change's memory, in units of bytesPerChange. That of a binding keeps the old one alive, decoded, and the list that it was in.
func (c *Change) weight() int {
	if c.collection != Bindings.Collection {
		return 1
	}
	const bytesPerPointer = 8
	return 1 + (c.Old.Size()*growthOnDecoding+len(c.Before)*bytesPerPointer)/bytesPerChange
}

// trimHistory makes the history fit. All tenants wait for it, so its time is in proportion to what has just been added.
func (s *Store) trimHistory(h *history) {
	for most := int(max(s.options.CacheBytes/historyShare/bytesPerChange, minHistory)); s.holdings.weight() > most; {
		loser := s.holdings.loser(s.Compacted())
		dropped, oldest := h.drop(loser.cluster, min(loser.weight/trimmedShare, maxTrimmed))
		s.holdings.change(loser, -dropped, oldest)
	}
}

// sweepFloors looks at the next few floors, and lets the one that holds for all stand for those that have been compacted.
// A floor is a few bytes, and spares a quiet watch a 410. But there is one for every resource that there ever was.
func (h *history) sweepFloors(count int, compacted int64) {
	if h.floors.Len() <= maxFloors {
		return
	}
	var swept []string
	from := h.sweptTo
	h.sweptTo = ""
	h.floors.Ascend(from, func(key string, floor int64) bool {
		if count--; count < 0 {
			h.sweptTo = key
		} else if floor <= compacted {
			swept, h.floor = append(swept, key), max(h.floor, floor)
		}
		return count >= 0
	})
	for _, key := range swept {
		h.floors.Delete(key)
	}
}

// drop removes more than some weight of a workspace's oldest revisions, and raises the floors of all
// who could have seen them. It returns the weight, and the revision that is then the oldest, if there is one.
func (h *history) drop(cluster logicalcluster.Name, least int) (weight int, oldest int64) {
	type audience struct {
		collection Collection
		// bindings stands for a list of them, which changes share.
		bindings **tenancy.Binding
	}
	var dropped []*Change
	for change := range h.since(Interest{Cluster: cluster}, 0) {
		if weight > least && change.Revision > dropped[len(dropped)-1].Revision {
			oldest = change.Revision
			break
		}
		dropped, weight = append(dropped, change), weight+change.weight()
	}
	told := map[audience]bool{}
	for _, change := range slices.Backward(dropped) {
		h.byCluster.Delete(change)
		h.byCollection.Delete(change)
		raise := func(interest Interest) {
			key := interest.floorKey()
			if floor, _ := h.floors.Get(key); floor < change.Revision {
				h.floors.Set(key, change.Revision)
			}
		}
		if everyone := (audience{collection: change.collection}); !told[everyone] {
			told[everyone] = true
			raise(Interest{Collection: change.collection, Cluster: cluster})
			raise(Interest{Collection: change.collection, Cluster: tenancy.Wildcard})
		}
		for _, bindings := range [][]*tenancy.Binding{change.Before, change.After} {
			if len(bindings) == 0 || told[audience{change.collection, &bindings[0]}] {
				continue
			}
			told[audience{change.collection, &bindings[0]}] = true
			for _, binding := range bindings {
				raise(Interest{Collection: change.collection, Cluster: tenancy.Wildcard, Export: binding.Export})
			}
		}
	}
	return weight, oldest
}
