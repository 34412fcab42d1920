package builtin

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/warren-gateway/warren/tenancy/registry"
)

// Secrets describes Secrets. No error about one repeats its values.
func Secrets() *registry.Kind[*corev1.Secret] {
	return &registry.Kind[*corev1.Secret]{
		Resource:   corev1.SchemeGroupVersion.WithResource("secrets"),
		List:       &corev1.SecretList{},
		Namespaced: true,
		Default:    defaultSecret,
		Validate:   validateSecret,
		Fields:     func(secret *corev1.Secret) fields.Set { return fields.Set{"type": string(secret.Type)} },
		Columns: []registry.Column[*corev1.Secret]{
			{Name: "Type", Text: func(secret *corev1.Secret) string { return string(secret.Type) }},
			{Name: "Data", Count: func(secret *corev1.Secret) int { return len(secret.Data) }},
		},
	}
}

func defaultSecret(secret *corev1.Secret) {
	secret.Type = cmp.Or(secret.Type, corev1.SecretTypeOpaque)
	for key, text := range secret.StringData {
		if secret.Data == nil {
			secret.Data = map[string][]byte{}
		}
		secret.Data[key] = []byte(text)
	}
	secret.StringData = nil
}

func validateSecret(_ context.Context, secret, old *corev1.Secret) field.ErrorList {
	errs, size := validateEntries(field.NewPath("data"), secret.Data)
	errs = slices.Concat(errs, withinSize(size), validateSecretType(secret))
	if old == nil {
		return errs
	}
	errs = append(errs, unchanged(field.NewPath("type"), secret.Type, old.Type)...)
	if ptr.Deref(old.Immutable, false) {
		errs = slices.Concat(errs, frozen("immutable", secret.Immutable, old.Immutable), frozen("data", secret.Data, old.Data))
	}
	return errs
}

func validateSecretType(secret *corev1.Secret) field.ErrorList {
	data := field.NewPath("data")
	present := func(key string) field.ErrorList {
		if _, ok := secret.Data[key]; !ok {
			return field.ErrorList{field.Required(data.Key(key), "")}
		}
		return nil
	}
	jsonObject := func(key string) field.ErrorList {
		var object map[string]json.RawMessage
		if value, ok := secret.Data[key]; ok && json.Unmarshal(value, &object) != nil {
			return field.ErrorList{field.Invalid(data.Key(key), field.OmitValueType{}, "must be a JSON object")}
		}
		return present(key)
	}
	switch secret.Type {
	case corev1.SecretTypeServiceAccountToken:
		return required(field.NewPath("metadata", "annotations").Key(corev1.ServiceAccountNameKey), secret.Annotations[corev1.ServiceAccountNameKey])
	case corev1.SecretTypeDockercfg:
		return jsonObject(corev1.DockerConfigKey)
	case corev1.SecretTypeDockerConfigJson:
		return jsonObject(corev1.DockerConfigJsonKey)
	case corev1.SecretTypeBasicAuth:
		if missing := append(present(corev1.BasicAuthUsernameKey), present(corev1.BasicAuthPasswordKey)...); len(missing) == 2 {
			return missing
		}
	case corev1.SecretTypeSSHAuth:
		return required(data.Key(corev1.SSHAuthPrivateKey), string(secret.Data[corev1.SSHAuthPrivateKey]))
	case corev1.SecretTypeTLS:
		return append(present(corev1.TLSCertKey), present(corev1.TLSPrivateKeyKey)...)
	}
	return nil
}

// ServiceAccounts describes ServiceAccounts.
func ServiceAccounts() *registry.Kind[*corev1.ServiceAccount] {
	return &registry.Kind[*corev1.ServiceAccount]{
		Resource:   corev1.SchemeGroupVersion.WithResource("serviceaccounts"),
		List:       &corev1.ServiceAccountList{},
		Namespaced: true,
		ShortNames: []string{"sa"},
		Prepare: func(_ context.Context, account, _ *corev1.ServiceAccount) {
			for i, reference := range account.Secrets {
				account.Secrets[i] = corev1.ObjectReference{Name: reference.Name}
			}
		},
		Columns: []registry.Column[*corev1.ServiceAccount]{
			{Name: "Secrets", Count: func(account *corev1.ServiceAccount) int { return len(account.Secrets) }},
		},
	}
}
