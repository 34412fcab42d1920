package backup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/config/rootdir"
	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/tenancy/storage/postgres"
)

// Progress is told of the keys that one phase of a migration has passed.
type Progress interface {
	Add(keys int) error
	Finish() error
}

// Migrate copies every key as it is stored, so it needs no key to decrypt, and returns their number.
// No server starts on the target until the copy has been checked. Its revisions go on from the source's.
func Migrate(ctx context.Context, from, to Database, begin func(phase string, keys int) Progress) (keys int, err error) {
	if !config.IsShared(from.Shared) {
		if _, err := os.Stat(filepath.Join(from.RootDirectory, rootdir.Etcd)); err != nil {
			return 0, fmt.Errorf("%q is not the root directory of a server with an embedded etcd: %w", from.RootDirectory, err)
		}
	}
	if from.Shared.PostgresURL != "" { // to open it would make tables
		if has, err := postgres.HasTables(ctx, from.Shared); err != nil {
			return 0, fmt.Errorf("the source: %w", err)
		} else if !has {
			return 0, errors.New("the source: PostgreSQL holds no data of warren's")
		}
	}
	m, side := migration{begin: begin}, "source"
	err = from.use(ctx, func(source backend.Backend) error {
		if err := m.openSource(ctx, source); err != nil {
			return err
		}
		side = "target"
		return to.use(ctx, func(target backend.Backend) error {
			m.target, side = target, ""
			return m.run(ctx)
		})
	})
	switch {
	case errors.Is(err, rootdir.ErrInUse):
		return 0, fmt.Errorf("the %s's root directory is in use: stop its server first, and name two different databases", side)
	case err != nil && side != "":
		return 0, fmt.Errorf("the %s: %w", side, err)
	}
	return m.keys, err
}

type migration struct {
	source, target backend.Backend
	begin          func(phase string, keys int) Progress
	format         []byte
	keys           int
	// claim is the revision at which this run has marked the target. All its writes depend on that, so a later run ends it.
	claim int64
	// checked is the source's revision when the check began.
	checked int64
}

func (m *migration) openSource(ctx context.Context, source backend.Backend) error {
	format, err := backend.Get(ctx, source, storage.FormatKey)
	if err != nil {
		return err
	} else if format.Deleted {
		return fmt.Errorf("%s holds no data of warren's", source)
	}
	if err := errors.Join(storage.CheckFormat(string(format.Value)), awaitStopped(ctx, source)); err != nil {
		return err
	}
	if m.source, err = storage.WithOffset(ctx, source); err != nil {
		return err
	}
	m.format = format.Value
	for _, err := range entriesOf(ctx, source, true) {
		if m.keys++; err != nil {
			return err
		}
	}
	return nil
}

func awaitStopped(ctx context.Context, database backend.Backend) error {
	const outlastsALease = 7 * time.Second // which a replica that was killed leaves behind
	var notes []string
	err := wait.PollUntilContextTimeout(ctx, time.Second/4, outlastsALease, true, func(context.Context) (_ bool, err error) {
		notes, err = database.Notes(ctx)
		return len(notes) == 0, err
	})
	if len(notes) > 0 {
		return fmt.Errorf("servers are running on %s (%d): stop them all first", database, len(notes))
	}
	return err
}

func (m *migration) run(ctx context.Context) error {
	if err := m.claimTarget(ctx); err != nil {
		return fmt.Errorf("the target: %w", err)
	}
	for _, step := range []func(context.Context) error{m.copy, m.check, m.finish} {
		if err := step(ctx); err != nil {
			return fmt.Errorf("the copy is not finished, and running this again goes on with it: %w", err)
		}
	}
	return nil
}

func (m *migration) claimTarget(ctx context.Context) error {
	format, err := backend.Get(ctx, m.target, storage.FormatKey)
	if err != nil {
		return err
	}
	if string(format.Value) != storage.Unfinished {
		first, err := m.target.Range(ctx, backend.Query{Start: backend.Prefix, End: backend.PrefixEnd(backend.Prefix), Limit: 1, KeysOnly: true})
		if err != nil {
			return err
		} else if len(first.Entries) > 0 {
			return fmt.Errorf("%s holds data already, from a server or from a migration that has finished; name an empty one", m.target)
		}
	}
	m.claim = format.Revision
	m.claim, err = m.commit(ctx, backend.Write{Key: storage.FormatKey, Value: []byte(storage.Unfinished)})
	return err
}

func (m *migration) commit(ctx context.Context, writes ...backend.Write) (revision int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	outcome, err := m.target.Commit(ctx, backend.Transaction{Expected: map[string]int64{storage.FormatKey: m.claim}, Writes: writes})
	if err == nil && !outcome.Committed {
		err = errors.New("another migration or a server has taken the target over")
	}
	return outcome.Revision, err
}

// copy writes only what differs, so it goes on where an earlier run has ended, whatever that had copied.
func (m *migration) copy(ctx context.Context) error {
	// An etcd takes this much in one transaction by default.
	const batchWrites, batchBytes = 100, 1 << 20
	var batch []backend.Write
	var size int
	flush := func() error {
		if len(batch) == 0 {
			return nil
		}
		_, err := m.commit(ctx, batch...)
		if errors.Is(err, backend.ErrTooLarge) { // so that the error names the key
			for _, write := range batch {
				if _, err = m.commit(ctx, write); err != nil {
					return fmt.Errorf("writing %.500q: %w", write.Key, err)
				}
			}
		}
		batch, size = nil, 0
		return err
	}
	err := m.compare(ctx, "copying", func(write backend.Write) error {
		if len(batch) == batchWrites || size+len(write.Value) > batchBytes {
			if err := flush(); err != nil {
				return err
			}
		}
		if expires(write.Key) {
			write.TTL = storage.EventTTL
		}
		batch, size = append(batch, write), size+len(write.Key)+len(write.Value)
		return nil
	}, true)
	if err != nil {
		return err
	}
	return flush()
}

func (m *migration) check(ctx context.Context) (err error) {
	if m.checked, err = m.source.Latest(ctx); err != nil {
		return err
	}
	return m.compare(ctx, "checking", func(write backend.Write) error {
		return fmt.Errorf("%.500q differs between the two, as when a server has written to the source meanwhile", write.Key)
	}, false)
}

// checkUnchanged notices a server that has come and gone during the check. Events expire without one, and an etcd may have other users.
func (m *migration) checkUnchanged(ctx context.Context, until int64) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	go wait.UntilWithContext(ctx, m.source.Hurry, time.Second/10)
	reached := errors.New("reached")
	err := m.source.Follow(ctx, m.checked, func(revisions []backend.Revision) error {
		for _, revision := range revisions {
			for _, entry := range revision.Entries {
				if !entry.Deleted || !expires(entry.Key) {
					return fmt.Errorf("a server has written %.500q to the source meanwhile", entry.Key)
				}
			}
			if revision.Number >= until {
				return reached
			}
		}
		return nil
	})
	if errors.Is(err, reached) {
		return nil
	}
	return err
}

func (m *migration) finish(ctx context.Context) error {
	if err := awaitStopped(ctx, m.source); err != nil {
		return err
	}
	offset, err := m.source.Latest(ctx)
	if err == nil && offset != m.checked {
		err = m.checkUnchanged(ctx, offset)
	}
	if err != nil {
		return err
	}
	// The steps of the copy are no history that a server should replay.
	copied, err := m.target.Latest(ctx)
	if err == nil {
		err = m.target.Compact(ctx, copied)
	}
	if err == nil {
		_, err = m.commit(ctx, backend.Write{Key: storage.FormatKey, Value: m.format}, backend.Write{Key: storage.OffsetKey, Value: strconv.AppendInt(nil, offset, 10)})
	}
	return err
}
