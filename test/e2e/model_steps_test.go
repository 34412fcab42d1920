package e2e

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/warren-gateway/warren/test/testserver"
)

var (
	modelSeed  = flag.Uint64("model-seed", 0, "run the isolation model with this `seed` in place of the fixed ones")
	modelSteps = flag.Int("model-steps", 700, "`number` of steps in each run of the isolation model")
)

const modelProvider, modelAuditor = "carol", "dora"

var (
	modelTenants = []string{"alice", "bob"}
	modelUsers   = []string{"alice", "bob", modelProvider}
	modelKinds   = []modelKind{modelMaps, modelSecrets, modelWidgets, modelCowboys}
	// All parties make their workspaces in one parent, so names pass from one to another.
	modelNames = []string{"north", "south", "east", "west"}
)

// modelRun plays one seed against a server and the model.
type modelRun struct {
	*testing.T
	random *rand.Rand
	org    *testserver.Workspace
	spaces map[string]*modelSpace // by name
	kept   []modelKept
	// audited says that descendants inherit auditGrant.
	audited    bool
	auditGrant string
	steps      []string
	issuer     *testIssuer
}

func TestNothingThatOnePartyDoesChangesWhatAnotherGets(t *testing.T) {
	t.Parallel()
	_, byToken := withTokenWebhook(t)
	_, allowing := withAuthorizationWebhook(t, func(asked authorizationv1.SubjectAccessReviewSpec, _ string) bool { return asked.User == modelGuest })
	server := treeServer(t, testserver.WithUser(modelAuditor), byToken, allowing, issuerOnLoopback)
	seeds := []uint64{1, 2, 3}
	if *modelSeed != 0 {
		seeds = []uint64{*modelSeed}
	}
	for _, seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			r := &modelRun{T: t, random: rand.New(rand.NewPCG(seed, 0)), org: server.NewTenant(t), spaces: map[string]*modelSpace{}}
			defer func() {
				if t.Failed() {
					t.Logf("repeat with -model-seed=%d -model-steps=%d; the requests were:\n%s", seed, *modelSteps, strings.Join(r.steps, "\n"))
				}
			}()
			accessGrant(t, r.org, "Group/system:authenticated", accessEntry, accessMakesChildren, accessRule("delete", "tenancy.kcp.io", "workspaces"))
			r.issuer = newTestIssuer(t)
			r.issuer.trustIn(t, r.org)
			accessGrant(t, r.org, "Group/system:authenticated", accessRule("use", "tenancy.kcp.io", "workspacetypes"))
			r.auditGrant = accessGrant(t, r.org, modelAuditor, accessEntry, accessRule("list", "", "configmaps"))
			steps := slices.Concat(
				[]func(){r.workspace, r.workspace, r.namespace, r.crd, r.grant, r.grant, r.bind, r.bind, r.bind, r.answer, r.answer},
				[]func(){r.suspend, r.suspend, r.move, r.recover, r.inherit, r.find, r.limit},
				[]func(){r.byIssuer, r.byIssuer, r.bindByIssuer, r.byWebhooks, r.review},
				slices.Repeat([]func(){r.direct, r.direct, r.throughView, r.list}, 5))
			for range *modelSteps {
				modelPick(r, steps...)()
			}
		})
	}
}

func modelPick[T any](r *modelRun, choices ...T) T { return choices[r.random.IntN(len(choices))] }

func (r *modelRun) oneIn(n int) bool { return r.random.IntN(n) == 0 }

func (r *modelRun) path(name string) string { return r.org.Path + ":" + name }

func (r *modelRun) url(name string) string { return "/clusters/" + r.path(name) }

// send makes one request, and ends the run unless it gets the predicted code.
func (r *modelRun) send(user, method, url string, body any, want int) *testserver.Response {
	r.Helper()
	r.steps = append(r.steps, fmt.Sprintf("%s: %s %s %.160q, predicted %d", user, method, url, fmt.Sprint(body), want))
	return r.org.At("").WithToken(r.tokenOf(user)).Do(r, method, url, body).Expect(r, want)
}

// remove deletes a container as its owner, and waits for the server to empty it.
func (r *modelRun) remove(s *modelSpace, url string) {
	r.send(s.owner, http.MethodDelete, url, nil, http.StatusOK)
	r.org.At("").Await(r, url, http.StatusNotFound)
}

// existing picks a workspace, mostly of the provider's or mostly of a tenant's. It may return nil.
func (r *modelRun) existing(providers bool) (name string, s *modelSpace) {
	names := slices.DeleteFunc(slices.Clone(modelNames), func(name string) bool {
		return r.spaces[name] == nil || (r.spaces[name].owner == modelProvider) != providers
	})
	if len(names) == 0 || r.oneIn(10) {
		names = modelNames
	}
	name = modelPick(r, names...)
	return name, r.spaces[name]
}

// usable is existing for a step of the owner's, and passes over a workspace that is suspended.
func (r *modelRun) usable(providers bool) (name string, s *modelSpace) {
	if name, s = r.existing(providers); s != nil && s.suspended {
		return name, nil
	}
	return name, s
}

func (r *modelRun) workspace() {
	name, user := modelPick(r, modelNames...), modelPick(r, modelUsers...)
	collection := "/clusters/" + r.org.Path + testserver.WorkspacesPath
	if !slices.ContainsFunc(slices.Collect(maps.Values(r.spaces)), func(s *modelSpace) bool { return s.owner == modelProvider }) {
		user = modelProvider
	}
	switch {
	case r.spaces[name] == nil:
		spec := modelPick(r, "", "type: {name: partner}")
		made := r.send(user, http.MethodPost, collection, accessWorkspace(name, spec), http.StatusCreated)
		r.spaces[name] = newModelSpace(made.Field(r, "spec", "cluster"), user)
		r.spaces[name].trusts = spec != ""
		if user == modelProvider {
			r.send(user, http.MethodPost, r.url(name)+accessSchemas, ranchSchema, http.StatusCreated)
			r.send(user, http.MethodPost, r.url(name)+accessExports,
				accessExport(`permissionClaims: [{resource: configmaps, verbs: ["*"]}, {resource: secrets, verbs: ["*"]}]`), http.StatusCreated)
			r.send(user, http.MethodPost, r.url(name)+accessRoles, accessRole("ClusterRole", "binder", accessRule("bind", "apis.kcp.io", "apiexports")), http.StatusCreated)
		}
	case r.oneIn(4):
		r.steps = append(r.steps, "the admin deletes "+r.path(name))
		accessDelete(r.T, r.org.Client, testserver.WorkspacesPath+"/"+name)
		r.kept = append(r.kept, modelKept{r.spaces[name], name})
		delete(r.spaces, name)
	default:
		r.send(user, http.MethodPost, collection, accessWorkspace(name, ""), http.StatusConflict)
	}
}

func (r *modelRun) namespace() {
	name, s := r.usable(false)
	url := r.url(name) + "/api/v1/namespaces"
	switch {
	case s == nil:
	case !s.namespaces["extra"]:
		r.send(s.owner, http.MethodPost, url, accessObject("v1", "Namespace", "extra", ""), http.StatusCreated)
		s.namespaces["extra"] = true
	// One with content stays for three seconds, which would be most of a run.
	case !slices.ContainsFunc(slices.Collect(maps.Keys(s.objects)), func(key modelKey) bool { return key.namespace == "extra" }):
		r.remove(s, url+"/extra")
		s.namespaces["extra"] = false
	}
}

func (r *modelRun) crd() {
	name, s := r.usable(false)
	switch {
	case s == nil:
	case !s.hasCRD:
		own := marketWidget
		own.shortName = s.owner // the same name, and another definition
		r.send(s.owner, http.MethodPost, r.url(name)+marketCRDs, own.crd(), http.StatusCreated)
		s.hasCRD = true
	case r.oneIn(3):
		r.remove(s, r.url(name)+marketCRDs+"/widgets.market.dev")
		s.drop(func(key modelKey) bool { return key.kind == modelWidgets })
		s.hasCRD = false
	}
}

// grant gives or takes a role in a tenant's workspace, or the right to bind in the provider's.
func (r *modelRun) grant() {
	name, s := r.usable(r.oneIn(2))
	user, url := modelPick(r, modelTenants...), r.url(name)+accessGrants
	give := func(binding, role string) {
		r.send(s.owner, http.MethodPost, url, accessRoleBinding("ClusterRoleBinding", binding, role, user), http.StatusCreated)
	}
	take := func(binding string) { r.send(s.owner, http.MethodDelete, url+"/"+binding, nil, http.StatusOK) }
	switch {
	case s == nil || s.owner == user:
	case s.owner == modelProvider && !s.binders[user]:
		give(user, "binder")
		s.binders[user] = true
	case s.owner == modelProvider:
		if r.oneIn(3) {
			take(user)
			s.binders[user] = false
		}
	case s.roles[user] == "":
		s.roles[user] = modelPick(r, "view", "edit")
		give(user, s.roles[user])
		give(user+"-enters", "system:kcp:workspace:access")
	default:
		take(user)
		take(user + "-enters")
		s.roles[user] = ""
	}
}

func (r *modelRun) bind() {
	name, s := r.usable(false)
	from, exporter := r.existing(true)
	url, binding := r.url(name)+accessBindings, accessBinding(r.path(from), "wildwest")
	switch {
	case s == nil || s.owner == modelProvider:
	case s.exporter != nil:
		if r.oneIn(6) {
			r.remove(s, url+"/wildwest")
			s.drop(func(key modelKey) bool { return key.kind == modelCowboys })
			s.exporter, s.accepted = nil, nil
		}
	case exporter == s: // it may name an export of its own that is still to come
	case exporter != nil && !exporter.suspended && exporter.binders[s.owner]:
		r.send(s.owner, http.MethodPost, url, binding, http.StatusCreated)
		s.exporter = exporter
	default:
		r.send(s.owner, http.MethodPost, url, binding, http.StatusForbidden)
	}
}

// answer accepts, rejects or removes each claim.
func (r *modelRun) answer() {
	name, s := r.usable(false)
	if s == nil || s.exporter == nil {
		return
	}
	var answers []string
	s.accepted = map[modelKind]bool{}
	for _, kind := range []modelKind{modelMaps, modelSecrets} {
		if state := modelPick(r, "Accepted", "Accepted", "Rejected", ""); state != "" {
			answers = append(answers, strings.Replace(claimAnswer("resource: "+kind.resource, claimAll), "Accepted", state, 1))
			s.accepted[kind] = state == "Accepted"
		}
	}
	patch := apiObject(r.T, "spec: {permissionClaims: [%s]}", strings.Join(answers, ","))
	r.send(s.owner, http.MethodPatch, r.url(name)+accessBindings+"/wildwest", patch.Object, http.StatusOK)
}

// object makes a random request for one object. refusal predicts whether it gets to the workspace.
func (r *modelRun) object(user, base string, s *modelSpace, kind modelKind, refusal func(method string) int) {
	method := modelPick(r, http.MethodPost, http.MethodPost, http.MethodPost, http.MethodGet, http.MethodGet, http.MethodPatch, http.MethodDelete)
	key, value := modelKey{kind, modelPick(r, "default", "default", "extra"), modelPick(r, "a", "b")}, fmt.Sprint(user, len(r.steps))
	url, metadata := fmt.Sprintf("%s%s/namespaces/%s/%s", base, kind.prefix, key.namespace, kind.resource), map[string]any{"name": key.name, "labels": map[string]string{"value": value}}
	var body any
	if method == http.MethodPost || method == http.MethodPatch {
		body = map[string]any{"apiVersion": kind.apiVersion, "kind": kind.kind, "metadata": metadata}
	}
	if method != http.MethodPost {
		url += "/" + key.name
	}
	code, want := refusal(method), ""
	if code == 0 {
		code, want = s.apply(method, key, value)
	}
	if got := r.send(user, method, url, body, code); want != "" && got.Field(r, "metadata", "labels", "value") != want {
		r.Fatalf("predicted the value %s, but %v", want, got)
	}
}

func (r *modelRun) visitor(s *modelSpace) string {
	if s == nil || r.oneIn(2) {
		return modelPick(r, modelUsers...)
	}
	return s.owner
}

func (r *modelRun) direct() {
	name, s := r.existing(false)
	user, kind := r.visitor(s), modelPick(r, modelKinds...)
	r.object(user, r.url(name), s, kind, func(method string) int { return s.refusal(user, method, kind) })
}

// view picks an export's URL, a caller and a kind. exporter is nil unless the caller may use the view.
func (r *modelRun) view() (url, user string, kind modelKind, exporter *modelSpace) {
	from, exporter := r.existing(true)
	user = modelPick(r, slices.Concat(modelTenants, slices.Repeat([]string{modelProvider}, 8))...)
	if exporter != nil && (exporter.owner != modelProvider || user != modelProvider || exporter.suspended) {
		exporter = nil
	}
	return "/services/apiexport/" + r.path(from) + "/wildwest/clusters/", user, modelPick(r, modelMaps, modelSecrets, modelCowboys), exporter
}

func (r *modelRun) throughView() {
	url, user, kind, exporter := r.view()
	name, s := r.existing(false)
	r.object(user, url+r.path(name), s, kind, func(string) int {
		if s.shows(exporter, kind) && !s.suspended {
			return 0
		}
		return http.StatusForbidden
	})
}

// list reads all of a kind, in one workspace or across an export's consumers.
func (r *modelRun) list() {
	url, user, kind, exporter := r.view()
	url += "*"
	shown := slices.Collect(maps.Values(r.spaces))
	for _, kept := range r.kept { // of which no provider is told
		shown = append(shown, kept.modelSpace)
	}
	shown = slices.DeleteFunc(shown, func(s *modelSpace) bool { return !s.shows(exporter, kind) })
	refusal := 0
	if exporter == nil {
		refusal = http.StatusForbidden
	}
	if r.oneIn(2) {
		name, s := r.existing(false)
		url, user, kind, shown = r.url(name), r.visitor(s), modelPick(r, modelKinds...), []*modelSpace{s}
		refusal = s.refusal(user, http.MethodGet, kind)
	}
	url += kind.prefix + "/" + kind.resource
	if refusal != 0 {
		r.send(user, http.MethodGet, url, nil, refusal)
		return
	}
	var lines []string
	for _, item := range r.send(user, http.MethodGet, url, nil, http.StatusOK).Items(r) {
		if item.GetNamespace() != "kcp-system" { // an export's identity
			lines = append(lines, modelLine(item.GetAnnotations()["kcp.io/cluster"], item.GetNamespace(), item.GetName(), item.GetLabels()["value"]))
		}
	}
	if got, want := modelJoin(lines), modelList(kind, shown...); got != want {
		r.Fatalf("%s lists %q, predicted %q", url, got, want)
	}
}
