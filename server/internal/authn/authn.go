// Package authn finds out who sent a request: the admin, whose token it makes
// and keeps, a user of the token file, of a client certificate or of an OIDC
// issuer, or the user that a front proxy names. No error of it holds a token.
package authn

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"strings"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/warren-gateway/warren/config/rootdir"
	"github.com/warren-gateway/warren/config/textfile"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
)

// AdminUser is the name of the user in admin.kubeconfig.
const AdminUser = "kcp-admin"

const adminTokenFile = "admin.token"

// Tokens holds users by the hash of their bearer token, so that the time a
// look-up takes says nothing about a token.
type Tokens map[[sha256.Size]byte]*user.DefaultInfo

var admin = &user.DefaultInfo{Name: AdminUser, Groups: []string{authz.AdminGroup}}

func hash(token string) [sha256.Size]byte { return sha256.Sum256([]byte(token)) }

// withAdmin returns the users and the admin.
func (t Tokens) withAdmin(token string) (Tokens, error) {
	if owner, taken := t[hash(token)]; taken {
		return nil, fmt.Errorf("--token-auth-file gives the admin's token to user %q", owner.Name)
	}
	all := Tokens{hash(token): admin}
	maps.Copy(all, t)
	return all, nil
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
