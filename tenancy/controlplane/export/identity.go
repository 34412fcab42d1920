package export

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Where an export's identity Secret is made, unless the export names one, and the entry that holds its key.
const (
	identityNamespace = "kcp-system"
	identityEntry     = "key"
)

// identitySecret returns the export's identity Secret, or nil, and makes one if the export names none.
func (m *Manager) identitySecret(txn *storage.Txn, cluster logicalcluster.Name, export *apisv1alpha2.APIExport, await controller.Await) (*corev1.Secret, error) {
	named := export.Spec.Identity != nil && export.Spec.Identity.SecretRef != nil
	reference := corev1.SecretReference{Namespace: identityNamespace, Name: export.Name}
	if named {
		reference = *export.Spec.Identity.SecretRef
	}
	await(storage.Secrets.Key(cluster, reference.Namespace, reference.Name))
	secret, err := storage.Secrets.Get(txn, cluster, reference.Namespace, reference.Name)
	if err != nil || named {
		return secret, err
	}

	if secret == nil {
		namespaceKey := storage.Namespaces.Key(cluster, "", identityNamespace)
		await(namespaceKey)
		place := storage.Place{Collection: storage.Secrets.Collection, Cluster: cluster}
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
		if err := storage.Namespaces.Add(txn, cluster, storage.NewNamespace(identityNamespace)); err != nil {
			return nil, err
		}
		if err := storage.Secrets.Put(txn, cluster, secret); err != nil {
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
