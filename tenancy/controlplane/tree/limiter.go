package tree

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// upkeepSlack lets controllers keep the status of a full tree's objects current.
const upkeepSlack = 1 << 20

// turns has a record in each limited workspace that replicas have written below. It goes with the workspace.
var turns = storage.Builtin(schema.GroupResource{Group: storage.PrivateGroup, Resource: "tree-turns"})

// Limiter holds every transaction to the limits of the trees that it adds to.
//
// A sole server knows all writes that are under way, and lets them run together while all would fit.
// Replicas do not know each other's, so there the writes that grow a limited tree take turns.
type Limiter struct {
	Directory *directory.Directory
	// Home is the limit of each home.
	Home treeapi.Amounts
	// Shared says that other processes write too.
	Shared bool

	mu sync.Mutex
	// pending has an entry for a tree only while writes to it are under way.
	pending map[logicalcluster.Name]*pending
}

type pending struct {
	growth treeapi.Amounts
	// shrunk is closed, and replaced, when one of the writes has ended.
	shrunk chan struct{}
}

// demand is what a transaction adds to one limited tree.
type demand struct {
	tree   directory.Lineage
	quotas []*directory.Quota
	growth treeapi.Amounts
	// arrives says that the tree itself is new under this limit, so that growth is all of it.
	arrives bool
}

// Guard is a [storage.Guard].
func (l *Limiter) Guard(ctx context.Context, txn *storage.Txn) (done func(), err error) {
	if txn.Need() == storage.ForLeaving {
		return nil, nil
	}
	demands, err := l.demandsOf(txn)
	if len(demands) == 0 {
		return nil, err
	}
	for {
		busy, err := l.reserve(txn, demands)
		if err != nil {
			return nil, err
		}
		if busy == nil {
			return func() { l.release(demands) }, nil
		}
		storage.Idle(ctx)
		select {
		case <-busy:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Check is for a dry run, and gives the refusal that a transaction would get now.
func (l *Limiter) Check(txn *storage.Txn) error {
	demands, err := l.demandsOf(txn)
	for _, d := range demands {
		err = cmp.Or(err, l.exceeds(d, treeapi.Amounts{}, txn.Need()))
	}
	return err
}

// reserve refuses only by what is stored. If the answer hangs on writes that are under way, it says when to ask again.
func (l *Limiter) reserve(txn *storage.Txn, demands []demand) (busy <-chan struct{}, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, d := range demands {
		if others := l.pending[d.tree[0].ID]; others != nil && (l.Shared || l.exceeds(d, others.growth, txn.Need()) != nil) {
			return others.shrunk, l.exceeds(d, treeapi.Amounts{}, txn.Need())
		}
	}
	for _, d := range demands {
		if l.Shared {
			txn.TakeTurn(turns.Key(d.tree[0].ID, "", "turn"))
		}
		if err := l.exceeds(d, treeapi.Amounts{}, txn.Need()); err != nil {
			return nil, err
		}
	}
	if l.pending == nil {
		l.pending = map[logicalcluster.Name]*pending{}
	}
	for _, d := range demands {
		id := d.tree[0].ID
		if l.pending[id] == nil {
			l.pending[id] = &pending{shrunk: make(chan struct{})}
		}
		l.pending[id].growth = l.pending[id].growth.Plus(1, d.growth)
	}
	return nil, nil
}

func (l *Limiter) release(demands []demand) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, d := range demands {
		p := l.pending[d.tree[0].ID]
		close(p.shrunk)
		if p.growth, p.shrunk = p.growth.Plus(-1, d.growth), make(chan struct{}); p.growth == (treeapi.Amounts{}) {
			delete(l.pending, d.tree[0].ID)
		}
	}
}

// exceeds returns the refusal of a demand that does not fit beside what is stored and some more.
func (l *Limiter) exceeds(d demand, more treeapi.Amounts, need storage.Need) error {
	used := more
	if !d.arrives {
		used = used.Plus(1, l.Directory.Used(d.tree[0].ID))
	}
	after := used.Plus(1, d.growth)
	if need == storage.ForUpkeep {
		after[treeapi.Storage] -= upkeepSlack
	}
	for _, quota := range d.quotas {
		for i, name := range treeapi.AmountNames {
			if d.growth[i] == 0 || after[i] <= quota.Hard[i] {
				continue
			}
			setter := fmt.Sprintf("WorkspaceQuota %q in workspace %s", quota.Name, d.tree.Ancestors().Path())
			if len(d.tree) == 1 {
				setter = "the server's --home-max-" + name
			}
			return storage.OverLimit{StatusError: status.New(http.StatusForbidden, metav1.StatusReasonForbidden,
				"exceeded quota: %s limits %s to %s for %s and everything below it, with %s in use and %s more requested",
				setter, name, treeapi.FormatAmount(i, quota.Hard[i]), d.tree.Path(), treeapi.FormatAmount(i, used[i]), treeapi.FormatAmount(i, d.growth[i]))}
		}
	}
	return nil
}
