package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

func TestASuspendedTreeIsClosedToAllButServerAdmins(t *testing.T) {
	t.Parallel()
	s := treeServer(t)
	org, elsewhere := s.NewTenant(t), s.NewTenant(t)
	team := treeTeam(t, org, "team")
	deep, provider := team.NewWorkspace(t, "deep"), newMarket(t, s.NewTenant(t), "widgets", marketWidget)
	accessBindRole(t, provider.Workspace, "bob", "cluster-admin")
	accessGrant(t, provider.Workspace, "alice", accessRule("bind", "apis.kcp.io", "apiexports"))
	deep.Create(t, marketBindings, provider.binding("widgets"))
	deep.Create(t, marketWidgets, marketWidget.object("kept", "red"))
	saCreateRobot(t, deep)
	token := saToken(t, deep, "")
	accessBindRole(t, elsewhere, "Group/system:cluster:"+deep.ID, "cluster-admin")
	inside, abroad := accessWatch(t, deep.Client, accessMaps), accessWatch(t, elsewhere.WithToken(token), accessMaps)

	kcpAnnotate(t, org.Client, treeChild("team"), treeSuspended, `"Rechnung überfällig"`).Expect(t, http.StatusOK)
	accessExpired(t, "a watch in the tree", inside)
	accessExpired(t, "its account's watch elsewhere", abroad)
	for _, c := range []*testserver.Client{team.Client, deep.Client, s.At("/clusters/" + deep.ID).As("alice"), deep.WithToken(token), elsewhere.WithToken(token)} {
		apiRefused(t, c.Get(t, "/apis"), http.StatusForbidden, team.Path, "Rechnung überfällig")
	}
	accessSameRefusal(t, func(name string) *testserver.Response {
		return s.At("/clusters/"+org.Path+":"+name).As("bob").Get(t, accessMaps)
	}, "team", "missing")
	apiEqual(t, "a review of its token", saReview(t, elsewhere, token).Authenticated, false)
	apiRefused(t, provider.view(deep.ID).As("bob").Get(t, marketWidgets+"/kept"), http.StatusForbidden, "closed for now")
	marketExpectList(t, provider.view("*").As("bob"), marketAllWidgets, deep.ID+"/kept")
	admin := s.At("/clusters/" + team.Path)
	kcpWarned(t, kcpAnnotate(t, admin, accessSelf, treeSuspended, "null"), "has no effect")
	team.Get(t, accessMaps).Expect(t, http.StatusForbidden)

	for _, reason := range []string{`""`, `"false"`, `"` + strings.Repeat("x", 1025) + `"`} {
		kcpAnnotate(t, org.Client, treeChild("team"), treeSuspended, reason).Expect(t, http.StatusUnprocessableEntity)
	}
	kcpAnnotate(t, org.Client, treeChild("team"), treeSuspended, "null").Expect(t, http.StatusOK)
	deep.Get(t, marketWidgets+"/kept").Expect(t, http.StatusOK)
	elsewhere.WithToken(token).Get(t, accessMaps).Expect(t, http.StatusOK)
}

func TestAForcedDeletionWaitsForNothingInsideTheTree(t *testing.T) {
	t.Parallel()
	org := shared.Server(t).NewTenant(t)
	team := org.NewWorkspace(t, "team")
	org.Create(t, accessTypes, marketObject("tenancy.kcp.io/v1alpha1", "WorkspaceType", "slow", "terminator: true"))
	team.Create(t, testserver.WorkspacesPath, accessWorkspace("deep, finalizers: [example.com/never]", "type: {name: slow}"))
	deep := org.At("/clusters/" + team.Path + ":deep")
	deep.Create(t, accessMaps, treeHeld("held"))
	deep.Create(t, "/api/v1/namespaces", accessObject("v1", "Namespace", "held", "spec: {finalizers: [example.com/never]}"))
	accessPatch(t, deep, accessSelf, "metadata: {finalizers: [example.com/never]}").Expect(t, http.StatusOK)

	accessDelete(t, org.Client, treeChild("team"))
	accessCondition(t, org.Client, treeChild("team"), "WorkspaceContentDeleted", "False")
	kcpAnnotate(t, org.Client, treeChild("team"), treeForce, `"true"`).Expect(t, http.StatusOK)
	org.Await(t, treeChild("team"), http.StatusNotFound)
	deep.Get(t, accessSelf).Expect(t, http.StatusForbidden)
}

func TestADeletedTreeIsKeptAndComesBackWhole(t *testing.T) {
	t.Parallel()
	s := treeServer(t)
	department := s.NewTenant(t)
	org, provider := department.NewWorkspace(t, "org"), newMarket(t, s.NewTenant(t), "widgets", marketWidget)
	team := treeTeam(t, org, "team")
	deep := team.NewWorkspace(t, "deep")
	s.At("/clusters/"+deep.ID).Create(t, marketBindings, provider.binding("widgets"))
	widget := deep.Create(t, marketWidgets, marketWidget.object("kept", "red"))
	robot, uid := kcpTenantAdmin(t, deep), org.Get(t, treeChild("team")).Field(t, "metadata", "uid")
	department.Create(t, treeQuotas, treeQuota("two", "hard: {workspaces: 2}"))
	seen, inside := accessWatch(t, provider.view("*"), marketAllWidgets), accessWatch(t, deep.Client, accessMaps)

	accessDelete(t, org.Client, treeChild("team"))
	org.Get(t, treeChild("team")).Expect(t, http.StatusNotFound)
	accessExpired(t, "a watch in the tree", inside)
	for _, c := range []*testserver.Client{deep.Client, robot, s.At("/clusters/" + deep.ID), provider.view(deep.ID)} {
		c.Get(t, marketWidgets).Expect(t, http.StatusForbidden)
	}
	apiRefused(t, org.Do(t, http.MethodPost, testserver.WorkspacesPath, accessWorkspace("team", "")), http.StatusForbidden, "with 2 in use")
	wantText(t, org.Kubectl().Run(t, "get", "deletedworkspaces"), team.ID, "team", "in 2d2h")
	treeUndelete(t, treeAs(org, "alice"), team.ID).Expect(t, http.StatusForbidden)
	org.Do(t, http.MethodPost, treeDeleted+"/"+team.ID+"/undelete?dryRun=All", `{}`).Expect(t, http.StatusCreated)
	deep.Get(t, marketWidgets).Expect(t, http.StatusForbidden)

	treeUndelete(t, org, team.ID).Expect(t, http.StatusCreated)
	apiEqual(t, "the Workspace's UID", org.Get(t, treeChild("team")).Field(t, "metadata", "uid"), uid)
	apiEqual(t, "the object's UID", robot.Get(t, marketWidgets+"/kept").Field(t, "metadata", "uid"), widget.Field(t, "metadata", "uid"))
	deep.Create(t, marketWidgets, marketWidget.object("next", "red"))
	marketExpectEvents(t, seen, "ADDED "+deep.ID+"/next")

	accessDelete(t, department.Client, treeQuotas+"/two")
	accessDelete(t, org.Client, treeChild("team"))
	successor := org.NewWorkspace(t, "team")
	apiRefused(t, treeUndelete(t, org, team.ID), http.StatusConflict, "already exists")
	accessDelete(t, org.Client, treeDeleted+"/"+team.ID)
	marketExpectEvents(t, seen, "DELETED "+deep.ID+"/kept", "DELETED "+deep.ID+"/next")
	org.Await(t, treeDeleted+"/"+team.ID, http.StatusNotFound)
	apiEqual(t, "the successor's phase", org.Get(t, treeChild("team")).Field(t, "status", "phase"), "Ready")
	successor.CreateConfigMap(t, "unharmed")
	apiEqual(t, "the workspaces in use", treeUsed(t, department, "org", "workspaces"), 1)
}

func TestAKeptTreeIsPurgedWhenItsTimeIsUpOrItsParentGoes(t *testing.T) {
	t.Parallel()
	s := treeServer(t)
	org := s.NewTenant(t)
	lasting := org.NewWorkspace(t, "lasting")
	lasting.Create(t, accessMaps, treeHeld("held"))
	accessDelete(t, org.Client, treeChild("lasting"))
	s.Restart(t, testserver.WithOptions(func(o *server.Options) { o.DeletedWorkspaceRetention = time.Millisecond }))
	root, name := s.Root(), strings.TrimPrefix(org.Path, "root:")
	s.At("/clusters/"+org.ID).Get(t, treeDeleted+"/"+lasting.ID).Expect(t, http.StatusOK)

	accessDelete(t, root.Client, treeChild(name))
	testserver.Eventually(t, "the purge waits for the finalizer", func() error {
		if answer := root.Get(t, treeDeleted+"/"+org.ID); !strings.Contains(answer.Field(t, "status", "message"), "deletedworkspaces") {
			return fmt.Errorf("%v", answer)
		}
		return nil
	})
	apiRefused(t, treeUndelete(t, root, org.ID), http.StatusConflict, "being purged")
	kcpAnnotate(t, root.Client, treeDeleted+"/"+org.ID, treeForce, `"true"`).Expect(t, http.StatusOK)
	root.Await(t, treeDeleted+"/"+org.ID, http.StatusNotFound)
	marketExpectList(t, s.At("/clusters/*"), "/apis/core.kcp.io/v1alpha1/logicalclusters", "root/cluster")
}

func TestAWorkspaceIsKeptOnceItsOwnFinalizersAreGone(t *testing.T) {
	t.Parallel()
	org := treeServer(t).NewTenant(t)
	team := org.NewWorkspace(t, "team")
	accessPatch(t, org.Client, treeChild("team"), "metadata: {finalizers: [example.com/hold]}").Expect(t, http.StatusOK)
	accessDelete(t, org.Client, treeChild("team"))
	apiEqual(t, "the phase", org.Get(t, treeChild("team")).Field(t, "status", "phase"), "Deleting")
	accessPatch(t, org.Client, treeChild("team"), "metadata: {finalizers: null}").Expect(t, http.StatusOK)
	org.Await(t, treeDeleted+"/"+team.ID, http.StatusOK)
	treeUndelete(t, org, team.ID).Expect(t, http.StatusCreated)
	apiEqual(t, "the phase", org.Get(t, treeChild("team")).Field(t, "status", "phase"), "Ready")
}
