package objectstore

import (
	"math/bits"

	"context"
	"sync"
	"time"
)

// An answer takes some multiple of its objects' stored size in memory.
const (
	growthOfJSON     = 4
	growthOnDecoding = 8
	// freeBytes is what any request may take without asking. The limits on requests and watches bound that.
	freeBytes = 128 << 10
	// replyTime is kept of a request's time, to tell its client that it has run out.
	replyTime = 2 * time.Second
)

// Take waits for memory from a request's share.
type Take func(ctx context.Context, bytes int64) (release func(), err error)

// allowance is the memory that one request holds.
type allowance struct {
	take Take

	mu      sync.Mutex
	held    int
	release func()
	ended   bool
}

type allowanceKey struct{}

// WithAllowance makes a request take memory before it decodes or encodes much. Call release once it has been answered.
func WithAllowance(ctx context.Context, take Take) (_ context.Context, release func()) {
	a := &allowance{take: take, release: func() {}}
	return context.WithValue(ctx, allowanceKey{}, a), func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.ended = true // though a write that has timed out may still run
		a.release()
	}
}

// inTime ends a little before a request does.
func inTime(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, limited := ctx.Deadline(); limited {
		return context.WithDeadline(ctx, deadline.Add(-min(replyTime, time.Until(deadline)/4)))
	}
	return ctx, func() {}
}

// hold makes a request hold at least so many bytes until it has been answered.
func hold(ctx context.Context, bytes int) error {
	if bytes <= freeBytes {
		return nil
	}
	a, _ := ctx.Value(allowanceKey{}).(*allowance)
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if bytes <= a.held || a.ended {
		return nil
	}
	a.release() // first, or two that each hold half could wait for each other
	a.held, a.release = 0, func() {}
	ctx, cancel := inTime(ctx)
	defer cancel()
	release, err := a.take(ctx, int64(bytes))
	if err == nil {
		a.held, a.release = bytes, release
	}
	return err
}

// HoldFor is hold for a list that grows to some size as JSON. It takes ahead, so that it seldom has to ask again.
func HoldFor(ctx context.Context, size int) error {
	return hold(ctx, growthOfJSON<<bits.Len(uint(size)))
}

// borrow is hold for a watch, which needs memory for one event at a time.
func borrow(ctx context.Context, bytes int) (release func(), err error) {
	if a, _ := ctx.Value(allowanceKey{}).(*allowance); a != nil && bytes > freeBytes {
		return a.take(ctx, int64(bytes))
	}
	return func() {}, nil
}
