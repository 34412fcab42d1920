package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

const (
	// lockClass sets warren's advisory locks apart from those of other programs. It spells "warr".
	lockClass = "2002874994"
	// channelSQL is where commits are announced. Each schema of a database has its own, which a restore does not change.
	channelSQL = `'warren_' || md5(current_schema())`
	// maxKeyBytes keeps a key within what an index takes, so that it cannot fail the others of its batch.
	maxKeyBytes = 2600
	// A batch takes no more transactions once it has this many, or this many bytes.
	batchTransactions, batchBytes = 256, 4 << 20
)

// One lock is held from reading the latest revision until the commit shows, so revisions show in order. A
// counter row would do that too, but its dead versions would slow every request while pg_dump runs.
//
// The procedure commits by itself, so that it does not hold the lock for a client that has been cut off.
const commitSQL = `
CREATE PROCEDURE warren_commit(steps text[], keys bytea[], numbers bigint[], contents bytea[], INOUT outcomes bigint[] DEFAULT '{}') LANGUAGE plpgsql AS $$
DECLARE
	state warren_state;
	old record;
	first bigint;
	latest bigint;
	total bigint;
	holds boolean := true;
	wrote boolean := false;
BEGIN
	IF current_setting('transaction_isolation') <> 'read committed' THEN
		COMMIT;
		SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
	END IF;
	PERFORM set_config('synchronous_commit', regexp_replace(current_setting('synchronous_commit'), '^(off|local)$', 'on'), true), set_config('lock_timeout', '3s', true),
		set_config('plan_cache_mode', 'force_generic_plan', true), set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true);
	PERFORM pg_advisory_xact_lock(` + lockClass + `, 'warren_state'::regclass::oid::integer);

	SELECT * INTO STRICT state FROM warren_state WHERE single;
	SELECT revision, revision, written INTO STRICT first, latest, total FROM warren_changes ORDER BY revision DESC, key DESC LIMIT 1;
	IF state.epoch <> warren_epoch() THEN
		latest := greatest(latest + 1, extract(epoch FROM clock_timestamp() - state.made) * 1000000);
		total := total + warren_size('', NULL);
		INSERT INTO warren_changes (revision, previous, written, key) VALUES (latest, first, total, '');
		UPDATE warren_state SET epoch = warren_epoch() WHERE single;
	END IF;

	FOR i IN 1 .. cardinality(steps) LOOP
		IF steps[i] = 'end' THEN
			latest := latest + wrote::integer;
			outcomes := outcomes || CASE WHEN holds THEN latest ELSE -latest END;
			holds := true;
			wrote := false;
		ELSIF NOT holds THEN
			CONTINUE;
		ELSIF steps[i] = 'unchanged' THEN
			holds := NOT EXISTS (SELECT FROM warren_changes WHERE key >= keys[i] AND key < contents[i] AND revision + 0 > numbers[i] AND value IS NOT NULL);
		ELSE
			SELECT revision, expires, value IS NOT NULL AS present INTO old FROM warren_version(keys[i], latest);
			IF steps[i] = 'expect' THEN
				holds := numbers[i] = CASE WHEN old.present THEN old.revision ELSE 0 END;
			ELSIF contents[i] IS NOT NULL OR old.present THEN
				IF old.expires IS NOT NULL THEN
					UPDATE warren_changes SET expires = NULL WHERE revision = old.revision AND key = keys[i];
				END IF;
				total := total + warren_size(keys[i], contents[i]);
				INSERT INTO warren_changes (revision, previous, written, expires, key, value) VALUES (latest + 1, old.revision, total,
					CASE WHEN numbers[i] > 0 THEN now() + numbers[i] * interval '1 microsecond' WHEN numbers[i] < 0 THEN old.expires END, keys[i], contents[i]);
				wrote := true;
			END IF;
		END IF;
	END LOOP;
	IF latest > first THEN
		PERFORM pg_notify(` + channelSQL + `, latest::text);
	END IF;
	COMMIT;
END $$;
`

// pending is a transaction that waits for its turn.
type pending struct {
	backend.Transaction
	deadline time.Time
	outcome  backend.Outcome
	err      error
	done     chan struct{}
}

// Commit is as in [backend.Backend]. Those that come while one is under way share the next.
func (d *Database) Commit(ctx context.Context, transaction backend.Transaction) (backend.Outcome, error) {
	for _, write := range transaction.Writes {
		if write.Value != nil && len(write.Key) > maxKeyBytes {
			return backend.Outcome{}, fmt.Errorf("%w: with its resource and namespace, the name takes %d bytes, and PostgreSQL can index %d", backend.ErrTooLarge, len(write.Key), maxKeyBytes)
		}
	}
	// The last row by key must have the running total.
	transaction.Writes = slices.SortedFunc(slices.Values(transaction.Writes), func(a, b backend.Write) int { return strings.Compare(a.Key, b.Key) })
	p := &pending{Transaction: transaction, deadline: time.Now().Add(patience), done: make(chan struct{})}
	if deadline, ok := ctx.Deadline(); ok && deadline.Before(p.deadline) {
		p.deadline = deadline
	}
	for queue := d.queue; ; queue = nil {
		select {
		case queue <- p:
		case <-p.done:
			return p.outcome, p.err
		case <-ctx.Done():
			return backend.Outcome{}, d.classify(ctx.Err())
		case <-d.life.Done():
			return backend.Outcome{}, fmt.Errorf("%w: the connections have been closed", backend.ErrUnavailable)
		}
	}
}

// commitQueued runs until the Database is closed.
func (d *Database) commitQueued() {
	for {
		var b batch
		select {
		case p := <-d.queue:
			b.add(p)
		case <-d.life.Done():
			return
		}
		for waiting := true; waiting && len(b.members) < batchTransactions && b.bytes < batchBytes; {
			select {
			case p := <-d.queue:
				b.add(p)
			default:
				waiting = false
			}
		}
		outcomes, err := d.send(&b)
		err = d.classify(err)
		for i, p := range b.members {
			if p.err = err; err == nil {
				p.outcome = backend.Outcome{Committed: outcomes[i] > 0, Revision: max(outcomes[i], -outcomes[i])}
			}
		}
		d.followers.hand(b.revisions())
		d.followers.tell(b.members[len(b.members)-1].outcome.Revision)
		for _, p := range b.members {
			close(p.done)
		}
	}
}

// batch is the arguments of warren_commit: each transaction's conditions, then its writes, then its end.
type batch struct {
	members  []*pending
	bytes    int
	deadline time.Time

	steps          []string
	keys, contents [][]byte
	numbers        []int64
}

func (b *batch) step(step, key string, number int64, content []byte) {
	b.steps, b.keys, b.numbers, b.contents = append(b.steps, step), append(b.keys, []byte(key)), append(b.numbers, number), append(b.contents, content)
	b.bytes += len(key) + len(content)
}

func (b *batch) add(p *pending) {
	if b.members = append(b.members, p); p.deadline.After(b.deadline) {
		b.deadline = p.deadline
	}
	for key, revision := range p.Expected {
		b.step("expect", key, revision, nil)
	}
	for _, prefix := range p.Unchanged {
		b.step("unchanged", prefix, p.Since, []byte(backend.PrefixEnd(prefix)))
	}
	for _, write := range p.Writes {
		ttl := write.TTL.Microseconds()
		if write.TTL == backend.SameExpiry {
			ttl = -1
		}
		b.step("write", write.Key, ttl, write.Value)
	}
	b.step("end", "", 0, nil)
}

// revisions returns what the batch has committed, as far as that is known without reading it.
func (b *batch) revisions() (revisions []backend.Revision) {
	for _, p := range b.members {
		if !p.outcome.Committed {
			continue
		}
		if slices.ContainsFunc(p.Writes, func(w backend.Write) bool { return w.Value == nil && p.Expected[w.Key] == 0 }) {
			break // to delete a key that is absent changes nothing
		}
		for _, write := range p.Writes {
			revisions = backend.AddEntry(revisions, backend.Entry{Key: write.Key, Value: bytes.Clone(write.Value), Revision: p.outcome.Revision, Deleted: write.Value == nil})
		}
	}
	return revisions
}

// send returns a revision for each transaction, which is negative if a condition has failed.
func (d *Database) send(b *batch) (outcomes []int64, err error) {
	ctx, cancel := context.WithDeadline(d.life, lasting(b.deadline))
	defer cancel()
	err = d.commits.AcquireFunc(ctx, func(connection *pgxpool.Conn) error {
		marks := connection.Conn().PgConn().CustomData()
		delete(marks, unreplicated)
		d.committer.Store(connection.Conn().PgConn().PID())
		err := connection.QueryRow(ctx, `CALL warren_commit($1, $2, $3, $4)`, b.steps, b.keys, b.numbers, b.contents).Scan(&outcomes)
		if err == nil && marks[unreplicated] != nil {
			return errors.New("the wait for the synchronous standby was cancelled")
		}
		if err != nil && connection.Conn().IsClosed() {
			connection.Hijack() // pgx may go on closing it for seconds, during which the pool would make no other
		}
		return err
	})
	if err != nil {
		d.commits.Reset() // its server may have become a standby
	}
	return outcomes, err
}
