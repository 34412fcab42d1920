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
)

// AdminUser is the name of the user in admin.kubeconfig.
const AdminUser = "kcp-admin"

const adminTokenFile = "admin.token"

var adminInfo = &user.DefaultInfo{Name: AdminUser, Groups: []string{authz.AdminGroup}}

// Admin keeps the admin's token.
type Admin struct {
	dir   *rootdir.Dir
	token atomic.Pointer[string]
}

// OpenAdmin reads the admin's token, or makes one if dir holds none.
func OpenAdmin(dir *rootdir.Dir) (*Admin, error) {
	a := &Admin{dir: dir}
	text, err := textfile.Read(dir.Path(adminTokenFile))
	if errors.Is(err, fs.ErrNotExist) {
		return a, a.Rotate()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the admin's token: %w", err)
	}
	token := strings.TrimSpace(string(text))
	if !isToken(token) {
		return nil, fmt.Errorf("%q does not hold one token: restore it, or delete it to get a new one", dir.Path(adminTokenFile))
	}
	a.token.Store(&token)
	return a, nil
}

// Token returns the one that is in force.
func (a *Admin) Token() string { return *a.token.Load() }

// Rotate replaces the token. After an error the old one is still in force. Calls must not overlap.
func (a *Admin) Rotate() error {
	token := rand.Text()
	if err := a.dir.WriteFile(adminTokenFile, []byte(token+"\n")); err != nil {
		return err
	}
	a.token.Store(&token)
	return nil
}

// AuthenticateToken knows the admin. A request that stays open ends when the token is rotated.
func (a *Admin) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	if hash(token) != hash(a.Token()) {
		return nil, false, nil
	}
	authz.OnRecheck(ctx, func() error {
		if a.Token() != token {
			return apierrors.NewUnauthorized("the admin's token has been rotated")
		}
		return nil
	})
	return &authenticator.Response{User: adminInfo}, true, nil
}
