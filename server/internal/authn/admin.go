package authn

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/warren-gateway/warren/config/rootdir"
	"github.com/warren-gateway/warren/config/textfile"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// AdminUser is the name of the user in admin.kubeconfig.
const AdminUser = "kcp-admin"

const (
	adminTokenFile = "admin.token"
	sharedTokenKey = storage.SystemSecrets + "admin-token"
)

var adminInfo = &user.DefaultInfo{Name: AdminUser, Groups: []string{authz.AdminGroup}}

// Admin keeps the admin's token.
type Admin struct {
	dir *rootdir.Dir
	// shared is the store that has the last word on the token, or nil.
	shared *storage.Store
	known  atomic.Pointer[adminToken]
}

type adminToken struct {
	text string
	// from is the shared record that it was read from.
	from *storage.Record
}

// OpenAdmin reads the admin's token, or makes one if dir holds none.
func OpenAdmin(dir *rootdir.Dir) (*Admin, error) {
	a := &Admin{dir: dir}
	text, err := textfile.Read(dir.Path(adminTokenFile))
	if errors.Is(err, fs.ErrNotExist) {
		return a, a.Rotate(context.Background())
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the admin's token: %w", err)
	}
	token := strings.TrimSpace(string(text))
	if !isToken(token) {
		return nil, fmt.Errorf("%q does not hold one token: restore it, or delete it to get a new one", dir.Path(adminTokenFile))
	}
	a.known.Store(&adminToken{text: token})
	return a, nil
}

// Share takes the token that replicas have in common, which is this one if there is none yet. It comes before the first request.
func (a *Admin) Share(ctx context.Context, store *storage.Store) error {
	if _, err := store.Ensure(ctx, sharedTokenKey, func() ([]byte, error) { return []byte(a.Token()), nil }); err != nil {
		return err
	}
	a.shared = store
	return a.Save()
}

// current returns the token that is in force. With an error, it is the last that could be read.
func (a *Admin) current() (string, error) {
	known := a.known.Load()
	if a.shared == nil {
		return known.text, nil
	}
	record := a.shared.Get(sharedTokenKey)
	if record == nil || record == known.from {
		return known.text, nil
	}
	value, err := record.Value()
	if err != nil {
		return known.text, err
	}
	a.known.Store(&adminToken{text: string(value), from: record})
	return string(value), nil
}

// Token returns the one that is in force, as far as that is known.
func (a *Admin) Token() string {
	token, _ := a.current()
	return token
}

// Save writes the token to its file. Calls must overlap neither each other nor Rotate.
func (a *Admin) Save() error { return a.dir.WriteFile(adminTokenFile, []byte(a.Token()+"\n")) }

// Rotate replaces the token.
func (a *Admin) Rotate(ctx context.Context) error {
	token := rand.Text()
	if a.shared != nil {
		if _, err := a.shared.Do(ctx, func(txn *storage.Txn) error { return txn.Put(sharedTokenKey, []byte(token), 0) }); err != nil {
			return fmt.Errorf("cannot store a new token for the admin: %w", err)
		}
		return a.Save()
	}
	if err := a.dir.WriteFile(adminTokenFile, []byte(token+"\n")); err != nil {
		return fmt.Errorf("the admin's token is unchanged: %w", err)
	}
	a.known.Store(&adminToken{text: token})
	return nil
}

// AuthenticateToken knows the admin. A request that stays open ends when the token is rotated.
func (a *Admin) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	inForce, err := a.current()
	if storage.IsUnavailable(err) {
		authz.LeaveUndecided(ctx, err)
	}
	if err != nil || hash(token) != hash(inForce) {
		return nil, false, err
	}
	authz.OnRecheck(ctx, func() error {
		if a.Token() != token {
			return apierrors.NewUnauthorized("the admin's token has been rotated")
		}
		return nil
	})
	return &authenticator.Response{User: adminInfo}, true, nil
}
