// Package workspaceoidc signs users in through the OIDC issuers that a workspace's type names.
//
// Nothing is fetched or compiled before a token names an issuer, and nothing runs in the background:
// a request that needs an issuer's keys fetches them itself, so a slow issuer delays only its own users.
package workspaceoidc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/kcp-dev/logicalcluster/v3"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/plugin/pkg/authenticator/token/oidc"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/lru"
	"github.com/warren-gateway/warren/tenancy/storage"
)

const (
	cacheBytes = 32 << 20
	// These are estimates, by which the cache counts an issuer with its keys.
	bytesPerIssuer         = 32 << 10
	bytesPerExpressionByte = 200

	maxTokenBytes = 32 << 10
	// maxUserBytes and maxGroups bound a user, who is copied into every audit event and question to a webhook.
	maxUserBytes = 64 << 10
	maxGroups    = 1000
)

// Config is what [Issuers] draw on.
type Config struct {
	Store     *storage.Store
	Directory *directory.Directory
	// TypeOf returns a workspace's type, which may be nil, and the workspace that holds it.
	TypeOf func(*directory.Cluster) (*tenancyv1alpha1.WorkspaceType, logicalcluster.Name, error)
	// Dial is guarded, as tenants choose the addresses.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Reserved are the issuers of service accounts.
	Reserved []string
	// A token must have one of Audiences too, unless there is none.
	Audiences []string
}

// Issuers are those of all tenants. Entries that are the same share one authenticator.
type Issuers struct {
	Config
	built *lru.Cache[issuer]
}

type issuer struct {
	authenticator.Token
	keys *keySet
}

// New returns the Issuers of one server.
func New(c Config) *Issuers { return &Issuers{Config: c, built: lru.New[issuer](cacheBytes)} }

// Usage is that of the authenticators.
func (i *Issuers) Usage() lru.Usage { return i.built.Usage() }

// AuthenticateToken knows the tokens of the issuers that the request's workspace trusts.
func (i *Issuers) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	if tenancy.AddressFrom(ctx).Service != tenancy.WorkspaceService || len(token) > maxTokenBytes {
		return nil, false, nil
	}
	var unverified jwt.Claims
	if parsed, err := jwt.ParseSigned(token, algorithms); err != nil || parsed.UnsafeClaimsWithoutVerification(&unverified) != nil {
		return nil, false, nil //nolint:nilerr // it is some other kind of token
	}
	here := tenancy.ClusterFrom(ctx)
	found, err := i.trustOf(here, unverified.Issuer)
	if storage.IsUnavailable(err) {
		authz.LeaveUndecided(ctx, err)
	}
	if len(found.entries) == 0 {
		return nil, false, err
	}
	if len(i.Audiences) > 0 && !slices.ContainsFunc(i.Audiences, unverified.Audience.Contains) {
		return nil, false, fmt.Errorf("the token must also have one of the server's audiences, %q", i.Audiences)
	}
	var refusals []error
	for _, entry := range found.entries {
		claimed, err := i.verify(ctx, found.home, entry, token)
		if err == nil {
			authz.OnRecheck(ctx, i.recheck(here, found, entry))
			return &authenticator.Response{User: authz.Issued(found.home, here, claimed)}, true, nil
		}
		refusals = append(refusals, fmt.Errorf("WorkspaceAuthenticationConfiguration %q: %w", entry.configuration.Name, err))
	}
	return nil, false, errors.Join(refusals...)
}

// verify returns the user that an entry makes of a token.
func (i *Issuers) verify(ctx context.Context, home logicalcluster.Name, entry *entry, token string) (user.Info, error) {
	built, err := i.built.Get(entry.digest, func() (issuer, int, error) { return i.build(entry) })
	if err != nil {
		return nil, err
	}
	answer, ok, err := built.AuthenticateToken(ctx, token)
	if fault := built.keys.fault(); fault != nil {
		i.report(ctx, home, entry, fault)
	}
	if !ok {
		return nil, cmp.Or(err, errors.New("the token is of another issuer"))
	}
	claimed := &user.DefaultInfo{Name: answer.User.GetName(), UID: answer.User.GetUID(), Extra: answer.User.GetExtra()}
	claimed.Groups = slices.DeleteFunc(answer.User.GetGroups(), isReserved)
	switch {
	case isReserved(claimed.Name):
		return nil, fmt.Errorf("no issuer of a tenant can give the name %.100q", claimed.Name)
	case len(claimed.Groups) > maxGroups || len(fmt.Sprint(claimed)) > maxUserBytes:
		return nil, fmt.Errorf("a user may have at most %d groups, and %d bytes in all", maxGroups, maxUserBytes)
	}
	return claimed, nil
}

func isReserved(name string) bool { return name == "" || strings.HasPrefix(name, "system:") }

// build gives the stock authenticator a key set, with which it starts no goroutine.
func (i *Issuers) build(entry *entry) (issuer, int, error) {
	keys, options := newKeySet(entry.Issuer, i.Dial), entry.JWTAuthenticator
	options.Issuer.DiscoveryURL = ""
	stock, err := oidc.New(context.Background(), oidc.Options{
		JWTAuthenticator: options, KeySet: keys, Compiler: compiler(), SupportedSigningAlgs: oidc.AllValidSigningAlgorithms(),
		Client: &http.Client{Transport: noClaimSources{}}, DisallowedIssuers: i.Reserved,
	})
	oidc.ResetMetrics() // the library keeps a series for every issuer that it has ever seen, and the server shows none of them
	return issuer{stock, keys}, bytesPerIssuer + entry.bytes + bytesPerExpressionByte*len(strings.Join(expressionsOf(options), "")), err
}

// noClaimSources refuses distributed claims, for each of whose sources the library would poll for ever.
type noClaimSources struct{}

func (noClaimSources) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("operation not supported: a tenant's issuer must put the groups in the token")
}

// recheck lets a request stay open for as long as its workspace trusts the very same entry.
func (i *Issuers) recheck(here logicalcluster.Name, before trust, used *entry) func() error {
	return func() error {
		if !slices.ContainsFunc(before.sources, func(read *storage.Record) bool { return i.Store.Get(read.Key) != read }) {
			return nil
		}
		now, err := i.trustOf(here, used.Issuer.URL)
		if storage.IsUnavailable(err) {
			return err
		}
		if now.home != before.home || !slices.ContainsFunc(now.entries, func(e *entry) bool { return e.digest == used.digest }) {
			return apierrors.NewUnauthorized("the workspace's type no longer names the token's issuer, or its configuration has changed")
		}
		return nil
	}
}
