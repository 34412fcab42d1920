package export

import (
	"context"
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/controlplane/pin"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// EndpointSlices describes APIExportEndpointSlices.
func (m *Manager) EndpointSlices() *registry.Kind[*apisv1alpha1.APIExportEndpointSlice] {
	type slice = apisv1alpha1.APIExportEndpointSlice
	kind := kcpapi.NewKind[*slice](apisv1alpha1.SchemeGroupVersion, "apiexportendpointslices", &apisv1alpha1.APIExportEndpointSliceList{})
	kind.Equivalents = []registry.Equivalent{registry.Alias[*slice](kcpDev, kind.List)}
	kind.Validate = func(_ context.Context, object, old *slice) field.ErrorList {
		at, export := field.NewPath("spec", "export"), object.Spec.APIExport
		errs := append(validate.Reference(at, export.Path, "name", export.Name),
			validate.That(object.Spec.Partition == "", field.Forbidden(field.NewPath("spec", "partition"), "operation not supported: there are no shards to partition"))...)
		if old != nil {
			errs = append(errs, apivalidation.ValidateImmutableField(export, old.Spec.APIExport, at)...)
		}
		return errs
	}
	kind.Columns = []registry.Column[*slice]{{Name: "Export", Text: func(s *slice) string { return s.Spec.APIExport.Name }}}
	kind.Subresources = []registry.Subresource[*slice]{registry.ServerStatus[*slice]()}
	kind.Check = func(ctx context.Context, slice, old *apisv1alpha1.APIExportEndpointSlice) error {
		if old != nil {
			return nil // the reference is immutable
		}
		_, err := m.Authorizer.CheckBind(ctx, slice.Spec.APIExport.Path, slice.Spec.APIExport.Name)
		return err
	}
	kind.Commit = m.commitSlice
	kind.Controllers = []controller.Controller{controller.For(m.Store, storage.ExportSlices, m.reconcileSlice)}
	kind.Authorized = func(_ context.Context, s *slice) registry.Values {
		return registry.Values{"spec.export": s.Spec.APIExport}
	}
	return kind
}

func (m *Manager) commitSlice(ctx context.Context, txn *storage.Txn, slice, old *apisv1alpha1.APIExportEndpointSlice) error {
	if old != nil {
		return nil // all that a client can change leaves the status as it is
	}
	here := tenancy.ClusterFrom(ctx)
	pins, err := pin.Slices.Write(txn, here, slice.Name, nil, []pin.Reference{pin.OfSlice(slice)}, func(to pin.Reference) (pin.Pin, error) {
		provider, err := m.Authorizer.CheckBind(ctx, to.Path, to.Name)
		return pin.To(ctx, to.Path, provider), err
	})
	if err != nil {
		return err
	}
	return m.followSlice(txn, here, slice, pins, controller.Never)
}

// addSlice gives an export the endpoint slice of its own name.
func (m *Manager) addSlice(txn *storage.Txn, cluster logicalcluster.Name, export *apisv1alpha2.APIExport, await controller.Await) error {
	if _, skip := export.Annotations[apisv1alpha2.APIExportEndpointSliceSkipAnnotation]; skip {
		return nil
	}
	await(storage.ExportSlices.Key(cluster, "", export.Name))
	if !m.Directory.Takes(txn, storage.Place{Collection: storage.ExportSlices.Collection, Cluster: cluster}) {
		return nil
	}
	slice := &apisv1alpha1.APIExportEndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Name: export.Name, Generation: 1, OwnerReferences: []metav1.OwnerReference{
			*metav1.NewControllerRef(export, apisv1alpha2.SchemeGroupVersion.WithKind("APIExport")),
		}},
		Spec: apisv1alpha1.APIExportEndpointSliceSpec{APIExport: apisv1alpha1.ExportBindingReference{Name: export.Name}},
	}
	m.publish(slice, tenancy.ExportID{Cluster: cluster, Name: export.Name}, nil)
	return storage.ExportSlices.Add(txn, cluster, slice)
}

func (m *Manager) reconcileSlice(txn *storage.Txn, cluster logicalcluster.Name, slice *apisv1alpha1.APIExportEndpointSlice, await controller.Await) error {
	pins, err := m.Pins.Reconcile(txn, pin.Slices, cluster, slice.Name, await)
	if err != nil {
		return err
	}
	return m.followSlice(txn, cluster, slice, pins, await)
}

func (m *Manager) followSlice(txn *storage.Txn, cluster logicalcluster.Name, slice *apisv1alpha1.APIExportEndpointSlice, pins pin.Set, await controller.Await) error {
	reference := pin.OfSlice(slice)
	provider, err := m.Pins.Follow(cluster, reference, pins[reference], await)
	if err != nil {
		return err
	}
	id := tenancy.ExportID{Cluster: provider, Name: reference.Name}
	var problem error
	if m.readExport(txn, id, await) == nil {
		problem = missingExport(reference.Path, reference.Name)
	}
	m.publish(slice, id, problem)
	return nil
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
