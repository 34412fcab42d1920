package serviceaccount

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/go-jose/go-jose/v4"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/tenancy/status"
)

// Documents returns, by path, what lets others verify tokens without asking the server about each.
func (i *Issuer) Documents(externalURL string) map[string]http.Handler {
	var keys jose.JSONWebKeySet
	var signedWith []string
	for _, key := range i.keys.accepted.Keys {
		if len(keys.Key(key.KeyID)) == 0 {
			key.Use = "sig"
			keys.Keys, signedWith = append(keys.Keys, key.Public()), append(signedWith, key.Algorithm)
		}
	}
	slices.Sort(signedWith)
	type discovery struct {
		Issuer        string   `json:"issuer"`
		Keys          string   `json:"jwks_uri"`
		ResponseTypes []string `json:"response_types_supported"`
		SubjectTypes  []string `json:"subject_types_supported"`
		Algorithms    []string `json:"id_token_signing_alg_values_supported"`
	}
	return map[string]http.Handler{
		config.KeysPath: document(i, "application/jwk-set+json", keys),
		config.IssuerPath: document(i, "application/json", discovery{
			Issuer: i.options.ServiceAccountIssuers[0], Keys: cmp.Or(i.options.ServiceAccountJWKSURI, externalURL+config.KeysPath),
			ResponseTypes: []string{"id_token"}, SubjectTypes: []string{"public"}, Algorithms: slices.Compact(signedWith),
		}),
	}
}

func document[T any](i *Issuer, mediaType string, content T) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if i.options.ServiceAccountLocalSubjects {
			status.Write(w, r, status.Unsupported("the keys of service account tokens are not published, because "+
				"with --service-account-local-subjects a verifier could not tell one workspace's accounts from another's"))
			return
		}
		w.Header().Set("Content-Type", mediaType)
		w.Header().Set("Cache-Control", "public, max-age=3600")
		_ = json.NewEncoder(w).Encode(content) // it fails only if the client has left
	})
}
