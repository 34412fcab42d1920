// Package postgres keeps a server's data in PostgreSQL, which replicas share.
//
// Each write of a key adds a row, and compaction deletes the rows that it replaced. Every
// operation is one call of a stored routine. So no lock is held while the database waits
// for a replica, plans are kept though nothing is prepared, and a transaction pooler works.
//
// It is not for use outside warren.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/time/rate"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// patience bounds each exchange that no caller's deadline does.
const patience = 20 * time.Second

// lasting gives an exchange some seconds, however impatient its caller. To break one off costs its connection, which all tenants share.
func lasting(deadline time.Time) time.Time {
	const least = 3 * time.Second
	return time.Now().Add(max(time.Until(deadline), least))
}

// Database is one PostgreSQL database, or one schema of it.
type Database struct {
	url        string
	quotaBytes int64
	// Tenants can keep bulk busy. So commits, and the short questions that every request waits for, have their own connections.
	commits, control, bulk *pgxpool.Pool

	queue     chan *pending
	followers followers
	// committer is PostgreSQL's process for commits. Its notifications could overtake its answers, which say more.
	committer atomic.Uint32
	complaint rate.Sometimes

	life    context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

var _ backend.Backend = (*Database)(nil)

// Connect returns a database with warren's tables, which it makes if need be. ctx bounds only the start.
func Connect(ctx context.Context, options config.Replica) (*Database, error) {
	d := &Database{url: options.PostgresURL, quotaBytes: options.PostgresQuota, queue: make(chan *pending), complaint: rate.Sometimes{Interval: 10 * time.Second}}
	d.life, d.stop = context.WithCancel(context.WithoutCancel(ctx))
	err := d.prepare(ctx)
	if err == nil {
		err = d.openPools()
	}
	if err != nil {
		d.Close()
		return nil, err
	}
	d.running.Go(d.commitQueued)
	d.running.Go(d.listen)
	d.running.Go(d.expire)
	return d, nil
}

// HasTables reports whether a server has ever started on a database. It makes nothing.
func HasTables(ctx context.Context, options config.Replica) (has bool, err error) {
	connection, err := (&Database{url: options.PostgresURL}).connect(ctx)
	if err != nil {
		return false, err
	}
	defer hangUp(connection)
	err = connection.QueryRow(ctx, `SELECT to_regclass('warren_state') IS NOT NULL`).Scan(&has)
	return has, err
}

// Close is as in [backend.Backend].
func (d *Database) Close() {
	d.stop()
	d.running.Wait()
	var closing sync.WaitGroup // together, as each may wait for a server that is away
	for _, pool := range []*pgxpool.Pool{d.commits, d.control, d.bulk} {
		if pool != nil {
			closing.Go(pool.Close)
		}
	}
	closing.Wait()
}

func (*Database) String() string { return "PostgreSQL" }

// The states that the routines raise, and some of PostgreSQL's own.
const (
	stateCompacted     = "WR001"
	stateFuture        = "WR002"
	stateNewEpoch      = "WR003"
	stateDiskFull      = "53100"
	stateLocked        = "55P03"
	stateWrongPassword = "28P01"
)

func stateOf(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

func isConnectError(err error) bool {
	_, is := errors.AsType[*pgconn.ConnectError](err)
	return is
}

// query returns the rows of a statement that is safe to repeat.
func query[Row any](ctx context.Context, d *Database, pool *pgxpool.Pool, scan pgx.RowToFunc[Row], sql string, arguments ...any) ([]Row, error) {
	const attempts = 4 // after a restart, one finds a dead connection in each of two pools, and one the new epoch
	for attempt := 1; ; attempt++ {
		rows, _ := pool.Query(ctx, sql, arguments...) // the rows have its error too
		found, err := pgx.CollectRows(rows, scan)
		switch state := stateOf(err); {
		case err == nil, state == stateCompacted, state == stateFuture, ctx.Err() != nil, attempt == attempts:
			return found, d.classify(err)
		case state == stateNewEpoch:
			_, _ = d.Commit(ctx, backend.Transaction{}) // which marks it; the next attempt tells whether it has
		case isConnectError(err):
			return nil, d.classify(err)
		default:
			pool.Reset() // what has ended one connection has mostly ended them all
		}
	}
}

// classify turns errors into those of package backend. Tenants read them, so addresses and role names go only to the log.
func (d *Database) classify(err error) error {
	switch state := stateOf(err); {
	case err == nil, errors.Is(err, context.Canceled):
		return err
	case state == stateCompacted:
		return backend.ErrCompacted
	case state == stateFuture:
		return backend.ErrFuture
	}
	d.complaint.Do(func() { klog.ErrorS(err, "An exchange with PostgreSQL has failed") })
	if stateOf(err) == stateDiskFull {
		return backend.ErrFull
	}
	return fmt.Errorf("%w; the server's log says why", backend.ErrUnavailable)
}
