package faults

import (
	"context"
	"math/rand/v2"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	visitor = "visitor"
	// heldAtOnce makes a grant, or an owner, last through some faults.
	heldAtOnce = 8
)

// grants gives the visitor rights and takes them away. Each is to a name of its own, which is never
// granted again, so a write that was not answered and lands late cannot excuse a wrong answer.
type grants struct {
	*workload
	admins, visitors []*kubernetes.Clientset
	// litter is those whose role or binding may still exist, and that nothing is expected of.
	held, revoked, litter []string
}

func startGrants(t *testing.T, w *workload) *grants {
	t.Helper()
	w.root().NewWorkspace(t, "guarded").Create(t, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", toVisitor("system:kcp:workspace:access"))
	g := &grants{workload: w, admins: w.typed(t, "/clusters/root:guarded")}
	for _, r := range w.replicas {
		g.visitors = append(g.visitors, r.At("/clusters/root:guarded").WithToken(testserver.Token(visitor)).Typed(t))
	}
	w.repeat(20*pace, g.step)
	return g
}

func toVisitor(role string) *rbacv1.ClusterRoleBinding {
	return &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
		Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: visitor}},
	}
}

func (g *grants) step(ctx context.Context, random *rand.Rand) {
	if len(g.held) < heldAtOnce {
		g.grant(ctx, random)
	} else {
		g.revoke(ctx, random)
	}
	if len(g.held) > 0 {
		g.try(ctx, pick(random, g.held), grantHonoured)
	}
	if len(g.revoked) > 0 {
		g.try(ctx, pick(random, g.revoked), revokedRefused)
	}
	for rbac := pick(random, g.admins).RbacV1(); len(g.litter) > 0; g.litter = g.litter[1:] {
		if !gone(rbac.ClusterRoleBindings().Delete(ctx, g.litter[0], metav1.DeleteOptions{})) || !gone(rbac.ClusterRoles().Delete(ctx, g.litter[0], metav1.DeleteOptions{})) {
			return
		}
	}
}

func gone(err error) bool { return err == nil || apierrors.IsNotFound(err) }

func (g *grants) grant(ctx context.Context, random *rand.Rand) {
	name, rbac := g.next("grant-"), pick(random, g.admins).RbacV1()
	_, err := rbac.ClusterRoles().Create(ctx, &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: []string{name}, Verbs: []string{"get"}}},
	}, metav1.CreateOptions{})
	if err == nil {
		_, err = rbac.ClusterRoleBindings().Create(ctx, toVisitor(name), metav1.CreateOptions{})
	}
	if err != nil {
		g.litter = append(g.litter, name)
		return
	}
	g.held = append(g.held, name)
	g.try(ctx, name, grantHonoured)
}

func (g *grants) revoke(ctx context.Context, random *rand.Rand) {
	name, rbac := g.held[0], pick(random, g.admins).RbacV1()
	g.held, g.litter = g.held[1:], append(g.litter, name)
	var err error
	switch random.IntN(3) {
	case 0:
		err = rbac.ClusterRoleBindings().Delete(ctx, name, metav1.DeleteOptions{})
	case 1:
		err = rbac.ClusterRoles().Delete(ctx, name, metav1.DeleteOptions{})
	default:
		_, err = rbac.ClusterRoles().Update(ctx, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.UpdateOptions{})
	}
	if err == nil {
		g.revoked = append(g.revoked, name)
		g.try(ctx, name, revokedRefused)
	}
}

// try uses a grant on every replica. Its ConfigMap does not exist, so 404 means that it was honoured.
func (g *grants) try(ctx context.Context, name string, p promise) {
	for i, client := range g.visitors {
		_, err := client.CoreV1().ConfigMaps("default").Get(ctx, name, metav1.GetOptions{})
		if gone(err) || apierrors.IsForbidden(err) {
			g.expect(p, gone(err) == (p == grantHonoured), "replica %d answers %s with: %v", i, name, err)
		}
	}
}

func (g *grants) finish(t *testing.T) {
	for _, name := range g.held {
		g.try(t.Context(), name, grantHonoured)
	}
	for _, name := range g.revoked {
		g.try(t.Context(), name, revokedRefused)
	}
}
