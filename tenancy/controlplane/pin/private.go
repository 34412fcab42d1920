package pin

import (
	"encoding/json"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy/storage"
)

// Private is a collection of maps that only the server reads and writes.
type Private[M ~map[K]V, K comparable, V any] struct{ storage.Collection }

// NewPrivate returns the collection of a name.
func NewPrivate[M ~map[K]V, K comparable, V any](name string) Private[M, K, V] {
	return Private[M, K, V]{storage.Builtin(schema.GroupResource{Group: storage.PrivateGroup, Resource: name})}
}

type privateRecord[M any] struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Entries  M                 `json:"entries"`
}

// Get returns a new copy of a map, which is empty if there is no record.
func (p Private[M, K, V]) Get(from storage.Reader, cluster logicalcluster.Name, name string) (M, error) {
	decoded := privateRecord[M]{Entries: M{}}
	if record := from.Get(p.Key(cluster, "", name)); record != nil {
		if err := record.Read(func(value []byte) error { return json.Unmarshal(value, &decoded) }); err != nil {
			return nil, err
		}
	}
	return decoded.Entries, nil
}

// Put stores a map, or removes its record if it is empty.
func (p Private[M, K, V]) Put(txn *storage.Txn, cluster logicalcluster.Name, name string, entries M) error {
	key := p.Key(cluster, "", name)
	if len(entries) == 0 {
		txn.Delete(key)
		return nil
	}
	value, err := json.Marshal(privateRecord[M]{Metadata: metav1.ObjectMeta{Name: name}, Entries: entries})
	if err != nil {
		return err
	}
	return txn.Put(key, value, 0)
}
