package postgres_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/test/testpostgres"
	"github.com/warren-gateway/warren/test/testserver"
)

func startStandby(t *testing.T, primary *testpostgres.Server) *testpostgres.Server {
	t.Helper()
	standby, err := primary.Standby(testserver.FreePort(t), primary.Address())
	must(t, err)
	t.Cleanup(standby.Remove)
	return standby
}

// wantGap checks a database that has lost what came after one revision, up to another.
func wantGap(t *testing.T, database backend.Backend, kept, lost int64) {
	t.Helper()
	if latest, err := database.Latest(t.Context()); err != nil || latest <= lost {
		t.Fatalf("revision %d has been given out, and the latest is %d, %v", lost, latest, err)
	}
	if got, err := next(t, database, kept, func() {}); err != nil || !got.AfterGap || len(got.Entries) > 0 {
		t.Errorf("after what was kept comes %+v, %v", got, err)
	}
	_, followErr := next(t, database, lost, func() {})
	_, readErr := database.Read(t.Context(), []backend.Version{{Key: backend.Prefix + "a", At: lost}})
	for _, err := range []error{followErr, readErr} {
		if !errors.Is(err, backend.ErrCompacted) {
			t.Errorf("from a lost revision: %v", err)
		}
	}
	if entry, err := backend.Get(t.Context(), database, backend.Prefix+"a"); entry.Revision != kept {
		t.Errorf("the key has %+v, %v", entry, err)
	}
}

func TestAnAsynchronousFailoverUsesNoRevisionAgain(t *testing.T) {
	t.Parallel()
	primary := start(t)
	kept := put(t, connect(t, primary.URL()), "a", []byte("kept"))
	standby := startStandby(t, primary)
	wantRefusal(t, standby.URL(), "read only")
	database := connect(t, testpostgres.URLAt(standby.Address(), primary.Address()))
	standby.Crash()
	put(t, database, "a", []byte("lost"))
	lost := put(t, database, "a", []byte("lost too"))
	primary.Crash()
	must(t, standby.Start())
	if _, err := database.Latest(t.Context()); !errors.Is(err, backend.ErrUnavailable) {
		t.Errorf("with only a standby: %v", err)
	}
	must(t, testpostgres.Exec(standby.AdminURL(), "SELECT pg_promote()"))
	wantGap(t, database, kept, lost)
}

func TestRestoringADumpUsesNoRevisionAgain(t *testing.T) {
	t.Parallel()
	server := start(t)
	run := func(program string, args ...string) {
		if output, err := server.Command(program, append(args, "--dbname="+server.URL())...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", program, err, output)
		}
	}
	database := connect(t, server.URL())
	kept := put(t, database, "a", []byte("kept"))
	run("pg_dump", "--format=custom", "--file=dump")
	for range 2 { // the second restore must also pass what was given out after the first
		lost := put(t, database, "a", []byte("lost"))
		run("pg_restore", "--clean", "--single-transaction", "dump")
		wantGap(t, database, kept, lost)
	}
}

func TestACommitNeitherShowsNorSucceedsBeforeTheSynchronousStandbyHasIt(t *testing.T) {
	t.Parallel()
	server := start(t, "synchronous_commit = off") // which warren must overrule
	database := connect(t, server.URL())
	before := put(t, database, "a", []byte("1"))
	must(t, testpostgres.Exec(server.AdminURL(), "ALTER SYSTEM SET synchronous_standby_names = 'absent'"))
	server.Crash()
	must(t, server.Start())
	const waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
	briefly := func() context.Context {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		t.Cleanup(cancel)
		return ctx
	}
	cancelWait := func() {
		testserver.Eventually(t, "a commit waits", func() error {
			if testpostgres.Value[int](t, server.AdminURL(), "SELECT count(pg_cancel_backend(pid)) "+waiting) == 0 {
				return errors.New("none does")
			}
			return nil
		})
	}
	longer, cancel := context.WithTimeout(t.Context(), 5*time.Second) // in which to connect again, and to send the mark
	defer cancel()
	if _, err := database.Latest(longer); !errors.Is(err, backend.ErrUnavailable) {
		t.Fatalf("what a restart has found, and a standby may lack, is read: %v", err)
	}
	cancelWait()
	testserver.Eventually(t, "the new epoch is marked", func() (err error) { before, err = database.Latest(briefly()); return err })

	write := backend.Transaction{Writes: []backend.Write{{Key: backend.Prefix + "a", Value: []byte("2")}}}
	if _, err := database.Commit(briefly(), write); !errors.Is(err, backend.ErrUnavailable) {
		t.Fatalf("without the standby: %v", err)
	}
	time.Sleep(time.Second) // in which pgx would cancel it
	if latest, err := database.Latest(t.Context()); err != nil || latest != before {
		t.Errorf("the revision has gone from %d to %d, %v", before, latest, err)
	}
	cancelWait()
	testserver.Eventually(t, "that commit has ended", func() error {
		if latest, err := database.Latest(t.Context()); err != nil || latest == before {
			return errors.Join(errors.New("not yet"), err)
		}
		return nil
	})

	result := make(chan error, 1)
	go func() { _, err := database.Commit(t.Context(), write); result <- err }()
	if cancelWait(); !errors.Is(<-result, backend.ErrUnavailable) {
		t.Error("a commit whose wait was cancelled counts as done")
	}
}
