package backup

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"strings"

	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

func expires(key string) bool { return strings.HasPrefix(key, string(storage.Events)) }

// entriesOf yields a database's keys in order, but for those that describe the database itself.
func entriesOf(ctx context.Context, database backend.Backend, keysOnly bool) iter.Seq2[backend.Entry, error] {
	return func(yield func(backend.Entry, error) bool) {
		for page, err := range backend.Pages(ctx, database, backend.Query{Start: backend.Prefix, End: backend.PrefixEnd(backend.Prefix), KeysOnly: keysOnly}) {
			if err != nil {
				yield(backend.Entry{}, fmt.Errorf("reading from %s: %w", database, err))
				return
			}
			for _, entry := range page.Entries {
				if entry.Key != storage.FormatKey && entry.Key != storage.OffsetKey && !yield(entry, nil) {
					return
				}
			}
		}
	}
}

// compare reads both databases side by side, and gives differs each write that would make the target
// equal to the source. Unless it is to be exact, it passes over a key that may have expired in one of them.
func (m *migration) compare(ctx context.Context, phase string, differs func(backend.Write) error, exact bool) error {
	nextWanted, stopWanted := iter.Pull2(entriesOf(ctx, m.source, false))
	defer stopWanted()
	nextFound, stopFound := iter.Pull2(entriesOf(ctx, m.target, false))
	defer stopFound()
	lacking := func(write backend.Write) error {
		if !exact && expires(write.Key) {
			return nil
		}
		return differs(write)
	}

	progress := m.begin(phase, m.keys)
	wanted, sourceErr, moreWanted := nextWanted()
	found, targetErr, moreFound := nextFound()
	for moreWanted || moreFound {
		inSource, inTarget := moreWanted && (!moreFound || wanted.Key <= found.Key), moreFound && (!moreWanted || found.Key <= wanted.Key)
		put := backend.Write{Key: wanted.Key, Value: wanted.Value}
		if put.Value == nil { // etcd reads an empty value so
			put.Value = []byte{}
		}
		var err error
		switch {
		case sourceErr != nil:
			err = sourceErr
		case targetErr != nil:
			err = targetErr
		case !inSource:
			err = lacking(backend.Write{Key: found.Key})
		case !inTarget:
			err = lacking(put)
		case !bytes.Equal(wanted.Value, found.Value):
			err = differs(put)
		}
		if err != nil {
			return err
		}
		if inSource {
			_ = progress.Add(1) // the copy matters more than its display
			wanted, sourceErr, moreWanted = nextWanted()
		}
		if inTarget {
			found, targetErr, moreFound = nextFound()
		}
	}
	_ = progress.Finish() // likewise
	return nil
}
