package authz

import (
	"maps"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apiserver/pkg/authentication/user"
)

// A tenant's issuer can claim any name. So a request carries its user under global names, which say whose
// issuer it is, and only the workspace that the user has signed in to knows them by the names that were claimed.
const (
	// IssuerKey is the extra key that holds the ID of the workspace that has configured a user's issuer.
	IssuerKey = "authentication.warren.dev/issuer-cluster"
	// IssuedUserPrefix goes on with <that ID>:<name>.
	IssuedUserPrefix = "system:warren:user:"

	issuedGroupPrefix = "system:warren:group:"
)

// IssuerOf returns the workspace whose issuer has signed a caller in, and nothing for the server's users.
func IssuerOf(caller user.Info) logicalcluster.Name {
	if issuers := caller.GetExtra()[IssuerKey]; len(issuers) > 0 {
		return logicalcluster.Name(issuers[0])
	}
	return ""
}

// Issued returns the user that one workspace's issuer has claimed, signed in to another.
func Issued(issuer, at logicalcluster.Name, claimed user.Info) *user.DefaultInfo {
	caller := &user.DefaultInfo{Name: claimed.GetName(), UID: claimed.GetUID(), Groups: claimed.GetGroups(), Extra: map[string][]string{}}
	maps.Copy(caller.Extra, claimed.GetExtra())
	caller.Extra[IssuerKey], caller.Extra[ConfinementKey] = []string{issuer.String()}, []string{ConfinedTo(at)}
	return renamed(caller, true)
}

// renamed gives the user of a tenant's issuer the global names, or else the claimed ones, whichever they have now.
func renamed(caller user.Info, global bool) *user.DefaultInfo {
	issuer := IssuerOf(caller).String()
	rename := func(prefix, word string) string {
		prefix += issuer + ":"
		if word = strings.TrimPrefix(word, prefix); global && word != "" && word != user.AllAuthenticated {
			return prefix + word
		}
		return word
	}
	result := &user.DefaultInfo{Name: rename(IssuedUserPrefix, caller.GetName()), UID: rename(IssuedUserPrefix, caller.GetUID()), Extra: maps.Clone(caller.GetExtra())}
	for _, group := range caller.GetGroups() {
		result.Groups = append(result.Groups, rename(issuedGroupPrefix, group))
	}
	return result
}

// issuedIdentity has the global names, and for a workspace that trusts the issuer the claimed ones too.
func issuedIdentity(caller user.Info, trusted bool) identity {
	global := renamed(caller, true)
	who := identity{names: []string{global.Name}, groups: global.Groups}
	if trusted {
		claimed := renamed(caller, false)
		who.names, who.groups = append(who.names, claimed.Name), slices.Concat(who.groups, claimed.Groups)
	}
	return who
}

// Global returns a user of a tenant's issuer under the global names, and any other caller as they are.
func Global(caller user.Info) user.Info {
	if IssuerOf(caller) == "" {
		return caller
	}
	return renamed(caller, true)
}
