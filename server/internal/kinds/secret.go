package kinds

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/warren-gateway/warren/server/internal/kinds/serviceaccount"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
)

// secrets describes Secrets. No error about one repeats its values.
func (s Server) secrets() *registry.Kind[*corev1.Secret] {
	return &registry.Kind[*corev1.Secret]{
		Resource:     corev1.SchemeGroupVersion.WithResource("secrets"),
		List:         &corev1.SecretList{},
		Namespaced:   true,
		Default:      defaultSecret,
		Validate:     validateSecret,
		Confidential: true,
		// A Secret can hold a service account's token.
		Check:       serviceaccount.CheckSecret,
		Authorized:  serviceaccount.AuthorizedInSecret,
		Commit:      s.Issuer.CommitSecret,
		Controllers: []controller.Controller{s.Issuer.SecretController(s.Store)},
		Fields:      func(secret *corev1.Secret) fields.Set { return fields.Set{"type": string(secret.Type)} },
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
	errs = append(errs, validate.Unchanged(field.NewPath("type"), secret.Type, old.Type)...)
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
		return validate.Required(field.NewPath("metadata", "annotations").Key(corev1.ServiceAccountNameKey), secret.Annotations[corev1.ServiceAccountNameKey])
	case corev1.SecretTypeDockercfg:
		return jsonObject(corev1.DockerConfigKey)
	case corev1.SecretTypeDockerConfigJson:
		return jsonObject(corev1.DockerConfigJsonKey)
	case corev1.SecretTypeBasicAuth:
		if missing := append(present(corev1.BasicAuthUsernameKey), present(corev1.BasicAuthPasswordKey)...); len(missing) == 2 {
			return missing
		}
	case corev1.SecretTypeSSHAuth:
		return validate.Required(data.Key(corev1.SSHAuthPrivateKey), string(secret.Data[corev1.SSHAuthPrivateKey]))
	case corev1.SecretTypeTLS:
		return append(present(corev1.TLSCertKey), present(corev1.TLSPrivateKeyKey)...)
	}
	return nil
}
