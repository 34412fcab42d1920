package serviceaccount

import (
	"context"
	"reflect"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/controlplane/destination"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// CommitSecret fills in a token Secret as it is written.
func (i *Issuer) CommitSecret(ctx context.Context, txn *storage.Txn, secret, old *corev1.Secret) error {
	if secret.Type != corev1.SecretTypeServiceAccountToken {
		return nil
	}
	// The UID is the server's to write: a copy or a restored backup brings one that means nothing here.
	var uid string
	if !namesNewAccount(secret, old) {
		uid = old.Annotations[corev1.ServiceAccountUIDKey]
	}
	tenancy.Annotate(secret, corev1.ServiceAccountUIDKey, uid)
	_, err := i.fill(txn, tenancy.ClusterFrom(ctx), secret, controller.Never)
	return err
}

// AuthorizedInSecret returns what [CheckSecret] judges.
func AuthorizedInSecret(_ context.Context, secret *corev1.Secret) registry.Values {
	var account string
	if secret.Type == corev1.SecretTypeServiceAccountToken {
		account = accountName(secret)
	}
	return registry.Values{"the service account whose token a Secret holds": account}
}

func accountName(secret *corev1.Secret) string {
	return secret.Annotations[corev1.ServiceAccountNameKey]
}

func namesNewAccount(secret, old *corev1.Secret) bool {
	return old == nil || accountName(secret) != accountName(old)
}

// CheckSecret keeps a claim on Secrets from being a claim on every service account:
// through a virtual workspace, a token Secret takes what a TokenRequest would.
func CheckSecret(ctx context.Context, secret, old *corev1.Secret) error {
	if secret.Type != corev1.SecretTypeServiceAccountToken || tenancy.AddressFrom(ctx).Service == tenancy.WorkspaceService || !namesNewAccount(secret, old) {
		return nil
	}
	at := destination.From(ctx)
	if resource := at.APIs().Find(Accounts.Resource().WithVersion("v1")); resource != nil {
		if _, err := resource.Subresource("token"); err == nil {
			caller, _ := request.UserFrom(ctx)
			return at.Authorize(ctx, authorizer.AttributesRecord{
				User: caller, Verb: "create", ResourceRequest: true, APIVersion: "v1",
				Resource: resource.Resource, Subresource: "token", Namespace: secret.Namespace, Name: accountName(secret),
			})
		}
	}
	return status.Forbidden("this virtual workspace gives out no tokens, so it cannot make a token Secret for service account %s", status.Quote(accountName(secret)))
}

// fill gives a token Secret a token that works, once its account exists. It
// reports whether the account that the Secret was filled for is gone.
func (i *Issuer) fill(txn *storage.Txn, cluster logicalcluster.Name, secret *corev1.Secret, await controller.Await) (orphaned bool, err error) {
	await(Accounts.Key(cluster, secret.Namespace, accountName(secret)))
	account, err := Accounts.Get(txn, cluster, secret.Namespace, accountName(secret))
	if err != nil {
		return false, err
	}
	if uid := secret.Annotations[corev1.ServiceAccountUIDKey]; account == nil || uid != "" && uid != string(account.UID) {
		return uid != "", nil
	}
	tenancy.Annotate(secret, corev1.ServiceAccountUIDKey, string(account.UID))
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	secret.Data[corev1.ServiceAccountNamespaceKey] = []byte(secret.Namespace)
	if trust := i.trust(); len(trust) > 0 {
		secret.Data[corev1.ServiceAccountRootCAKey] = trust
	}

	h, audiences := holderOf(cluster, account, secret), authenticator.Audiences(i.options.APIAudiences)
	// Why the present token is of no use makes no difference.
	if c, _ := i.verify(string(secret.Data[corev1.ServiceAccountTokenKey])); c != nil && c.Expiry == nil &&
		reflect.DeepEqual(c.Holder, h) && len(audiences.Intersect(authenticator.Audiences(c.Audience))) > 0 {
		return false, nil
	}
	token, err := i.sign(i.newClaims(h, audiences))
	secret.Data[corev1.ServiceAccountTokenKey] = []byte(token)
	return false, err
}

// SecretController fills in a token Secret that came before its account or whose key
// has been retired, and deletes it after its account.
func (i *Issuer) SecretController(data *storage.Store) controller.Controller {
	tokens := controller.For(data, storage.Secrets, i.reconcileSecret)
	tokens.Name = "token secrets"
	tokens.Wants = func(change *storage.Change) bool { return change.Record().MayHold(storage.AccountToken) }
	return tokens
}

func (i *Issuer) reconcileSecret(txn *storage.Txn, cluster logicalcluster.Name, secret *corev1.Secret, await controller.Await) error {
	if secret.Type != corev1.SecretTypeServiceAccountToken {
		return nil
	}
	orphaned, err := i.fill(txn, cluster, secret, await)
	switch {
	case !orphaned:
	case len(secret.Finalizers) > 0:
		storage.MarkDeleted(secret)
	default:
		txn.Delete(storage.Secrets.Key(cluster, secret.Namespace, secret.Name))
	}
	return err
}
