package pin

import (
	"context"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Table holds the pins of one kind, each Set under the name of its object.
type Table struct {
	Private[Set, Reference, Pin]
	holders storage.Collection
}

func tableFor(holders storage.Collection) Table {
	return Table{NewPrivate[Set](holders.Resource().Resource + "-pins"), holders}
}

// The tables. An APIBinding needs none, as its status shows its pin.
var (
	Types      = tableFor(storage.WorkspaceTypes.Collection)
	Workspaces = tableFor(storage.LogicalClusters.Collection)
	Slices     = tableFor(storage.ExportSlices.Collection)
)

// Write stores the pins of an object whose references go from before to after.
// Those that stay keep their pins, and authorize makes the others'.
func (t Table) Write(txn *storage.Txn, here logicalcluster.Name, name string, before, after []Reference, authorize func(Reference) (Pin, error)) (Set, error) {
	old, err := t.Get(txn, here, name)
	if err != nil {
		return nil, err
	}
	pins, stays := Set{}, sets.New(before...)
	for _, reference := range after {
		pin, pinned := old[reference]
		if !stays.Has(reference) {
			if pin, err = authorize(reference); err != nil {
				return nil, err
			}
			pinned = pin != Pin{}
		}
		if pinned {
			pins[reference] = pin
		}
	}
	return pins, t.Put(txn, here, name, pins)
}

// Reconcile returns an object's pins, and fixes those whose workspace has appeared.
func (p *Pins) Reconcile(txn *storage.Txn, table Table, here logicalcluster.Name, name string, await controller.Await) (Set, error) {
	pins, err := table.Get(txn, here, name)
	if err != nil {
		return nil, err
	}
	for reference, pin := range pins {
		if pin.Maker == "" {
			continue
		}
		if found, err := p.Follow(here, reference, pin, await); err != nil {
			return nil, err
		} else if found != "" {
			pins[reference] = Pin{Cluster: found, Unauthorized: pin.Unauthorized}
		}
	}
	return pins, table.Put(txn, here, name, pins)
}

// Controllers returns the loops that remove the pins of deleted objects.
func (p *Pins) Controllers() []controller.Controller {
	var all []controller.Controller
	for _, table := range []Table{Types, Workspaces, Slices} {
		reconcile := func(ctx context.Context, key string, await controller.Await) error {
			place := storage.PlaceOf(key)
			holder := table.holders.Key(place.Cluster, "", place.Name)
			_, err := p.Store.Do(ctx, func(txn *storage.Txn) error {
				if txn.Get(key) == nil {
					return nil
				}
				if await(holder); txn.Get(holder) == nil {
					txn.Delete(key)
				}
				return nil
			})
			return err
		}
		all = append(all, controller.Controller{Name: table.Resource().Resource, Prefix: string(table.Collection), Reconcile: reconcile})
	}
	return all
}

// Adopt pins the references that a release without pins has stored, to where
// they lead now. Call it before serving. One that it cannot pin leads nowhere
// until the next start, which is no reason not to start.
func (p *Pins) Adopt(ctx context.Context) {
	p.adopt(ctx, Types, func(record *storage.Record) ([]Reference, error) {
		t, err := storage.WorkspaceTypes.Decode(record)
		return OfType(t), err
	})
	p.adopt(ctx, Slices, func(record *storage.Record) ([]Reference, error) {
		slice, err := storage.ExportSlices.Decode(record)
		if slice == nil {
			return nil, err
		}
		return []Reference{OfSlice(slice)}, nil
	})
	p.adopt(ctx, Workspaces, func(record *storage.Record) ([]Reference, error) {
		if cluster := p.Directory.Cluster(record.Cluster); cluster != nil {
			return []Reference{OfWorkspace(cluster)}, nil
		}
		return nil, nil
	})
}

func (p *Pins) adopt(ctx context.Context, table Table, referencesOf func(*storage.Record) ([]Reference, error)) {
	records := p.Store.Scan(storage.Range{Prefix: string(table.holders)})
	needsPin := func(reference Reference) bool { return !lasts(reference.Path) }
	for _, record := range records {
		if references, err := referencesOf(record); err == nil && !slices.ContainsFunc(references, needsPin) {
			continue // as for most workspaces, which the start need not wait for
		}
		place := storage.PlaceOf(record.Key)
		_, err := p.Store.Do(ctx, func(txn *storage.Txn) error {
			current := txn.Get(record.Key)
			if current == nil {
				return nil
			}
			references, err := referencesOf(current)
			if err != nil {
				return err
			}
			pins, err := table.Get(txn, place.Cluster, place.Name)
			if err != nil {
				return err
			}
			for _, reference := range references {
				if _, pinned := pins[reference]; pinned || lasts(reference.Path) {
					continue
				}
				// A free path may be that of a deleted workspace, so it waits for nobody.
				pins[reference] = Pin{Cluster: p.watch(reference.Path, controller.Never)}
			}
			return table.Put(txn, place.Cluster, place.Name, pins)
		})
		if err != nil {
			p.Directory.Logger(record.Key).Error(err, "Cannot pin an object's references to other workspaces, so they lead nowhere")
		}
	}
}
