package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

const (
	expiryInterval = time.Second
	// expiriesAtOnce leaves most of a batch to the requests.
	expiriesAtOnce = batchTransactions / 4
)

// Each row names the one that it replaced, so compaction costs what has been written, however much is stored.
const compactSQL = `
-- Takes one short step, and returns whether it was the last. The rows of the latest revision always stay.
CREATE FUNCTION warren_compact(oldest bigint) RETURNS boolean ` + routine + ` AS $$
DECLARE
	state warren_state;
	last bigint;
	bytes bigint;
BEGIN
	IF oldest > warren_check() THEN
		RAISE 'the revision does not exist yet' USING ERRCODE = '` + stateFuture + `';
	END IF;
	SELECT * INTO STRICT state FROM warren_state WHERE single FOR UPDATE;
	oldest := greatest(oldest, state.compacted);
	last := least(oldest, (SELECT revision FROM warren_changes WHERE revision > state.swept ORDER BY revision, key OFFSET 250 LIMIT 1));
	WITH passed AS (SELECT revision, previous, key, value IS NULL AS deleted FROM warren_changes WHERE revision BETWEEN state.swept AND last),
	needless AS (SELECT previous AS revision, key FROM passed UNION SELECT revision, key FROM passed WHERE deleted AND revision < last),
	gone AS (
		DELETE FROM warren_changes WHERE ctid = ANY (ARRAY(
			SELECT (SELECT ctid FROM warren_changes stored WHERE stored.revision = needless.revision AND stored.key = needless.key) FROM needless
		)) RETURNING warren_size(key, value) AS size
	)
	SELECT coalesce(sum(size), 0) INTO bytes FROM gone;
	UPDATE warren_state SET compacted = oldest, swept = last, freed = freed + bytes WHERE single;
	RETURN last = oldest;
END $$;

CREATE FUNCTION warren_status(OUT latest bigint, OUT oldest bigint, OUT bytes bigint, OUT used bigint) STABLE ` + routine + ` AS $$
BEGIN
	latest := warren_check();
	bytes := pg_total_relation_size('warren_changes');
	SELECT compacted, (SELECT written FROM warren_changes ORDER BY revision DESC, key DESC LIMIT 1) - freed INTO oldest, used FROM warren_state WHERE single;
END $$;
`

// Compact is as in [backend.Backend]. PostgreSQL's autovacuum then lets the room be used again.
func (d *Database) Compact(ctx context.Context, revision int64) error {
	for {
		brief, cancel := context.WithTimeout(ctx, patience)
		done, err := query(brief, d, d.bulk, pgx.RowTo[bool], `SELECT warren_compact($1)`, revision)
		if cancel(); err != nil || done[0] {
			return err
		}
	}
}

// Reclaim rewrites the table, which answers nothing meanwhile. It does not queue up behind
// a long reader such as pg_dump, as every request would then queue up behind it.
func (d *Database) Reclaim(ctx context.Context) error {
	err := d.outlastOlder(ctx)
	if err == nil {
		_, err = d.bulk.Exec(ctx, `SET LOCAL lock_timeout = '2s'; SET LOCAL statement_timeout = 0; CLUSTER warren_changes USING warren_changes_by_key`)
	}
	if stateOf(err) == stateLocked {
		err = fmt.Errorf("a long reader such as a dump is using it; compact again once that has ended: %w", err)
	}
	if err != nil {
		return fmt.Errorf("past revisions are dropped, but their table cannot be rewritten: %w", err)
	}
	return nil
}

// The last compaction is what wrote warren_state. The query's own snapshot stands for the
// writers of other databases. A standby's session has no database, and a vacuum keeps no row.
const anyOlderSQL = `SELECT EXISTS (SELECT FROM (
	SELECT backend_xmin FROM pg_stat_activity WHERE (datname IS NULL OR datname = current_database()) AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
	UNION ALL SELECT xmin FROM pg_replication_slots
) readers WHERE age(backend_xmin) >= (SELECT age(xmin) FROM warren_state))`

// outlastOlder waits for the transactions from before the last compaction. A rewrite copies each deleted row that
// one of them could read, even if it never touches the table, and fails if autovacuum has taken that row's value.
func (d *Database) outlastOlder(ctx context.Context) error {
	const longest = 15 * time.Second // a standby says every ten seconds what it still reads
	ctx, cancel := context.WithTimeout(ctx, longest+patience)
	defer cancel()
	err := wait.PollUntilContextTimeout(ctx, pollInterval, longest, true, func(context.Context) (bool, error) {
		older, err := query(ctx, d, d.bulk, pgx.RowTo[bool], anyOlderSQL)
		return err == nil && !older[0], err
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("after %v, an older transaction or a standby still keeps their rows; find it in pg_stat_activity or pg_replication_slots, and compact again once it has ended", longest)
	}
	return err
}

// Status counts the rows as used, and not what waits for a vacuum.
func (d *Database) Status(ctx context.Context) (backend.Status, error) {
	rows, err := query(ctx, d, d.control, func(row pgx.CollectableRow) (status backend.Status, err error) {
		status.QuotaBytes = d.quotaBytes
		err = row.Scan(&status.Revision, &status.Compacted, &status.Bytes, &status.UsedBytes)
		return status, err
	}, `SELECT * FROM warren_status()`)
	if err != nil {
		return backend.Status{}, err
	}
	return rows[0], nil
}

// expire deletes the keys whose time is up by the database's clock, until the Database is closed. Every replica may.
func (d *Database) expire() {
	wait.UntilWithContext(d.life, func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		for more := true; more; {
			// A failure has been logged, and the next round tries again.
			due, _ := query(ctx, d, d.bulk, scanEntry, `SELECT key, NULL::bytea, revision FROM warren_changes WHERE expires < now() ORDER BY expires LIMIT $1`, expiriesAtOnce)
			var deleting sync.WaitGroup
			for _, entry := range due {
				deleting.Go(func() { // each in a revision of its own, so that a watch can resume between any two
					_, _ = d.Commit(ctx, backend.Transaction{Expected: map[string]int64{entry.Key: entry.Revision}, Writes: []backend.Write{{Key: entry.Key}}})
				})
			}
			deleting.Wait()
			more = len(due) == expiriesAtOnce
		}
	}, expiryInterval)
}
