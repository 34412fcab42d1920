package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/apiserver/pkg/storage/value"
)

// encryptedPrefix starts what any of Kubernetes' providers writes, and no plain value.
var encryptedPrefix = []byte("k8s:enc:")

// An Option changes how a Store is opened.
type Option func(*Store)

// Encrypting encrypts values on their way to etcd, unless transformers is nil.
// The mirror holds them plain. Opening rewrites whatever is not stored as the
// transformers would write it, so an older key is needed for one start only.
func Encrypting(transformers value.ResourceTransformers) Option {
	return func(s *Store) { s.transformers = transformers }
}

// transformerOf returns nil for a key whose value is never encrypted.
func (s *Store) transformerOf(key string) value.Transformer {
	if s.transformers == nil {
		return nil
	}
	if strings.HasPrefix(key, SystemSecrets) {
		return s.transformers.TransformerForResource(Secrets.Resource())
	}
	if collection := PlaceOf(key).Collection; collection != "" {
		return s.transformers.TransformerForResource(collection.Resource())
	}
	return nil
}

// encrypt ties a value to its key where the provider can, so that it cannot be moved to another workspace.
func (s *Store) encrypt(ctx context.Context, key string, plain []byte) ([]byte, error) {
	if transformer := s.transformerOf(key); transformer != nil {
		return transformer.TransformToStorage(ctx, plain, value.DefaultContext(key))
	}
	return plain, nil
}

// decrypt makes a new record's value plain.
func (s *Store) decrypt(ctx context.Context, record *Record) (err error) {
	if transformer := s.transformerOf(record.Key); transformer != nil {
		record.Value, record.stale, err = transformer.TransformFromStorage(ctx, record.Value, value.DefaultContext(record.Key))
	} else if bytes.HasPrefix(record.Value, encryptedPrefix) {
		err = errors.New("it is encrypted")
	}
	if err != nil {
		return fmt.Errorf("cannot decrypt %s: %w; --encryption-provider-config must list the provider and key that wrote it, or identity if none did", record.Key, err)
	}
	return nil
}

// rewriteStale brings every value under the first provider and key of its resource.
func (s *Store) rewriteStale(ctx context.Context) error {
	if s.transformers == nil {
		return nil
	}
	const writers = 32 // etcd syncs concurrent writes together
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	records, _ := s.Scan(Range{Prefix: AllKeys})
	for _, record := range records {
		if !record.stale {
			continue
		}
		group.Go(func() error {
			_, err := s.Do(ctx, func(txn *Txn) error {
				if current := txn.Get(record.Key); current != nil {
					return txn.Put(current.Key, current.Value, sameExpiry)
				}
				return nil
			})
			return err
		})
	}
	return group.Wait()
}
