package config

import (
	"cmp"

	"github.com/spf13/pflag"
)

const defaultRootDirectory = ".warren"

// Storage says where a server keeps its state.
type Storage struct {
	// RootDirectory holds etcd's data, the CA and the admin's credentials.
	// One server at a time can use it.
	RootDirectory string
}

func (s *Storage) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.RootDirectory, "root-directory", defaultRootDirectory,
		"`directory` for the server's data, its CA and admin.kubeconfig; created if missing")
}

func (s *Storage) complete() error {
	s.RootDirectory = cmp.Or(s.RootDirectory, defaultRootDirectory)
	return nil
}
