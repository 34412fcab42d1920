package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	cachev1alpha1 "github.com/kcp-dev/sdk/apis/cache/v1alpha1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

type (
	cachedResource = cachev1alpha1.CachedResource
	cachedSlice    = cachev1alpha1.CachedResourceEndpointSlice
)

// CachedResources describes CachedResources, each of which picks the objects of a catalogue. Nothing is copied.
func (m *Manager) CachedResources() *registry.Kind[*cachedResource] {
	kind := kcpapi.NewKind[*cachedResource](cachev1alpha1.SchemeGroupVersion, "cachedresources", &cachev1alpha1.CachedResourceList{})
	kind.Prepare = func(_ context.Context, cached, old *cachedResource) {
		if old != nil && (cached.Spec.Identity == nil || cached.Spec.Identity.SecretRef == nil) {
			cached.Spec.Identity = old.Spec.Identity
		}
	}
	kind.Validate = m.validateCached
	kind.Check = func(ctx context.Context, cached, old *cachedResource) error {
		if old != nil && equality.Semantic.DeepEqual(cached.Spec.LabelSelector, old.Spec.LabelSelector) {
			return nil
		}
		// Its writer could otherwise read the objects through an export.
		caller, _ := request.UserFrom(ctx)
		here := m.Directory.Cluster(tenancy.ClusterFrom(ctx))
		if here == nil || tenancy.AddressFrom(ctx).Service == tenancy.ExportService {
			return status.Forbidden("a CachedResource cannot publish objects through a claim, or of a workspace that is gone")
		}
		return m.Authorizer.Authorize(here, authorizer.AttributesRecord{User: caller, Verb: "list", ResourceRequest: true, APIGroup: cached.Spec.Group, Resource: cached.Spec.Resource})
	}
	kind.Warn = func(ctx context.Context, cached, _ *cachedResource) []string {
		if _, err := m.Directory.Cluster(tenancy.ClusterFrom(ctx)).Publishable(cached.Spec.GroupVersionResource); err != nil {
			return []string{err.Error()}
		}
		return nil
	}
	kind.CheckDelete = func(ctx context.Context, cached *cachedResource) error {
		m.warnOfLosing(ctx, func(resource apisv1alpha2.ResourceSchema, _ *apiset.Definition) bool {
			return resource.Storage.Virtual.IdentityHash == cached.Status.IdentityHash
		})
		return nil
	}
	kind.Authorized = func(_ context.Context, cached *cachedResource) registry.Values {
		return registry.Values{"the resource": cached.Spec.GroupVersionResource, "spec.labelSelector": cached.Spec.LabelSelector}
	}
	kind.Subresources = []registry.Subresource[*cachedResource]{registry.ServerStatus[*cachedResource]()}
	kind.Columns = []registry.Column[*cachedResource]{
		{Name: "Resource", Text: func(c *cachedResource) string {
			return schema.GroupResource{Group: c.Spec.Group, Resource: c.Spec.Resource}.String()
		}},
		{Name: "Phase", Text: func(c *cachedResource) string { return string(c.Status.Phase) }},
		{Name: "Objects", Count: func(c *cachedResource) int {
			return cmp.Or(c.Status.ResourceCounts, &cachev1alpha1.ResourceCount{}).Local
		}},
	}
	kind.Commit = controller.OnCommit(m.reconcileCached)
	counting := controller.For(m.Store, storage.CachedResources, m.reconcileCached)
	counting.Workers, counting.PerTree = 4, 1
	kind.Controllers = []controller.Controller{counting}
	return kind
}

func (m *Manager) validateCached(_ context.Context, cached, old *cachedResource) field.ErrorList {
	at, spec := field.NewPath("spec"), cached.Spec
	if err := bounds.CheckSelector(spec.LabelSelector); err != nil {
		return field.ErrorList{field.Invalid(at.Child("labelSelector"), field.OmitValueType{}, err.Error())}
	}
	errs := slices.Concat(
		validate.Complaints(at.Child("resource"), spec.Resource, validation.IsDNS1035Label(spec.Resource)),
		validate.Complaints(at.Child("group"), spec.Group, validation.IsDNS1123Subdomain(cmp.Or(spec.Group, "core"))),
		validate.Complaints(at.Child("version"), spec.Version, validation.IsDNS1035Label(cmp.Or(spec.Version, "any"))),
		validate.That(!m.isReserved(spec.Group, spec.Resource), field.Invalid(at.Child("group"), spec.Group, "a built-in kind cannot be a catalogue")),
		metavalidation.ValidateLabelSelector(spec.LabelSelector, metavalidation.LabelSelectorValidationOptions{}, at.Child("labelSelector")))
	if spec.Identity != nil && spec.Identity.SecretRef != nil {
		errs = append(errs, validateSecretRef(at, spec.Identity.SecretRef)...)
	}
	if old != nil {
		errs = slices.Concat(errs, validate.Unchanged(at.Child("group"), spec.Group, old.Spec.Group), validate.Unchanged(at.Child("resource"), spec.Resource, old.Spec.Resource))
	}
	return errs
}

func (m *Manager) reconcileCached(txn *storage.Txn, cluster logicalcluster.Name, cached *cachedResource, await controller.Await) error {
	if cached.DeletionTimestamp != nil {
		cached.Status.Phase, cached.Status.ResourceCounts = cachev1alpha1.CachedResourcePhaseDeleting, &cachev1alpha1.ResourceCount{}
		return nil
	}
	found, err := m.identify(txn, cluster, cached.Name, cmp.Or(cached.Spec.Identity, &cachev1alpha1.Identity{}).SecretRef, cached.Status.IdentityHash, await)
	if err != nil {
		return err
	}
	if cached.Status.IdentityHash = found.hash; found.secret != nil {
		cached.Spec.Identity = &cachev1alpha1.Identity{SecretRef: found.secret}
	}
	report(cached, cachev1alpha1.CachedResourceIdentityValid, cachev1alpha1.IdentityVerificationFailedReason, found.problem)

	await(storage.CRDs.Prefix(cluster, ""))
	await(storage.Bindings.Prefix(cluster, ""))
	source, problem := m.Directory.Cluster(cluster).Publishable(cached.Spec.GroupVersionResource)
	reason := cachev1alpha1.CachedResourceInvalidReferenceReason
	if errors.Is(problem, directory.ErrNamespaced) {
		reason = cachev1alpha1.ResourceNotClusterScoped
	}
	report(cached, cachev1alpha1.CachedResourceValid, reason, problem)
	if problem == nil && found.hash == "" {
		problem, reason = found.problem, cachev1alpha1.IdentityGenerationFailedReason
	}
	report(cached, cachev1alpha1.ReplicationStarted, reason, problem)
	var count int
	if cached.Status.Phase = cachev1alpha1.CachedResourcePhaseInitializing; problem == nil {
		objects := source.Collection().Prefix(cluster, "")
		await(objects)
		if count, err = m.countSelected(objects, directory.Selector(cached)); err != nil {
			return err
		}
		cached.Status.Phase = cachev1alpha1.CachedResourcePhaseReady
	}
	cached.Status.ResourceCounts = &cachev1alpha1.ResourceCount{Cache: count, Local: count}
	return m.addCachedSlice(txn, cluster, cached, await)
}

func (m *Manager) countSelected(prefix string, selector labels.Selector) (count int, err error) {
	if selector.Empty() {
		return m.Store.Snapshot().Count(storage.Range{Prefix: prefix}), nil
	}
	for record := range storage.Prefetched(m.Store.Scan(storage.Range{Prefix: prefix})) {
		metadata, err := record.Latest().Metadata()
		if unlessDamaged(err) != nil {
			return 0, err
		}
		if err == nil && selector.Matches(labels.Set(metadata.Labels)) {
			count++
		}
	}
	return count, nil
}

// addCachedSlice gives a CachedResource the endpoint slice of its own name.
func (m *Manager) addCachedSlice(txn *storage.Txn, cluster logicalcluster.Name, cached *cachedResource, await controller.Await) error {
	await(storage.CachedSlices.Key(cluster, "", cached.Name))
	if metav1.HasAnnotation(cached.ObjectMeta, cachev1alpha1.CachedResourceEndpointSliceSkipAnnotation) ||
		!m.Directory.Takes(txn, storage.Place{Collection: storage.CachedSlices.Collection, Cluster: cluster}) {
		return nil
	}
	slice := &cachedSlice{ObjectMeta: metav1.ObjectMeta{Name: cached.Name, Generation: 1, OwnerReferences: []metav1.OwnerReference{
		*metav1.NewControllerRef(cached, cachev1alpha1.SchemeGroupVersion.WithKind("CachedResource")),
	}}}
	slice.Spec.CachedResource.Name = cached.Name
	report(slice, cachev1alpha1.CachedResourceValid, "", nil)
	return storage.CachedSlices.Add(txn, cluster, slice)
}

// CachedSlices describes CachedResourceEndpointSlices, by which an export names a CachedResource. They list no URL, as no copy is served.
func (m *Manager) CachedSlices() *registry.Kind[*cachedSlice] {
	kind := kcpapi.NewKind[*cachedSlice](cachev1alpha1.SchemeGroupVersion, "cachedresourceendpointslices", &cachev1alpha1.CachedResourceEndpointSliceList{})
	kind.Validate = func(ctx context.Context, slice, old *cachedSlice) field.ErrorList {
		at, named := field.NewPath("spec", "cachedResource"), slice.Spec.CachedResource
		here := tenancy.ClusterFrom(ctx)
		errs := append(validate.Complaints(at.Child("name"), named.Name, validation.IsDNS1123Subdomain(named.Name)),
			validate.That(slice.Spec.Partition == "", field.Forbidden(field.NewPath("spec", "partition"), "operation not supported: there are no shards to partition"))...)
		if old != nil {
			return append(errs, validate.Unchanged(at, named, old.Spec.CachedResource)...)
		}
		return append(errs, validate.That(slices.Contains([]string{"", here.String(), m.Directory.Path(here).String()}, named.Path),
			field.Forbidden(at.Child("path"), "operation not supported: the CachedResource must be in the same workspace"))...)
	}
	kind.Subresources = []registry.Subresource[*cachedSlice]{registry.ServerStatus[*cachedSlice]()}
	kind.Columns = []registry.Column[*cachedSlice]{{Name: "CachedResource", Text: func(s *cachedSlice) string { return s.Spec.CachedResource.Name }}}
	reconcile := func(txn *storage.Txn, cluster logicalcluster.Name, slice *cachedSlice, await controller.Await) error {
		name := slice.Spec.CachedResource.Name
		key := storage.CachedResources.Key(cluster, "", name)
		var problem error
		if await(key); txn.Get(key) == nil {
			problem = fmt.Errorf("there is no CachedResource %s in this workspace", name)
		}
		report(slice, cachev1alpha1.CachedResourceValid, cachev1alpha1.CachedResourceNotFoundReason, problem)
		return nil
	}
	kind.Commit = controller.OnCommit(reconcile)
	kind.Controllers = []controller.Controller{controller.For(m.Store, storage.CachedSlices, reconcile)}
	return kind
}
