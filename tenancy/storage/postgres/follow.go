package postgres

import (
	"context"
	"errors"
	"math"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// pollInterval is how late a follower can be when no notification comes.
const pollInterval = 100 * time.Millisecond

// followers wakes those who wait for a revision. What they are told is only a hint.
type followers struct {
	mu sync.Mutex
	// heard has the highest revision that each has been told of since it last looked.
	heard map[chan struct{}]int64
	// own are the revisions of this process's last commit, which need not be read back.
	own []backend.Revision
}

func (f *followers) hand(own []backend.Revision) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.own = own
}

// ownAfter gives them away, if they come next after a revision.
func (f *followers) ownAfter(after int64) (own []backend.Revision) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.own) > 0 && f.own[0].Number == after+1 {
		own, f.own = f.own, nil
	}
	return own
}

func (f *followers) tell(revision int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for wake, heard := range f.heard {
		f.heard[wake] = max(heard, revision)
		select {
		case wake <- struct{}{}:
		default:
		}
	}
}

// take returns what a follower has been told, and has it told from then on.
func (f *followers) take(wake chan struct{}) int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.heard == nil {
		f.heard = map[chan struct{}]int64{}
	}
	heard := f.heard[wake]
	f.heard[wake] = 0
	return heard
}

func (f *followers) leave(wake chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.heard, wake)
}

// await returns when there may be a revision after one, with the highest that it has been told of.
func (f *followers) await(ctx context.Context, wake chan struct{}, after int64) (heard int64) {
	for poll := time.After(pollInterval); ; {
		if heard = f.take(wake); heard > after {
			return heard
		}
		select {
		case <-wake:
		case <-poll:
			return heard
		case <-ctx.Done():
			return heard
		}
	}
}

// Follow is as in [backend.Backend].
func (d *Database) Follow(ctx context.Context, after int64, apply func([]backend.Revision) error) error {
	wake := make(chan struct{}, 1)
	d.followers.take(wake)
	defer d.followers.leave(wake)
	for latest := int64(math.MaxInt64); ctx.Err() == nil; { // until it has been read
		var err error
		revisions := d.followers.ownAfter(after)
		if revisions == nil {
			revisions, latest, err = d.revisionsAfter(ctx, after)
		}
		if err == nil && len(revisions) > 0 {
			after, err = revisions[len(revisions)-1].Number, apply(revisions)
		}
		if err != nil {
			return err
		}
		if after >= latest {
			latest = d.followers.await(ctx, wake, after)
		}
	}
	return ctx.Err()
}

func (d *Database) revisionsAfter(ctx context.Context, after int64) (revisions []backend.Revision, latest int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	scan := func(row pgx.CollectableRow) (backend.Entry, error) { return scanEntryAnd(row, &latest) }
	entries, err := query(ctx, d, d.control, scan, `SELECT * FROM warren_follow($1)`, after)
	for _, entry := range entries {
		if entry.Key == "" {
			revisions = append(revisions, backend.Revision{Number: entry.Revision, AfterGap: true})
		} else {
			revisions = backend.AddEntry(revisions, entry)
		}
	}
	return revisions, latest, err
}

// Hurry does nothing: every revision is warren's, and whatever returns one has woken the followers.
func (*Database) Hurry(context.Context) {}

func (d *Database) notified(_ *pgconn.PgConn, notification *pgconn.Notification) {
	if revision, err := strconv.ParseInt(notification.Payload, 10, 64); err == nil && notification.PID != d.committer.Load() {
		d.followers.tell(revision)
	}
}

// listen keeps a connection on which other replicas' commits are announced, until the Database is closed.
func (d *Database) listen() {
	ctx, stop := context.WithCancel(d.life)
	defer stop()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if errors.Is(d.hear(ctx), errPooled) { // the follower reports any other failure
			klog.InfoS("PostgreSQL is behind a pooler, so other replicas' writes are found by polling", "interval", pollInterval)
			stop()
		}
	}, time.Second)
}

// errPooled is for a connection that is not one session. LISTEN would stay with a session that others use.
var errPooled = errors.New("the connection is pooled")

func (d *Database) hear(ctx context.Context) error {
	brief, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	connection, err := d.connect(brief)
	if err != nil {
		return err
	}
	defer hangUp(connection)
	var process uint32
	var channel string
	if err := connection.QueryRow(brief, `SELECT pg_backend_pid(), `+channelSQL).Scan(&process, &channel); err != nil {
		return err
	}
	if process != connection.PgConn().PID() {
		return errPooled
	}
	_, err = connection.Exec(brief, "LISTEN "+pgx.Identifier{channel}.Sanitize())
	for err == nil {
		err = connection.PgConn().WaitForNotification(ctx)
	}
	return err
}
