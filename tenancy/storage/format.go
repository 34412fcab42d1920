package storage

import (
	"context"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// format is the version of the key layout and of the values' encodings.
// Changing either needs a new version and a migration from this one.
const (
	format    = "1"
	formatKey = SystemPrefix + "format"
)

// claimFormat marks new data with this format, and refuses data of another.
// It reads first, because an etcd that is full refuses a transaction that could write.
func claimFormat(ctx context.Context, etcd clientv3.KV) error {
	for {
		reply, err := etcd.Get(ctx, formatKey)
		if err == nil && len(reply.Kvs) > 0 {
			if found := reply.Kvs[0].Value; string(found) != format {
				return fmt.Errorf("the stored data has format %q, and this warren reads only format %s: run the release that wrote it, or a later one", found, format)
			}
			return nil
		}
		if err == nil {
			_, err = etcd.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(formatKey), "=", 0)).Then(clientv3.OpPut(formatKey, format)).Commit()
		}
		if err != nil {
			return fmt.Errorf("reading the format of the stored data: %w", err)
		}
	}
}
