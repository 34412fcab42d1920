package store

import (
	"context"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// format is the version of the key layout and of the values' encodings.
// Changing either needs a new version and a migration from this one.
const (
	format    = "1"
	formatKey = SystemPrefix + "format"
)

// claimFormat marks new data with this format, and refuses data of another.
func claimFormat(ctx context.Context, etcd clientv3.KV) error {
	reply, err := etcd.Txn(ctx).
		If(clientv3.Compare(clientv3.CreateRevision(formatKey), "=", 0)).
		Then(clientv3.OpPut(formatKey, format)).
		Else(clientv3.OpGet(formatKey)).
		Commit()
	if err != nil {
		return fmt.Errorf("reading the format of the stored data: %w", err)
	}
	if !reply.Succeeded {
		if found := reply.Responses[0].GetResponseRange().Kvs[0].Value; string(found) != format {
			return fmt.Errorf("the stored data has format %q, and this warren reads only format %s: run the release that wrote it, or a later one", found, format)
		}
	}
	return nil
}

// Check reports whether etcd answers.
func (s *Store) Check(ctx context.Context) error {
	const patience = 2 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, err := s.etcd.Get(ctx, formatKey); err != nil {
		return fmt.Errorf("etcd does not answer: %w", err)
	}
	return nil
}
