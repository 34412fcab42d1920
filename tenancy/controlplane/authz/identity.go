package authz

import (
	"maps"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
)

const (
	// AdminGroup holds the people who administer every workspace.
	AdminGroup = "system:kcp:admin"

	// HomeKey is the extra key that holds the ID of a service account's workspace.
	HomeKey = "authentication.kcp.io/cluster-name"
	// ConfinementKey is the extra key that confines an identity to one workspace, as "cluster:<ID>".
	ConfinementKey = "authentication.kcp.io/scopes"

	// GlobalAccountPrefix starts the name of a service account outside its
	// workspace. It goes on with <ID>:<namespace>:<name>.
	GlobalAccountPrefix = "system:kcp:serviceaccount:"
	// ClusterGroupPrefix and a workspace's ID name the group of its service accounts.
	ClusterGroupPrefix = "system:cluster:"
)

// IsServerAdmin reports whether a caller may do anything anywhere.
func IsServerAdmin(caller user.Info) bool {
	return !IsConfined(caller) && (slices.Contains(caller.GetGroups(), AdminGroup) || slices.Contains(caller.GetGroups(), user.SystemPrivilegedGroup))
}

// IsConfined reports whether an identity holds in one workspace only.
func IsConfined(caller user.Info) bool { return len(caller.GetExtra()[ConfinementKey]) > 0 }

// ConfinedTo is the value of [ConfinementKey] for a workspace.
func ConfinedTo(cluster logicalcluster.Name) string { return "cluster:" + cluster.String() }

func confinedTo(cluster logicalcluster.Name, caller user.Info) bool {
	return slices.Contains(caller.GetExtra()[ConfinementKey], ConfinedTo(cluster))
}

// Home returns the workspace of a service account, and nothing for other callers.
func Home(caller user.Info) logicalcluster.Name {
	if homes := caller.GetExtra()[HomeKey]; len(homes) == 1 && IsAccountName(caller.GetName()) {
		return logicalcluster.Name(homes[0])
	}
	return ""
}

// IsAccountName reports whether a name is that of a service account in its own workspace.
func IsAccountName(name string) bool {
	return strings.HasPrefix(name, serviceaccount.ServiceAccountUsernamePrefix)
}

// GlobalName is the name by which any workspace can grant rights to a caller.
func GlobalName(caller user.Info) string {
	if home := Home(caller); home != "" {
		return GlobalAccountPrefix + home.String() + ":" + strings.TrimPrefix(caller.GetName(), serviceaccount.ServiceAccountUsernamePrefix)
	}
	return Global(caller).GetName()
}

// KnownIn returns a caller as one workspace's RBAC knows it, for whatever shows
// an identity to that workspace. Another workspace's service account has its
// global name and groups, as has a user who has signed in elsewhere through a
// tenant's issuer. An identity that does not hold there is anonymous.
func KnownIn(cluster logicalcluster.Name, caller user.Info) user.Info {
	switch who := identityIn(cluster, caller); {
	case IssuerOf(caller) != "":
		return renamed(caller, !confinedTo(cluster, caller))
	case len(who.names) == 0:
		return &user.DefaultInfo{Name: user.Anonymous, Groups: who.groups}
	case slices.Contains(who.names, caller.GetName()):
		return caller
	}
	return &user.DefaultInfo{
		Name: GlobalName(caller), UID: caller.GetUID(), Extra: maps.Clone(caller.GetExtra()),
		Groups: []string{ClusterGroupPrefix + Home(caller).String(), user.AllAuthenticated},
	}
}

// Describe returns a caller as API objects show one.
func Describe(caller user.Info) authenticationv1.UserInfo {
	info := authenticationv1.UserInfo{Username: caller.GetName(), UID: caller.GetUID(), Groups: caller.GetGroups(), Extra: map[string]authenticationv1.ExtraValue{}}
	for key, values := range caller.GetExtra() {
		info.Extra[key] = values
	}
	return info
}

// Recorded returns the caller that [Describe] was given. It undoes [KnownIn]
// for a service account, which so keeps its rights in its own workspace, and for the user of a tenant's issuer.
func Recorded(info authenticationv1.UserInfo) user.Info {
	caller := &user.DefaultInfo{Name: info.Username, UID: info.UID, Groups: info.Groups, Extra: map[string][]string{}}
	for key, values := range info.Extra {
		caller.Extra[key] = values
	}
	if homes := caller.Extra[HomeKey]; len(homes) == 1 && !IsConfined(caller) {
		if account, global := strings.CutPrefix(caller.Name, GlobalAccountPrefix+homes[0]+":"); global {
			namespace, _, _ := strings.Cut(account, ":")
			caller.Name = serviceaccount.ServiceAccountUsernamePrefix + account
			caller.Groups = append(serviceaccount.MakeGroupNames(namespace), user.AllAuthenticated)
		}
	}
	return Global(caller)
}

// Creator returns who made a workspace, as they were then.
func Creator(recorded *corev1alpha1.OwnerUserInfo) user.Info {
	info := authenticationv1.UserInfo{Username: recorded.Username, UID: recorded.UID, Groups: recorded.Groups, Extra: map[string]authenticationv1.ExtraValue{}}
	for key, values := range recorded.Extra {
		info.Extra[key] = values
	}
	return Recorded(info)
}

// identity is the names and groups that one workspace's bindings match a caller by.
type identity struct {
	names, groups []string
	// below says that the caller acts in a descendant, where only inherited grants hold.
	below bool
}

func identityIn(cluster logicalcluster.Name, caller user.Info) identity {
	switch {
	case IssuerOf(caller) != "":
		return issuedIdentity(caller, confinedTo(cluster, caller))
	case IsConfined(caller) && !confinedTo(cluster, caller):
		return nobody()
	}
	return unconfinedIn(cluster, caller)
}

// identityAbove is who a caller that acts in a workspace is to the inherited bindings of one of its ancestors.
func identityAbove(ancestor, cluster logicalcluster.Name, caller user.Info) identity {
	var who identity
	switch issuer := IssuerOf(caller); {
	case issuer != "":
		who = issuedIdentity(caller, issuer == ancestor && confinedTo(cluster, caller))
	case IsConfined(caller) && !confinedTo(cluster, caller):
		who = nobody()
	default: // whoever is confined to this workspace inherits here as the one that they stand for
		who = unconfinedIn(ancestor, caller)
	}
	who.below = true
	return who
}

func nobody() identity { return identity{groups: []string{user.AllAuthenticated}} }

func unconfinedIn(cluster logicalcluster.Name, caller user.Info) identity {
	home := Home(caller)
	switch {
	case home == "" && IsAccountName(caller.GetName()):
		return nobody() // it would be the namesake of an account in every workspace
	case home == "":
		return identity{names: []string{caller.GetName()}, groups: caller.GetGroups()}
	}
	account := identity{names: []string{GlobalName(caller)}, groups: []string{user.AllAuthenticated, ClusterGroupPrefix + home.String()}}
	if home == cluster {
		account.names, account.groups = append(account.names, caller.GetName()), append(account.groups, caller.GetGroups()...)
	}
	return account
}

func (i identity) prefixed(prefix string) identity {
	add := func(words []string) []string {
		result := make([]string, len(words))
		for i, word := range words {
			result[i] = prefix + word
		}
		return result
	}
	return identity{names: add(i.names), groups: add(i.groups), below: i.below}
}

// inGroups evaluates required groups, where a comma means "and" and a semicolon "or".
func (i identity) inGroups(required string) bool {
	for alternative := range strings.SplitSeq(required, ";") {
		if !slices.ContainsFunc(strings.Split(alternative, ","), func(group string) bool { return !slices.Contains(i.groups, strings.TrimSpace(group)) }) {
			return true
		}
	}
	return false
}

// Complete adds the extras to a subject that is only named. A service account without
// its workspace is one of this workspace, and the user of a tenant's issuer has signed in here.
func Complete(subject *user.DefaultInfo, cluster logicalcluster.Name) {
	if IsAccountName(subject.Name) && len(subject.Extra[HomeKey]) == 0 {
		subject.Extra[HomeKey] = []string{cluster.String()}
	}
	if rest, issued := strings.CutPrefix(subject.Name, IssuedUserPrefix); issued && IssuerOf(subject) == "" {
		issuer, _, _ := strings.Cut(rest, ":")
		*subject = *Issued(logicalcluster.Name(issuer), cluster, subject)
	}
}
