// Package authz decides what a caller may do.
//
// It is not for use outside warren.
package authz

import (
	"slices"

	"k8s.io/apiserver/pkg/authentication/user"
)

// AdminGroup holds the people who administer every workspace.
const AdminGroup = "system:kcp:admin"

// IsServerAdmin reports whether a caller may do anything anywhere.
func IsServerAdmin(caller user.Info) bool {
	return slices.Contains(caller.GetGroups(), AdminGroup) || slices.Contains(caller.GetGroups(), user.SystemPrivilegedGroup)
}
