package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/test/testpostgres"
	"github.com/warren-gateway/warren/test/testserver"
)

func TestTheTableStaysProportionalToLiveData(t *testing.T) {
	t.Parallel()
	server := start(t)
	database, value := connect(t, server.URL()), make([]byte, 10_000)
	const keys, writesPerRound = 20, 600
	var sizes []int64
	for round := range 8 {
		var last int64
		for i := range writesPerRound {
			put(t, database, fmt.Sprint("brief/", round, "/", i/2), [][]byte{value[:100], nil}[i%2])
			last = put(t, database, fmt.Sprint("kept/", i%keys), value)
		}
		must(t, database.Compact(t.Context(), last))
		must(t, testpostgres.Exec(server.URL(), "VACUUM warren_changes")) // as autovacuum does each minute
		status, err := database.Status(t.Context())
		must(t, err)
		sizes = append(sizes, status.Bytes)
		if rows := testpostgres.Value[int](t, server.URL(), "SELECT count(*) FROM warren_changes"); rows != keys {
			t.Fatalf("%d keys take %d rows", keys, rows)
		}
		if counted := testpostgres.Value[int64](t, server.URL(), "SELECT sum(warren_size(key, value)) FROM warren_changes"); status.UsedBytes != counted {
			t.Fatalf("the rows take %d bytes, and the status says %d", counted, status.UsedBytes)
		}
	}
	if sizes[len(sizes)-1] > 2*sizes[0] {
		t.Errorf("the table has grown: %d", sizes)
	}
}

// begin opens a transaction, which lasts until end is called or the test is over.
func begin(t *testing.T, url, statements string) (end func()) {
	t.Helper()
	ctx, end := context.WithCancel(t.Context())
	session, err := pgx.Connect(ctx, url)
	must(t, err)
	_, err = session.Exec(ctx, statements)
	context.AfterFunc(ctx, func() { _ = session.Close(context.WithoutCancel(ctx)) }) // the server may have gone
	must(t, err)
	return end
}

const (
	reading = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"
	writing = "BEGIN; SELECT pg_current_xact_id()"
)

// churn replaces a large value many times, and returns the last revision.
func churn(t *testing.T, database backend.Backend) (last int64) {
	t.Helper()
	for range 20 {
		last = put(t, database, "large", make([]byte, 200_000))
	}
	return last
}

func wantReclaimed(t *testing.T, database backend.Backend, revision int64) {
	t.Helper()
	if before, after, err := backend.Reclaim(t.Context(), database, revision); err != nil || after > before/4 {
		t.Errorf("the table went from %d to %d bytes, %v", before, after, err)
	}
}

func TestReclaimingDoesNotQueueBehindALongReader(t *testing.T) {
	t.Parallel()
	server := start(t)
	database := connect(t, server.URL())
	begin(t, server.URL(), "BEGIN; LOCK warren_changes IN ACCESS SHARE MODE")
	if err := database.Reclaim(t.Context()); err == nil || !strings.Contains(err.Error(), "a long reader") {
		t.Errorf("got %v", err)
	}
	put(t, database, "a", []byte("1"))
}

func TestReclaimingOutlastsTransactionsOnOtherTables(t *testing.T) {
	t.Parallel()
	server := start(t)
	database := connect(t, server.URL())
	for name, other := range map[string]struct{ url, statements string }{
		"a reader":                     {server.AdminURL() + "&dbname=warren", reading},
		"a writer":                     {server.URL(), writing},
		"a writer in another database": {server.AdminURL(), writing},
	} {
		t.Run(name, func(t *testing.T) {
			last := churn(t, database)
			time.AfterFunc(time.Second, begin(t, other.url, other.statements))
			wantReclaimed(t, database, last)
		})
	}
}

func TestReclaimingOutlastsWhatKeepsTheRowsOfALaterCompaction(t *testing.T) {
	t.Parallel()
	server := start(t)
	database := connect(t, server.URL())
	endFirst := begin(t, server.AdminURL(), writing)
	must(t, database.Compact(t.Context(), churn(t, database)))
	reclaimed := make(chan error, 1)
	go func() { reclaimed <- database.Reclaim(t.Context()) }()
	last, endSecond := churn(t, database), begin(t, server.AdminURL(), writing)
	must(t, database.Compact(t.Context(), last))
	endFirst()
	time.AfterFunc(time.Second, endSecond)
	must(t, <-reclaimed)
	if status, err := database.Status(t.Context()); err != nil || status.Bytes > 1<<20 {
		t.Errorf("one value takes %d bytes, %v", status.Bytes, err)
	}
}

func TestReclaimingOutlastsAReaderOnAStandby(t *testing.T) {
	t.Parallel()
	for name, slot := range map[string]string{"with a slot": "kept", "without": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary := start(t, "hot_standby_feedback = on", "wal_receiver_status_interval = 1", "primary_slot_name = '"+slot+"'") // the standby copies them
			must(t, testpostgres.Exec(primary.AdminURL(), "SELECT pg_create_physical_replication_slot('kept')"))
			database := connect(t, primary.URL())
			last := churn(t, database)
			end := begin(t, startStandby(t, primary).URL(), reading)
			testserver.Eventually(t, "the standby says what it reads", func() error {
				if testpostgres.Value[int](t, primary.AdminURL(), "SELECT count(coalesce(backend_xmin, slot.xmin)) FROM pg_stat_replication, pg_replication_slots slot") == 0 {
					return errors.New("not yet")
				}
				return nil
			})
			time.AfterFunc(time.Second, end)
			wantReclaimed(t, database, last)
		})
	}
}

func TestReclaimingDoesNotWaitForAVacuum(t *testing.T) {
	t.Parallel()
	server := start(t, "vacuum_cost_delay = 100", "vacuum_cost_limit = 1")
	database := connect(t, server.URL())
	must(t, testpostgres.Exec(server.URL(), "CREATE TABLE other WITH (autovacuum_enabled = off) AS SELECT generate_series(1, 500000)"))
	go func() { _ = testpostgres.Exec(server.URL(), "VACUUM other") }() // it outlasts the server
	testserver.Eventually(t, "the vacuum runs", func() error {
		if testpostgres.Value[int](t, server.URL(), "SELECT count(*) FROM pg_stat_progress_vacuum") == 0 {
			return errors.New("not yet")
		}
		return nil
	})
	wantReclaimed(t, database, churn(t, database))
}

func TestReclaimingGivesUpOnATransactionThatStaysOpen(t *testing.T) {
	t.Parallel()
	server := start(t)
	database := connect(t, server.URL())
	last := churn(t, database)
	end := begin(t, server.AdminURL(), writing)
	if _, _, err := backend.Reclaim(t.Context(), database, last); err == nil || !strings.Contains(err.Error(), "an older transaction") {
		t.Errorf("got %v", err)
	}
	if status, err := database.Status(t.Context()); err != nil || status.Compacted != last {
		t.Errorf("the revisions before %d have not been dropped: %+v, %v", last, status, err)
	}
	end()
	wantReclaimed(t, database, churn(t, database))
}
