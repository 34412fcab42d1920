package postgres

import (
	"context"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// pageBytes is where an answer ends, once it has a row.
const pageBytes = 4 << 20

// routine is how the functions are declared. The plans do not depend on arguments or statistics, and are too cheap to compile.
const routine = `LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off`

// A STABLE function sees one snapshot, so what warren_check has found holds for the rows that are read after it.
var readSQL = `
-- A key's row as of a revision. With an equality on the key, the planner could also walk all revisions backwards.
CREATE FUNCTION warren_version(wanted bytea, at bigint) RETURNS SETOF warren_changes LANGUAGE sql STABLE AS $$
	SELECT * FROM warren_changes WHERE (key, revision) <= (wanted, at) AND key >= wanted ORDER BY key DESC, revision DESC LIMIT 1
$$;

-- Returns the latest revision, if all of those that are named can be read.
CREATE FUNCTION warren_check(VARIADIC wanted bigint[] DEFAULT '{}') RETURNS bigint STABLE ` + routine + ` AS $$
DECLARE
	state warren_state;
	latest bigint;
BEGIN
	SELECT * INTO STRICT state FROM warren_state WHERE single;
	IF pg_is_in_recovery() THEN
		RAISE 'this server is a standby';
	ELSIF state.epoch <> warren_epoch() THEN
		RAISE 'warren has not yet marked this start of the server' USING ERRCODE = '` + stateNewEpoch + `';
	END IF;
	SELECT max(revision) INTO latest FROM warren_changes;
	IF cardinality(wanted) = 0 THEN
		RETURN latest;
	ELSIF latest < ANY (wanted) THEN
		RAISE 'the revision does not exist yet' USING ERRCODE = '` + stateFuture + `';
	ELSIF state.compacted > ANY (wanted) OR EXISTS (
		SELECT FROM (SELECT previous, revision FROM warren_changes WHERE key < '\x00' ORDER BY key, revision) gap, unnest(wanted) at
		WHERE at > gap.previous AND at < gap.revision
	) THEN
		RAISE 'the revision has been compacted' USING ERRCODE = '` + stateCompacted + `';
	END IF;
	RETURN latest;
END $$;

-- The first row has only the revision that is read. A last one without a key says that there is more.
-- It seeks from key to key, so a key that is often written costs no more than another.
CREATE FUNCTION warren_range(start bytea, stop bytea, at bigint, most integer, keys_only boolean)
RETURNS TABLE (found_key bytea, found_value bytea, found_revision bigint) STABLE ` + routine + ` AS $$
DECLARE
	entry record;
	bytes bigint := 0;
BEGIN
	IF at = 0 THEN
		at := warren_check();
	ELSE
		PERFORM warren_check(at);
	END IF;
	RETURN QUERY SELECT NULL::bytea, NULL::bytea, at;
	LOOP
		SELECT next.key, version.revision, length(version.value) AS size, CASE WHEN NOT keys_only THEN version.value END AS value INTO entry
		FROM (SELECT key FROM warren_changes WHERE key >= start AND key < stop ORDER BY key, revision LIMIT 1) next
		LEFT JOIN LATERAL warren_version(next.key, at) version ON true;
		EXIT WHEN NOT FOUND;
		start := entry.key || '\x00'::bytea;
		CONTINUE WHEN entry.size IS NULL;
		IF most = 0 OR bytes >= ` + strconv.Itoa(pageBytes) + ` THEN
			RETURN QUERY SELECT NULL::bytea, NULL::bytea, at;
			RETURN;
		END IF;
		found_key := entry.key;
		found_value := entry.value;
		found_revision := entry.revision;
		RETURN NEXT;
		most := most - 1;
		bytes := bytes + warren_size(entry.key, entry.value);
	END LOOP;
END $$;

CREATE FUNCTION warren_read(keys bytea[], ats bigint[])
RETURNS TABLE (found_key bytea, found_value bytea, found_revision bigint) STABLE ` + routine + ` AS $$
BEGIN
	PERFORM warren_check(VARIADIC ats);
	RETURN QUERY SELECT wanted.key, version.value, CASE WHEN version.value IS NULL THEN 0 ELSE version.revision END
	FROM unnest(keys, ats) WITH ORDINALITY wanted (key, at, place) LEFT JOIN LATERAL warren_version(wanted.key, wanted.at) version ON true
	ORDER BY wanted.place;
END $$;

-- Whole revisions after one: a thousand at most, and about a page.
CREATE FUNCTION warren_follow(after bigint)
RETURNS TABLE (found_key bytea, found_value bytea, found_revision bigint, latest bigint) STABLE ` + routine + ` AS $$
DECLARE
	start bigint;
	last bigint;
BEGIN
	latest := warren_check(after);
	SELECT written INTO start FROM warren_changes WHERE revision > after ORDER BY revision, key LIMIT 1;
	SELECT max(revision) INTO last FROM (SELECT revision, written FROM warren_changes WHERE revision > after ORDER BY revision, key LIMIT 1000) next
	WHERE written - start < ` + strconv.Itoa(pageBytes) + `;
	RETURN QUERY SELECT key, value, revision, latest FROM warren_changes WHERE revision > after AND revision <= last ORDER BY revision, key;
END $$;
`

func scanEntry(row pgx.CollectableRow) (backend.Entry, error) { return scanEntryAnd(row) }

func scanEntryAnd(row pgx.CollectableRow, more ...any) (entry backend.Entry, err error) {
	var key []byte
	err = row.Scan(append([]any{&key, &entry.Value, &entry.Revision}, more...)...)
	entry.Key, entry.Deleted = string(key), entry.Value == nil
	return entry, err
}

// Range is as in [backend.Backend].
func (d *Database) Range(ctx context.Context, wanted backend.Query) (backend.Page, error) {
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil { // as a tenant's request has
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(context.WithoutCancel(ctx), lasting(deadline))
		defer cancel()
	}
	rows, err := query(ctx, d, d.bulk, scanEntry, `SELECT * FROM warren_range($1, $2, $3, $4, $5)`,
		[]byte(wanted.Start), []byte(wanted.End), wanted.Revision, wanted.Limit, wanted.KeysOnly)
	if err != nil {
		return backend.Page{}, err
	}
	page := backend.Page{Revision: rows[0].Revision}
	for _, entry := range rows[1:] {
		if entry.Deleted, page.More = false, entry.Key == ""; !page.More {
			page.Entries = append(page.Entries, entry)
		}
	}
	return page, nil
}

// Read is as in [backend.Backend].
func (d *Database) Read(ctx context.Context, versions []backend.Version) ([]backend.Entry, error) {
	keys, revisions := make([][]byte, len(versions)), make([]int64, len(versions))
	for i, version := range versions {
		keys[i], revisions[i] = []byte(version.Key), version.At
	}
	return query(ctx, d, d.bulk, scanEntry, `SELECT * FROM warren_read($1, $2)`, keys, revisions)
}

// Latest also wakes a follower that is behind, as whoever asks is about to wait for it.
func (d *Database) Latest(ctx context.Context) (int64, error) {
	rows, err := query(ctx, d, d.control, pgx.RowTo[int64], `SELECT warren_check()`)
	if err != nil {
		return 0, err
	}
	d.followers.tell(rows[0])
	return rows[0], nil
}
