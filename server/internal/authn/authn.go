// Package authn finds out who sent a request: the admin, whose token it makes
// and keeps, or a user of the token file. No error of it holds a token.
package authn

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"strings"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/group"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authentication/request/union"
	"k8s.io/apiserver/pkg/authentication/request/websocket"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/warren-gateway/warren/server/internal/rootdir"
	"github.com/warren-gateway/warren/server/internal/textfile"
)

// AdminUser is the name of the user in admin.kubeconfig.
const AdminUser = "kcp-admin"

const (
	adminGroup     = "system:kcp:admin"
	adminTokenFile = "admin.token"
)

// Tokens holds users by the hash of their bearer token, so that the time a
// look-up takes says nothing about a token.
type Tokens map[[sha256.Size]byte]*user.DefaultInfo

var _ authenticator.Token = Tokens(nil)

func hash(token string) [sha256.Size]byte { return sha256.Sum256([]byte(token)) }

// AuthenticateToken returns the owner of a token.
func (t Tokens) AuthenticateToken(_ context.Context, token string) (*authenticator.Response, bool, error) {
	owner, ok := t[hash(token)]
	if !ok {
		return nil, false, nil
	}
	return &authenticator.Response{User: owner}, true, nil
}

// New returns an authenticator that knows the admin and the given users, and
// puts them all in system:authenticated. It knows no anonymous user.
func New(adminToken string, users Tokens) (authenticator.Request, error) {
	if owner, taken := users[hash(adminToken)]; taken {
		return nil, fmt.Errorf("--token-auth-file gives the admin's token to user %q", owner.Name)
	}
	all := Tokens{hash(adminToken): {Name: AdminUser, Groups: []string{adminGroup}}}
	maps.Copy(all, users)
	return group.NewAuthenticatedGroupAdder(union.New(bearertoken.New(all), websocket.NewProtocolAuthenticator(all))), nil
}

// AdminToken returns the admin's token, which it makes if dir holds none.
func AdminToken(dir *rootdir.Dir) (string, error) {
	text, err := textfile.Read(dir.Path(adminTokenFile))
	if errors.Is(err, fs.ErrNotExist) {
		token := rand.Text()
		return token, dir.WriteFile(adminTokenFile, []byte(token+"\n"))
	}
	if err != nil {
		return "", fmt.Errorf("cannot read the admin's token: %w", err)
	}
	token := strings.TrimSpace(string(text))
	if !isToken(token) {
		return "", fmt.Errorf("%q does not hold one token: restore it, or delete it to get a new one", dir.Path(adminTokenFile))
	}
	return token, nil
}

// isToken reports whether every client can send text after "Bearer ".
func isToken(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' })
}
