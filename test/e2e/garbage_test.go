package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/test/testserver"
)

// garbageOwner names an object that has never existed.
func garbageOwner(kind lifeKind) lifeObject {
	return lifeObject{kind: kind, name: "never", uid: "none"}
}

func TestGarbageIsCollectedAcrossKinds(t *testing.T) {
	t.Parallel()
	server := shared.Server(t)
	provider, home := lifeProvider(t, server.Client), server.NewTenant(t).Client
	lifeCRDs.create(t, home, lifeWidgetCRD)
	lifeBindings(provider).create(t, home, "databases")
	exports := lifeKind{"apis.kcp.dev/v1alpha1", "APIExport", "/apis/apis.kcp.dev/v1alpha1/apiexports", ""}

	for _, tc := range []struct{ owner, dependent lifeKind }{
		{lifeConfigMaps, lifeWidgets}, {lifeWidgets, lifeDatabases}, {lifeDatabases, lifeSecrets},
		{lifeRoles, lifeConfigMaps}, {exports, lifeRoles}, {lifeNamespaces, lifeWorkspaces}, {lifeWorkspaces, lifeNamespaces},
	} {
		t.Run(tc.owner.kind+" owns "+tc.dependent.kind, func(t *testing.T) {
			t.Parallel()
			family := func(metadata ...string) (owner, dependent lifeObject) {
				name := testserver.UniqueName("family")
				owner = tc.owner.create(t, home, name)
				return owner, tc.dependent.create(t, home, name, append(metadata, lifeOwnedBy(owner))...)
			}

			owner, dependent := family(lifeHeld)
			owner.deleteWith(t, metav1.DeletePropagationBackground)
			owner.awaitGone(t)
			dependent.awaitMarked(t)
			dependent.release(t)
			dependent.awaitGone(t)

			owner, dependent = family(lifeHeld)
			owner.deleteWith(t, metav1.DeletePropagationForeground)
			dependent.awaitMarked(t)
			if finalizers := owner.get(t).GetFinalizers(); !slices.Contains(finalizers, metav1.FinalizerDeleteDependents) {
				t.Errorf("an owner with a dependent left has the finalizers %v", finalizers)
			}
			dependent.release(t)
			owner.awaitGone(t)
			home.Get(t, dependent.path).Expect(t, http.StatusNotFound)

			owner, dependent = family()
			owner.deleteWith(t, metav1.DeletePropagationOrphan)
			owner.awaitGone(t)
			dependent.awaitOwners(t, 0)
		})
	}
}

func TestGarbageStaysUntilItsLastOwnerGoes(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t).Client
	first, second, last := lifeSecrets.create(t, home, "first"), lifeSecrets.create(t, home, "second"), lifeSecrets.create(t, home, "last")
	dependent := lifeConfigMaps.with("data: {kept: whole}").create(t, home, "shared", lifeOwnedBy(first, second, last))

	first.delete(t)
	dependent.awaitOwners(t, 2)
	second.deleteWith(t, metav1.DeletePropagationForeground)
	second.awaitGone(t)
	dependent.awaitOwners(t, 1)
	if got := home.Get(t, dependent.path).Field(t, "data", "kept"); got != "whole" {
		t.Errorf("the data is now %q", got)
	}
	last.delete(t)
	lifeSecrets.create(t, home, "last") // the same name is not the same owner
	dependent.awaitGone(t)
}

func TestGarbageInTheForegroundGoesFromTheBottomUp(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t).Client
	top := lifeConfigMaps.create(t, home, "top")
	middle := lifeConfigMaps.create(t, home, "middle", lifeOwnedBy(top))
	bottom := lifeConfigMaps.create(t, home, "bottom", lifeOwnedBy(middle), lifeHeld)
	aside := lifeConfigMaps.create(t, home, "aside", strings.Replace(lifeOwnedBy(top), "true", "false", 1), lifeHeld)

	top.deleteWith(t, metav1.DeletePropagationForeground)
	for _, waiting := range []lifeObject{bottom, aside, middle, top} {
		waiting.awaitMarked(t)
	}
	bottom.release(t)
	top.awaitGone(t)
	home.Get(t, middle.path).Expect(t, http.StatusNotFound)
	aside.awaitMarked(t) // it does not block its owner
}

func TestGarbageInACycleIsCollected(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t).Client
	for _, length := range []int{1, 2, 3} {
		ring := []lifeObject{lifeConfigMaps.create(t, home, testserver.UniqueName("ring"))}
		for len(ring) < length {
			ring = append(ring, lifeConfigMaps.create(t, home, testserver.UniqueName("ring"), lifeOwnedBy(ring[len(ring)-1])))
		}
		ring[0].patch(t, lifeOwnedBy(ring[length-1]))
		ring[0].deleteWith(t, metav1.DeletePropagationForeground)
		for _, member := range ring {
			member.awaitGone(t)
		}
	}
}

func TestGarbageOwnersCountOnlyInTheirOwnWorkspaceAndNamespace(t *testing.T) {
	t.Parallel()
	server := shared.Server(t)
	home, away := server.NewTenant(t).Client, server.NewTenant(t).Client
	lifeNamespaces.create(t, home, "other")
	owner := lifeSecrets.create(t, home, "owner")
	lifeSecrets.create(t, away, "owner").delete(t)
	dependent := lifeConfigMaps.create(t, home, "dependent", lifeOwnedBy(owner, garbageOwner(lifeSecrets)))

	lifeConfigMaps.create(t, away, "dependent", lifeOwnedBy(owner)).awaitGone(t)
	lifeConfigMaps.in("other").create(t, home, "dependent", lifeOwnedBy(owner)).awaitGone(t)
	dependent.awaitOwners(t, 1)
}

// In these tests, the loss of a reference to an owner that is certainly absent shows that the object has been judged.
func TestGarbageWithAnOwnerThatCannotBeLookedUpStays(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t).Client
	lifeRoles.create(t, home, "unnamespaced", lifeOwnedBy(garbageOwner(lifeSecrets), garbageOwner(lifeRoles))).awaitOwners(t, 1)

	early := lifeConfigMaps.create(t, home, "early", lifeOwnedBy(garbageOwner(lifeWidgets), garbageOwner(lifeSecrets)))
	early.awaitOwners(t, 1)
	lifeCRDs.create(t, home, lifeWidgetCRD)
	early.awaitGone(t)
}

func TestGarbageIgnoresOwnersOutsideTheMetadata(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t).Client
	lifeCRDs.create(t, home, lifeWidgetCRD)
	named, owner := lifeSecrets.create(t, home, "named"), lifeSecrets.create(t, home, "owner")
	widget := lifeWidgets.with("a: {ownerReferences: [1]}\nb: {"+lifeOwnedBy(named)+"}").create(t, home, "nesting", lifeOwnedBy(owner))
	named.deleteWith(t, metav1.DeletePropagationForeground)
	named.awaitGone(t)
	widget.awaitOwners(t, 1)
	owner.delete(t)
	widget.awaitGone(t)
}

func TestGarbageNeverIncludesWhatAWorkspaceNeeds(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t).Client
	for _, path := range []string{lifeSelf, "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"} {
		owner, needed := lifeRoles.create(t, home, "owner"), lifeObject{at: home, path: path}
		needed.patch(t, lifeOwnedBy(owner))
		owner.deleteWith(t, metav1.DeletePropagationForeground)
		owner.awaitGone(t)
		needed.awaitOwners(t, 0)
	}
}

func TestGarbageContainersAreEmptiedFirst(t *testing.T) {
	t.Parallel()
	server := shared.Server(t)
	provider, home := lifeProvider(t, server.Client), server.NewTenant(t)
	owner := lifeRoles.create(t, home.Client, "owner")
	containers := []lifeObject{
		lifeCRDs.create(t, home.Client, lifeWidgetCRD, lifeOwnedBy(owner)),
		lifeBindings(provider).create(t, home.Client, "databases", lifeOwnedBy(owner)),
		lifeNamespaces.create(t, home.Client, "owned", lifeOwnedBy(owner)),
		lifeWorkspaces.create(t, home.Client, "owned", lifeOwnedBy(owner)),
	}
	contents := []lifeObject{
		lifeWidgets.create(t, home.Client, "held", lifeHeld),
		lifeDatabases.create(t, home.Client, "held", lifeHeld),
		lifeSecrets.in("owned").create(t, home.Client, "held", lifeHeld),
		lifeSecrets.create(t, home.At("/clusters/"+home.Path+":owned"), "held", lifeHeld),
	}
	// These lose their owners together with the owners' kinds.
	ofWidget := lifeConfigMaps.create(t, home.Client, "of-widget", lifeOwnedBy(contents[0]))
	ofDatabase := lifeConfigMaps.create(t, home.Client, "of-database", lifeOwnedBy(contents[1]))

	owner.delete(t)
	for i, container := range containers {
		contents[i].awaitMarked(t)
		container.awaitMarked(t)
		contents[i].release(t)
		container.awaitGone(t)
	}
	home.Get(t, ofWidget.path).Expect(t, http.StatusNotFound)
	home.Get(t, ofDatabase.path).Expect(t, http.StatusNotFound)
}

func TestGarbageCollectionResumesAfterARestart(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	home := server.NewTenant(t).Client
	waiting, living := lifeSecrets.create(t, home, "waiting"), lifeSecrets.create(t, home, "living")
	held := lifeConfigMaps.create(t, home, "held", lifeOwnedBy(waiting), lifeHeld)
	kept := lifeConfigMaps.create(t, home, "kept", lifeOwnedBy(living))
	early := lifeConfigMaps.create(t, home, "early", lifeOwnedBy(garbageOwner(lifeWidgets)))
	waiting.deleteWith(t, metav1.DeletePropagationForeground)

	server.Restart(t)
	held.awaitMarked(t)
	waiting.awaitMarked(t)
	held.release(t)
	waiting.awaitGone(t)
	kept.awaitOwners(t, 1)
	living.delete(t)
	kept.awaitGone(t)
	lifeCRDs.create(t, home, lifeWidgetCRD)
	early.awaitGone(t)
}
