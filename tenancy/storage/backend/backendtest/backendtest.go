// Package backendtest holds a database to the contract of [backend.Backend].
//
// It is not for use outside warren.
package backendtest

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// patience bounds the wait for what must happen by itself.
const patience = time.Minute

// Run runs every check, each on a new, empty database.
func Run(t *testing.T, open func(*testing.T) backend.Backend) {
	for name, check := range map[string]func(subject){
		"a commit is whole and conditional": commitsAreConditional,
		"ranges are bytewise and paged":     rangesAreOrdered,
		"the past is kept until compacted":  thePastIsKept,
		"followers get every revision":      followersMissNothing,
		"keys expire":                       keysExpire,
		"one leads at a time":               oneLeads,
		"space is reclaimed":                spaceIsReclaimed,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			check(subject{t, ctx, open(t)})
		})
	}
}

type subject struct {
	*testing.T
	ctx context.Context
	db  backend.Backend
}

func (s subject) must(err error) {
	if s.Helper(); err != nil {
		s.Fatal(err)
	}
}

func put(key, value string) backend.Write {
	return backend.Write{Key: backend.Prefix + key, Value: []byte(value)}
}

func remove(key string) backend.Write { return backend.Write{Key: backend.Prefix + key} }

func (s subject) commit(writes ...backend.Write) int64 {
	s.Helper()
	outcome, err := s.db.Commit(s.ctx, backend.Transaction{Writes: writes})
	if s.must(err); !outcome.Committed {
		s.Fatal("a transaction without conditions has failed")
	}
	return outcome.Revision
}

func describe(entries []backend.Entry) string {
	var words []string
	for _, entry := range entries {
		if key := strings.TrimPrefix(entry.Key, backend.Prefix); entry.Deleted {
			words = append(words, "-"+key)
		} else {
			words = append(words, key+"="+string(entry.Value))
		}
	}
	return strings.Join(words, " ")
}

// all reads every key as of a revision, in pages.
func (s subject) all(revision int64, limit int) (entries []backend.Entry, err error) {
	for query := (backend.Query{Start: backend.Prefix, End: backend.Prefix + "\xff", Revision: revision, Limit: limit}); ; {
		page, err := s.db.Range(s.ctx, query)
		if entries = append(entries, page.Entries...); err != nil || !page.More {
			return entries, err
		}
		if len(page.Entries) == 0 || len(page.Entries) > limit {
			s.Fatalf("a page of at most %d has %d entries, and says that there are more", limit, len(page.Entries))
		}
		query.Start, query.Revision = entries[len(entries)-1].Key+"\x00", page.Revision
	}
}

func (s subject) expect(revision int64, want string) {
	s.Helper()
	for _, limit := range []int{1, 2, 100} {
		entries, err := s.all(revision, limit)
		if s.must(err); describe(entries) != want {
			s.Errorf("revision %d in pages of %d has %q, want %q", revision, limit, describe(entries), want)
		}
	}
}

func commitsAreConditional(s subject) {
	first := s.commit(put("a", "1"), put("dir/x", "1"))
	second := s.commit(put("dir/y", "1"))
	a, missing, dir := backend.Prefix+"a", backend.Prefix+"missing", []string{backend.Prefix + "dir/"}
	for name, failing := range map[string]backend.Transaction{
		"another revision":      {Expected: map[string]int64{a: second}},
		"a key that is there":   {Expected: map[string]int64{a: 0}},
		"a key that is missing": {Expected: map[string]int64{a: first, missing: first}},
		"a changed prefix":      {Unchanged: dir, Since: first},
	} {
		failing.Writes = []backend.Write{put("a", "2"), remove("dir/x")}
		if outcome, err := s.db.Commit(s.ctx, failing); err != nil || outcome.Committed || outcome.Revision < second {
			s.Errorf("%s: %+v, %v", name, outcome, err)
		}
	}
	s.expect(0, "a=1 dir/x=1 dir/y=1")
	outcome, err := s.db.Commit(s.ctx, backend.Transaction{
		Expected: map[string]int64{a: first, missing: 0}, Unchanged: dir, Since: second, Writes: []backend.Write{put("a", ""), remove("dir/x")},
	})
	if latest, _ := s.db.Latest(s.ctx); err != nil || !outcome.Committed || outcome.Revision <= second || latest < outcome.Revision {
		s.Errorf("with conditions that hold: %+v, %v, and the latest is %d", outcome, err, latest)
	}
	s.expect(0, "a= dir/y=1")
	if again := s.commit(remove("dir/x")); again != outcome.Revision {
		s.Errorf("deleting a missing key has led from revision %d to %d", outcome.Revision, again)
	}

	var winners atomic.Int64
	var all sync.WaitGroup
	for i := range 20 {
		all.Go(func() {
			outcome, err := s.db.Commit(s.ctx, backend.Transaction{Expected: map[string]int64{missing: 0}, Writes: []backend.Write{put("missing", strconv.Itoa(i))}})
			if err != nil {
				s.Error(err)
			} else if outcome.Committed {
				winners.Add(1)
			}
		})
	}
	if all.Wait(); winners.Load() != 1 {
		s.Errorf("%d of those who raced to make one key have won", winners.Load())
	}
}

func rangesAreOrdered(s subject) {
	s.commit(put("b", "\x00\xff"), put("a/z", "1"), put("a-z", "2"), put("B", "3"), put("é", "4"), put("a", "5"))
	s.expect(0, "B=3 a=5 a-z=2 a/z=1 b=\x00\xff é=4")
	page, err := s.db.Range(s.ctx, backend.Query{Start: backend.Prefix + "a/", End: backend.Prefix + "a0", Limit: 1})
	if s.must(err); describe(page.Entries) != "a/z=1" || page.More {
		s.Errorf("a prefix has %+v", page)
	}
	page, err = s.db.Range(s.ctx, backend.Query{Start: backend.Prefix, End: backend.PrefixEnd(backend.Prefix), Limit: 5, KeysOnly: true})
	if s.must(err); len(page.Entries) != 5 || page.Entries[4].Key != backend.Prefix+"b" || !page.More {
		s.Errorf("the first five keys are %+v", page)
	}
}

func thePastIsKept(s subject) {
	first := s.commit(put("a", "1"), put("b", "1"), put("old", "1"))
	second := s.commit(put("a", "2"), put("c", "2"))
	third := s.commit(remove("b"), put("a", "3"))
	s.expect(first, "a=1 b=1 old=1")
	s.expect(second, "a=2 b=1 c=2 old=1")
	at := func(key string, revision int64) backend.Version {
		return backend.Version{Key: backend.Prefix + key, At: revision}
	}
	entries, err := s.db.Read(s.ctx, []backend.Version{at("a", third), at("a", first), at("b", third), at("b", second), at("c", first)})
	if s.must(err); describe(entries) != "a=3 a=1 -b b=1 -c" || entries[3].Revision != first {
		s.Errorf("versions are %+v", entries)
	}
	if _, err := s.all(third+1000, 1); !errors.Is(err, backend.ErrFuture) {
		s.Errorf("a revision to come: %v", err)
	}

	s.must(s.db.Compact(s.ctx, second))
	s.must(s.db.Compact(s.ctx, first))
	if err := s.db.Compact(s.ctx, third+1000); !errors.Is(err, backend.ErrFuture) {
		s.Errorf("compacting a revision to come: %v", err)
	}
	s.expect(second, "a=2 b=1 c=2 old=1")
	s.expect(0, "a=3 c=2 old=1")
	_, rangeErr := s.all(first, 1)
	_, readErr := s.db.Read(s.ctx, []backend.Version{at("a", first)})
	for _, err := range []error{rangeErr, readErr, s.db.Follow(s.ctx, first-1, func([]backend.Revision) error { return nil })} {
		if !errors.Is(err, backend.ErrCompacted) {
			s.Errorf("a compacted revision: %v", err)
		}
	}
	if status, err := s.db.Status(s.ctx); err != nil || status.Compacted != second || status.Revision < third {
		s.Errorf("the status is %+v, %v; want %d compacted", status, err, second)
	}
	if got := s.follow(second, func(got []string) bool { return len(got) == 1 }); got[0] != "-b a=3" {
		s.Errorf("after the compacted revision comes %q", got)
	}
}

var errEnough = errors.New("enough")

// follow returns revisions, each with its entries sorted, until there are enough.
func (s subject) follow(after int64, enough func([]string) bool) (got []string) {
	s.Helper()
	err := s.db.Follow(s.ctx, after, func(revisions []backend.Revision) error {
		for _, revision := range revisions {
			if len(revision.Entries) == 0 {
				continue
			}
			if revision.Number <= after || revision.Entries[0].Revision != revision.Number {
				s.Errorf("after %d comes %+v", after, revision)
			}
			after, got = revision.Number, append(got, strings.Join(slices.Sorted(strings.FieldsSeq(describe(revision.Entries))), " "))
			if enough(got) {
				return errEnough
			}
		}
		return nil
	})
	if !errors.Is(err, errEnough) {
		s.Fatalf("following ended after %q: %v", got, err)
	}
	return got
}

func followersMissNothing(s subject) {
	const writers, rounds = 8, 25
	start := s.commit(put("before", "1"))
	s.commit(put("x", "1"), remove("before"))
	var mu sync.Mutex
	written := map[int64]string{}
	var all sync.WaitGroup
	for writer := range writers {
		all.Go(func() {
			for round := range rounds {
				value := fmt.Sprint(writer, ".", round)
				outcome, err := s.db.Commit(s.ctx, backend.Transaction{Writes: []backend.Write{put("a", value), put("b", value)}})
				if err != nil {
					s.Error(err)
				}
				mu.Lock()
				written[outcome.Revision] = "a=" + value + " b=" + value
				mu.Unlock()
			}
		})
	}
	got := s.follow(start, func(got []string) bool { return len(got) == 1+writers*rounds })
	all.Wait()
	want := []string{"-before x=1"}
	for _, revision := range slices.Sorted(maps.Keys(written)) {
		want = append(want, written[revision])
	}
	if !slices.Equal(got, want) {
		s.Errorf("the follower got %q, want %q", got, want)
	}
}

func keysExpire(s subject) {
	withTTL := func(write backend.Write, ttl time.Duration) backend.Write {
		write.TTL = ttl
		return write
	}
	s.commit(withTTL(put("brief", "1"), 3*time.Second), withTTL(put("saved", "1"), 3*time.Second), withTTL(put("long", "1"), time.Hour))
	after := s.commit(withTTL(put("brief", "2"), backend.SameExpiry), put("saved", "2"))
	if got := s.follow(after, func([]string) bool { return true }); got[0] != "-brief" {
		s.Errorf("the expiry is %q", got)
	}
	s.expect(0, "long=1 saved=2")
}

func oneLeads(s subject) {
	terms, stops := make(chan string), map[string]context.CancelFunc{}
	var leaders atomic.Int64
	var all sync.WaitGroup
	defer all.Wait()
	for _, note := range []string{"a", "b"} {
		ctx, stop := context.WithCancel(s.ctx)
		defer stop()
		stops[note] = stop
		all.Go(func() {
			s.db.Lead(ctx, note, func(term context.Context) {
				if leaders.Add(1) > 1 {
					s.Error("two lead at once")
				}
				defer leaders.Add(-1)
				select {
				case terms <- note:
				case <-term.Done():
				}
				<-term.Done()
			})
		})
	}
	next := func() (leader string) {
		select {
		case leader = <-terms:
		case <-s.ctx.Done():
			s.Fatal("nobody leads")
		}
		return leader
	}
	awaitNotes := func(want ...string) {
		s.must(wait.PollUntilContextCancel(s.ctx, 10*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			notes, err := s.db.Notes(ctx)
			return slices.Equal(slices.Sorted(slices.Values(notes)), want), err
		}))
	}
	first := next()
	awaitNotes("a", "b")
	stops[first]()
	if second := next(); second == first {
		s.Errorf("%s leads again after it has stopped", first)
	} else {
		awaitNotes(second)
	}
}

func spaceIsReclaimed(s subject) {
	first := s.commit(put("large", "small"))
	var last int64
	for range 20 {
		value := make([]byte, 500<<10)
		_, _ = cryptorand.Read(value) // it never fails
		last = s.commit(backend.Write{Key: backend.Prefix + "large", Value: value})
	}
	last = max(last, s.commit(put("large", "small")))
	s.must(s.db.Compact(s.ctx, first)) // so that a database which counts its size late has done so
	before, after, err := backend.Reclaim(s.ctx, s.db, last)
	if s.must(err); before < 5<<20 || after > before/4 {
		s.Errorf("the database has gone from %d bytes to %d", before, after)
	}
	s.expect(0, "large=small")
}
