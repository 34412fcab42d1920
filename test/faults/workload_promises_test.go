package faults

import (
	"fmt"
	"sync"
	"testing"
)

// A promise is a guarantee that a client can judge by itself, without the whole history.
type promise string

const (
	grantHonoured    promise = "a grant is honoured"
	revokedRefused   promise = "a revoked grant is refused"
	claimHonoured    promise = "an accepted claim is honoured"
	unclaimedRefused promise = "a provider is refused without a claim"
	claimedMirrored  promise = "a watch of a claimed kind adds up to its list"
	exportedMirrored promise = "a watch of an exported kind adds up to its list"
	dependentKept    promise = "a dependent lives while its owner does"
	deletedGone      promise = "a deleted object is gone"
	ballastIntact    promise = "a value beyond the cache is read as it was written"
	undeletedWhole   promise = "an undeleted tree has its objects"
	limitHeld        promise = "a tree stays within its limit"
)

var promises = []promise{
	grantHonoured, revokedRefused, claimHonoured, unclaimedRefused, claimedMirrored, exportedMirrored, dependentKept, deletedGone, ballastIntact, undeletedWhole, limitHeld,
}

// judge fails the test for a broken promise, and counts how often each was put to the test.
type judge struct {
	t      testing.TB
	mu     sync.Mutex
	judged map[promise]int
}

func (j *judge) expect(p promise, kept bool, format string, args ...any) {
	j.t.Helper()
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.judged[p]++; !kept {
		j.t.Errorf("broken, with -seed=%d: %s: %s", *faultSeed, p, fmt.Sprintf(format, args...))
	}
}

// untested returns an error for a promise that the run says nothing about.
func (j *judge) untested() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, p := range promises {
		if j.judged[p] == 0 {
			return fmt.Errorf("no client has tested that %s", p)
		}
	}
	return nil
}
