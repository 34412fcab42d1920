package storage

import (
	"bytes"
	"cmp"
	"fmt"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// MaxValueBytes is the size of the largest object that a client can store, as in Kubernetes.
const MaxValueBytes = 1536 << 10

// Reserve is room beyond [MaxValueBytes] that clients cannot fill.
type Reserve int

// Each kind of write has more than the one before, so none can use up what the next needs.
const (
	NoReserve Reserve = iota * (96 << 10)
	// ForStatus is for what the server adds to an object.
	ForStatus
	// ForRelease is for a write that takes back what its object has granted.
	ForRelease
	// ForDeletion is for marking an object, and for the server's writes from then on.
	ForDeletion
)

// reserveOf is the reserve of the server's own writes.
func reserveOf(object metav1.Object) Reserve {
	if object.GetDeletionTimestamp() != nil {
		return ForDeletion
	}
	return ForStatus
}

// Put stores a value, unless it is there already. With a ttl it expires.
func (t *Txn) Put(key string, value []byte, ttl time.Duration) error {
	return t.PutWith(NoReserve, key, value, ttl)
}

// PutWith is [Txn.Put] with a reserve. A value that does not grow always fits.
func (t *Txn) PutWith(reserve Reserve, key string, value []byte, ttl time.Duration) error {
	old := t.Get(key)
	if t.need == exempt {
		reserve = ForDeletion
	}
	if len(value) > MaxValueBytes+int(reserve) && len(key)+len(value) > old.Size() {
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the object takes %d bytes to store, and the limit is %d", len(value), MaxValueBytes))
	}
	if old.Size() == len(key)+len(value) && !old.is(stale) {
		if before, err := old.Value(); err != nil || bytes.Equal(before, value) {
			return err
		}
	}
	t.writes = append(t.writes, backend.Write{Key: key, Value: value, TTL: ttl})
	if !IsPrivate(key) {
		t.need = max(t.need, needOf(reserve, old, len(key)+len(value)))
	}
	return nil
}

// GuardGrowth refuses to add bytes to a workspace that has no room for them.
func (s *Store) GuardGrowth(cluster logicalcluster.Name, bytes int) error {
	return s.guardGrowth(cluster, bytes, 0)
}

// controllerSlack lets controllers keep the status of a full workspace's objects current.
const controllerSlack = 1 << 20

// GuardUpkeep refuses the server's own write of a new value in a record's place, if its workspace has no room for that.
func (s *Store) GuardUpkeep(record *Record, valueBytes int) error {
	written := len(record.Key) + valueBytes
	return cmp.Or(s.guardGrowth(record.Cluster, written-record.Size(), controllerSlack), s.GuardSpace(record.Cluster, written, false))
}

func (s *Store) guardGrowth(cluster logicalcluster.Name, bytes int, slack int64) error {
	if used, most := s.Snapshot().BytesIn(cluster), s.options.MaxWorkspaceBytes; bytes > 0 && most > 0 && used+int64(bytes)-slack > most {
		return status.Forbidden("this workspace stores %d bytes, and %d more would pass the server's --max-stored-bytes-per-workspace of %d; delete something first",
			used, bytes, most)
	}
	return nil
}
