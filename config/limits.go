package config

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/spf13/pflag"
)

// Limits keep one workspace from using up the server. Those on requests count
// for each replica, and a virtual workspace counts as a workspace of its own.
type Limits struct {
	// DisableFairness serves requests as they come. It is the reverse of --enable-priority-and-fairness.
	DisableFairness bool

	MaxRequestsPerWorkspace           int64
	MaxWatchesPerWorkspace            int64
	MaxProxiedConnectionsPerWorkspace int64
	MaxCRDsPerWorkspace               int64
	MaxStoredBytesPerWorkspace        int64
	MaxSelectorTerms                  int64

	// These are for all workspaces together. One may take at most what is still free.
	MaxRequestsInflight            int64
	MaxLongRunningRequestsInflight int64
	MaxBodyBytesInflight           int64
	// MaxAnswerBytesInflight is for answers, and as much again for watches' events. A request waits for its part.
	MaxAnswerBytesInflight int64
}

type limit struct {
	value       *int64
	flag, usage string
	byDefault   int64
}

func (l *Limits) each() []limit {
	return []limit{
		{&l.MaxRequestsPerWorkspace, "max-requests-per-workspace", "requests that one workspace may have queued or running", 400},
		{&l.MaxWatchesPerWorkspace, "max-watches-per-workspace", "watches that one workspace may have open", 10_000},
		{&l.MaxProxiedConnectionsPerWorkspace, "max-proxied-connections-per-workspace", "requests that one workspace may have open to services and mounts", 1000},
		{&l.MaxCRDsPerWorkspace, "max-crds-per-workspace", "CustomResourceDefinitions that one workspace may hold", 10_000},
		{&l.MaxStoredBytesPerWorkspace, "max-stored-bytes-per-workspace", "bytes that one workspace's objects may take to store", 1 << 30},
		{&l.MaxSelectorTerms, "max-selector-terms", "terms that one request's label and field selectors may have", 256},
		{&l.MaxRequestsInflight, "max-requests-inflight", "requests that all workspaces together may have queued or running", 10_000},
		{&l.MaxLongRunningRequestsInflight, "max-long-running-requests-inflight", "watches and proxied connections that all workspaces together may have open", 200_000},
		{&l.MaxBodyBytesInflight, "max-body-bytes-inflight", "bytes that the bodies of all running API requests may take together", 512 << 20},
		{&l.MaxAnswerBytesInflight, "max-answer-bytes-inflight", "bytes of memory that large answers may take together, and as many for watches; a workspace gets a sixteenth", 1 << 30},
	}
}

func (l *Limits) flags() *pflag.FlagSet {
	flags := newFlagSet("Fairness and limit")
	flags.BoolFunc("enable-priority-and-fairness", "queue requests fairly by workspace (default true)", func(text string) error {
		enabled, err := strconv.ParseBool(text)
		l.DisableFairness = !enabled
		return err
	})
	for _, limit := range l.each() {
		flags.Int64Var(limit.value, limit.flag, limit.byDefault, "`number` of "+limit.usage)
	}
	return flags
}

func (l *Limits) complete() error {
	for _, limit := range l.each() {
		if *limit.value = cmp.Or(*limit.value, limit.byDefault); *limit.value < 0 {
			return fmt.Errorf("--%s: %d is negative", limit.flag, *limit.value)
		}
	}
	return nil
}
