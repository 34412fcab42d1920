package fairness

import (
	"container/heap"
	"container/list"
	"time"
)

// queueShare is a tenant, or a group of them, while it has requests that wait or have waited.
// Among the members of a group, the one that has used the seats least goes next.
type queueShare struct {
	group *queueShare
	name  string
	// requests counts those of the share and its members.
	requests int
	used     time.Duration
	// place is its index in the group's backlog, or -1.
	place int

	// A tenant has turns that wait, in the order of arrival.
	waiting list.List

	// A group has members. clock is what each would have used, had all been served equally.
	members map[string]*queueShare
	backlog backlog
	clock   time.Duration
}

// join returns the tenant's share, which lasts until leave is called as often.
func (s *queueShare) join(path []string) *queueShare {
	for _, name := range path {
		if s.members == nil {
			s.members = map[string]*queueShare{}
		}
		if s.members[name] == nil {
			s.members[name] = &queueShare{group: s, name: name, place: -1}
		}
		s = s.members[name]
		s.requests++
	}
	return s
}

// charge adds to a share and its groups the time that a request has held its seats.
func (s *queueShare) charge(cost time.Duration) {
	for ; s.group != nil; s = s.group {
		s.used += cost
		s.group.clock += cost / time.Duration(len(s.group.members))
		if s.place >= 0 {
			heap.Fix(&s.group.backlog, s.place)
		}
	}
}

func (s *queueShare) leave() {
	for ; s.group != nil; s = s.group {
		if s.requests--; s.requests == 0 {
			delete(s.group.members, s.name)
		}
	}
}

func (s *queueShare) enqueue(t *turn) *list.Element {
	for above := s; above.group != nil && above.place < 0; above = above.group {
		above.used = max(above.used, above.group.clock) // time that it did not want is not saved up
		heap.Push(&above.group.backlog, above)
	}
	return s.waiting.PushBack(t)
}

func (s *queueShare) dequeue(element *list.Element) {
	s.waiting.Remove(element)
	for ; s.group != nil && s.waiting.Len() == 0 && len(s.backlog) == 0; s = s.group {
		heap.Remove(&s.group.backlog, s.place)
	}
}

// next returns the turn that is due in a group, or nil if none waits.
func (s *queueShare) next() *turn {
	for ; len(s.backlog) > 0; s = s.backlog[0] {
		s.clock = max(s.clock, s.backlog[0].used)
	}
	if s.waiting.Len() == 0 {
		return nil
	}
	return s.waiting.Front().Value.(*turn)
}

// backlog is a heap of the members that have a turn waiting.
type backlog []*queueShare

func (b *backlog) Len() int           { return len(*b) }
func (b *backlog) Less(i, j int) bool { return (*b)[i].used < (*b)[j].used }

func (b *backlog) Swap(i, j int) {
	all := *b
	all[i], all[j] = all[j], all[i]
	all[i].place, all[j].place = i, j
}

func (b *backlog) Push(member any) {
	s := member.(*queueShare)
	s.place, *b = len(*b), append(*b, s)
}

func (b *backlog) Pop() any {
	last := len(*b) - 1
	s := (*b)[last]
	s.place, (*b)[last], *b = -1, nil, (*b)[:last]
	return s
}
