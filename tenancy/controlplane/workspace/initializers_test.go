package workspace

import (
	"fmt"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/storage"
)

type (
	initializers = []corev1alpha1.LogicalClusterInitializer
	terminators  = []corev1alpha1.LogicalClusterTerminator
)

func waitingFor(first initializers, last terminators) *corev1alpha1.LogicalCluster {
	return &corev1alpha1.LogicalCluster{Status: corev1alpha1.LogicalClusterStatus{Initializers: first, Terminators: last}}
}

func TestPhases(t *testing.T) {
	for _, tc := range []struct {
		name    string
		self    *corev1alpha1.LogicalCluster
		deleted bool
		want    string
	}{
		{"nothing to wait for", waitingFor(nil, nil), false, "Ready"},
		{"an initializer", waitingFor(initializers{"a"}, terminators{"a"}), false, "Initializing"},
		{"a terminator", waitingFor(nil, terminators{"a"}), false, "Ready"},
		{"deleted with a terminator", waitingFor(initializers{"a"}, terminators{"a"}), true, "Terminating"},
		{"deleted with an initializer", waitingFor(initializers{"a"}, nil), true, "Deleting"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if tc.deleted {
				storage.MarkDeleted(tc.self)
			}
			derivePhase(tc.self)
			if phase, label := string(tc.self.Status.Phase), tc.self.Labels[tenancyv1alpha1.WorkspacePhaseLabel]; phase != tc.want || label != tc.want {
				t.Errorf("the phase is %s and its label %s, want %s", phase, label, tc.want)
			}
		})
	}
}

func TestWhoMayReleaseAWorkspace(t *testing.T) {
	t.Parallel()
	m := newManager(t)
	addWorkspace(t, m, ann, tenancy.Root, "farm", "universal")
	through := func(service tenancy.Service, owner, name string) tenancy.Address {
		return tenancy.Address{Service: service, Owner: logicalcluster.NewPath(owner), Name: name}
	}
	direct, initializing, terminating := tenancy.Address{Service: tenancy.WorkspaceService}, through(tenancy.InitializingService, "root", "a"), through(tenancy.TerminatingService, "root", "a")
	old := waitingFor(initializers{"root:a", "root:b"}, terminators{"root:a"})
	initialized, terminated := waitingFor(initializers{"root:b"}, old.Status.Terminators), waitingFor(old.Status.Initializers, nil)
	for _, tc := range []struct {
		name    string
		caller  user.Info
		address tenancy.Address
		self    *corev1alpha1.LogicalCluster
		refusal string
	}{
		{"no change", ann, direct, old, ""},
		{"a tenant", ann, direct, initialized, `initializer "root:a" can be removed only`},
		{"a server admin", admin, direct, waitingFor(nil, nil), ""},
		{"a server admin who adds one", admin, direct, waitingFor(initializers{"root:c"}, nil), `"root:c" cannot be added`},
		{"an initializer", ann, initializing, initialized, ""},
		{"an initializer, for another", ann, initializing, waitingFor(nil, old.Status.Terminators), `initializer "root:b"`},
		{"an initializer, for its terminator", ann, initializing, terminated, `terminator "root:a"`},
		{"a namesake in another workspace", ann, through(tenancy.InitializingService, "root:farm", "a"), initialized, `initializer "root:a"`},
		{"a namesake in no workspace", ann, through(tenancy.InitializingService, "root:gone", "a"), initialized, `initializer "root:a"`},
		{"a terminator", ann, terminating, terminated, ""},
		{"a terminator, for its initializer", ann, terminating, initialized, `initializer "root:a"`},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if err := m.checkRelease(tenancy.WithAddress(as(t, tc.caller, "child"), tc.address), tc.self, old); !refusedWith(err, tc.refusal) {
				t.Errorf("got %v, want the refusal %q", err, tc.refusal)
			}
		})
	}
}

func TestWhatAWorkspaceWaitsFor(t *testing.T) {
	t.Parallel()
	m, root := newManager(t), tenancy.Root
	offer := func(t *testing.T, name string) {
		write(t, m, func(txn *storage.Txn) error {
			return storage.Exports.Put(txn, root, &apisv1alpha2.APIExport{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: apisv1alpha2.APIExportStatus{IdentityHash: name}})
		})
	}
	binding := func(export string) typeSpec {
		return typeSpec{DefaultAPIBindings: []tenancyv1alpha1.APIExportReference{{Path: "root", Export: export}}}
	}
	deletion := func(name string, typeToo bool) func(*testing.T) {
		return func(t *testing.T) {
			must(t, storage.Workspaces.Update(t.Context(), m.Store, storage.Workspaces.Key(root, "", name), func(txn *storage.Txn, object *tenancyv1alpha1.Workspace) error {
				if storage.MarkDeleted(object); typeToo {
					txn.Delete(storage.WorkspaceTypes.Key(root, "", name))
				}
				return nil
			}))
		}
	}
	offer(t, "cows")
	addType(t, m, admin, root, "base", typeSpec{Initializer: true})
	for _, tc := range []struct {
		name string
		spec typeSpec
		// then happens between the create and the controller's turn.
		then              func(*testing.T)
		created, followed string
	}{
		{"inherited", typeSpec{Initializer: true, Extend: extending("base").Extend}, nil,
			"Initializing [root:inherited root:base] [], 0 bound", "Initializing [root:inherited root:base] [], 0 bound"},
		{"bound", binding("cows"), nil, "Ready [] [], 1 bound", "Ready [] [], 1 bound"},
		{"unbound", binding("pigs"), nil, "Initializing [system:apibindings] [], 0 bound", "Initializing [system:apibindings] [], 0 bound"},
		{"bound-later", binding("hens"), func(t *testing.T) { offer(t, "hens") }, "Initializing [system:apibindings] [], 0 bound", "Ready [] [], 1 bound"},
		{"held", typeSpec{Terminator: true}, deletion("held", false), "Ready [] [root:held], 0 bound", "Terminating [] [root:held], 0 bound"},
		{"orphaned", typeSpec{Terminator: true}, deletion("orphaned", true), "Ready [] [root:orphaned], 0 bound", "Deleting [] [], 0 bound"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			addType(t, m, admin, root, tc.name, tc.spec)
			id, key := addWorkspace(t, m, admin, root, tc.name, tc.name), storage.Workspaces.Key(root, "", tc.name)
			expect := func(when, want string) {
				t.Helper()
				object, err := storage.Workspaces.Decode(m.Store.Get(key))
				must(t, err)
				status, cluster := object.Status, m.Directory.Cluster(id)
				if got := fmt.Sprintf("%s %v %v, %d bound", status.Phase, status.Initializers, status.Terminators, len(cluster.Bindings)); got != want || cluster.Phase != status.Phase {
					t.Errorf("%s it shows %q and is routed as %s, want %q", when, got, cluster.Phase, want)
				}
			}
			if expect("once created", tc.created); tc.then != nil {
				tc.then(t)
			}
			must(t, m.Workspaces().Controllers[0].Reconcile(t.Context(), key, controller.Never))
			expect("once reconciled", tc.followed)
		})
	}
}
