package server

import (
	"testing"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// WrapBackend applies to the servers that start until the test ends.
func WrapBackend(t *testing.T, wrap func(backend.Backend) backend.Backend) {
	before := wrapBackend
	wrapBackend = wrap
	t.Cleanup(func() { wrapBackend = before })
}
