package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// migrations lead from one version of the schema to the next. The first makes it. None may change once it is released.
var migrations = []string{tablesSQL + readSQL + commitSQL + compactSQL + leaderSQL}

// An epoch is the life of these tables in one run of one server. After a restart, a failover or a
// restore, the last revisions may be gone although clients have seen them. So a new epoch begins
// with a row that has no key, and a revision beyond all that can have been used: one for each
// microsecond since the tables were made. Whoever comes from a revision in that gap must start over.
const tablesSQL = `
CREATE TABLE warren_changes (
	revision bigint NOT NULL,
	previous bigint,         -- the revision of the key's row before, or the last one before a gap
	written bigint NOT NULL, -- the size of all rows that there have been, up to and with this one
	expires timestamptz,     -- only on a key's last row
	key bytea NOT NULL,
	value bytea,             -- null for a deletion
	PRIMARY KEY (revision, key)
) WITH (toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0.05, toast.autovacuum_vacuum_scale_factor = 0.05);
ALTER TABLE warren_changes ALTER value SET STORAGE EXTERNAL; -- to compress would hold up every commit
CREATE INDEX warren_changes_by_key ON warren_changes (key, revision);
CREATE INDEX warren_changes_by_expiry ON warren_changes (expires) WHERE expires IS NOT NULL;

CREATE TABLE warren_state (
	version integer NOT NULL,
	made timestamptz NOT NULL DEFAULT now(),
	epoch text NOT NULL,
	compacted bigint NOT NULL DEFAULT 0, -- the oldest revision that can be read
	swept bigint NOT NULL DEFAULT 0,     -- how far the rows that only older ones need have been deleted
	freed bigint NOT NULL DEFAULT 0,     -- their size
	single boolean PRIMARY KEY DEFAULT true CHECK (single)
);

CREATE FUNCTION warren_epoch() RETURNS text LANGUAGE sql STABLE AS $$
	SELECT extract(epoch FROM pg_postmaster_start_time())::text || ' ' || pg_relation_filepath('warren_state')
$$;

CREATE FUNCTION warren_size(key bytea, value bytea) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
	SELECT 100::bigint + length(key) + coalesce(length(value), 0)
$$;

INSERT INTO warren_state (version, epoch) VALUES (0, warren_epoch());
INSERT INTO warren_changes (revision, previous, written, key) VALUES (1, 0, warren_size('', NULL), '');
`

const oldestPostgres = 15

// prepare brings the schema up to date, and checks what would otherwise fail only later.
func (d *Database) prepare(ctx context.Context) error {
	connection, err := d.connect(ctx)
	if err != nil {
		return err
	}
	defer hangUp(connection)
	err = pgx.BeginTxFunc(ctx, connection, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		version, err := lockSchema(ctx, tx)
		if err != nil {
			return err
		}
		if version > len(migrations) {
			return fmt.Errorf("their schema has version %d, and this warren knows only up to %d: run the release that wrote it, or a later one", version, len(migrations))
		}
		for ; version < len(migrations); version++ {
			if _, err := tx.Exec(ctx, migrations[version]+"; UPDATE warren_state SET version = version + 1"); err != nil {
				return fmt.Errorf("making version %d of their schema: %w", version+1, err)
			}
		}
		return checkPrivileges(ctx, tx)
	})
	if err != nil {
		return fmt.Errorf("cannot use warren's tables in PostgreSQL's database %q as the role %q: %w", connection.Config().Database, connection.Config().User, err)
	}
	return nil
}

// lockSchema waits for any replica that is changing the schema, and returns its version, or zero if there is none.
func lockSchema(ctx context.Context, tx pgx.Tx) (version int, err error) {
	if _, err := tx.Exec(ctx, `SET LOCAL idle_in_transaction_session_timeout = '20s'; SELECT pg_advisory_xact_lock(`+lockClass+`, 0)`); err != nil {
		return 0, err
	}
	var major int
	var exists, hasSchema bool
	if err := tx.QueryRow(ctx, `SELECT current_setting('server_version_num')::integer / 10000, current_schema() IS NOT NULL,
		EXISTS (SELECT FROM pg_class WHERE relname = 'warren_state' AND pg_table_is_visible(oid))`).Scan(&major, &hasSchema, &exists); err != nil {
		return 0, err
	}
	switch {
	case major < oldestPostgres:
		return 0, fmt.Errorf("the server is PostgreSQL %d, and warren needs %d or later", major, oldestPostgres)
	case !hasSchema:
		return 0, errors.New("its search_path names no schema that exists, and on which it has the privilege USAGE")
	case exists:
		err = tx.QueryRow(ctx, `SELECT version FROM warren_state`).Scan(&version)
	}
	return version, err
}

func checkPrivileges(ctx context.Context, tx pgx.Tx) error {
	var missing *string
	err := tx.QueryRow(ctx, `SELECT string_agg(privilege || ' on ' || name, ', ')
		FROM unnest(ARRAY['warren_changes', 'warren_state', 'warren_replicas', 'warren_leader']) name, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) privilege
		WHERE NOT has_table_privilege(name, privilege)`).Scan(&missing)
	if err == nil && missing != nil {
		err = fmt.Errorf("it lacks the privileges %s", *missing)
	}
	return err
}
