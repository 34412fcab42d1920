package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/warren-gateway/warren/test/testserver"
)

func TestAMovedTreeKeepsItsIDsAndTakesItsNewPlace(t *testing.T) {
	t.Parallel()
	s := treeServer(t)
	company := s.NewTenant(t)
	sales, support := company.NewWorkspace(t, "sales"), company.NewWorkspace(t, "support")
	team := sales.NewWorkspace(t, "team")
	provider := newMarket(t, team, "widgets", marketWidget)
	deep := provider.consumer(t, "deep")
	deep.Create(t, marketWidgets, marketWidget.object("kept", "red"))
	team.Create(t, accessTypes, marketObject("tenancy.kcp.io/v1alpha1", "WorkspaceType", "leaf", "limitAllowedChildren: {none: true}"))
	team.Create(t, testserver.WorkspacesPath, accessWorkspace("leaf", "type: {name: leaf}"))
	saCreateRobot(t, deep)
	token, uid := saToken(t, deep, ""), sales.Get(t, treeChild("team")).Field(t, "metadata", "uid")
	sales.Create(t, accessMaps, accessMap("dependent, ownerReferences: [{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, name: team, uid: "+uid+"}]"))
	treeGrantBelow(t, sales, "alice", "cluster-admin")
	treeGrantBelow(t, support, "bob", "cluster-admin")
	seen, objects := accessWatch(t, provider.view("*"), marketAllWidgets), treeUsed(t, company, "sales", "objects")+treeUsed(t, company, "support", "objects")

	treeMove(t, sales, "team", support.Path+":crew").Expect(t, http.StatusCreated)
	crew, moved := s.At("/clusters/"+support.Path+":crew"), s.At("/clusters/"+support.Path+":crew:deep")
	apiEqual(t, "the Workspace's UID", support.Get(t, treeChild("crew")).Field(t, "metadata", "uid"), uid)
	apiEqual(t, "the old parent's children", apiNames(t, sales.Get(t, testserver.WorkspacesPath)), "")
	apiEqual(t, "the owners of its dependent", len(sales.Get(t, accessMaps+"/dependent").Expect(t, http.StatusOK).Object(t).GetOwnerReferences()), 0)
	deep.Get(t, accessMaps).Expect(t, http.StatusForbidden)
	moved.WithToken(token).Get(t, "/apis").Expect(t, http.StatusOK)
	moved.As("alice").Get(t, accessMaps).Expect(t, http.StatusForbidden)
	moved.As("bob").Create(t, marketWidgets, marketWidget.object("next", "red"))
	marketExpectEvents(t, seen, "ADDED "+deep.ID+"/next")
	for _, path := range []string{accessSelf, marketBindings + "/widgets"} {
		apiEqual(t, "the path on "+path, moved.Get(t, path).Field(t, "metadata", "annotations", "kcp.io/path"), support.Path+":crew:deep")
	}
	apiEqual(t, "a child's URL", crew.Get(t, treeChild("deep")).Field(t, "spec", "URL"), moved.URL())
	apiEqual(t, "the workspaces left behind", treeUsed(t, company, "sales", "workspaces"), 0)
	apiEqual(t, "the objects of both", treeUsed(t, company, "sales", "objects")+treeUsed(t, company, "support", "objects"), objects+1)

	// Whoever takes the old path gets nothing that referred to it.
	sales.NewWorkspace(t, "team").Create(t, accessTypes, marketObject("tenancy.kcp.io/v1alpha1", "WorkspaceType", "leaf", ""))
	apiRefused(t, s.At("/clusters/"+support.Path+":crew:leaf").Do(t, http.MethodPost, testserver.WorkspacesPath, accessWorkspace("below", "")), http.StatusForbidden, "allows only children")
}

func TestAMoveGivesNoOneAWayIn(t *testing.T) {
	t.Parallel()
	s := treeServer(t)
	company := s.NewTenant(t)
	from, to := treeTeam(t, company, "from"), treeTeam(t, company, "to")
	admin := func(w *testserver.Workspace) *testserver.Workspace {
		return &testserver.Workspace{Client: s.At("/clusters/" + w.Path), Path: w.Path, ID: w.ID}
	}
	team := from.NewWorkspace(t, "team")
	refused := func(cause string, answer *testserver.Response) {
		t.Helper()
		apiRefused(t, answer, http.StatusForbidden, cause)
		from.Get(t, treeChild("team")).Expect(t, http.StatusOK)
	}
	move := func() *testserver.Response { return treeMove(t, from, "team", to.Path+":team") }

	accessGrant(t, from, "bob", accessEntry)
	refused("cannot delete", treeMove(t, treeAs(from, "bob"), "team", from.Path+":mine"))
	accessSameRefusal(t, func(name string) *testserver.Response { return treeMove(t, from, "team", name+":team") }, company.Path, "root:missing")
	accessGrant(t, company, "alice", accessEntry)
	refused("cannot create", treeMove(t, from, "team", company.Path+":team"))
	refused("lies inside it", treeMove(t, from, "team", team.Path+":inner"))

	foreign := admin(team).NewWorkspace(t, "foreign")
	refused("must be an admin", move())
	accessDelete(t, team.Client, treeChild("foreign"))
	refused("must be an admin", move()) // or she could bring it back below her own grants
	accessDelete(t, team.Client, treeDeleted+"/"+foreign.ID)
	team.Await(t, treeDeleted+"/"+foreign.ID, http.StatusNotFound)

	kcpAnnotate(t, from.Client, treeChild("team"), treeSuspended, `"unpaid"`).Expect(t, http.StatusOK)
	refused("suspended", treeMove(t, admin(from), "team", to.Path+":team"))
	kcpAnnotate(t, from.Client, treeChild("team"), treeSuspended, "null").Expect(t, http.StatusOK)

	team.NewWorkspace(t, "own")
	for parent, hard := range map[*testserver.Workspace]string{company: "workspaces: 1", to: "workspaces: 0"} {
		parent.Create(t, treeQuotas, treeQuota("tight", "hard: {"+hard+"}"))
		refused(`"tight" in workspace `+parent.Path+" ", move())
		refused("exceeded quota", from.Do(t, http.MethodPost, treeMoves+"?dryRun=All", `{"spec":{"workspaceName":"team","to":"`+to.Path+`:team"}}`))
		accessDelete(t, parent.Client, treeQuotas+"/tight")
	}
	for parent, operation := range map[*testserver.Workspace]string{from: "DELETE", to: "CREATE"} {
		admissionPolicy(t, parent, "frozen", "{operations: ["+operation+`], apiGroups: [tenancy.kcp.io], apiVersions: ["*"], resources: [workspaces]}`,
			`validations: [{expression: "[object, oldObject].all(w, w == null || w.metadata.name != 'team')", reason: Forbidden, message: frozen}]`, "validationActions: [Deny]")
		refused("frozen", move())
		accessDelete(t, parent.Client, admissionPath("ValidatingAdmissionPolicy")+"/frozen")
	}
	to.Create(t, accessTypes, marketObject("tenancy.kcp.io/v1alpha1", "WorkspaceType", "leaf", "limitAllowedChildren: {none: true}"))
	to.Create(t, testserver.WorkspacesPath, accessWorkspace("leaf", "type: {name: leaf}"))
	refused("allows only children", treeMove(t, from, "team", to.Path+":leaf:team"))
	apiRefused(t, treeMove(t, from, "team", to.Path+":leaf"), http.StatusConflict, "already exists")

	const groups = "authorization.kcp.io/required-groups"
	kcpAnnotate(t, admin(to).Client, accessSelf, groups, `"system:authenticated"`).Expect(t, http.StatusOK)
	refused("requires groups", move())
	kcpAnnotate(t, admin(team).Client, accessSelf, groups, `"staff"`).Expect(t, http.StatusOK)
	treeMove(t, admin(from), "team", to.Path+":team").Expect(t, http.StatusCreated)
	s.At("/clusters/"+team.ID).As("alice").Get(t, accessMaps).Expect(t, http.StatusForbidden)

	// A new name adds nothing to a tree that is full.
	company.Create(t, treeQuotas, treeQuota("full", "hard: {workspaces: 0, objects: 0, storage: 0}"))
	treeMove(t, admin(to), "team", to.Path+":crew").Expect(t, http.StatusCreated)
}

func TestTwoMovesCannotPutTwoTreesInsideEachOther(t *testing.T) {
	t.Parallel()
	for range 10 {
		org := shared.Server(t).NewTenant(t)
		a, b := org.NewWorkspace(t, "a"), org.NewWorkspace(t, "b")
		var moved atomic.Int64
		var both sync.WaitGroup
		for name, to := range map[string]string{"a": b.ID + ":a", "b": a.ID + ":b"} {
			both.Go(func() {
				if treeMove(t, org, name, to).Expect(t, http.StatusCreated, http.StatusForbidden).Code == http.StatusCreated {
					moved.Add(1)
				}
			})
		}
		both.Wait()
		apiEqual(t, "the moves that succeeded", moved.Load(), 1)
	}
}

func TestAnImportShowsAProviderNoObjectBeforeItsStatus(t *testing.T) {
	t.Parallel()
	s := treeServer(t)
	provider := newMarket(t, s.NewTenant(t), "widgets", marketWidget)
	original := provider.consumer(t, "original")
	original.Create(t, marketWidgets, marketWidget.object("made", "red"))
	accessPatch(t, original.Client, marketWidgets+"/made/status", "status: {state: provisioned}").Expect(t, http.StatusOK)
	kcpWarned(t, kcpAnnotate(t, original.Client, marketBindings+"/widgets", "apis.warren.dev/importing", `"true"`), "already has objects")
	original.NewWorkspace(t, "child").CreateConfigMap(t, "plans")
	original.Create(t, treeQuotas, treeQuota("tight", "hard: {objects: 1}"))
	kcpAnnotate(t, original.Client, treeChild("child"), treeSuspended, `"unpaid"`).Expect(t, http.StatusOK)
	seen, file := accessWatch(t, provider.view("*"), marketAllWidgets), filepath.Join(t.TempDir(), "tree.zip")

	runWarren(t, 0, "workspace", "export", original.Path, "-f", file, kubeconfigFlag(s))
	runWarren(t, 0, "workspace", "import", provider.Path+":copy", "-f", file, kubeconfigFlag(s))
	if first := seen.Next(t); first.Type != watch.Added || fmt.Sprint(first.Object.Object["status"]) != "map[state:provisioned]" {
		t.Errorf("the provider first saw %s %v", first.Type, first.Object)
	}
	wantText(t, runWarren(t, 0, "workspace", "tree", provider.Path+":copy", kubeconfigFlag(s)), "5/1", "Suspended: unpaid")
}

func TestTheCommandsForTrees(t *testing.T) {
	t.Parallel()
	s := treeServer(t)
	org := s.Root().NewWorkspace(t, "org")
	team := treeTeam(t, org, "team")
	hidden := (&testserver.Workspace{Client: s.At("/clusters/" + team.Path), Path: team.Path}).NewWorkspace(t, "hidden")
	hidden.NewWorkspace(t, "secret")
	treeTeam(t, hidden, "shared")
	first := team.NewWorkspace(t, "web")
	newMarket(t, first, "widgets", marketWidget)
	alice := "--kubeconfig=" + team.Kubeconfig(t)
	run := func(code int, args ...string) string { return runWarren(t, code, append(args, alice)...) }
	paths := func(args ...string) string {
		var listed struct {
			Items []struct {
				Path string
				Spec struct{ Path string }
			}
		}
		out := run(0, append(args, "-o", "json")...)
		if err := json.Unmarshal([]byte(out[strings.Index(out, "{"):]), &listed); err != nil { // a slow run has a spinner before it
			t.Fatal(err)
		}
		var all []string
		for _, item := range listed.Items {
			all = append(all, strings.TrimPrefix(item.Path+item.Spec.Path, team.Path))
		}
		return strings.Join(all, ", ")
	}

	apiEqual(t, "the list", paths("workspace", "list"), "root, , :hidden:shared, :web")
	apiEqual(t, "the tree", paths("workspace", "tree"), "root, , :hidden, :hidden:shared, :web")
	apiEqual(t, "a part of it", paths("workspace", "tree", first.Path), ":web")
	wantText(t, run(0, "api", "list"), first.Path, "widgets", "Widget.market.dev")
	wantText(t, run(1, "workspace", "tree", "root:missing"), "does not exist or is suspended, or you have no access")
	wantText(t, run(1, "workspace", "list", "-o", "yaml"), "the only format is json")

	run(0, "workspace", "suspend", first.Path, "--reason", "left\x1b[2J")
	wantText(t, run(0, "workspace", "tree", team.Path), "alice", `"Suspended: left\x1b[2J"`)
	wantText(t, runWarren(t, 0, "__complete", "workspace", "resume", alice, team.Path+":w"), first.Path+"\n")
	run(0, "workspace", "resume", first.Path)
	wantText(t, run(0, "workspace", "move", first.Path, team.Path+":shop", "--dry-run"), "can be moved")
	wantText(t, run(1, "workspace", "move", first.Path, "shop"), "write a whole path")

	accessDelete(t, team.Client, treeChild("web"))
	team.NewWorkspace(t, "web")
	accessDelete(t, team.Client, treeChild("web"))
	wantText(t, run(1, "workspace", "undelete", first.Path), "choose one with --id", first.ID)
	run(0, "workspace", "undelete", first.Path, "--id", first.ID)
	wantText(t, run(0, "workspace", "move", first.Path, team.Path+":shop", "-o", "json"), `"cluster": "`+first.ID+`"`)
}

func TestARenameWarnsThatANamedQuotaStaysBehind(t *testing.T) {
	t.Parallel()
	org := shared.Server(t).NewTenant(t)
	org.NewWorkspace(t, "web")
	org.Create(t, treeQuotas, treeQuota("web", "workspaceNames: [web], hard: {objects: 100}"))
	kcpWarned(t, treeMove(t, org, "web", org.Path+":shop").Expect(t, http.StatusCreated), "its limits change")
	apiEqual(t, "what rules were shown", org.Get(t, treeChild("shop")).Field(t, "metadata", "annotations", "tenancy.warren.dev/moving-to"), "")
}
