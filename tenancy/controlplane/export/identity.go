package export

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Where an export's identity Secret is made, unless the export names one, and the entry that holds its key.
const (
	identityNamespace = "kcp-system"
	identityEntry     = "key"
)

// identity is that of an export or a CachedResource.
type identity struct {
	// secret is nil while none can be made.
	secret *corev1.SecretReference
	// hash is fixed the first time, because objects are stored under it.
	hash    string
	problem error
}

// identify checks an owner's Secret against the hash that it has, if any. It makes a Secret if the owner names none.
func (m *Manager) identify(txn *storage.Txn, cluster logicalcluster.Name, owner string, named *corev1.SecretReference, hash string, await controller.Await) (identity, error) {
	found := identity{secret: cmp.Or(named, &corev1.SecretReference{Namespace: identityNamespace, Name: owner}), hash: hash}
	await(storage.Secrets.Key(cluster, found.secret.Namespace, found.secret.Name))
	secret, err := storage.Secrets.Get(txn, cluster, found.secret.Namespace, found.secret.Name)
	if err == nil && secret == nil && named == nil {
		secret, err = m.makeSecret(txn, cluster, owner, await)
	}
	switch name := found.secret.Namespace + "/" + found.secret.Name; {
	case secret == nil && named == nil:
		found.secret, found.problem = nil, fmt.Errorf("no identity Secret can be made while namespace %s is being deleted", identityNamespace)
	case secret == nil:
		found.problem = fmt.Errorf("the identity Secret %s does not exist", name)
	case len(secret.Data[identityEntry]) == 0:
		found.problem = fmt.Errorf("the identity Secret %s has no entry %q", name, identityEntry)
	default:
		sum := sha256.Sum256(secret.Data[identityEntry])
		if found.hash = cmp.Or(hash, hex.EncodeToString(sum[:])); found.hash != hex.EncodeToString(sum[:]) {
			found.problem = fmt.Errorf("the identity Secret %s no longer holds the key that %s was made with", name, owner)
		}
	}
	return found, err
}

// makeSecret returns nil if there is no place for one.
func (m *Manager) makeSecret(txn *storage.Txn, cluster logicalcluster.Name, name string, await controller.Await) (*corev1.Secret, error) {
	namespaceKey := storage.Namespaces.Key(cluster, "", identityNamespace)
	await(namespaceKey)
	place := storage.Place{Collection: storage.Secrets.Collection, Cluster: cluster}
	if txn.Get(namespaceKey) != nil {
		place.Namespace = identityNamespace
	}
	if !m.Directory.Takes(txn, place) {
		return nil, nil
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: identityNamespace, Name: name},
		Type:       corev1.SecretTypeOpaque,
		Data:       map[string][]byte{identityEntry: []byte(rand.Text() + rand.Text())},
	}
	if err := storage.Namespaces.Add(txn, cluster, storage.NewNamespace(identityNamespace)); err != nil {
		return nil, err
	}
	return secret, storage.Secrets.Put(txn, cluster, secret)
}

func validateSecretRef(spec *field.Path, secret *corev1.SecretReference) field.ErrorList {
	return validate.That(tenancy.IsSegment(secret.Namespace) && tenancy.IsSegment(secret.Name),
		field.Invalid(spec.Child("identity", "secretRef"), secret, "needs the namespace and name of a Secret"))
}
