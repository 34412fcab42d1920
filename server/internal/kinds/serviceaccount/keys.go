package serviceaccount

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/go-jose/go-jose/v4"
	"k8s.io/client-go/util/keyutil"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/config/textfile"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// generatedKey is where the default signing key lies, as PEM.
const generatedKey = storage.SystemSecrets + "service-account-key"

// keyring is the key that signs and, by key ID, all that verify.
type keyring struct {
	signer   jose.Signer
	accepted jose.JSONWebKeySet
}

var algorithms = []jose.SignatureAlgorithm{jose.RS256, jose.ES256, jose.ES384, jose.ES512}

func readKeys(options config.ServiceAccounts) (keyring, error) {
	var keys keyring
	read := func(flag, path string, add func(pem []byte) error) error {
		pem, err := textfile.Read(path)
		if err == nil {
			err = add(pem)
		}
		if err != nil {
			return fmt.Errorf("cannot use %s %q: %w", flag, path, err)
		}
		return nil
	}
	if path := options.ServiceAccountSigningKeyFile; path != "" {
		if err := read("--service-account-signing-key-file", path, keys.signWith); err != nil {
			return keyring{}, err
		}
	}
	for _, path := range options.ServiceAccountKeyFiles {
		if err := read("--service-account-key-file", path, keys.acceptAll); err != nil {
			return keyring{}, err
		}
	}
	return keys, nil
}

func (k *keyring) signWith(pem []byte) error {
	parsed, err := keyutil.ParsePrivateKeyPEM(pem)
	if err != nil {
		return err
	}
	private, ok := parsed.(crypto.Signer)
	if !ok {
		return errKeyType
	}
	key, err := k.accept(private.Public())
	if err != nil {
		return err
	}
	key.Key = private
	k.signer, err = jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}, nil)
	return err
}

func (k *keyring) acceptAll(pem []byte) error {
	keys, err := keyutil.ParsePublicKeysPEM(pem)
	for _, key := range keys {
		if _, err := k.accept(key); err != nil {
			return err
		}
	}
	return err
}

var errKeyType = errors.New("the key must be RSA of at least 2048 bits, or ECDSA on P-256, P-384 or P-521")

func (k *keyring) accept(public crypto.PublicKey) (jose.JSONWebKey, error) {
	var algorithm jose.SignatureAlgorithm
	switch public := public.(type) {
	case *rsa.PublicKey:
		if public.N.BitLen() >= 2048 {
			algorithm = jose.RS256
		}
	case *ecdsa.PublicKey:
		algorithm = map[int]jose.SignatureAlgorithm{256: jose.ES256, 384: jose.ES384, 521: jose.ES512}[public.Params().BitSize]
	}
	key := jose.JSONWebKey{Key: public, Algorithm: string(algorithm)}
	if algorithm == "" {
		return key, errKeyType
	}
	thumbprint, err := key.Thumbprint(crypto.SHA256)
	key.KeyID = base64.RawURLEncoding.EncodeToString(thumbprint)
	k.accepted.Keys = append(k.accepted.Keys, key)
	return key, err
}

// ensureGeneratedKey signs with the generated key unless a file has one. Its
// tokens stay valid after a move to a file, until it is deleted.
func (i *Issuer) ensureGeneratedKey(ctx context.Context) error {
	if i.options.ServiceAccountDeleteGeneratedKey {
		if _, err := i.store.Do(ctx, func(txn *storage.Txn) error { txn.Delete(generatedKey); return nil }); err != nil {
			return err
		}
	}
	if i.keys.signer == nil {
		pem, err := i.store.Ensure(ctx, generatedKey, keyutil.MakeEllipticPrivateKeyPEM)
		if err != nil {
			return err
		}
		return i.keys.signWith(pem)
	}
	record := i.store.Get(generatedKey)
	if record == nil {
		return nil
	}
	pem, err := record.Value()
	if err != nil {
		return err
	}
	return i.keys.acceptAll(pem)
}
