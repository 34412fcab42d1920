package workspace

import (
	"context"

	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// kcp's tools ask which shard a workspace is on. There is one, which its annotation names by the first digits of a SHA-224 in base 36.
const shardAnnotation, rootShardHash = "internal.tenancy.kcp.io/shard", "1pfxsevk"

var (
	shards          = storage.TableOf[*corev1alpha1.Shard](corev1alpha1.SchemeGroupVersion.Group, "shards")
	rootShardLabels = labels.Set{"name": corev1alpha1.RootShard}
)

// Shards describes Shards, of which root holds the only one.
func Shards() *registry.Kind[*corev1alpha1.Shard] {
	kind := kcpapi.NewKind[*corev1alpha1.Shard](corev1alpha1.SchemeGroupVersion, "shards", &corev1alpha1.ShardList{})
	kind.Verbs, kind.Categories = []string{"get", "list", "watch"}, nil // so that `kubectl get kcp` needs no new right
	kind.Columns = []registry.Column[*corev1alpha1.Shard]{{Name: "URL", Text: func(shard *corev1alpha1.Shard) string { return shard.Spec.BaseURL }}}
	return kind
}

func (m *Manager) publishShard(txn *storage.Txn) error {
	shard, err := shards.Get(txn, tenancy.Root, "", corev1alpha1.RootShard)
	if storage.IsUnavailable(err) {
		return err
	}
	if shard == nil {
		shard = &corev1alpha1.Shard{ObjectMeta: metav1.ObjectMeta{Name: corev1alpha1.RootShard, Generation: 1, Labels: rootShardLabels}}
	}
	shard.Spec = corev1alpha1.ShardSpec{BaseURL: m.ExternalURL, ExternalURL: m.ExternalURL, VirtualWorkspaceURL: m.ExternalURL}
	return shards.Put(txn, tenancy.Root, shard)
}

func warnOfLocation(_ context.Context, workspace, _ *tenancyv1alpha1.Workspace) []string {
	if location := workspace.Spec.Location; location != nil && location.Selector != nil {
		if selector, err := metav1.LabelSelectorAsSelector(location.Selector); err == nil && !selector.Matches(rootShardLabels) {
			return []string{"spec.location has no effect: every workspace is on the shard root, which it does not select"}
		}
	}
	return nil
}
