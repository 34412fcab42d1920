package authz

import "k8s.io/apiserver/pkg/authentication/user"

// IdentityOnMount returns who a caller is on a mounted cluster: the same as in a
// workspace that is not their own. A service account goes by its global name, or
// a tenant could make a namesake of any account there. A confined identity has no name.
func IdentityOnMount(caller user.Info) (name string, groups []string) {
	who := identityIn("", caller)
	if len(who.names) == 0 {
		return "", who.groups
	}
	return who.names[0], who.groups
}

// InGroupsOnMount reports whether a caller has the groups, if any, that a mount requires.
func InGroupsOnMount(caller user.Info, required string) bool {
	return required == "" || IsServerAdmin(caller) || identityIn("", caller).inGroups(required)
}
