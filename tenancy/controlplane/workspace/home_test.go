package workspace

import (
	"strings"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
)

// A change to any of these would part a user from their stored home.
func TestThePathOfAHome(t *testing.T) {
	for _, tc := range []struct{ name, user, want string }{
		{"a label", "ann-2", "user:ann-2"},
		{"a capital", "Ann", "user:ann--c4rzw3rfaeidgdw2msrjyyil"},
		{"an address", "ann@example.com", "user:ann-example-com--ohkpkx3s7iji362grindsakq"},
		{"a colon", "oidc:ann", "user:oidc-ann--l7ra5xuwc4zr3qbfuyanz4im"},
		{"nothing readable", "@@", "user:user--gmyolostzme2xf65fb5nrorq"},
		{"the label of another name", "ann--c4rzw3rfaeidgdw2msrjyyil", "user:ann-c4rzw3rfaeidgdw2msrjyyil--tc2a7kkub7c3rerj2n2zpyfi"},
		{"a long name", strings.Repeat("a", 64), "user:" + strings.Repeat("a", 30) + "--77qfj7t24dfw3rs4hl43mhks"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got := homePath(tc.user).String()
			if _, err := tenancy.ParsePath(got); got != tc.want || err != nil {
				t.Errorf("got %s (%v), want %s", got, err, tc.want)
			}
		})
	}
}

func TestWhoGetsAHome(t *testing.T) {
	t.Parallel()
	m := newManager(t)
	for _, tc := range []struct {
		name   string
		caller user.Info
		in     logicalcluster.Name
		reason metav1.StatusReason
	}{
		{"outside root", ann, "farm", metav1.StatusReasonNotFound},
		{"a service account", &user.DefaultInfo{Name: "system:serviceaccount:default:robot"}, tenancy.Root, metav1.StatusReasonForbidden},
		{"a confined user", &user.DefaultInfo{Name: "ann", Extra: map[string][]string{authz.ConfinementKey: {"cluster:root"}}}, tenancy.Root, metav1.StatusReasonForbidden},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if _, err := m.home(as(t, tc.caller, tc.in)); apierrors.ReasonForError(err) != tc.reason || m.Directory.Len() != 1 {
				t.Errorf("got %v and %d workspaces, want %s and only root", err, m.Directory.Len(), tc.reason)
			}
		})
	}
	t.Run("a user gets one, and alone", func(t *testing.T) {
		first, err := m.home(as(t, ann, tenancy.Root))
		must(t, err)
		second, err := m.home(as(t, ann, tenancy.Root))
		must(t, err)
		home := m.Directory.Resolve(logicalcluster.NewPath("user:ann"))
		if home == nil || home.ID.String() != first.Spec.Cluster || second.UID != first.UID || first.Status.Phase != "Ready" {
			t.Fatalf("the path leads to %+v, and the answers are %+v and %+v", home, first, second)
		}
		own, err := m.Authorizer.CanAccess(home, ann)
		must(t, err)
		other, err := m.Authorizer.CanAccess(home, ben)
		must(t, err)
		if !own || other {
			t.Errorf("its user may enter: %v, another: %v", own, other)
		}
	})
}
