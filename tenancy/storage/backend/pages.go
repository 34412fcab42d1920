package backend

import (
	"context"
	"errors"
	"iter"
	"sync"
	"time"
)

// A page is meant to take about pageBytes and no more than pagePatience.
const (
	pageBytes, maxPageKeys = 4 << 20, 10_000
	pagePatience           = 30 * time.Second
)

// PrefixEnd returns the first key after all those below a prefix that ends in a slash.
func PrefixEnd(prefix string) string { return prefix[:len(prefix)-1] + "0" }

// Pages reads a whole range as of one revision, and ends after an error. Values differ a millionfold
// in size, so it sets the query's limit: a page starts small, grows by what it found, and shrinks if it fails.
func Pages(ctx context.Context, database Backend, query Query) iter.Seq2[Page, error] {
	return func(yield func(Page, error) bool) {
		for query.Limit = 8; query.Start < query.End; {
			patient, cancel := context.WithTimeout(ctx, pagePatience)
			page, err := database.Range(patient, query)
			cancel()
			if (errors.Is(err, ErrTooLarge) || errors.Is(err, ErrUnavailable)) && query.Limit > 1 && ctx.Err() == nil {
				query.Limit = max(query.Limit/8, 1)
				continue
			}
			if !yield(page, err) || err != nil || !page.More {
				return
			}
			var size int
			for _, entry := range page.Entries {
				size += len(entry.Key) + len(entry.Value)
			}
			query.Start, query.Revision = page.Entries[len(page.Entries)-1].Key+"\x00", page.Revision
			query.Limit = max(min(4*query.Limit, maxPageKeys, pageBytes*len(page.Entries)/size), 1)
		}
	}
}

// Ahead reads the next of some batches while the caller is busy with the last.
func Ahead[T any](batches iter.Seq2[T, error]) iter.Seq2[T, error] {
	type read struct {
		batch T
		err   error
	}
	return func(yield func(T, error) bool) {
		reads, stop := make(chan read), make(chan struct{})
		var reader sync.WaitGroup
		defer reader.Wait()
		defer close(stop)
		reader.Go(func() {
			defer close(reads)
			for batch, err := range batches {
				select {
				case reads <- read{batch, err}:
				case <-stop:
					return
				}
			}
		})
		for next := range reads {
			if !yield(next.batch, next.err) {
				return
			}
		}
	}
}
