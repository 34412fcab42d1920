// Package serviceaccount issues and checks the tokens of service accounts.
//
// A token is a JWT that names its workspace, and its account by UID. Every use
// looks the account up in the store's mirror and no verdict is cached, so a
// token is dead by the time the delete of its account returns.
package serviceaccount

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/tenancy/store"
)

var accounts = store.TableOf[*corev1.ServiceAccount]("", "serviceaccounts")

// Config is the part of an [Issuer] that needs no storage.
type Config struct {
	options config.ServiceAccounts
	keys    keyring
	trust   func() []byte
}

// Load reads the key files. trust returns the PEM by which clients can verify the server, if any.
func Load(options config.ServiceAccounts, trust func() []byte) (Config, error) {
	keys, err := readKeys(options)
	return Config{options: options, keys: keys, trust: trust}, err
}

// Issuer signs and checks the tokens of all workspaces.
type Issuer struct {
	Config
	store *store.Store
}

// NewIssuer adds the generated key to those of the files, and makes it if it is needed.
func NewIssuer(ctx context.Context, data *store.Store, config Config) (*Issuer, error) {
	issuer := &Issuer{Config: config, store: data}
	if err := issuer.settleGeneratedKey(ctx); err != nil {
		return nil, fmt.Errorf("preparing the generated key of service accounts: %w", err)
	}
	return issuer, nil
}
