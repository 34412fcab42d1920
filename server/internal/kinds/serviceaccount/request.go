package serviceaccount

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/audit"
	names "k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// The life of a requested token, in seconds, as in Kubernetes.
const (
	defaultLife  int64 = 3600
	shortestLife int64 = 600
	longestLife  int64 = 1 << 32
)

// TokenRequests describes the token subresource of ServiceAccounts.
func (i *Issuer) TokenRequests() registry.API {
	return &registry.Action[*authenticationv1.TokenRequest]{
		Resource:     corev1.SchemeGroupVersion.WithResource("serviceaccounts"),
		Namespaced:   true,
		Subresource:  "token",
		GroupVersion: authenticationv1.SchemeGroupVersion,
		Answer:       i.answerRequest,
		Prepare: func(asked *authenticationv1.TokenRequest) {
			if len(asked.Spec.Audiences) == 0 {
				asked.Spec.Audiences = slices.Clone(i.options.APIAudiences)
			}
		},
		Default: func(asked *authenticationv1.TokenRequest) {
			asked.Spec.ExpirationSeconds = cmp.Or(asked.Spec.ExpirationSeconds, new(defaultLife))
		},
		Confidential: true,
		Authorized: func(_ context.Context, asked *authenticationv1.TokenRequest) registry.Values {
			return registry.Values{"spec.audiences": asked.Spec.Audiences, "spec.boundObjectRef": asked.Spec.BoundObjectRef}
		},
	}
}

func (i *Issuer) answerRequest(ctx context.Context, name string, asked *authenticationv1.TokenRequest) (*authenticationv1.TokenRequest, error) {
	spec := &asked.Spec
	namespace := request.NamespaceValue(ctx)
	account, err := requested(ctx, i.store, Accounts, namespace, reference{name, asked.UID})
	if err != nil {
		return nil, err
	}
	if errs := validateRequest(name, asked); len(errs) > 0 {
		return nil, apierrors.NewInvalid(authenticationv1.SchemeGroupVersion.WithKind("TokenRequest").GroupKind(), name, errs)
	}
	if limit := int64(i.options.ServiceAccountMaxTokenExpiration.Seconds()); limit > 0 && *spec.ExpirationSeconds > limit {
		warning.AddWarning(ctx, "", "the token expires sooner than asked, after this server's limit of "+i.options.ServiceAccountMaxTokenExpiration.String())
		spec.ExpirationSeconds = &limit
	}

	var secret *corev1.Secret
	if bound := spec.BoundObjectRef; bound != nil {
		if secret, err = requested(ctx, i.store, storage.Secrets, namespace, reference{bound.Name, bound.UID}); err != nil {
			return nil, err
		}
		bound.UID = secret.UID
	}

	c := i.newClaims(holderOf(tenancy.ClusterFrom(ctx), account, secret), spec.Audiences)
	c.Expiry = jwt.NewNumericDate(c.IssuedAt.Time().Add(time.Duration(*spec.ExpirationSeconds) * time.Second))
	token, err := i.sign(c)
	if err != nil {
		return nil, err
	}
	audit.AddAuditAnnotation(ctx, names.IssuedCredentialIDAuditAnnotationKey, "JTI="+c.ID)
	asked.Name, asked.Namespace, asked.UID, asked.CreationTimestamp = name, namespace, account.UID, metav1.NewTime(c.IssuedAt.Time())
	asked.Status = authenticationv1.TokenRequestStatus{Token: token, ExpirationTimestamp: metav1.NewTime(c.Expiry.Time())}
	return asked, nil
}

func validateRequest(name string, asked *authenticationv1.TokenRequest) field.ErrorList {
	var errs field.ErrorList
	spec := field.NewPath("spec")
	if asked.Name != "" && asked.Name != name {
		errs = append(errs, field.Invalid(field.NewPath("metadata", "name"), asked.Name, "must be empty or the name of the service account in the URL"))
	}
	if life := *asked.Spec.ExpirationSeconds; life < shortestLife || life > longestLife {
		errs = append(errs, field.Invalid(spec.Child("expirationSeconds"), life, "must be from 600 (10 minutes) to 2^32"))
	}
	if at := slices.Index(asked.Spec.Audiences, ""); at >= 0 {
		errs = append(errs, field.Required(spec.Child("audiences").Index(at), ""))
	}
	if len(asked.Spec.Attestations) > 0 {
		errs = append(errs, field.Forbidden(spec.Child("attestations"), "this server attests nothing"))
	}
	if bound := asked.Spec.BoundObjectRef; bound != nil && (bound.Kind != "Secret" || bound.APIVersion != "v1") {
		errs = append(errs, field.Invalid(spec.Child("boundObjectRef"), bound.APIVersion+" "+bound.Kind, "a token can be bound only to a v1 Secret"))
	}
	return errs
}

// requested returns an object that a request names, with any UID if it gives none.
func requested[T storage.Object](ctx context.Context, data *storage.Store, table storage.Table[T], namespace string, want reference) (T, error) {
	var none T
	resource := table.Resource()
	object, err := table.Get(data, tenancy.ClusterFrom(ctx), namespace, want.Name)
	switch {
	case err != nil:
		return none, err
	case object == none:
		return none, apierrors.NewNotFound(resource, want.Name)
	case want.UID != "" && want.UID != object.GetUID():
		return none, apierrors.NewConflict(resource, want.Name, errors.New("it has another UID than the request gives"))
	case object.GetDeletionTimestamp() != nil:
		return none, apierrors.NewConflict(resource, want.Name, errors.New("it is being deleted, so the token would not work"))
	}
	return object, nil
}
