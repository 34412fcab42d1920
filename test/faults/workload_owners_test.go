package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/warren-gateway/warren/test/testserver"
)

// owners makes ConfigMaps that own others, and deletes most of them in each of the three ways.
type owners struct {
	*workload
	clients []corev1client.ConfigMapInterface
	// elder is never deleted.
	elder metav1.OwnerReference
	// families is those whose creation was acknowledged, and doomed those of them that are next to go.
	families, doomed []*family
}

// family is an owner and its dependent.
type family struct {
	owner, dependent string
	// shared says that the elder owns the dependent too.
	shared bool
	// policy is set once a deletion has been sent, and deleted once that has been acknowledged.
	policy  metav1.DeletionPropagation
	deleted bool
}

func startOwners(t *testing.T, w *workload) *owners {
	t.Helper()
	var elder corev1.ConfigMap
	w.root().NewWorkspace(t, "families").Create(t, testserver.ConfigMapsPath, configMap("elder", "")).Into(t, &elder)
	o := &owners{workload: w, clients: w.configMapsAt(t, "/clusters/root:families"), elder: referenceTo(&elder)}
	w.repeat(15*pace, func(ctx context.Context, random *rand.Rand) {
		if len(o.doomed) < heldAtOnce {
			o.create(ctx, random)
		} else {
			o.delete(ctx, random)
		}
	})
	return o
}

func referenceTo(owner *corev1.ConfigMap) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: owner.Name, UID: owner.UID, BlockOwnerDeletion: new(true)}
}

func (o *owners) create(ctx context.Context, random *rand.Rand) {
	f := &family{owner: o.next("owner-"), dependent: o.next("dependent-"), shared: random.IntN(4) == 0}
	owner, err := pick(random, o.clients).Create(ctx, configMap(f.owner, ""), metav1.CreateOptions{})
	if err != nil {
		return
	}
	dependent := configMap(f.dependent, "")
	if dependent.OwnerReferences = []metav1.OwnerReference{referenceTo(owner)}; f.shared {
		dependent.OwnerReferences = append(dependent.OwnerReferences, o.elder)
	}
	if _, err := pick(random, o.clients).Create(ctx, dependent, metav1.CreateOptions{}); err != nil {
		return
	}
	if o.families = append(o.families, f); random.IntN(8) > 0 {
		o.doomed = append(o.doomed, f)
	}
}

func (o *owners) delete(ctx context.Context, random *rand.Rand) {
	f := o.doomed[0]
	_, err := pick(random, o.clients).Get(ctx, f.dependent, metav1.GetOptions{})
	if !gone(err) {
		return
	}
	o.expect(dependentKept, err == nil, "%+v: %v", *f, err)
	o.doomed = o.doomed[1:]
	f.policy = pick(random, []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground, metav1.DeletePropagationOrphan})
	f.deleted = pick(random, o.clients).Delete(ctx, f.owner, metav1.DeleteOptions{PropagationPolicy: &f.policy}) == nil
	if f.deleted && f.policy == metav1.DeletePropagationBackground { // the others wait for the collector
		if _, err := pick(random, o.clients).Get(ctx, f.owner, metav1.GetOptions{}); gone(err) {
			o.expect(deletedGone, err != nil, "%+v", *f)
		}
	}
}

// finish gives the collector time for what a crash interrupted. What it wrongly deleted cannot come back meanwhile.
func (o *owners) finish(t *testing.T) {
	testserver.Eventually(t, "garbage, and nothing else, is collected", func() error {
		exists := map[string]bool{}
		for _, item := range o.replicas[0].At("/clusters/root:families").Await(t, testserver.ConfigMapsPath, http.StatusOK).Items(t) {
			if exists[item.GetName()] = true; item.GetDeletionTimestamp() != nil {
				return fmt.Errorf("%s is still being deleted", item.GetName())
			}
		}
		for _, f := range o.families {
			owner, dependent := exists[f.owner], exists[f.dependent]
			if f.deleted && owner || f.policy == "" && !owner || dependent != (owner || f.shared || f.policy == metav1.DeletePropagationOrphan) {
				return fmt.Errorf("of %+v, the owner exists: %t, and the dependent: %t", *f, owner, dependent)
			}
		}
		return nil
	})
	t.Logf("%d owners with a dependent", len(o.families))
}
