// Package quota serves ResourceQuotas and enforces their limits on object counts.
//
// A create is judged by counting the stored objects, so no tally can drift, and
// a quota's status is only a report. Nothing is counted but objects, and what
// Services ask for: a workspace runs no pods.
//
// It is not for use outside warren.
package quota

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/storage"
)

const (
	// WholeWorkspaceAnnotation makes a quota count beyond its own namespace.
	WholeWorkspaceAnnotation = "experimental.quota.kcp.io/cluster-scoped"

	// turns is the prefix of one key for each workspace in which a quota has
	// counted a create. Every such create depends on that key and rewrites it,
	// so of two that saw the same count, one must count again.
	turns = storage.SystemPrefix + "quota/"
)

var quotas = storage.TableOf[*corev1.ResourceQuota]("", "resourcequotas")

// bareCounts are the counts whose names may leave out "count/".
var bareCounts = []corev1.ResourceName{
	corev1.ResourceConfigMaps, corev1.ResourceSecrets, corev1.ResourceServices, corev1.ResourceQuotas,
	corev1.ResourcePods, corev1.ResourceReplicationControllers, corev1.ResourcePersistentVolumeClaims,
}

// Manager enforces the quotas of one server and keeps their status current.
type Manager struct {
	Store     *storage.Store
	Directory *directory.Directory
	// MaxCRDs is the server's own limit for every workspace.
	MaxCRDs int64
}

// GuardCreate refuses a new object for which some quota has no room.
func (m *Manager) GuardCreate(txn *storage.Txn, place storage.Place) error {
	if place.Collection == storage.CRDs.Collection {
		if held := m.count(storage.CRDs.Prefix(place.Cluster, "")); held >= m.MaxCRDs {
			return apierrors.NewForbidden(storage.CRDs.Resource(), place.Name,
				fmt.Errorf("this workspace has %d, which is all that the server's --max-crds-per-workspace allows", held))
		}
	}
	if err := m.guardTotal(txn, place); err != nil {
		return err
	}
	return m.eachOver(place, func(quota *corev1.ResourceQuota) error { return m.enforce(txn, quota, place) })
}

// guardTotal applies the limit that a server admin has set on all of a workspace's objects but events.
func (m *Manager) guardTotal(txn *storage.Txn, place storage.Place) error {
	limit := m.maxObjects(place.Cluster)
	if limit == 0 || place.Collection == storage.Events {
		return nil
	}
	txn.TakeTurn(turns + place.Cluster.String())
	snapshot := m.Store.Snapshot()
	if held := int64(snapshot.ObjectsIn(place.Cluster) - snapshot.Count(storage.Range{Prefix: storage.Events.Prefix(place.Cluster, "")})); held >= limit {
		return apierrors.NewForbidden(place.Collection.Resource(), place.Name,
			fmt.Errorf("this workspace has %d objects, and the annotation %s on its LogicalCluster allows %d", held, tenancy.MaxObjectsAnnotation, limit))
	}
	return nil
}

func (m *Manager) maxObjects(id logicalcluster.Name) int64 {
	if cluster := m.Directory.Cluster(id); cluster != nil {
		return cluster.MaxObjects
	}
	return 0
}

// eachOver visits the quotas that count what lies at a place.
func (m *Manager) eachOver(place storage.Place, visit func(*corev1.ResourceQuota) error) error {
	for record := range storage.Prefetched(m.Store.Scan(storage.Range{Prefix: quotas.Prefix(place.Cluster, "")})) {
		value, err := record.Value()
		if err != nil {
			return err
		}
		if storage.PlaceOf(record.Key).Namespace != place.Namespace && !bytes.Contains(value, []byte(WholeWorkspaceAnnotation)) {
			continue // without decoding it
		}
		quota, err := quotas.Decode(record)
		if err != nil {
			return err
		}
		if namespace := countedNamespace(quota); namespace == "" || namespace == place.Namespace {
			if err := visit(quota); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *Manager) enforce(txn *storage.Txn, quota *corev1.ResourceQuota, place storage.Place) error {
	for name := range quota.Spec.Hard {
		if m.collection(place.Cluster, quota, name) != place.Collection {
			continue
		}
		txn.TakeTurn(turns + place.Cluster.String())
		if err := checkRoom(quota, name, place, m.count(place.Collection.Prefix(place.Cluster, countedNamespace(quota))), 1); err != nil {
			return err
		}
	}
	return nil
}

func checkRoom(quota *corev1.ResourceQuota, name corev1.ResourceName, place storage.Place, used, wanted int64) error {
	// Comparing exactly would write out all the digits of a stored 1e999999999.
	if limit := quota.Spec.Hard[name]; limit.AsApproximateFloat64() < float64(used+wanted) {
		return apierrors.NewForbidden(place.Collection.Resource(), place.Name,
			fmt.Errorf("exceeded quota: %s in namespace %s limits %s to %s, with %d in use", quota.Name, quota.Namespace, name, &limit, used))
	}
	return nil
}

// dropTurn removes the turn of a workspace that has no limit left.
func (m *Manager) dropTurn(ctx context.Context, key string, await controller.Await) error {
	_, err := m.Store.Do(ctx, func(txn *storage.Txn) error {
		if txn.Get(key) == nil {
			return nil
		}
		cluster := logicalcluster.Name(strings.TrimPrefix(key, turns))
		prefix := quotas.Prefix(cluster, "")
		await(storage.LogicalClusters.Prefix(cluster, ""))
		if await(prefix); m.count(prefix) == 0 && m.maxObjects(cluster) == 0 {
			txn.Delete(key)
		}
		return nil
	})
	return err
}

// reconcile reports the limits in force and how much of each is used.
func (m *Manager) reconcile(_ *storage.Txn, cluster logicalcluster.Name, quota *corev1.ResourceQuota, await controller.Await) error {
	await(storage.CRDs.Prefix(cluster, ""))
	await(storage.Bindings.Prefix(cluster, ""))
	quota.Status = corev1.ResourceQuotaStatus{Hard: quota.Spec.Hard.DeepCopy(), Used: corev1.ResourceList{}}
	for name := range quota.Spec.Hard {
		var used int64
		if collection := m.collection(cluster, quota, name); collection != "" {
			prefix := collection.Prefix(cluster, countedNamespace(quota))
			await(prefix)
			used = m.count(prefix)
		} else if slices.Contains(serviceLimits, name) && !hasScopes(quota) {
			prefix := services.Prefix(cluster, countedNamespace(quota))
			await(prefix)
			total, err := m.usedByServices(prefix)
			if err != nil {
				return err
			}
			used = total.of(name)
		}
		quota.Status.Used[name] = *resource.NewQuantity(used, resource.DecimalSI)
	}
	return nil
}

func (m *Manager) count(prefix string) int64 {
	return int64(m.Store.Snapshot().Count(storage.Range{Prefix: prefix}))
}

// countedNamespace is empty for a quota that counts its whole workspace.
func countedNamespace(quota *corev1.ResourceQuota) string {
	if quota.Annotations[WholeWorkspaceAnnotation] == "true" {
		return ""
	}
	return quota.Namespace
}

// countedResource returns the resource whose objects a limit counts, if it is such a limit.
func countedResource(name corev1.ResourceName) (schema.GroupResource, bool) {
	counted, isCount := strings.CutPrefix(string(name), "count/")
	return schema.ParseGroupResource(counted), isCount || slices.Contains(bareCounts, name)
}

// hasScopes is true of a quota that selects pods, and so matches nothing.
func hasScopes(quota *corev1.ResourceQuota) bool {
	return len(quota.Spec.Scopes) > 0 || quota.Spec.ScopeSelector != nil && len(quota.Spec.ScopeSelector.MatchExpressions) > 0
}

// collection returns where the objects that a limit counts are stored, whichever
// equivalent it names. It is empty if the limit counts nothing that the workspace serves.
func (m *Manager) collection(cluster logicalcluster.Name, quota *corev1.ResourceQuota, name corev1.ResourceName) storage.Collection {
	counted, isCount := countedResource(name)
	if !isCount || hasScopes(quota) {
		return ""
	}
	if source, served := m.Directory.Cluster(cluster).Source(counted); served {
		return source.Collection()
	}
	for _, builtin := range m.Directory.Builtin().Resources() {
		if builtin.GroupResource() == counted {
			return storage.Builtin(builtin.Stored)
		}
	}
	return ""
}
