package directory

import (
	"fmt"

	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/storage"
)

// GuardCreate refuses a new object whose workspace, namespace, CRD or binding
// is missing or being deleted. The transaction fails if any of them changes
// first, so nothing can appear in a container after it has been marked.
func (d *Directory) GuardCreate(txn *storage.Txn, place storage.Place) error {
	resource := place.Collection.Resource()
	refuse := func(format string, args ...any) *apierrors.StatusError {
		return apierrors.NewForbidden(resource, place.Name, fmt.Errorf(format, args...))
	}

	// Each key is read before the index, which is then at least as new.
	txn.Get(storage.LogicalClusters.Key(place.Cluster, "", corev1alpha1.LogicalClusterName))
	cluster := d.Cluster(place.Cluster)
	if cluster == nil || cluster.Deleting {
		return refuse("its workspace is being deleted and takes no new content")
	}

	if place.Collection != storage.Builtin(resource) {
		source, served := cluster.Source(resource)
		if served {
			txn.Get(source.Key(place.Cluster))
			source, served = d.Cluster(place.Cluster).Source(resource)
		}
		if source.Catalogue {
			return refuse("they are a provider's catalogue, which consumers only read")
		}
		if !served || source.Deleting || source.Collection() != place.Collection {
			return refuse("its CustomResourceDefinition or APIBinding is being deleted and takes no new objects")
		}
	}

	if place.Namespace == "" {
		return nil
	}
	record := txn.Get(storage.Namespaces.Key(place.Cluster, "", place.Namespace))
	if record == nil {
		return apierrors.NewNotFound(storage.Namespaces.Resource(), place.Namespace)
	}
	terminating, err := storage.Derive(record, storage.Form{Name: "terminating"}, func() (bool, int, error) {
		namespace, err := storage.Namespaces.Decode(record)
		return err == nil && namespace.DeletionTimestamp != nil, 0, err
	})
	if terminating {
		refusal := refuse("namespace %s is being terminated and takes no new content", place.Namespace)
		// Controllers look for this cause to stop retrying.
		refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{
			Type: corev1.NamespaceTerminatingCause, Field: "metadata.namespace", Message: "the namespace is being terminated",
		}}
		return refusal
	}
	return err
}

// Takes is GuardCreate for the server's own objects, which it does without where there is no room.
func (d *Directory) Takes(txn *storage.Txn, place storage.Place) bool {
	return d.GuardCreate(txn, place) == nil
}
