package export

import (
	"context"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controller"
	"github.com/warren-gateway/warren/tenancy/kcpapi"
	"github.com/warren-gateway/warren/tenancy/kinds"
	"github.com/warren-gateway/warren/tenancy/registry"
	"github.com/warren-gateway/warren/tenancy/store"
)

func (m *Manager) schemaKind() registry.API {
	kind := kinds.APIResourceSchema()
	kind.Commit = func(ctx context.Context, txn *store.Txn, object, old *kcpapi.APIResourceSchema) error {
		if old != nil {
			return nil // the spec is immutable
		}
		pinned := &kcpapi.APIResourceSchema{Spec: object.Spec}
		pinned.Name = object.Name
		tenancy.Annotate(pinned, logicalcluster.AnnotationKey, tenancy.ClusterFrom(ctx).String())
		value, err := runtime.Encode(store.Codec{}, pinned)
		if err != nil {
			return err
		}
		return txn.Put(store.PinnedSchemas+string(object.UID), value, 0)
	}
	return kind
}

// unpin removes the copy of a deleted schema once no binding uses it. None can
// start to, because binding depends on the schema itself.
func (m *Manager) unpin(ctx context.Context, key string, await controller.Await) error {
	uid := types.UID(strings.TrimPrefix(key, store.PinnedSchemas))
	pinned, _ := m.Directory.Schema(uid)
	if pinned == nil {
		return nil
	}
	await(store.Schemas.Key(pinned.Cluster, "", pinned.Name))
	if m.Directory.Cluster(pinned.Cluster).Schema(pinned.Name) == pinned {
		return nil
	}
	// One user is enough to wait for, once it is seen to bind the schema after the await.
	for {
		_, user := m.Directory.Schema(uid)
		if user == "" {
			break
		}
		if await(store.Bindings.Prefix(user, "")); m.Directory.Cluster(user).Binds(uid) {
			return nil
		}
	}
	_, err := m.Store.Do(ctx, func(txn *store.Txn) error {
		txn.Delete(key)
		return nil
	})
	return err
}
