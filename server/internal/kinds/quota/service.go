package quota

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/storage"
)

var (
	services      = storage.TableOf[*corev1.Service]("", "services")
	serviceLimits = []corev1.ResourceName{corev1.ResourceServicesLoadBalancers, corev1.ResourceServicesNodePorts}
)

// exposure is what Services would take of a cluster that they are synced to.
type exposure struct{ loadBalancers, nodePorts int64 }

func (e exposure) of(limit corev1.ResourceName) int64 {
	if limit == corev1.ResourceServicesLoadBalancers {
		return e.loadBalancers
	}
	return e.nodePorts
}

// exposureOf takes nil for a Service that does not exist.
func exposureOf(service *corev1.Service) (e exposure) {
	if service == nil || service.Spec.Type != corev1.ServiceTypeLoadBalancer && service.Spec.Type != corev1.ServiceTypeNodePort {
		return e
	}
	onlyNamed := false
	if service.Spec.Type == corev1.ServiceTypeLoadBalancer {
		allocates := service.Spec.AllocateLoadBalancerNodePorts
		e.loadBalancers, onlyNamed = 1, allocates != nil && !*allocates
	}
	for _, port := range service.Spec.Ports {
		if !onlyNamed || port.NodePort != 0 {
			e.nodePorts++
		}
	}
	return e
}

func (m *Manager) usedByServices(prefix string) (total exposure, err error) {
	for record := range storage.Prefetched(m.Store.Scan(storage.Range{Prefix: prefix})) {
		own, err := storage.Derive(record, storage.Form{Name: "exposure"}, func() (exposure, int, error) {
			service, err := services.Decode(record)
			return exposureOf(service), 0, err
		})
		if err != nil && !storage.IsUnreadable(err) {
			return total, err
		}
		total.loadBalancers, total.nodePorts = total.loadBalancers+own.loadBalancers, total.nodePorts+own.nodePorts
	}
	return total, nil
}

// GuardService refuses a write that asks for more load balancers or node ports than some quota has left.
func (m *Manager) GuardService(ctx context.Context, txn *storage.Txn, service, old *corev1.Service) error {
	after, before := exposureOf(service), exposureOf(old)
	if after == before {
		return nil
	}
	place := storage.Place{Collection: services.Collection, Cluster: tenancy.ClusterFrom(ctx), Namespace: service.Namespace, Name: service.Name}
	return m.eachOver(place, func(quota *corev1.ResourceQuota) error {
		for _, name := range serviceLimits {
			wanted := after.of(name) - before.of(name)
			if _, limited := quota.Spec.Hard[name]; !limited || wanted <= 0 || hasScopes(quota) {
				continue
			}
			txn.TakeTurn(turns + place.Cluster.String())
			used, err := m.usedByServices(services.Prefix(place.Cluster, countedNamespace(quota)))
			if err == nil {
				err = checkRoom(quota, name, place, used.of(name), wanted)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
