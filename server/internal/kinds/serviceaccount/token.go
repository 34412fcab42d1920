package serviceaccount

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	names "k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// claims are the payload of a token, laid out as kcp's. One without an expiry
// is that of a token Secret.
type claims struct {
	jwt.Claims
	Holder holder `json:"kubernetes.io"`
}

type holder struct {
	Cluster   logicalcluster.Name `json:"clusterName"`
	Namespace string              `json:"namespace"`
	Account   reference           `json:"serviceaccount"`
	Secret    *reference          `json:"secret,omitempty"`
}

type reference struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
}

// holderOf describes an account, and the Secret that its token is bound to, which may be nil.
func holderOf(cluster logicalcluster.Name, account *corev1.ServiceAccount, secret *corev1.Secret) holder {
	h := holder{Cluster: cluster, Namespace: account.Namespace, Account: reference{account.Name, account.UID}}
	if secret != nil {
		h.Secret = &reference{secret.Name, secret.UID}
	}
	return h
}

func (i *Issuer) newClaims(h holder, audiences []string) *claims {
	now := jwt.NewNumericDate(time.Now())
	// Namesakes in other workspaces have the same issuer and key, so a verifier outside can go only by the subject.
	subject := authz.GlobalAccountPrefix + h.Cluster.String() + ":" + h.Namespace + ":" + h.Account.Name
	if i.options.ServiceAccountLocalSubjects {
		subject = names.MakeUsername(h.Namespace, h.Account.Name)
	}
	return &claims{Holder: h, Claims: jwt.Claims{
		Issuer:    i.options.ServiceAccountIssuers[0],
		Subject:   subject,
		Audience:  audiences,
		IssuedAt:  now,
		NotBefore: now,
		ID:        string(uuid.NewUUID()),
	}}
}

func (i *Issuer) sign(c *claims) (string, error) {
	return jwt.Signed(i.keys.signer).Claims(c).Serialize()
}

// peek reads a token that names one of the server's issuers, without checking it. It returns nil for any other.
func (i *Issuer) peek(token string) (*jwt.JSONWebToken, *claims) {
	var unverified claims
	parsed, err := jwt.ParseSigned(token, algorithms)
	if err != nil || parsed.UnsafeClaimsWithoutVerification(&unverified) != nil || !slices.Contains(i.options.ServiceAccountIssuers, unverified.Issuer) {
		return nil, nil
	}
	return parsed, &unverified
}

// verify checks a token's signature. It returns neither claims nor an error for another issuer's.
func (i *Issuer) verify(token string) (*claims, error) {
	parsed, c := i.peek(token)
	if parsed == nil {
		return nil, nil
	}
	if parsed.Claims(i.keys.accepted) != nil {
		return nil, errors.New("the service account token is not signed by any key that this server accepts")
	}
	return c, nil
}

// checkAlive says why a verified token no longer counts, if that is so.
func (i *Issuer) checkAlive(token string, c *claims) error {
	h := c.Holder
	// As in Kubernetes, clocks may differ by a minute, and a Secret's token has no grace.
	var grace time.Duration
	if c.Expiry != nil {
		grace = jwt.DefaultLeeway
	}
	if c.Expiry != nil && time.Since(c.Expiry.Time()) > grace {
		return errors.New("the service account token has expired")
	}
	if i.store.Get(storage.LogicalClusters.Key(h.Cluster, "", corev1alpha1.LogicalClusterName)) == nil {
		return errors.New("the workspace of the service account token has been deleted")
	}
	if _, err := lookUp(i.store, Accounts, h, h.Account, grace); err != nil {
		return err
	}
	var secret *corev1.Secret
	if h.Secret != nil {
		var err error
		if secret, err = lookUp(i.store, storage.Secrets, h, *h.Secret, grace); err != nil {
			return err
		}
	}
	if c.Expiry == nil && (secret == nil || string(secret.Data[corev1.ServiceAccountTokenKey]) != token) {
		return errors.New("the service account token has no expiry, and no Secret holds it")
	}
	return nil
}

// lookUp returns the very object that a token refers to, unless its deletion began longer ago than grace.
func lookUp[T storage.Object](from storage.Reader, table storage.Table[T], h holder, want reference, grace time.Duration) (T, error) {
	var none T
	object, err := table.Get(from, h.Cluster, h.Namespace, want.Name)
	if err == nil && (object == none || object.GetUID() != want.UID || object.GetDeletionTimestamp() != nil && (grace == 0 || time.Since(object.GetDeletionTimestamp().Time) > grace)) {
		err = fmt.Errorf("the service account token depends on %s %q, which has been deleted", table.Resource(), want.Name)
	}
	return object, err
}

var _ authenticator.Token = (*Issuer)(nil)

// AuthenticateToken accepts a live token for the context's audiences, or else for the server's own.
func (i *Issuer) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	c, err := i.verify(token)
	if c == nil {
		return nil, false, err
	}
	wanted, ok := authenticator.AudiencesFrom(ctx)
	if !ok {
		wanted = i.options.APIAudiences
	}
	audiences := wanted.Intersect(authenticator.Audiences(c.Audience))
	if len(audiences) == 0 {
		return nil, false, fmt.Errorf("the service account token is not meant for any of the audiences %q", []string(wanted))
	}
	if err := i.checkAlive(token, c); err != nil {
		if storage.IsUnavailable(err) {
			authz.LeaveUndecided(ctx, err)
		}
		return nil, false, err
	}
	authz.OnRecheck(ctx, func() error {
		err := i.checkAlive(token, c)
		if err != nil && !storage.IsUnavailable(err) {
			return apierrors.NewUnauthorized(err.Error())
		}
		return err
	})
	return &authenticator.Response{Audiences: audiences, User: &user.DefaultInfo{
		Name:   names.MakeUsername(c.Holder.Namespace, c.Holder.Account.Name),
		UID:    string(c.Holder.Account.UID),
		Groups: names.MakeGroupNames(c.Holder.Namespace),
		Extra:  map[string][]string{authz.HomeKey: {c.Holder.Cluster.String()}, user.CredentialIDKey: {"JTI=" + c.ID}},
	}}, true, nil
}

// AtHome readdresses an API request that names no workspace to the one in its
// service account token, if it has one. Like any address, that grants nothing.
func (i *Issuer) AtHome(r *http.Request, address tenancy.Address) tenancy.Address {
	root, _, _ := strings.Cut(strings.TrimPrefix(address.Rest, "/"), "/")
	if address.Service != tenancy.ServerService || !slices.Contains([]string{"api", "apis", "openapi"}, root) {
		return address
	}
	_, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if _, c := i.peek(token); c != nil {
		if home, err := tenancy.ParsePath(c.Holder.Cluster.String()); err == nil {
			address.Service, address.Workspace = tenancy.WorkspaceService, home
		}
	}
	return address
}
