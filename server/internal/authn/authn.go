// Package authn finds out who sent a request: the admin, whose token it makes
// and keeps, a user of the token file, of a client certificate or of an OIDC
// issuer, or the user that a front proxy or a webhook names. No error of it holds a token.
package authn

import (
	"crypto/sha256"
	"strings"

	"k8s.io/apiserver/pkg/authentication/user"
)

// Tokens holds users by the hash of their bearer token, so that the time a
// look-up takes says nothing about a token.
type Tokens map[[sha256.Size]byte]*user.DefaultInfo

func hash(token string) [sha256.Size]byte { return sha256.Sum256([]byte(token)) }

// isToken reports whether every client can send text after "Bearer ".
func isToken(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' })
}
