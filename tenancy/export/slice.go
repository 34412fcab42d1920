package export

import (
	"context"
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controller"
	"github.com/warren-gateway/warren/tenancy/kinds"
	"github.com/warren-gateway/warren/tenancy/pin"
	"github.com/warren-gateway/warren/tenancy/registry"
	"github.com/warren-gateway/warren/tenancy/store"
)

func (m *Manager) sliceKind() registry.API {
	kind := kinds.APIExportEndpointSlice()
	kind.Subresources = []registry.Subresource[*apisv1alpha1.APIExportEndpointSlice]{registry.ServerStatus[*apisv1alpha1.APIExportEndpointSlice]()}
	kind.Admit = func(ctx context.Context, slice, old *apisv1alpha1.APIExportEndpointSlice) error {
		if old != nil {
			return nil // the reference is immutable
		}
		_, err := m.Authorizer.CheckBind(ctx, slice.Spec.APIExport.Path, slice.Spec.APIExport.Name)
		return err
	}
	kind.Commit = m.commitSlice
	return kind
}

func (m *Manager) commitSlice(ctx context.Context, txn *store.Txn, slice, old *apisv1alpha1.APIExportEndpointSlice) error {
	if old != nil {
		return nil // all that a client can change leaves the status as it is
	}
	here := tenancy.ClusterFrom(ctx)
	pins, err := pin.Slices.Write(txn, here, slice.Name, nil, []pin.Reference{pin.OfSlice(slice)}, func(to pin.Reference) (pin.Pin, error) {
		provider, err := m.Authorizer.CheckBind(ctx, to.Path, to.Name)
		return m.Pins.To(ctx, here, to.Path, provider), err
	})
	if err == nil {
		m.followSlice(txn, here, slice, pins, controller.Never)
	}
	return err
}

// addSlice gives an export the endpoint slice of its own name.
func (m *Manager) addSlice(txn *store.Txn, cluster logicalcluster.Name, export *apisv1alpha2.APIExport, await controller.Await) error {
	if _, skip := export.Annotations[apisv1alpha2.APIExportEndpointSliceSkipAnnotation]; skip {
		return nil
	}
	await(store.ExportSlices.Key(cluster, "", export.Name))
	if !m.Directory.Takes(txn, store.Place{Collection: store.ExportSlices.Collection, Cluster: cluster}) {
		return nil
	}
	slice := &apisv1alpha1.APIExportEndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Name: export.Name, Generation: 1, OwnerReferences: []metav1.OwnerReference{
			*metav1.NewControllerRef(export, apisv1alpha2.SchemeGroupVersion.WithKind("APIExport")),
		}},
		Spec: apisv1alpha1.APIExportEndpointSliceSpec{APIExport: apisv1alpha1.ExportBindingReference{Name: export.Name}},
	}
	m.publish(slice, tenancy.ExportID{Cluster: cluster, Name: export.Name}, nil)
	return store.ExportSlices.Add(txn, cluster, slice)
}

func (m *Manager) settleSlice(txn *store.Txn, cluster logicalcluster.Name, slice *apisv1alpha1.APIExportEndpointSlice, await controller.Await) error {
	pins, err := m.Pins.Settle(txn, pin.Slices, cluster, slice.Name, await)
	if err == nil {
		m.followSlice(txn, cluster, slice, pins, await)
	}
	return err
}

func (m *Manager) followSlice(txn *store.Txn, cluster logicalcluster.Name, slice *apisv1alpha1.APIExportEndpointSlice, pins pin.Set, await controller.Await) {
	reference := pin.OfSlice(slice)
	id := tenancy.ExportID{Cluster: m.Pins.Follow(cluster, reference, pins[reference], await), Name: reference.Name}
	var problem error
	if m.readExport(txn, id, await) == nil {
		problem = missingExport(reference.Path, reference.Name)
	}
	m.publish(slice, id, problem)
}

func (m *Manager) publish(slice *apisv1alpha1.APIExportEndpointSlice, id tenancy.ExportID, problem error) {
	report(slice, apisv1alpha1.APIExportValid, apisv1alpha1.APIExportNotFoundReason, problem)
	report(slice, apisv1alpha1.PartitionValid, "", nil)
	slice.Status.APIExportEndpoints = nil
	if problem == nil {
		url := fmt.Sprintf("%s/services/%s/%s/%s", m.ExternalURL, tenancy.ExportService, id.Cluster, id.Name)
		slice.Status.APIExportEndpoints = []apisv1alpha1.APIExportEndpoint{{URL: url}}
	}
}
