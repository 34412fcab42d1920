package etcd

import (
	"time"

	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"
)

// Restore makes a member's data in dir, which must not exist, from a snapshot
// file. Every revision from before counts as compacted.
func Restore(snapshotFile, dir string) error {
	member := memberConfig(dir, zap.NewNop())
	return snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath: snapshotFile, OutputDataDir: dir,
		Name: member.Name, PeerURLs: []string{member.AdvertisePeerUrls[0].String()},
		InitialCluster: member.InitialCluster, InitialClusterToken: member.InitialClusterToken,
		// No server writes once a microsecond, so this passes every resource version
		// given out since the snapshot, also after an earlier restore of it.
		RevisionBump: uint64(time.Now().UnixMicro()), MarkCompacted: true,
	})
}
