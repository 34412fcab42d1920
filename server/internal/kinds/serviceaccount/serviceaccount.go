// Package serviceaccount has the kinds ServiceAccount, TokenRequest and TokenReview, and issues and checks accounts' tokens.
//
// A token is a JWT that names its workspace, and its account by UID. Every use
// looks the account up in the store's mirror and no verdict is cached, so a
// token is dead once its account has gone.
package serviceaccount

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Accounts is the table of ServiceAccounts.
var Accounts = storage.TableOf[*corev1.ServiceAccount]("", "serviceaccounts")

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

// Trust returns the PEM by which clients can verify the server.
func (c Config) Trust() []byte { return c.trust() }

// Issuer signs and checks the tokens of all workspaces.
type Issuer struct {
	Config
	store *storage.Store
}

// NewIssuer adds the generated key to those of the files, and makes it if it is needed.
func NewIssuer(ctx context.Context, data *storage.Store, config Config) (*Issuer, error) {
	issuer := &Issuer{Config: config, store: data}
	if err := issuer.ensureGeneratedKey(ctx); err != nil {
		return nil, fmt.Errorf("preparing the generated key of service accounts: %w", err)
	}
	return issuer, nil
}

// ServiceAccounts describes ServiceAccounts.
func ServiceAccounts() *registry.Kind[*corev1.ServiceAccount] {
	return &registry.Kind[*corev1.ServiceAccount]{
		Resource:       corev1.SchemeGroupVersion.WithResource("serviceaccounts"),
		List:           &corev1.ServiceAccountList{},
		Namespaced:     true,
		ShortNames:     []string{"sa"},
		ReturnsDeleted: true,
		Prepare: func(_ context.Context, account, _ *corev1.ServiceAccount) {
			for i, reference := range account.Secrets {
				account.Secrets[i] = corev1.ObjectReference{Name: reference.Name}
			}
		},
		Columns: []registry.Column[*corev1.ServiceAccount]{
			{Name: "Secrets", Count: func(account *corev1.ServiceAccount) int { return len(account.Secrets) }},
		},
	}
}
