// Package controller runs the loops that repair and follow up. Each is one
// work queue of storage keys, in which all workspaces take turns. It acts on current
// state and sees every key again at start, so a repeat or a crash is harmless.
//
// It is not for use outside warren.
package controller

import (
	"context"
	"errors"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Await asks for the key in hand to be reconciled again when a cause changes:
// a key, a key prefix, or [AnythingIn] a workspace. Call it before reading the
// cause. It holds until the key is next reconciled.
type Await func(cause string)

// Never is the Await of work done for a request, which a controller will repeat.
func Never(string) {}

// AnythingIn is the cause that every change in a workspace triggers.
func AnythingIn(cluster logicalcluster.Name) string { return cluster.String() }

// Again is what Reconcile returns to succeed and be called again after a while,
// for a state that changes outside the store.
type Again time.Duration

func (a Again) Error() string { return "reconcile again in " + time.Duration(a).String() }

// Refused is what Reconcile returns when a tenant's own rules stand in its way. The key
// backs off as after a failure, but is neither logged nor counted as one.
type Refused struct{ Cause error }

func (r Refused) Error() string { return r.Cause.Error() }

// Controller is one loop.
type Controller struct {
	Name string
	// Prefix matches the keys to reconcile when they change.
	Prefix string
	// Wants, if set, narrows those changes. It runs while the store is locked.
	Wants func(*storage.Change) bool
	// Sums, if set, names a key whose object sums up others, of which one has changed, or returns nothing. It runs
	// while the store is locked, for changes outside Prefix too. The key is reconciled a moment later, once for many changes.
	Sums func(*storage.Change) string
	// Workers is one unless set. A workspace gets half of them, or one.
	Workers int
	// PerTree, if set, is instead how many a whole tree of workspaces gets. It is for work that a tenant can make slow.
	PerTree   int
	Reconcile func(ctx context.Context, key string, await Await) error
}

// Reconciler brings an object's server-owned parts up to date, and may add to the
// transaction. One such function serves both a request, so that what it made is
// usable on return, and the controller that keeps it so.
type Reconciler[T storage.Object] func(txn *storage.Txn, cluster logicalcluster.Name, object T, await Await) error

// For returns the controller that keeps every object of a table reconciled.
func For[T storage.Object](data *storage.Store, table storage.Table[T], reconcile Reconciler[T]) Controller {
	return Controller{
		Name:    table.Resource().String(),
		Prefix:  string(table.Collection),
		Workers: 2,
		Reconcile: func(ctx context.Context, key string, await Await) error {
			err := table.Update(ctx, data, key, func(txn *storage.Txn, object T) error {
				return reconcile(txn, storage.PlaceOf(key).Cluster, object, await)
			})
			if damage, ok := errors.AsType[*storage.UnreadableError](err); ok {
				await(damage.Key) // trying again is no use before that has changed
				if record := data.Get(damage.Key); record != nil && record.Unreadable() {
					return nil
				}
			}
			return err
		},
	}
}

// OnCommit returns reconcile as a kind's Commit function.
func OnCommit[T storage.Object](reconcile Reconciler[T]) func(context.Context, *storage.Txn, T, T) error {
	return func(ctx context.Context, txn *storage.Txn, object, _ T) error {
		return reconcile(txn, tenancy.ClusterFrom(ctx), object, Never)
	}
}
