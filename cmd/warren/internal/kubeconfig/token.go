package kubeconfig

import (
	"context"
	"errors"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// token returns a token of the account, and a sentence on how long it lasts.
func (o Order) token(ctx context.Context, core corev1client.CoreV1Interface) (token, life string, err error) {
	accounts := core.ServiceAccounts(o.Namespace)
	if o.Create {
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: o.Account}}
		if _, err := accounts.Create(ctx, account, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
			return "", "", fmt.Errorf("cannot create service account %q in %s: %w", o.Account, o.Workspace, err)
		}
	}
	if o.Secret == "" {
		token, life, err = o.requestToken(ctx, accounts)
	} else if _, err = accounts.Get(ctx, o.Account, metav1.GetOptions{}); err == nil { // or the Secret would wait for it
		token, life, err = o.storedToken(ctx, core.Secrets(o.Namespace))
	}
	switch {
	case apierrors.IsNotFound(err):
		return "", "", fmt.Errorf("%s has no service account %q in namespace %q: add --create, or name its --namespace", o.Workspace, o.Account, o.Namespace)
	case err != nil:
		return "", "", fmt.Errorf("cannot get a token of service account %q: %w", o.Account, err)
	}
	return token, life, nil
}

func (o Order) requestToken(ctx context.Context, accounts corev1client.ServiceAccountInterface) (token, life string, err error) {
	seconds := int64(o.Duration.Seconds())
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: &seconds}}
	answer, err := accounts.CreateToken(ctx, o.Account, request, metav1.CreateOptions{})
	if err != nil {
		return "", "", err
	}
	life = "The token expires at " + answer.Status.ExpirationTimestamp.UTC().Format(time.RFC3339)
	if granted := answer.Spec.ExpirationSeconds; granted != nil && *granted < seconds {
		life += ", as the server's --service-account-max-token-expiration allows no more"
	}
	return answer.Status.Token, life + ".", nil
}

func (o Order) storedToken(ctx context.Context, secrets corev1client.SecretInterface) (token, life string, err error) {
	secret, err := secrets.Get(ctx, o.Secret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		secret, err = secrets.Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: o.Secret, Annotations: map[string]string{corev1.ServiceAccountNameKey: o.Account}},
			Type:       corev1.SecretTypeServiceAccountToken,
		}, metav1.CreateOptions{})
	}
	switch {
	case err != nil:
		return "", "", err
	case secret.Type != corev1.SecretTypeServiceAccountToken || secret.Annotations[corev1.ServiceAccountNameKey] != o.Account:
		return "", "", fmt.Errorf("the Secret %q holds something else: choose another --secret", o.Secret)
	case len(secret.Data[corev1.ServiceAccountTokenKey]) == 0: // it was made before the account
		return "", "", errors.New("the server has not filled in the Secret yet: try again")
	}
	return string(secret.Data[corev1.ServiceAccountTokenKey]), fmt.Sprintf("The token works until the Secret %s/%s is deleted.", o.Namespace, o.Secret), nil
}
