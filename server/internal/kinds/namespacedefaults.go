package kinds

import (
	"cmp"
	"context"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/server/internal/kinds/serviceaccount"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// What Kubernetes' controllers put into every namespace.
const defaultAccount, rootCAConfigMap = "default", "kube-root-ca.crt"

var configMapTable = storage.TableOf[*corev1.ConfigMap]("", "configmaps")

// defaultsControllers follow the objects themselves, because to await them would keep memory for each namespace.
func (s Server) defaultsControllers() []controller.Controller {
	if !s.NamespaceDefaults {
		return nil
	}
	following := func(collection storage.Collection, name string) controller.Controller {
		return controller.Controller{
			Name: "default " + collection.Resource().String(), Prefix: string(collection), Workers: 2,
			Wants: func(change *storage.Change) bool {
				return name == "" || storage.PlaceOf(change.Record().Key).Name == name
			},
			Reconcile: func(ctx context.Context, key string, _ controller.Await) error {
				place := storage.PlaceOf(key)
				return s.addDefaults(ctx, place.Cluster, cmp.Or(place.Namespace, place.Name))
			},
		}
	}
	return []controller.Controller{
		following(storage.Namespaces.Collection, ""), following(serviceaccount.Accounts.Collection, defaultAccount), following(configMapTable.Collection, rootCAConfigMap),
	}
}

// addDefaults passes no quota, but adds nothing to a workspace that is full.
func (s Server) addDefaults(ctx context.Context, cluster logicalcluster.Name, namespace string) error {
	_, err := s.Store.Do(ctx, func(txn *storage.Txn) error {
		err := s.Directory.GuardCreate(txn, storage.Place{Collection: configMapTable.Collection, Cluster: cluster, Namespace: namespace})
		if storage.IsUnavailable(err) {
			return err
		} else if err != nil {
			return nil // the namespace has gone, or is going
		}
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: defaultAccount}}
		if err := serviceaccount.Accounts.Add(txn, cluster, account); err != nil {
			return err
		}
		published, err := configMapTable.Get(txn, cluster, namespace, rootCAConfigMap)
		if storage.IsUnavailable(err) {
			return err
		}
		authority := string(s.Issuer.Trust())
		if published == nil {
			if err := s.Store.GuardGrowth(cluster, len(authority)); err != nil {
				return err
			}
			published = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: rootCAConfigMap}}
		}
		published.Data, published.BinaryData = map[string]string{corev1.ServiceAccountRootCAKey: authority}, nil
		return configMapTable.Put(txn, cluster, published)
	})
	return err
}
