package action

import (
	"context"
	"crypto"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/util/keyutil"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

const (
	// KeysPath is where the key that verifies calls is published.
	KeysPath = "/actions/jwks"

	// signatureHeader is among those that the proxy removes from what a caller sends.
	signatureHeader = "X-Remote-Signature"
	issuer          = "warren"
	lifetime        = time.Minute
	// signingKey is not that of service accounts, as a tenant can have that one sign a token for any audience.
	signingKey = storage.SystemSecrets + "action-key"
)

// claims are the payload of a call's signature. Its subject is the caller, and its audience <provider's ID>:<export>.
type claims struct {
	jwt.Claims
	Groups  []string            `json:"groups"`
	Extra   map[string][]string `json:"extra,omitempty"`
	Cluster logicalcluster.Name `json:"cluster"`
	Method  string              `json:"method"`
	// Path is escaped, and follows the endpoint's URL.
	Path   string    `json:"path"`
	Object types.UID `json:"objectUID"`
}

func (a *Actions) sign(ctx context.Context, export tenancy.ExportID, caller user.Info, call claims) (string, error) {
	key, err := a.key(ctx)
	if err != nil {
		return "", err
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
	if err != nil {
		return "", err
	}
	now := time.Now()
	call.Groups, call.Extra = caller.GetGroups(), caller.GetExtra()
	call.Claims = jwt.Claims{
		Issuer: issuer, Subject: caller.GetName(), Audience: jwt.Audience{export.Cluster.String() + ":" + export.Name},
		IssuedAt: jwt.NewNumericDate(now), Expiry: jwt.NewNumericDate(now.Add(lifetime)), ID: string(uuid.NewUUID()),
	}
	return jwt.Signed(signer).Claims(call).Serialize()
}

// key is made on first use, and all replicas share it.
func (a *Actions) key(ctx context.Context) (none jose.JSONWebKey, _ error) {
	record := a.store.Get(signingKey)
	if record == nil {
		if _, err := a.store.Ensure(ctx, signingKey, keyutil.MakeEllipticPrivateKeyPEM); err != nil {
			return none, err
		}
		if record = a.store.Get(signingKey); record == nil {
			return none, apierrors.NewServiceUnavailable("the database has just been restored; try again")
		}
	}
	return storage.Derive(record, storage.Form{Name: "key"}, func() (key jose.JSONWebKey, bytes int, err error) {
		pem, err := record.Value()
		if err != nil {
			return key, 0, err
		}
		if key.Key, err = keyutil.ParsePrivateKeyPEM(pem); err != nil {
			return key, 0, err
		}
		thumbprint, err := key.Thumbprint(crypto.SHA256)
		key.KeyID, key.Algorithm, key.Use = base64.RawURLEncoding.EncodeToString(thumbprint), string(jose.ES256), "sig"
		return key, len(pem), err
	})
}

// ServeKeys answers at [KeysPath].
func (a *Actions) ServeKeys(w http.ResponseWriter, r *http.Request) {
	key, err := a.key(r.Context())
	if err != nil {
		status.Write(w, r, err)
		return
	}
	w.Header().Set("Content-Type", "application/jwk-set+json")
	_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{key.Public()}}) // it fails only if the client has left
}
