package objectstore_test

import (
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"

	"github.com/warren-gateway/warren/tenancy"
)

func TestAnUpdateWritesOnlyWhatItMayAndMust(t *testing.T) {
	t.Parallel()
	p := newPods(t)
	must(t, p.Create(t.Context(), "/pods/test-ns/old", newPod("old"), nil, 0))
	succeeded := func(err error) bool { return err == nil }
	for _, step := range []struct {
		what, name, node string
		mayCreate        bool
		preconditions    *storage.Preconditions
		outcome          func(error) bool
		writes           bool
	}{
		{what: "an object that only the neighbours have", name: "foo", outcome: storage.IsNotFound},
		{what: "a missing object that may be created", name: "foo", mayCreate: true, outcome: succeeded, writes: true},
		{what: "no change", name: "old", outcome: succeeded},
		{what: "another UID", name: "old", node: "a", preconditions: storage.NewUIDPreconditions("second"), outcome: storage.IsInvalidObj},
		{what: "the same UID", name: "old", node: "a", preconditions: storage.NewUIDPreconditions("first"), outcome: succeeded, writes: true},
	} {
		key, before, out := "/pods/test-ns/"+step.name, p.Store.Revision(), &example.Pod{}
		err := p.GuaranteedUpdate(t.Context(), key, out, step.mayCreate, step.preconditions, storage.SimpleUpdate(func(runtime.Object) (runtime.Object, error) {
			pod := newPod(step.name)
			pod.Spec.NodeName = step.node
			return pod, nil
		}), nil)
		if wrote := p.Store.Revision() > before; !step.outcome(err) || wrote != step.writes {
			t.Fatalf("%s: error %v, wrote %t", step.what, err, wrote)
		}
		if err != nil {
			continue
		}
		var read example.Pod
		must(t, p.Get(t.Context(), key, storage.GetOptions{}, &read))
		if read.ResourceVersion != out.ResourceVersion || read.Spec.NodeName != step.node {
			t.Errorf("%s: returned %+v, but stored %+v", step.what, out, read)
		}
		p.checkStored(t.Context(), t, key)
	}
}

func TestAWriteNeedsOneWorkspace(t *testing.T) {
	t.Parallel()
	p := newPods(t)
	before := p.Store.Revision()
	if err := p.Storage.Create(t.Context(), "/pods/test-ns/a", newPod("a"), nil, 0); !apierrors.IsInternalError(err) {
		t.Errorf("with no workspace: %v", err)
	}
	if err := p.Storage.Create(tenancy.WithCluster(t.Context(), tenancy.Wildcard), "/pods/home/a", newPod("a"), nil, 0); !apierrors.IsInternalError(err) {
		t.Errorf("in the wildcard: %v", err)
	}
	if p.Store.Revision() != before {
		t.Error("something was written")
	}
}
