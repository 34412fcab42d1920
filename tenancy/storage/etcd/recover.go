package etcd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"
)

// Restore makes a member's data in dir, which must not exist, from a snapshot
// file. Every revision from before counts as compacted.
func Restore(snapshotFile, dir string) error {
	member := memberConfig(dir, 0, zap.NewNop())
	return snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath: snapshotFile, OutputDataDir: dir,
		Name: member.Name, PeerURLs: []string{member.AdvertisePeerUrls[0].String()},
		InitialCluster: member.InitialCluster, InitialClusterToken: member.InitialClusterToken,
		// No server writes once a microsecond, so this passes every resource version
		// given out since the snapshot, also after an earlier restore of it.
		RevisionBump: uint64(time.Now().UnixMicro()), MarkCompacted: true,
	})
}

// Reclaim frees the space of all past revisions, and lets a member that had
// filled its quota take writes again. It returns the database's size before and after.
func (e *Embedded) Reclaim(ctx context.Context) (before, after int64, err error) {
	before = e.member.Server.Backend().Size()
	if _, err := e.client.Compact(ctx, e.member.Server.KV().Rev(), clientv3.WithCompactPhysical()); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return 0, 0, fmt.Errorf("compacting: %w", err)
	}
	if err := e.member.Server.Defragment(); err != nil {
		return 0, 0, fmt.Errorf("defragmenting: %w", err)
	}
	if _, err := e.client.AlarmDisarm(ctx, &clientv3.AlarmMember{}); err != nil {
		return 0, 0, fmt.Errorf("clearing etcd's alarms: %w", err)
	}
	return before, e.member.Server.Backend().Size(), nil
}
