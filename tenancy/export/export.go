// Package export gives behaviour to the kinds that add APIs to a workspace:
// CRDs, and the schemas, exports, endpoint slices and bindings that share an API.
//
// Each is settled in the transaction that writes it, so it is usable when the
// write returns, and again by a controller whenever something it rests on changes.
//
// It is not for use outside warren.
package export

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/authz"
	"github.com/warren-gateway/warren/tenancy/controller"
	"github.com/warren-gateway/warren/tenancy/directory"
	"github.com/warren-gateway/warren/tenancy/kinds"
	"github.com/warren-gateway/warren/tenancy/pin"
	"github.com/warren-gateway/warren/tenancy/registry"
	"github.com/warren-gateway/warren/tenancy/store"
	"github.com/warren-gateway/warren/tenancy/workspace"
)

const (
	identityNamespace = "kcp-system"
	identityEntry     = "key"
)

// Manager settles the package's kinds.
type Manager struct {
	Store      *store.Store
	Directory  *directory.Directory
	Authorizer *authz.Authorizer
	Pins       *pin.Pins
	// ExternalURL starts every published URL.
	ExternalURL string
}

// APIs returns the kinds that the Manager serves.
func (m *Manager) APIs() []registry.API {
	return []registry.API{m.crdKind(), m.schemaKind(), m.exportKind(), m.sliceKind(), m.bindingKind()}
}

// Controllers returns the loops that the Manager needs.
func (m *Manager) Controllers() []controller.Controller {
	return []controller.Controller{
		controller.Settling(m.Store, store.CRDs, m.settleCRD),
		controller.Settling(m.Store, store.Exports, m.settleExport),
		controller.Settling(m.Store, store.ExportSlices, m.settleSlice),
		controller.Settling(m.Store, store.Bindings, m.SettleBinding),
		{Name: "pinned schemas", Prefix: store.PinnedSchemas, Reconcile: m.unpin},
	}
}

// report makes a condition true, or false with the problem as its message.
func report(object conditions.Setter, condition conditionsv1alpha1.ConditionType, reason string, problem error) {
	if problem == nil {
		conditions.MarkTrue(object, condition)
		return
	}
	conditions.MarkFalse(object, condition, reason, conditionsv1alpha1.ConditionSeverityError, "%v", problem)
}

func (m *Manager) exportKind() registry.API {
	kind := kinds.APIExport()
	kind.Subresources = []registry.Subresource[*apisv1alpha2.APIExport]{registry.ServerStatus[*apisv1alpha2.APIExport]()}
	kind.Prepare = func(ctx context.Context, export, old *apisv1alpha2.APIExport) {
		m.Directory.AnnotatePath(tenancy.ClusterFrom(ctx), export)
		m.markUnprovenClaims(ctx, export, old)
		if old == nil {
			tenancy.Annotate(export, directory.IdentitySinceAnnotation, "")
			return
		}
		tenancy.Annotate(export, directory.IdentitySinceAnnotation, old.Annotations[directory.IdentitySinceAnnotation])
		if export.Spec.Identity == nil || export.Spec.Identity.SecretRef == nil {
			export.Spec.Identity = old.Spec.Identity
		}
	}
	kind.Admit = m.admitExport
	kind.Commit = controller.OnCommit(m.settleExport)
	return kind
}

func (m *Manager) settleExport(txn *store.Txn, cluster logicalcluster.Name, export *apisv1alpha2.APIExport, await controller.Await) error {
	if export.DeletionTimestamp != nil {
		return nil
	}
	secret, err := m.identitySecret(txn, cluster, export, await)
	if err != nil {
		return err
	}
	report(export, apisv1alpha2.APIExportIdentityValid, apisv1alpha2.IdentityVerificationFailedReason, verifyIdentity(export, secret))
	return m.addSlice(txn, cluster, export, await)
}

// identitySecret returns the export's identity Secret, or nil, and makes one if the export names none.
func (m *Manager) identitySecret(txn *store.Txn, cluster logicalcluster.Name, export *apisv1alpha2.APIExport, await controller.Await) (*corev1.Secret, error) {
	named := export.Spec.Identity != nil && export.Spec.Identity.SecretRef != nil
	reference := corev1.SecretReference{Namespace: identityNamespace, Name: export.Name}
	if named {
		reference = *export.Spec.Identity.SecretRef
	}
	await(store.Secrets.Key(cluster, reference.Namespace, reference.Name))
	secret, err := store.Secrets.Get(txn, cluster, reference.Namespace, reference.Name)
	if err != nil || named {
		return secret, err
	}

	if secret == nil {
		namespaceKey := store.Namespaces.Key(cluster, "", identityNamespace)
		await(namespaceKey)
		place := store.Place{Collection: store.Secrets.Collection, Cluster: cluster}
		if txn.Get(namespaceKey) != nil {
			place.Namespace = identityNamespace
		}
		if !m.Directory.Takes(txn, place) {
			return nil, nil
		}
		secret = &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: reference.Namespace, Name: reference.Name},
			Type:       corev1.SecretTypeOpaque,
			Data:       map[string][]byte{identityEntry: []byte(rand.Text() + rand.Text())},
		}
		if err := store.Namespaces.Add(txn, cluster, workspace.NewNamespace(identityNamespace)); err != nil {
			return nil, err
		}
		if err := store.Secrets.Put(txn, cluster, secret); err != nil {
			return nil, err
		}
	}
	export.Spec.Identity = &apisv1alpha2.Identity{SecretRef: &reference}
	return secret, nil
}

// verifyIdentity fixes the export's identity the first time, because objects are stored under it.
func verifyIdentity(export *apisv1alpha2.APIExport, secret *corev1.Secret) error {
	if export.Spec.Identity == nil || export.Spec.Identity.SecretRef == nil {
		return fmt.Errorf("no identity Secret can be made while namespace %s is being deleted", identityNamespace)
	}
	name := export.Spec.Identity.SecretRef.Namespace + "/" + export.Spec.Identity.SecretRef.Name
	if secret == nil {
		return fmt.Errorf("the identity Secret %s does not exist", name)
	}
	if len(secret.Data[identityEntry]) == 0 {
		return fmt.Errorf("the identity Secret %s has no entry %q", name, identityEntry)
	}
	sum := sha256.Sum256(secret.Data[identityEntry])
	if hash := hex.EncodeToString(sum[:]); export.Status.IdentityHash == "" {
		export.Status.IdentityHash = hash
		tenancy.Annotate(export, directory.IdentitySinceAnnotation, time.Now().UTC().Format(time.RFC3339Nano))
	} else if export.Status.IdentityHash != hash {
		return fmt.Errorf("the identity Secret %s no longer holds the key that the export was made with", name)
	}
	return nil
}
