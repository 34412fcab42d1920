// Package mount forwards the URL of a mounted Workspace to the Kubernetes API
// server that a Secret's kubeconfig names, and reports whether that answers.
//
// Those who use a mount may not be allowed to read its Secret, so no error or
// status repeats anything from the kubeconfig, not even the server's address.
package mount

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/utils/lru"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/server/internal/proxy/egress"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/destination"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// maxTargets is how many kubeconfigs keep their connections.
const maxTargets = 256

// kubeconfigKeys are tried in this order. The later ones are those of vcluster, Kamaji and Cluster API.
var kubeconfigKeys = []string{"kubeconfig", "config", "admin.conf", "value"}

// Mounts serves the mounts of all workspaces.
type Mounts struct {
	// Allow may be set before the first request.
	Allow config.Proxy

	store     *storage.Store
	directory *directory.Directory
	access    *authz.Authorizer
	dialer    *egress.Dialer
	targets   *lru.Cache // by the hash of the kubeconfig
	prober    *prober
}

// New returns the Mounts of one server.
func New(data *storage.Store, index *directory.Directory, access *authz.Authorizer, dialer *egress.Dialer) *Mounts {
	m := &Mounts{store: data, directory: index, access: access, dialer: dialer,
		targets: lru.NewWithEvictionFunc(maxTargets, func(_ lru.Key, evicted any) { evicted.(*target).close() })}
	m.prober = &prober{store: data, pathOf: index.Path, examine: m.examine, now: time.Now, schedules: map[string]*schedule{}, slots: newSlots()}
	return m
}

// Close waits for the probes of controllers that have stopped, and drops the connections that are kept for reuse.
func (m *Mounts) Close() {
	m.prober.running.Wait()
	m.targets.Clear()
}

// CheckCreate decides whether the caller may create a Workspace that has a mount. The
// Secret may come later, as it does when a directory of manifests is applied.
func (m *Mounts) CheckCreate(ctx context.Context, workspace *tenancyv1alpha1.Workspace) error {
	at, reference := field.NewPath("spec", "mount", "ref"), workspace.Spec.Mount.Reference
	invalid := func(errs ...*field.Error) error {
		return apierrors.NewInvalid(tenancyv1alpha1.Kind("Workspace"), workspace.Name, errs)
	}
	if errs := validateReference(at, reference); len(errs) > 0 {
		return invalid(errs...)
	}
	// What a virtual workspace shows of Secrets depends on their labels, which can change after this check.
	if tenancy.AddressFrom(ctx).Service != tenancy.WorkspaceService {
		return status.Forbidden("a mount cannot be created through a virtual workspace; create it at the workspace's own URL")
	}
	caller, _ := request.UserFrom(ctx)
	if err := destination.From(ctx).Authorize(ctx, authorizer.AttributesRecord{
		User: caller, ResourceRequest: true, Verb: "get", APIVersion: "v1", Resource: "secrets", Namespace: reference.Namespace, Name: reference.Name,
	}); storage.IsUnavailable(err) {
		return err
	} else if err != nil {
		return apierrors.NewForbidden(storage.Workspaces.Resource(), workspace.Name, fmt.Errorf("whoever creates a mount must be able to read its Secret: %w", err))
	}
	secret, err := storage.Secrets.Get(m.store, tenancy.ClusterFrom(ctx), reference.Namespace, reference.Name)
	if secret == nil {
		return err
	}
	if _, err := m.targetIn(secret); err != nil {
		return invalid(field.Invalid(at, reference.Name, err.Error()))
	}
	return nil
}

func validateReference(at *field.Path, reference tenancyv1alpha1.ObjectReference) field.ErrorList {
	var errs field.ErrorList
	if reference.APIVersion != "v1" {
		errs = append(errs, field.NotSupported(at.Child("apiVersion"), reference.APIVersion, []string{"v1"}))
	}
	if reference.Kind != "Secret" {
		errs = append(errs, field.NotSupported(at.Child("kind"), reference.Kind, []string{"Secret"}))
	}
	if reference.Namespace == "" {
		errs = append(errs, field.Required(at.Child("namespace"), "name the Secret's namespace"))
	} else if complaints := apivalidation.ValidateNamespaceName(reference.Namespace, false); len(complaints) > 0 {
		errs = append(errs, field.Invalid(at.Child("namespace"), reference.Namespace, complaints[0]))
	}
	for _, complaint := range apivalidation.NameIsDNSSubdomain(reference.Name, false) {
		errs = append(errs, field.Invalid(at.Child("name"), reference.Name, complaint))
	}
	return errs
}

// target returns where a mount in a workspace leads now.
func (m *Mounts) target(parent logicalcluster.Name, reference tenancyv1alpha1.ObjectReference) (*target, error) {
	secret, err := storage.Secrets.Get(m.store, parent, reference.Namespace, reference.Name)
	if err != nil {
		return nil, err
	}
	if secret == nil {
		return nil, fmt.Errorf("there is no Secret %q in namespace %q", reference.Name, reference.Namespace)
	}
	return m.targetIn(secret)
}

func (m *Mounts) targetIn(secret *corev1.Secret) (*target, error) {
	keys := kubeconfigKeys
	if len(secret.Data) == 1 {
		keys = slices.Collect(maps.Keys(secret.Data))
	}
	i := slices.IndexFunc(keys, func(key string) bool { _, found := secret.Data[key]; return found })
	if i < 0 {
		return nil, fmt.Errorf("the Secret %q must have only one key, or one of the keys %s", secret.Name, status.List(kubeconfigKeys))
	}
	kubeconfig := secret.Data[keys[i]]
	hash := sha256.Sum256(kubeconfig)
	if known, ok := m.targets.Get(hash); ok {
		return known.(*target), nil
	}
	made, err := newTarget(kubeconfig, m.dialer)
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig in Secret %q cannot be used: %w", secret.Name, err)
	}
	m.targets.Add(hash, made)
	return made, nil
}
