package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

// treeRush sends some creates at once, and counts those that succeed. All others must meet a limit.
func treeRush(t *testing.T, count int, create func(i int) *testserver.Response) int64 {
	t.Helper()
	var made atomic.Int64
	var all sync.WaitGroup
	for i := range count {
		all.Go(func() {
			if answer := create(i); answer.Code == http.StatusCreated {
				made.Add(1)
			} else {
				apiRefused(t, answer, http.StatusForbidden, "exceeded quota")
			}
		})
	}
	all.Wait()
	return made.Load()
}

func TestATreesLimitsHoldExactlyUnderConcurrentCreates(t *testing.T) {
	t.Parallel()
	org := shared.Server(t).NewTenant(t)
	team := org.NewWorkspace(t, "team")
	places := []*testserver.Workspace{team, team.NewWorkspace(t, "a").NewWorkspace(t, "b")}
	org.Create(t, treeQuotas, treeQuota("teams", "hard: {workspaces: 7}"))

	apiEqual(t, "the workspaces made", treeRush(t, 20, func(i int) *testserver.Response {
		return places[i%2].Do(t, http.MethodPost, testserver.WorkspacesPath, accessWorkspace(fmt.Sprint("w", i), ""))
	}), 5)
	apiRefused(t, places[1].Do(t, http.MethodPost, testserver.WorkspacesPath+"?dryRun=All", accessWorkspace("more", "")), http.StatusForbidden,
		`WorkspaceQuota "teams" in workspace `+org.Path+" limits workspaces to 7 for "+team.Path)

	org.Create(t, treeQuotas, treeQuota("objects", fmt.Sprintf("hard: {objects: %d}", treeUsed(t, org, "team", "objects")+25)))
	apiEqual(t, "the objects made", treeRush(t, 60, func(i int) *testserver.Response {
		return places[i%2].Do(t, http.MethodPost, accessMaps, accessMap(fmt.Sprint("m", i)))
	}), 25)
	usage := org.Get(t, treeUsages+"/team")
	apiEqual(t, "the objects in use", usage.Field(t, "status", "used", "objects"), usage.Field(t, "status", "hard", "objects"))
	org.NewWorkspace(t, "other").CreateConfigMap(t, "unaffected")
}

func TestAFullTreeCanShrinkAndBeDeleted(t *testing.T) {
	t.Parallel()
	department := shared.Server(t).NewTenant(t)
	org := department.NewWorkspace(t, "org")
	team := org.NewWorkspace(t, "team")
	sized := func(bytes int) string { return fmt.Sprintf(`{"data":{"text":%q}}`, strings.Repeat("x", bytes)) }
	large := team.CreateConfigMap(t, "large")
	team.Do(t, http.MethodPatch, large, sized(50_000)).Expect(t, http.StatusOK)
	team.Create(t, accessMaps, treeHeld("held"))
	department.Create(t, treeQuotas, treeQuota("tight", "hard: {storage: 10Ki, objects: 1, workspaces: 0}"))

	apiRefused(t, team.Do(t, http.MethodPatch, large, sized(50_001)), http.StatusForbidden, "limits storage to 10Ki for "+org.Path)
	before := treeUsed(t, department, "org", "storage")
	team.Do(t, http.MethodPatch, large, sized(40_000)).Expect(t, http.StatusOK)
	apiEqual(t, "the bytes freed", before-treeUsed(t, department, "org", "storage"), 10_000)

	kcpAnnotate(t, org.Client, treeChild("team"), treeSuspended, `"over its limit"`).Expect(t, http.StatusOK)
	accessDelete(t, org.Client, treeChild("team"))
	kcpAnnotate(t, org.Client, treeChild("team"), treeForce, `"true"`).Expect(t, http.StatusOK)
	org.Await(t, treeChild("team"), http.StatusNotFound)
	apiEqual(t, "the workspaces left", treeUsed(t, department, "org", "workspaces"), 0)
}

func TestWhichQuotasLimitAChild(t *testing.T) {
	t.Parallel()
	org := shared.Server(t).NewTenant(t)
	org.NewWorkspace(t, "web")
	org.NewWorkspace(t, "shop")
	org.Create(t, treeQuotas, treeQuota("others", "hard: {workspaces: 1, objects: 1k}"))
	org.Create(t, treeQuotas, treeQuota("large", "workspaceNames: [web], hard: {workspaces: 9}"))
	org.Create(t, treeQuotas, treeQuota("medium", "workspaceNames: [web, db], hard: {workspaces: 5, storage: 1Mi}"))
	hard := func(amount string) string { return treeField(t, org.Get(t, treeUsages), "status", "hard", amount) }
	apiEqual(t, "the limits of shop and web", hard("workspaces")+", "+hard("objects")+", "+hard("storage"), "1 5, 1000 ,  1Mi")
	accessPatch(t, org.Client, treeQuotas+"/medium", "spec: {workspaceNames: [shop]}").Expect(t, http.StatusOK)
	apiEqual(t, "the limits once a quota names another", hard("workspaces"), "5 9")
	wantText(t, org.Kubectl().Run(t, "get", "workspaceusages", "--chunk-size=1"), "WORKSPACES", "0/5", "0/9", "Ki/1Mi")

	for spec, cause := range map[string]string{
		"hard: {cpu: 1}": "supported values", "hard: {objects: -1}": "whole number", "hard: {objects: 500m}": "whole number", `hard: {storage: "1e999999999"}`: "whole number",
		`workspaceNames: ["root:web"], hard: {}`: "spec.workspaceNames[0]",
	} {
		apiRefused(t, org.Do(t, http.MethodPost, treeQuotas, treeQuota("bad", spec)), http.StatusUnprocessableEntity, cause)
	}
}

func TestUsageIsTheSameAfterARestartAndALoad(t *testing.T) {
	t.Parallel()
	s := treeServer(t)
	org := s.NewTenant(t)
	at := org
	for _, name := range []string{"a", "b", "c", "d"} {
		at = at.NewWorkspace(t, name)
		at.CreateConfigMap(t, "plans")
	}
	usage := func() string {
		return fmt.Sprint(s.At("/clusters/"+org.Path).Get(t, treeUsages+"/a").Object(t).Object["status"])
	}
	before := usage()
	wantText(t, before, "workspaces:3", "objects:23")
	s.At("").Do(t, http.MethodPost, "/compact", nil).Expect(t, http.StatusOK) // so that the start has no history to replay
	s.Restart(t)
	apiEqual(t, "the usage", usage(), before)
}

func TestHomesCanBeLimitedDeletedAndTurnedOff(t *testing.T) {
	t.Parallel()
	s := treeServer(t, testserver.WithOptions(func(o *server.Options) { o.HomeMaxWorkspaces = "1" }))
	s.Root().As("alice").Get(t, treeChild("~")).Expect(t, http.StatusOK)
	home := &testserver.Workspace{Client: s.At("/clusters/user:alice").As("alice"), Path: "user:alice"}
	child := home.NewWorkspace(t, "one")
	apiRefused(t, child.Do(t, http.MethodPost, testserver.WorkspacesPath, accessWorkspace("two", "")), http.StatusForbidden, "--home-max-workspaces limits workspaces to 1")
	child.Create(t, accessMaps, treeHeld("held"))
	admissionPolicy(t, home, "stay", `{operations: ["*"], apiGroups: [core.kcp.io], apiVersions: ["*"], resources: ["*"]}`, `validations: [{expression: "false"}]`, "validationActions: [Deny]")

	admin := s.At("/clusters/user:alice")
	apiRefused(t, home.Do(t, http.MethodDelete, accessSelf, nil), http.StatusForbidden, "only a server admin")
	for _, other := range []string{"root", "user:alice:one"} {
		s.At("/clusters/"+other).Do(t, http.MethodDelete, accessSelf, nil).Expect(t, http.StatusMethodNotAllowed)
	}
	accessDelete(t, admin, accessSelf)
	accessCondition(t, admin, accessSelf, "WorkspaceContentDeleted", "False")
	kcpAnnotate(t, admin, accessSelf, treeForce, `"true"`).Expect(t, http.StatusOK)
	admin.Await(t, accessSelf, http.StatusForbidden)
	apiEqual(t, "what is left", len(s.At("/clusters/*").Get(t, "/api/v1/configmaps").Items(t)), 0)

	s.Root().As("alice").Get(t, treeChild("~")).Expect(t, http.StatusOK)
	s.Restart(t, testserver.WithOptions(func(o *server.Options) { o.DisableHomeWorkspaces = true }))
	apiRefused(t, s.Root().As("bob").Get(t, treeChild("~")), http.StatusForbidden, "--enable-home-workspaces=false")
	apiEqual(t, "the children of the new home", apiNames(t, s.At("/clusters/user:alice").As("alice").Get(t, testserver.WorkspacesPath)), "")
}

func TestMoreWorkspacesBuyATeamNoLargerShareOfWatches(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t, testserver.WithOptions(func(o *server.Options) { o.MaxLongRunningRequestsInflight = 30 }))
	department := s.NewTenant(t)
	greedy, modest := department.NewWorkspace(t, "greedy"), department.NewWorkspace(t, "modest")
	var opened int
	for i := range 15 {
		answer := greedy.NewWorkspace(t, fmt.Sprint("w", i)).Open(t, http.MethodGet, accessMaps+"?watch=true", nil)
		defer answer.Body.Close()
		if answer.StatusCode == http.StatusOK {
			opened++
		}
	}
	apiEqual(t, "the greedy team's watches", opened, 10)
	answer := modest.Open(t, http.MethodGet, accessMaps+"?watch=true", nil)
	defer answer.Body.Close()
	apiEqual(t, "the answer to its sibling", answer.StatusCode, http.StatusOK)
}

func TestAWriteThatAlwaysFitsCannotBeFilled(t *testing.T) {
	t.Parallel()
	org := treeServer(t).NewTenant(t)
	team := treeTeam(t, org, "team")
	team.NewWorkspace(t, "child")
	org.Create(t, treeQuotas, treeQuota("small", "hard: {storage: 20Ki}"))
	var ballast strings.Builder
	for i := range 100 {
		fmt.Fprintf(&ballast, `"f:%0900d": {}, `, i)
	}
	before := treeUsed(t, org, "team", "storage")
	accessPatch(t, team.Client, treeChild("child"), fmt.Sprintf(`metadata: {annotations: {%s: "false"}, managedFields: [{manager: m, operation: Update, `+
		`apiVersion: tenancy.kcp.io/v1alpha1, fieldsType: FieldsV1, fieldsV1: {"f:metadata": {"f:labels": {%s}}}}]}`, treeForce, ballast.String())).Expect(t, http.StatusOK)
	if grown := treeUsed(t, org, "team", "storage") - before; grown > 1024 {
		t.Errorf("the tree has grown by %d bytes", grown)
	}
}
