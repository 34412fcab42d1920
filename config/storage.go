package config

import (
	"cmp"
	"fmt"

	"github.com/spf13/pflag"
)

// The defaults of [Storage].
const (
	DefaultRootDirectory = ".warren"
	DefaultQuotaBytes    = 8 << 30
)

// Storage says where a server keeps its state.
type Storage struct {
	// RootDirectory holds etcd's data, the CA and the admin's credentials.
	// One server at a time can use it.
	RootDirectory string
	// EmbeddedEtcdQuotaBackendBytes is how large the embedded database may grow.
	EmbeddedEtcdQuotaBackendBytes int64
}

func (s *Storage) flags() *pflag.FlagSet {
	flags := newFlagSet("Storage")
	flags.StringVar(&s.RootDirectory, "root-directory", DefaultRootDirectory,
		"`directory` for the server's data, its CA and admin.kubeconfig; created if missing")
	flags.Int64Var(&s.EmbeddedEtcdQuotaBackendBytes, "embedded-etcd-quota-backend-bytes", DefaultQuotaBytes, "`bytes` that the embedded etcd's database may take")
	return flags
}

func (s *Storage) complete() error {
	s.RootDirectory = cmp.Or(s.RootDirectory, DefaultRootDirectory)
	if s.EmbeddedEtcdQuotaBackendBytes = cmp.Or(s.EmbeddedEtcdQuotaBackendBytes, DefaultQuotaBytes); s.EmbeddedEtcdQuotaBackendBytes < 0 {
		return fmt.Errorf("--embedded-etcd-quota-backend-bytes: %d is negative", s.EmbeddedEtcdQuotaBackendBytes)
	}
	return nil
}
