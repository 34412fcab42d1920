package config

import "github.com/spf13/pflag"

// Encryption says what is encrypted before it reaches the database.
type Encryption struct {
	// EncryptionProviderConfig is an EncryptionConfiguration file, read once at the start.
	EncryptionProviderConfig string
}

func (e *Encryption) flags() *pflag.FlagSet {
	flags := newFlagSet("Encryption")
	flags.StringVar(&e.EncryptionProviderConfig, "encryption-provider-config", "",
		"EncryptionConfiguration `file` that says which resources to encrypt in the database, and with which keys")
	return flags
}

func (*Encryption) complete() error { return nil }
