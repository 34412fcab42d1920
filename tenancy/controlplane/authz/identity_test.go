package authz

import (
	"slices"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apiserver/pkg/authentication/user"
)

const (
	robotName   = "system:serviceaccount:default:robot"
	robotGlobal = "system:kcp:serviceaccount:farm:default:robot"
	signedIn    = user.AllAuthenticated
)

var robotGroups = []string{"system:serviceaccounts", "system:serviceaccounts:default", signedIn}

func person(name string, groups ...string) *user.DefaultInfo {
	return &user.DefaultInfo{Name: name, Groups: append(groups, signedIn), Extra: map[string][]string{}}
}

func robot(homes ...string) *user.DefaultInfo {
	return &user.DefaultInfo{Name: robotName, Groups: robotGroups, Extra: map[string][]string{HomeKey: homes}}
}

func confined(caller *user.DefaultInfo, cluster logicalcluster.Name) *user.DefaultInfo {
	caller.Extra[ConfinementKey] = []string{ConfinedTo(cluster)}
	return caller
}

func sameGroups(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

func TestWhoACallerIs(t *testing.T) {
	for _, tc := range []struct {
		name   string
		caller user.Info
		home   logicalcluster.Name
		global string
		admin  bool
	}{
		{"a person", person("ann", "staff"), "", "ann", false},
		{"a person who claims a home", &user.DefaultInfo{Name: "ann", Extra: map[string][]string{HomeKey: {"farm"}}}, "", "ann", false},
		{"an admin", person("ann", AdminGroup), "", "ann", true},
		{"a master", person("ann", user.SystemPrivilegedGroup), "", "ann", true},
		{"a confined admin", confined(person("ann", AdminGroup), "farm"), "", "ann", false},
		{"an account", robot("farm"), "farm", robotGlobal, false},
		{"an account without a home", robot(), "", robotName, false},
		{"an account with two homes", robot("farm", "shop"), "", robotName, false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if home, global, admin := Home(tc.caller), GlobalName(tc.caller), IsServerAdmin(tc.caller); home != tc.home || global != tc.global || admin != tc.admin {
				t.Errorf("home, global name and admin are %q, %q and %v; want %q, %q and %v", home, global, admin, tc.home, tc.global, tc.admin)
			}
		})
	}
}

func TestHowAWorkspaceKnowsACaller(t *testing.T) {
	for _, tc := range []struct {
		name   string
		caller user.Info
		in     logicalcluster.Name
		want   string
		groups []string
	}{
		{"a person", person("ann", "staff"), "shop", "ann", []string{"staff", signedIn}},
		{"confined to it", confined(person("ann", "staff"), "shop"), "shop", "ann", []string{"staff", signedIn}},
		{"confined to another", confined(person("ann", "staff"), "farm"), "shop", user.Anonymous, []string{signedIn}},
		{"its own account", robot("farm"), "farm", robotName, robotGroups},
		{"another's account", robot("farm"), "shop", robotGlobal, []string{"system:cluster:farm", signedIn}},
		{"another's confined account", confined(robot("farm"), "farm"), "shop", user.Anonymous, []string{signedIn}},
		{"an account without a home", robot(), "farm", user.Anonymous, []string{signedIn}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if got := KnownIn(tc.in, tc.caller); got.GetName() != tc.want || !sameGroups(got.GetGroups(), tc.groups) {
				t.Errorf("known as %q in %v, want %q in %v", got.GetName(), got.GetGroups(), tc.want, tc.groups)
			}
		})
	}
}

func TestWhoARecordedCallerWas(t *testing.T) {
	abroad := func(home string) *user.DefaultInfo {
		return &user.DefaultInfo{Name: robotGlobal, Groups: []string{signedIn}, Extra: map[string][]string{HomeKey: {home}}}
	}
	for _, tc := range []struct {
		name   string
		shown  user.Info
		want   string
		groups []string
	}{
		{"a person", person("ann", "staff"), "ann", []string{"staff", signedIn}},
		{"an account as another workspace knew it", KnownIn("shop", robot("farm")), robotName, robotGroups},
		{"a global name with another home", abroad("shop"), robotGlobal, []string{signedIn}},
		{"a global name that a tenant impersonated", confined(abroad("farm"), "shop"), robotGlobal, []string{signedIn}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got := Recorded(Describe(tc.shown))
			if got.GetName() != tc.want || !sameGroups(got.GetGroups(), tc.groups) || IsConfined(got) != IsConfined(tc.shown) {
				t.Errorf("got %+v, want %q in %v, as confined as before", got, tc.want, tc.groups)
			}
		})
	}
}

func TestRequiredGroups(t *testing.T) {
	for _, tc := range []struct {
		name, required string
		caller         user.Info
		want           bool
	}{
		{"none required", "", person("ann"), true},
		{"one held", "a", person("ann", "a"), true},
		{"one missing", "a", person("ann", "ab"), false},
		{"both held", "a, b", person("ann", "b", "a"), true},
		{"one of both", "a,b", person("ann", "a"), false},
		{"the second alternative", "a,b;c", person("ann", "c"), true},
		{"half of each alternative", "a,b;c,d", person("ann", "a", "d"), false},
		{"an empty alternative", "a;", person("ann"), false},
		{"an admin", "a", person("ann", AdminGroup), true},
		{"a confined member", "a", confined(person("ann", "a"), "farm"), false},
		{"an account by its workspace", "system:cluster:farm", robot("farm"), true},
		{"an account by a group of its home", "system:serviceaccounts", robot("farm"), false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if got := InGroupsOnMount(tc.caller, tc.required); got != tc.want {
				t.Errorf("%v meets %q: %v, want %v", tc.caller.GetGroups(), tc.required, got, tc.want)
			}
		})
	}
}
