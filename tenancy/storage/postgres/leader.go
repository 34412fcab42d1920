package postgres

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// lease is how long the controllers rest after their replica dies.
	lease         = 5 * time.Second
	renewInterval = time.Second
)

// A lease that a crash loses costs nothing, so these wait for no disk and no standby.
const leaderSQL = `
CREATE TABLE warren_replicas (id text PRIMARY KEY, note text NOT NULL, expires timestamptz NOT NULL);
CREATE TABLE warren_leader (id text NOT NULL, expires timestamptz NOT NULL, single boolean PRIMARY KEY DEFAULT true CHECK (single));
INSERT INTO warren_leader VALUES ('', '-infinity');

-- Renews a replica's lease, and returns whether it leads. A lease of zero gives it up.
CREATE FUNCTION warren_renew(replica text, its_note text, lease interval) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
	PERFORM set_config('synchronous_commit', 'off', true);
	PERFORM FROM warren_leader FOR UPDATE;
	DELETE FROM warren_replicas WHERE id = replica OR expires <= now();
	INSERT INTO warren_replicas SELECT replica, its_note, now() + lease WHERE lease > '0';
	UPDATE warren_leader SET id = replica, expires = now() + lease WHERE id = replica OR expires <= now();
	RETURN FOUND;
END $$;
`

// Lead is as in [backend.Backend].
func (d *Database) Lead(ctx context.Context, note string, work func(context.Context)) {
	id := rand.Text()
	renew := func(ctx context.Context, lease, patience time.Duration) (leads bool, err error) {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		rows, err := query(ctx, d, d.control, pgx.RowTo[bool], `SELECT warren_renew($1, $2, $3)`, id, note, lease)
		return err == nil && rows[0], err
	}
	// Giving the lease up lets a successor start soon. If that fails, it expires.
	defer func() { _, _ = renew(context.WithoutCancel(ctx), 0, time.Second) }()

	var current *term
	defer func() { current.finish() }()
	for tick := time.Tick(renewInterval); ctx.Err() == nil; {
		asked := time.Now()
		leads, err := renew(ctx, lease, lease/2)
		if err == nil && (!leads || current != nil && !current.expiry.Stop()) {
			current.finish()
			current = nil
		}
		if leads && current == nil {
			current = startTerm(ctx, work)
		}
		if leads {
			current.expiry.Reset(lease - time.Since(asked))
		}
		select {
		case <-tick:
		case <-ctx.Done():
		}
	}
}

// term is one run of the leader's work. It ends by itself unless its expiry is put off.
type term struct {
	end     context.CancelFunc
	expiry  *time.Timer
	working sync.WaitGroup
}

func startTerm(ctx context.Context, work func(context.Context)) *term {
	ctx, end := context.WithCancel(ctx)
	t := &term{end: end, expiry: time.AfterFunc(lease, end)}
	t.working.Go(func() { work(ctx) })
	return t
}

// finish returns once the work has. The term may be nil.
func (t *term) finish() {
	if t != nil {
		t.expiry.Stop()
		t.end()
		t.working.Wait()
	}
}

// Notes is as in [backend.Backend].
func (d *Database) Notes(ctx context.Context) ([]string, error) {
	return query(ctx, d, d.control, pgx.RowTo[string], `SELECT note FROM warren_replicas WHERE expires > now()`)
}
