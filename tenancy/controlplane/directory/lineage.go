package directory

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
)

// Lineage is a workspace and its ancestors, itself first. No entry holds a
// path, so a move changes one entry however large the tree is.
type Lineage []*Cluster

// maxLineage ends a walk through data that is damaged. A move can race with a create, so it is more than a path may have.
const maxLineage = 2 * tenancy.MaxDepth

func (x *index) lineage(id logicalcluster.Name) Lineage {
	lineage := make(Lineage, 0, 4)
	for at := x.cluster(id); at != nil && len(lineage) < maxLineage; at = x.cluster(at.Parent) {
		if lineage = append(lineage, at); at.Parent == "" {
			break
		}
	}
	return lineage
}

// Lineage is empty for a workspace that does not exist.
func (d *Directory) Lineage(id logicalcluster.Name) Lineage { return d.index().lineage(id) }

// Path returns a workspace's path, or its ID if it does not exist.
func (d *Directory) Path(id logicalcluster.Name) logicalcluster.Path {
	return cmp.Or(d.Lineage(id).Path(), id.Path())
}

// Path is that of its first workspace.
func (l Lineage) Path() logicalcluster.Path {
	names := make([]string, len(l))
	for i, cluster := range l {
		names[len(l)-1-i] = cluster.Name
	}
	return logicalcluster.NewPath(strings.Join(names, ":"))
}

// Ancestors leaves out the workspace itself.
func (l Lineage) Ancestors() Lineage { return l[min(len(l), 1):] }

// BelowRoot leaves out root, which all tenants share.
func (l Lineage) BelowRoot() Lineage {
	if len(l) > 0 && l[len(l)-1].ID == tenancy.Root {
		return l[:len(l)-1]
	}
	return l
}

// Has reports whether a workspace is in it.
func (l Lineage) Has(id logicalcluster.Name) bool {
	return slices.ContainsFunc(l, func(cluster *Cluster) bool { return cluster.ID == id })
}

// Retained reports whether the workspace is in a deleted tree that is being kept.
func (l Lineage) Retained() bool {
	return slices.ContainsFunc(l, func(cluster *Cluster) bool { return cluster.Retained && !cluster.Deleting })
}

// Broken reports whether damage hides what lies above, and with it the rules and limits from there.
func (l Lineage) Broken() bool {
	return len(l) > 0 && (l[len(l)-1].Parent != "" || l[len(l)-1].damaged)
}

// Suspended returns the lineage of the topmost workspace that is suspended, or nil.
func (l Lineage) Suspended() Lineage {
	for i, cluster := range slices.Backward(l) {
		if cluster.Suspended != "" {
			return l[i:]
		}
	}
	return nil
}

// Open reports whether anyone but a server admin can use the workspace.
func (l Lineage) Open() bool { return !l.Retained() && !l.Broken() && l.Suspended() == nil }

// childKey is a workspace's key among the children. Root and the homes have no parent.
func childKey(parent logicalcluster.Name, name string) string { return parent.String() + ":" + name }

func (x *index) child(parent logicalcluster.Name, name string) *Cluster {
	cluster, _ := x.children.Get(childKey(parent, name))
	return cluster
}

// Child returns one of a workspace's children, or nil.
func (d *Directory) Child(parent logicalcluster.Name, name string) *Cluster {
	return d.index().child(parent, name)
}

// Children yields those of a workspace from some name on, in order. It leaves out mounts, and trees that are retained.
func (d *Directory) Children(parent logicalcluster.Name, from string) iter.Seq[*Cluster] {
	return func(yield func(*Cluster) bool) {
		d.index().children.Ascend(childKey(parent, from), func(_ string, child *Cluster) bool { return child.Parent == parent && yield(child) })
	}
}

// Tree returns a workspace and its descendants, parents first. It leaves out the same.
func (d *Directory) Tree(top *Cluster) []*Cluster {
	d = d.At(d.Snapshot())
	tree := []*Cluster{top}
	for i := 0; i < len(tree) && i < d.Len(); i++ {
		tree = slices.AppendSeq(tree, d.Children(tree[i].ID, ""))
	}
	return tree
}

// Resolve returns the workspace at a path, or nil. The path may start with an ID.
func (d *Directory) Resolve(path logicalcluster.Path) *Cluster {
	x := d.index()
	first, below, nested := strings.Cut(path.String(), ":")
	at := x.cluster(logicalcluster.Name(first))
	if first == Homes.String() {
		first, below, nested = strings.Cut(below, ":")
		at = x.child("", Homes.Join(first).String())
	}
	for at != nil && nested {
		first, below, nested = strings.Cut(below, ":")
		at = x.child(at.ID, first)
	}
	return at
}

func (x *index) Tenant(id logicalcluster.Name) logicalcluster.Name {
	if below := x.lineage(id).BelowRoot(); len(below) > 0 {
		return below[len(below)-1].ID
	}
	return id
}

// relink moves a workspace, and what its tree uses, from one parent to another. Either entry may be nil.
func (x *index) relink(old, next *Cluster) {
	if old != nil && x.child(old.Parent, old.Name) == old {
		x.children.Delete(childKey(old.Parent, old.Name))
	}
	if next != nil && !next.Retained && !next.damaged {
		x.children.Set(childKey(next.Parent, next.Name), next)
	}
	if old != nil && next != nil && old.Parent == next.Parent {
		return
	}
	if old != nil {
		x.addUp(old.Parent, treeapi.Amounts{}.Plus(-1, x.total(old.ID)))
	}
	if next != nil {
		x.addUp(next.Parent, x.total(next.ID))
	}
}
