package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/test/testserver"
)

// matrixRow gives the verbs that a route allows a member, who has access and the
// role view, and through its export a provider. An admin has all, and others none.
type matrixRow struct{ member, provider string }

const matrixRead = "get list watch"

// matrixResources has a row for each resource and subresource, in all its versions.
var matrixResources = map[string]matrixRow{
	"configmaps":            {member: matrixRead, provider: matrixRead + " create"}, // claimed and accepted
	"secrets":               {},                                                     // claimed and rejected
	"events":                {member: matrixRead},
	"namespaces":            {member: matrixRead},
	"namespaces/finalize":   {},
	"namespaces/status":     {member: matrixRead},
	"resourcequotas":        {member: matrixRead},
	"resourcequotas/status": {member: matrixRead},
	"serviceaccounts":       {member: matrixRead},
	"serviceaccounts/token": {},
	"services":              {member: matrixRead},
	"services/proxy":        {},
	"services/status":       {member: matrixRead},

	"admissionregistration.k8s.io/mutatingadmissionpolicies":          {},
	"admissionregistration.k8s.io/mutatingadmissionpolicybindings":    {},
	"admissionregistration.k8s.io/mutatingwebhookconfigurations":      {},
	"admissionregistration.k8s.io/validatingadmissionpolicies":        {},
	"admissionregistration.k8s.io/validatingadmissionpolicies/status": {},
	"admissionregistration.k8s.io/validatingadmissionpolicybindings":  {},
	"admissionregistration.k8s.io/validatingwebhookconfigurations":    {},

	"apiextensions.k8s.io/customresourcedefinitions":        {},
	"apiextensions.k8s.io/customresourcedefinitions/status": {},

	"apis.kcp.dev/apibindings":                    {provider: matrixRead},
	"apis.kcp.dev/apibindings/status":             {provider: matrixRead},
	"apis.kcp.dev/apiexportendpointslices":        {},
	"apis.kcp.dev/apiexportendpointslices/status": {},
	"apis.kcp.dev/apiexports":                     {},
	"apis.kcp.dev/apiexports/status":              {},
	"apis.kcp.dev/apiresourceschemas":             {},
	"apis.kcp.io/apibindings":                     {provider: matrixRead},
	"apis.kcp.io/apibindings/status":              {provider: matrixRead},
	"apis.kcp.io/apiexportendpointslices":         {},
	"apis.kcp.io/apiexportendpointslices/status":  {},
	"apis.kcp.io/apiexports":                      {},
	"apis.kcp.io/apiexports/status":               {},
	"apis.kcp.io/apiresourceschemas":              {},

	"authentication.k8s.io/selfsubjectreviews":       {member: "create"},
	"authentication.k8s.io/tokenreviews":             {},
	"authorization.k8s.io/localsubjectaccessreviews": {},
	"authorization.k8s.io/selfsubjectaccessreviews":  {member: "create"},
	"authorization.k8s.io/selfsubjectrulesreviews":   {member: "create"},
	"authorization.k8s.io/subjectaccessreviews":      {},

	"cache.kcp.io/cachedresourceendpointslices":        {},
	"cache.kcp.io/cachedresourceendpointslices/status": {},
	"cache.kcp.io/cachedresources":                     {},
	"cache.kcp.io/cachedresources/status":              {},

	"coordination.k8s.io/leases":         {},
	"core.kcp.io/logicalclusters":        {},
	"core.kcp.io/logicalclusters/status": {},
	"core.kcp.io/shards":                 {},
	"discovery.k8s.io/endpointslices":    {member: matrixRead},
	"events.k8s.io/events":               {member: matrixRead},

	"rbac.authorization.k8s.io/clusterrolebindings": {},
	"rbac.authorization.k8s.io/clusterroles":        {},
	"rbac.authorization.k8s.io/rolebindings":        {},
	"rbac.authorization.k8s.io/roles":               {},

	"tenancy.kcp.io/workspaceauthenticationconfigurations": {},

	"tenancy.kcp.io/workspaces":            {},
	"tenancy.kcp.io/workspaces/status":     {},
	"tenancy.kcp.io/workspacetypes":        {},
	"tenancy.kcp.io/workspacetypes/status": {},

	"tenancy.warren.dev/accessibleworkspaces":       {},
	"tenancy.warren.dev/availableexports":           {},
	"tenancy.warren.dev/deletedworkspaces":          {},
	"tenancy.warren.dev/deletedworkspaces/undelete": {},
	"tenancy.warren.dev/inheritedbindings":          {},
	"tenancy.warren.dev/workspacemoves":             {member: "create"}, // which asks for other rights itself
	"tenancy.warren.dev/workspacequotas":            {},
	"tenancy.warren.dev/workspaceusages":            {},

	"stable.dev/horses":           {}, // of a CRD
	"stable.dev/horses/scale":     {},
	"wildwest.dev/cowboys":        {provider: matrixRead + " create update patch delete deletecollection"},
	"wildwest.dev/cowboys/status": {provider: "get update patch"},
}

// matrixDocuments matches the paths that come with entry, and are no resource.
var matrixDocuments = regexp.MustCompile(`^(/|/version|/readyz|/openapi/v[23]|/swagger-2.0.0.pb-v1|(/openapi/v3)?(/api(/v1)?|/apis(/[^/]+){0,2}))$`)

// matrixServerRoutes says of each route above the workspaces whether anyone may use it, or only server admins.
var matrixServerRoutes = map[string]bool{
	"/livez": true, "/healthz": true, "/readyz": true, "/version": true,
	"/metrics": false, "/snapshot": false, "/debug/top": false, "/debug/pprof/": false, "/debug/pprof/goroutine": false,
}

// matrixProbe is one verb on one route. It changes nothing: a write is a dry run on a name that is free.
type matrixProbe struct {
	route, verb, method, path string
	row                       matrixRow
	document                  bool
}

// send returns the code, and for a list the workspaces of its objects.
func (p matrixProbe) send(t *testing.T, c *testserver.Client) (code int, from []string) {
	t.Helper()
	if p.verb == "watch" {
		answer := c.Open(t, p.method, p.path, nil)
		defer answer.Body.Close()
		return answer.StatusCode, nil
	}
	var body any
	if p.method != http.MethodGet {
		body = "{}"
	}
	answer := c.Do(t, p.method, p.path, body)
	if p.verb == "list" && answer.Code == http.StatusOK {
		for _, item := range answer.Items(t) {
			from = append(from, logicalcluster.From(&item).String())
		}
	}
	return answer.Code, from
}

func matrixProbesOf(t *testing.T, version string, resource metav1.APIResource) []matrixProbe {
	t.Helper()
	route, collection := resource.Name, "/api/"+version
	if group, _, grouped := strings.Cut(version, "/"); grouped {
		route, collection = group+"/"+route, "/apis/"+version
	}
	row, known := matrixResources[route]
	if !known {
		t.Errorf("%s is served, but has no row in matrixResources", route)
	}
	plural, subresource, below := strings.Cut(resource.Name, "/")
	everywhere := collection + "/" + plural
	if resource.Namespaced {
		collection += "/namespaces/default"
	}
	collection += "/" + plural
	object := collection + "/absent"
	if below {
		object += "/" + subresource
		collection = object
	}
	const dry = "?dryRun=All"
	requests := map[string][2]string{
		"get": {http.MethodGet, object}, "list": {http.MethodGet, everywhere}, "watch": {http.MethodGet, everywhere + "?watch=true"},
		"create": {http.MethodPost, collection + dry}, "update": {http.MethodPut, object + dry}, "patch": {http.MethodPatch, object + dry},
		"delete": {http.MethodDelete, object + dry}, "deletecollection": {http.MethodDelete, collection + dry + "&labelSelector=absent"},
	}
	var probes []matrixProbe
	for _, verb := range resource.Verbs {
		request, known := requests[verb]
		if !known {
			t.Fatalf("%s has the verb %s, which the matrix cannot send", route, verb)
		}
		probes = append(probes, matrixProbe{route: route, verb: verb, method: request[0], path: request[1], row: row})
		if route == "services/proxy" {
			probes = append(probes, matrixProbe{route: route + " in its older form", verb: verb, method: request[0], path: "/api/v1/proxy/namespaces/default/services/absent", row: row})
		}
	}
	return probes
}

// matrixProbes asks a workspace what it serves.
func matrixProbes(t *testing.T, in *testserver.Workspace) []matrixProbe {
	t.Helper()
	_, lists, err := in.Typed(t).Discovery().ServerGroupsAndResources()
	if err != nil {
		t.Fatal(err)
	}
	var probes []matrixProbe
	for _, list := range lists {
		for _, resource := range list.APIResources {
			probes = append(probes, matrixProbesOf(t, list.GroupVersion, resource)...)
		}
	}
	var root metav1.RootPaths
	in.Get(t, "/").Expect(t, http.StatusOK).Into(t, &root)
	for _, path := range append(root.Paths, "/", "/readyz", "/openapi/v3/apis/wildwest.dev/v1") {
		if !matrixDocuments.MatchString(path) {
			t.Errorf("%s is served, but is not in matrixDocuments", path)
		}
		probes = append(probes, matrixProbe{route: path, verb: "get", method: http.MethodGet, path: path, document: true})
	}
	return probes
}

// matrixTree is the callers, and the workspaces around the one where they have their rights.
type matrixTree struct {
	server        *testserver.Server
	own, provider *testserver.Workspace
	others        []*testserver.Workspace
	tokens        map[string]string
}

// These callers come by other ways than the token file. The first two have the admin's name.
const (
	matrixIssued  = "the admin of the workspace's own issuer"
	matrixRival   = "the admin of a sibling's issuer"
	matrixByToken = "the admin of the token webhook"
	matrixAllowed = "a user whom the authorization webhook allows everything in the own workspace"
)

// signsIn reports whether a caller's token means anything at a URL.
func (m matrixTree) signsIn(caller, url string) bool {
	at := func(in *testserver.Workspace) bool { return url == "/clusters/"+in.Path || url == "/clusters/"+in.ID }
	return m.tokens[caller] != "" && (caller != matrixIssued || at(m.own)) && (caller != matrixRival || at(m.others[2]))
}

func newMatrixTree(t *testing.T) matrixTree {
	t.Helper()
	tree := matrixTree{tokens: map[string]string{"anonymous": ""}}
	var users []testserver.Option
	for _, user := range []string{"stranger", "member", "admin", "provider"} {
		users, tree.tokens[user] = append(users, testserver.WithUser(user)), testserver.Token(user)
	}
	var ownID atomic.Value
	_, byToken := withTokenWebhook(t)
	_, allowing := withAuthorizationWebhook(t, func(asked authorizationv1.SubjectAccessReviewSpec, cluster string) bool {
		return asked.User == "guest" && cluster == ownID.Load()
	})
	tree.server = testserver.Start(t, append(users, testserver.WithUser("scraper"), byToken, allowing, issuerOnLoopback)...)
	tree.provider = accessProvider(t, tree.server, `permissionClaims: [{resource: configmaps, verbs: ["*"]}, {resource: secrets, verbs: ["*"]}]`)
	accessBindRole(t, tree.provider, "provider", "cluster-admin")
	tree.provider.Create(t, accessTypes, accessObject("tenancy.kcp.io/v1alpha1", "WorkspaceType", "farm", "spec: {initializer: true, terminator: true}"))
	// The others bind a namesake of the export, so that they have the same routes.
	rival := accessProvider(t, tree.server, `permissionClaims: [{resource: configmaps, verbs: ["*"]}]`)

	parent := tree.server.NewTenant(t)
	issuer, rivalsIssuer := newTestIssuer(t), newTestIssuer(t)
	issuer.trustIn(t, parent)
	rivalsIssuer.trustIn(t, rival)
	tree.own = issuerChild(t, parent, parent, "own")
	ownID.Store(tree.own.ID)
	tree.others = []*testserver.Workspace{parent, tree.own.NewWorkspace(t, "child"), issuerChild(t, parent, rival, "sibling")}
	tree.tokens[matrixIssued], tree.tokens[matrixRival], tree.tokens[matrixByToken], tree.tokens[matrixAllowed] = issuer.token("admin"), rivalsIssuer.token("admin"), "admin@", "guest@"
	accepted := "{resource: configmaps, verbs: [get, list, watch, create], state: Accepted, selector: {matchAll: true}}"
	tree.own.Create(t, accessBindings, accessBinding(tree.provider.Path, "wildwest", accepted,
		`{resource: secrets, verbs: ["*"], state: Rejected, selector: {matchAll: true}}`))
	for _, in := range append(tree.others, tree.own) {
		if in != tree.own {
			in.Create(t, accessBindings, accessBinding(rival.Path, "wildwest", accepted))
		}
		in.Create(t, ranchCRDs, ranchHorses("legs"))
		in.Create(t, ranchCowboys, ranchCowboy("joe", ""))
		in.CreateConfigMap(t, "plans")
		saCreateRobot(t, in)
		accessBindRole(t, in, "ServiceAccount/robot", "cluster-admin")
	}
	accessBindRole(t, tree.own, "admin", "cluster-admin")
	accessBindRole(t, tree.own, "member", "view")
	accessBindRole(t, tree.own, "member", "system:kcp:workspace:access")
	saCreateRobot(t, rival)
	tree.tokens["foreign service account"] = saToken(t, rival, "")
	return tree
}

// check sends every probe as every caller to one URL. What allows says is
// allowed must get the answer that a server admin gets there, and show only the
// own workspace. The rest must be refused.
func (m matrixTree) check(t *testing.T, url string, probes []matrixProbe, allows func(caller string, probe matrixProbe) bool) {
	t.Helper()
	for caller, token := range m.tokens {
		client := m.server.At(url).WithToken(token)
		refusals := []int{http.StatusForbidden}
		if !m.signsIn(caller, url) {
			refusals = []int{http.StatusUnauthorized}
		} else if caller == "provider" && strings.HasPrefix(url, "/services/") {
			refusals = append(refusals, http.StatusNotFound, http.StatusMethodNotAllowed) // a view does not serve what it may not reach
		}
		for _, probe := range probes {
			what := fmt.Sprintf("%s: %s %s at %s", caller, probe.verb, probe.route, url)
			code, from := probe.send(t, client)
			if !allows(caller, probe) {
				if !slices.Contains(refusals, code) || code == http.StatusNotFound && probe.reachesStorage(t, client) {
					t.Errorf("%s = %d, want one of %v", what, code, refusals)
				}
				continue
			}
			want, _ := probe.send(t, m.server.At(url))
			if code != want || slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden, http.StatusMethodNotAllowed}, code) || code >= http.StatusInternalServerError {
				t.Errorf("%s = %d, and for a server admin %d; want it allowed", what, code, want)
			}
			if slices.ContainsFunc(from, func(id string) bool { return id != m.own.ID }) {
				t.Errorf("%s shows objects of the workspaces %v, want only %s", what, from, m.own.ID)
			}
		}
	}
}

// reachesStorage tells the 404 of a missing object, which was looked for, from that of a missing route.
func (p matrixProbe) reachesStorage(t *testing.T, c *testserver.Client) bool {
	t.Helper()
	return !strings.Contains(c.Do(t, p.method, p.path, "{}").Status(t).Message, "not served")
}

func TestIsolationMatrix(t *testing.T) {
	t.Parallel()
	tree := newMatrixTree(t)
	probes := matrixProbes(t, tree.own)
	lists := func(verbs string, probe matrixProbe) bool { return slices.Contains(strings.Fields(verbs), probe.verb) }
	nobody := func(string, matrixProbe) bool { return false }
	resources := slices.DeleteFunc(slices.Clone(probes), func(probe matrixProbe) bool { return probe.document })
	export := "/services/apiexport/" + tree.provider.ID + "/wildwest/clusters/"
	// A view describes itself to its provider whatever workspace is named, and has fewer groups.
	viewProbes := slices.DeleteFunc(slices.Clone(probes), func(probe matrixProbe) bool {
		return probe.document && strings.Contains(probe.path, ".") && !strings.Contains(probe.path, "wildwest.dev")
	})

	tree.check(t, "/clusters/"+tree.own.Path, probes, func(caller string, probe matrixProbe) bool {
		return slices.Contains([]string{"admin", matrixIssued, matrixByToken, matrixAllowed}, caller) || caller == "member" && (probe.document || lists(probe.row.member, probe))
	})
	tree.check(t, export+tree.own.ID, viewProbes, func(caller string, probe matrixProbe) bool {
		return caller == "provider" && (probe.document || lists(probe.row.provider, probe))
	})
	tree.check(t, export+"*", viewProbes, func(caller string, probe matrixProbe) bool {
		// Across workspaces a claim that nobody accepted is an empty list.
		return caller == "provider" && (probe.document || lists("list watch", probe) && (lists(probe.row.provider, probe) || probe.route == "secrets"))
	})
	apiEqual(t, "the Secrets that the provider sees", apiNames(t, tree.server.At(export+"*").As("provider").Get(t, "/api/v1/secrets")), "")
	tree.check(t, "/clusters/*", probes, nobody)
	// The other callers were kept out of the view itself, whatever workspace it names.
	provider := tree
	provider.tokens = map[string]string{"provider": tree.tokens["provider"]}
	for i, other := range tree.others {
		tree.check(t, "/clusters/"+[]string{other.Path, other.ID}[i%2], probes, nobody)
		provider.check(t, export+other.ID, resources, nobody)
	}
	// The provider may initialize and terminate, but this workspace waits for neither.
	for _, service := range []string{"initializingworkspaces", "terminatingworkspaces"} {
		view := "/services/" + service + "/" + tree.provider.ID + ":farm/clusters/"
		provider.check(t, view+tree.own.ID, resources, nobody)
		tree.check(t, view+"*", slices.DeleteFunc(slices.Clone(resources), func(probe matrixProbe) bool { return probe.route != "core.kcp.io/logicalclusters" }),
			func(caller string, probe matrixProbe) bool { return caller == "provider" && lists("list watch", probe) })
	}

	t.Run("server routes", func(t *testing.T) { matrixCheckServer(t, tree) })
}

// matrixRouterPaths reads the paths of the outer router from its package, because no request lists them.
func matrixRouterPaths(t *testing.T) (paths []string) {
	t.Helper()
	for _, file := range authnMust(filepath.Glob("../../server/internal/handler/*.go")) {
		for _, match := range matrixRouteInSource.FindAllSubmatch(authnMust(os.ReadFile(file)), -1) {
			paths = append(paths, string(match[1])+string(match[2]))
		}
	}
	if !slices.Contains(paths, "/metrics") || !slices.Contains(paths, "/livez") {
		t.Errorf("the router's paths were not all found: %v", paths)
	}
	return paths
}

// matrixRouteInSource matches a path that is given to the router, is a constant, or is a key of the public routes.
var matrixRouteInSource = regexp.MustCompile(`(?:\.Path\w*\(|\.Handle\w*\(|Path += )"(/[^"]+)"|"(/[^"]+)":`)

func matrixCheckServer(t *testing.T, tree matrixTree) {
	for _, path := range matrixRouterPaths(t) {
		if _, known := matrixServerRoutes[path]; !known && !slices.Contains([]string{"/compact", "/rotate-token", "/clusters", "/services"}, path) {
			t.Errorf("%s is served, but has no row in matrixServerRoutes", path)
		}
	}
	for path, public := range matrixServerRoutes {
		if path != "/snapshot" || tree.server.Options.PostgresURL == "" { // a replica has none to give
			tree.server.Get(t, path).Expect(t, http.StatusOK)
		}
		for caller, token := range tree.tokens {
			want := http.StatusForbidden
			if public {
				want = http.StatusOK
			} else if !tree.signsIn(caller, "") {
				want = http.StatusUnauthorized
			}
			// A service account's request without a prefix goes to its own workspace, which has no such route.
			if got := tree.server.WithToken(token).Get(t, path); got.Code != want && (public || caller != "foreign service account" || got.Code != http.StatusNotFound) {
				t.Errorf("%s: want %d, but %v", caller, want, got)
			}
		}
		if !public {
			tree.own.As("admin").Get(t, path).Expect(t, http.StatusNotFound)
		}
	}

	scraper := tree.server.As("scraper")
	accessBindRole(t, tree.own, "scraper", "system:kcp:metrics-reader")
	scraper.Get(t, "/metrics").Expect(t, http.StatusForbidden)
	accessBindRole(t, tree.server.Root(), "scraper", "system:kcp:metrics-reader")
	scraper.Get(t, "/metrics").Expect(t, http.StatusOK)
	scraper.Get(t, "/debug/pprof/").Expect(t, http.StatusForbidden)
	accessBindRole(t, tree.server.Root(), "scraper", "cluster-admin")
	scraper.Do(t, http.MethodPost, "/compact", nil).Expect(t, http.StatusForbidden)
	scraper.Do(t, http.MethodPost, "/rotate-token", nil).Expect(t, http.StatusForbidden)
	scraper.Get(t, "/snapshot").Expect(t, http.StatusForbidden)
	scraper.Get(t, "/clusters/*/api/v1/configmaps").Expect(t, http.StatusForbidden)
	tree.own.As("scraper").Get(t, accessMaps).Expect(t, http.StatusForbidden)
}
