package config

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
)

// The defaults of [Storage].
const (
	DefaultRootDirectory = ".warren"
	DefaultQuotaBytes    = 8 << 30
	DefaultCacheBytes    = 512 << 20
	minCacheBytes        = 1 << 20
)

// Storage says where a server keeps its state.
type Storage struct {
	// RootDirectory holds etcd's data, the CA and the admin's credentials.
	// One server at a time can use it.
	RootDirectory string
	// EmbeddedEtcdQuotaBackendBytes is how large the embedded database may grow.
	EmbeddedEtcdQuotaBackendBytes int64
	// EmbeddedEtcdClientPort and EmbeddedEtcdPeerPort are accepted as kcp takes them. The embedded etcd opens no port.
	EmbeddedEtcdClientPort, EmbeddedEtcdPeerPort uint16
	// CacheSize is how many bytes objects' values, their encodings and the watches' history may take in memory.
	CacheSize int64
	// UnsharedDatabase lets one workspace's replaced values fill the database.
	UnsharedDatabase bool
}

func (s *Storage) flags() *pflag.FlagSet {
	flags := newFlagSet("Storage")
	flags.StringVar(&s.RootDirectory, "root-directory", DefaultRootDirectory,
		"`directory` for the server's data, its CA and admin.kubeconfig; created if missing")
	flags.Int64Var(&s.EmbeddedEtcdQuotaBackendBytes, "embedded-etcd-quota-backend-bytes", DefaultQuotaBytes, "`bytes` that the embedded etcd's database may take")
	flags.Uint16Var(&s.EmbeddedEtcdClientPort, "embedded-etcd-client-port", 0, "unused `port`, accepted for programs that start kcp")
	flags.Uint16Var(&s.EmbeddedEtcdPeerPort, "embedded-etcd-peer-port", 0, "unused `port`, likewise")
	s.CacheSize = DefaultCacheBytes
	flags.Var((*quantity)(&s.CacheSize), "cache-size", "`quantity` of memory for objects, their encodings and the history of watches; others are read from the database")
	flags.BoolVar(&s.UnsharedDatabase, "unshared-database", false, "let one workspace fill the database by rewriting its objects, where it would get 429 at its share")
	return flags
}

func (s *Storage) complete() error {
	s.RootDirectory = cmp.Or(s.RootDirectory, DefaultRootDirectory)
	if s.EmbeddedEtcdQuotaBackendBytes = cmp.Or(s.EmbeddedEtcdQuotaBackendBytes, DefaultQuotaBytes); s.EmbeddedEtcdQuotaBackendBytes < 0 {
		return fmt.Errorf("--embedded-etcd-quota-backend-bytes: %d is negative", s.EmbeddedEtcdQuotaBackendBytes)
	}
	if s.CacheSize = cmp.Or(s.CacheSize, DefaultCacheBytes); s.CacheSize < minCacheBytes {
		return fmt.Errorf("--cache-size is %d bytes, and must be at least 1Mi", s.CacheSize)
	}
	return nil
}

// quantity is a flag that takes bytes as Kubernetes writes them.
type quantity int64

func (q *quantity) String() string {
	return resource.NewQuantity(int64(*q), resource.BinarySI).String()
}

func (*quantity) Type() string { return "quantity" }

func (q *quantity) Set(text string) error {
	parsed, err := resource.ParseQuantity(text)
	if size := parsed.AsApproximateFloat64(); err != nil || size < 1 || size > 1<<60 {
		return errors.New("write a number of bytes, such as 256Mi or 2Gi")
	}
	*q = quantity(parsed.Value())
	return nil
}
