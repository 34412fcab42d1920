package tree

import (
	"encoding/json"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// demandsOf returns what a transaction adds to each limited tree. What it frees counts only once it is stored.
func (l *Limiter) demandsOf(txn *storage.Txn) (demands []demand, err error) {
	index := l.Directory.At(l.Directory.Snapshot())
	arrival, err := arrivalIn(index, txn)
	if err != nil {
		return nil, err
	}
	// A tree that is moved adds nothing to the ancestors that it keeps.
	var kept directory.Lineage
	add := func(lineage directory.Lineage, growth treeapi.Amounts) {
		for i, cluster := range lineage {
			if at := slices.IndexFunc(demands, func(d demand) bool { return d.tree[0].ID == cluster.ID }); at >= 0 {
				demands[at].growth = demands[at].growth.Plus(1, growth)
			} else if quotas := l.quotasOver(index, lineage[i:]); len(quotas) > 0 && !kept.Has(cluster.ID) {
				demands = append(demands, demand{tree: lineage[i:], quotas: quotas, growth: growth, arrives: arrival != nil && cluster == arrival[0]})
			}
		}
	}
	if arrival != nil {
		kept = index.Lineage(arrival[0].ID).Ancestors()
		add(arrival, index.Used(arrival[0].ID))
	}
	for old, write := range txn.Changes() {
		var size int
		if write.Value != nil {
			size = len(write.Key) + len(write.Value)
		}
		growth, id := treeapi.Growth(write.Key, old.Size(), size), storage.PlaceOf(write.Key).Cluster
		switch {
		case growth == treeapi.Amounts{}:
		case arrival != nil && id == arrival[0].ID:
			add(arrival, growth)
		default:
			add(index.Lineage(id), growth)
		}
	}
	for i := range demands {
		for which, amount := range demands[i].growth {
			demands[i].growth[which] = max(amount, 0)
		}
	}
	return slices.DeleteFunc(demands, func(d demand) bool { return d.growth == treeapi.Amounts{} }), nil
}

// arrivalIn returns the lineage that a transaction gives a workspace, if it makes or moves one.
func arrivalIn(index *directory.Directory, txn *storage.Txn) (directory.Lineage, error) {
	for _, write := range txn.Changes() {
		place := storage.PlaceOf(write.Key)
		if place.Collection != storage.LogicalClusters.Collection || write.Value == nil {
			continue
		}
		var self struct {
			Spec struct {
				Owner corev1alpha1.LogicalClusterOwner
			}
		}
		if err := json.Unmarshal(write.Value, &self); err != nil {
			return nil, err
		}
		parent, name := logicalcluster.Name(self.Spec.Owner.Cluster), self.Spec.Owner.Name
		if now := index.Cluster(place.Cluster); parent != "" && (now == nil || now.Parent != parent || now.Name != name) {
			return append(directory.Lineage{{ID: place.Cluster, Parent: parent, Name: name}}, index.Lineage(parent)...), nil
		}
	}
	return nil, nil
}

// quotasOver returns those that limit the tree of a lineage's first workspace.
func (l *Limiter) quotasOver(index *directory.Directory, tree directory.Lineage) []*directory.Quota {
	switch top := tree[0]; {
	case len(tree) > 1:
		return index.Quotas(tree[1], top.Name)
	case top.ID != tenancy.Root && top.Parent == "" && l.Home != treeapi.NoLimits:
		return []*directory.Quota{{Hard: l.Home}}
	}
	return nil
}
