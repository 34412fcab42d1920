package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// encryptedPrefix starts what any of Kubernetes' providers writes, and no plain value.
var encryptedPrefix = []byte("k8s:enc:")

// Encryption encrypts values on their way to the backend. The cache holds them plain.
type Encryption struct {
	// Transformers is nil if nothing is encrypted.
	Transformers value.ResourceTransformers
	// Fingerprint is equal for replicas that have the same configuration.
	Fingerprint string
}

// transformerOf returns nil for a key whose value is never encrypted.
func (s *Store) transformerOf(key string) value.Transformer {
	if s.options.Encryption.Transformers == nil {
		return nil
	}
	if strings.HasPrefix(key, SystemSecrets) {
		return s.options.Encryption.Transformers.TransformerForResource(Secrets.Resource())
	}
	if collection := PlaceOf(key).Collection; collection != "" {
		return s.options.Encryption.Transformers.TransformerForResource(collection.Resource())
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

// decrypt returns an entry's plain value, and whether a write would now encrypt it otherwise.
func (s *Store) decrypt(ctx context.Context, entry backend.Entry) (plain []byte, isStale bool, err error) {
	if transformer := s.transformerOf(entry.Key); transformer != nil {
		plain, isStale, err = transformer.TransformFromStorage(ctx, entry.Value, value.DefaultContext(entry.Key))
	} else if plain = entry.Value; bytes.HasPrefix(plain, encryptedPrefix) {
		err = errors.New("it is encrypted")
	}
	if err != nil {
		return nil, false, fmt.Errorf("cannot decrypt %s: %w; --encryption-provider-config must list the provider and key that wrote it, or identity if none did", entry.Key, err)
	}
	return plain, isStale, nil
}

// rewriteStale brings every value under the first provider and key of its resource, so that an older key
// is needed for one start only. It waits for as long as another replica has another configuration, which may lack that key.
func (s *Store) rewriteStale(ctx context.Context) error {
	snapshot := s.Snapshot()
	if snapshot.stale == 0 {
		return nil
	}
	if s.options.Shared {
		others, err := s.backend.Notes(ctx)
		if err != nil || slices.ContainsFunc(others, func(other string) bool { return other != s.options.Encryption.Fingerprint }) {
			return err
		}
	}
	const writers = 32 // a backend syncs concurrent writes together
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for record := range snapshot.Scan(Range{Prefix: AllKeys}) {
		if !record.is(stale) {
			continue
		}
		group.Go(func() error {
			_, err := s.Do(ctx, func(txn *Txn) error {
				current := txn.Get(record.Key)
				if !current.is(stale) {
					return nil
				}
				plain, err := current.Value()
				if err != nil {
					return err
				}
				return txn.Put(current.Key, plain, backend.SameExpiry)
			})
			return err
		})
	}
	return group.Wait()
}

// rewriteWhenAgreed does what the start had to leave, until ctx ends.
func (s *Store) rewriteWhenAgreed(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := s.rewriteStale(ctx); err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Cannot encrypt stored data anew; trying again")
		}
	}, 2*time.Second)
}
