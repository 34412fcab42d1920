package compat

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

var (
	seed  = flag.Uint64("seed", 1, "what the requests of the differential test follow from")
	steps = flag.Int("steps", 200, "how many of them each kind gets")
)

// object is decoded JSON.
type object = map[string]any

func parse(t *testing.T, fields string) (parsed object) {
	t.Helper()
	must(t, yaml.Unmarshal([]byte("{"+fields+"}"), &parsed))
	return parsed
}

// step is one request, which both servers get.
type step struct {
	method, name, subresource, query string
	mediaType                        types.PatchType
	body                             any
	// stale has a PUT name a resource version that is not the object's. Any other starts from what its server has.
	stale bool
}

func (s step) String() string {
	body, _ := json.Marshal(s.body) // it was decoded from YAML
	return fmt.Sprintf("%s %s/%s?%s %s stale=%v %s", s.method, s.name, s.subresource, s.query, s.mediaType, s.stale, body)
}

// trial is the requests for one resource.
type trial struct {
	sample
	metav1.APIResource
	version      schema.GroupVersion
	subresources []string
	random       *rand.Rand
	// retired counts the objects whose deletion a controller finishes, after which their names are not used again.
	retired int
}

func pick[T any](r *trial, from ...T) T { return from[r.random.IntN(len(from))] }

func (r *trial) namespace() string { return fmt.Sprintf("of-%s-%.2s", r.Name, r.version) }

// prefix begins the names that are in use.
func (r *trial) prefix() string { return fmt.Sprintf("trial%dx", r.retired) }

func (r *trial) collection() string {
	path := "/apis/" + r.version.String()
	if r.version.Group == "" {
		path = "/api/v1"
	}
	if r.Namespaced {
		path += "/namespaces/" + r.namespace()
	}
	return path + "/" + r.Name
}

var metadataVariants = []string{
	``, ``, `labels: {trial: one}`, `labels: {trial: two, tier: back}, annotations: {note: kept}`, `annotations: {note: other}`,
	`finalizers: [example.com/hold]`, `finalizers: null`, `labels: {"not a key": x}`, `finalizers: [bare]`,
}

// draw returns an object that is mostly valid.
func (r *trial) draw(t *testing.T, name string) object {
	fields := pick(r, r.valid...)
	if len(r.invalid) > 0 && r.random.IntN(4) == 0 {
		fields = pick(r, r.invalid...)
	}
	drawn := parse(t, strings.NewReplacer("$NAMESPACE", r.namespace(), "$PLURAL", strings.TrimSuffix(name, r.suffix)).Replace(fields))
	drawn["apiVersion"], drawn["kind"], drawn["metadata"] = r.version.String(), r.Kind, parse(t, "")
	if slices.Contains(r.Verbs, "get") {
		drawn["metadata"] = parse(t, pick(r, metadataVariants...))
		drawn["metadata"].(object)["name"] = name
	}
	return drawn
}

func (r *trial) next(t *testing.T) step {
	name := r.prefix() + pick(r, "a", "b") + r.suffix
	s := step{name: name, body: r.draw(t, name), query: pick(r, "", "", "", "", "", "dryRun=All", "fieldValidation=Strict")}
	if !slices.Contains(r.Verbs, "get") {
		return step{method: http.MethodPost, body: s.body}
	}
	if len(r.subresources) > 0 && r.random.IntN(3) == 0 {
		s.subresource = pick(r, r.subresources...)
	}
	switch verb := pick(r, "create", "create", "get", "list", "update", "update", "merge", "strategic", "json", "apply", "apply", "delete", "deletecollection"); {
	case s.subresource == "token":
		s.method, s.query, s.body = http.MethodPost, "", parse(t, "apiVersion: authentication.k8s.io/v1, kind: TokenRequest, "+pick(r, tokenRequests...))
	case verb == "update" || s.subresource == "finalize":
		s.method, s.stale = http.MethodPut, r.random.IntN(6) == 0
	case verb == "create":
		s.method, s.name, s.subresource = http.MethodPost, "", ""
	case verb == "get":
		return step{method: http.MethodGet, name: name, subresource: s.subresource}
	case verb == "list":
		return step{method: http.MethodGet, query: pick(r, "labelSelector=trial", "labelSelector=trial%3Done,!tier", "fieldSelector=metadata.name%3D"+name, "fieldSelector=nothing%3Dx", "labelSelector=%3D%3D%3D")}
	case verb == "merge", verb == "strategic":
		s.method, s.mediaType = http.MethodPatch, map[string]types.PatchType{"merge": types.MergePatchType, "strategic": types.StrategicMergePatchType}[verb]
	case verb == "json":
		s.method, s.mediaType, s.body = http.MethodPatch, types.JSONPatchType, []object{parse(t, pick(r,
			`op: add, path: /metadata/labels, value: {trial: two}`, `op: add, path: /metadata/finalizers, value: []`, `op: remove, path: /nothing`,
			`op: test, path: /metadata/name, value: other`, `op: replace, path: /metadata/name, value: other`, `op: add, path: /unknown, value: 1`))}
	case verb == "apply":
		s.method, s.mediaType, s.query = http.MethodPatch, types.ApplyYAMLPatchType, pick(r, "fieldManager=a", "fieldManager=a", "fieldManager=b", "fieldManager=b&force=true", "")
	case verb == "delete":
		return step{method: http.MethodDelete, name: name, query: pick(r, "", "", "dryRun=All", "propagationPolicy=Sideways"), body: pick[any](r, nil, nil, parse(t, "preconditions: {uid: other}"))}
	default:
		return step{method: http.MethodDelete, query: "labelSelector=trial%3Dtwo" + map[bool]string{true: "&dryRun=All"}[r.container]}
	}
	return s
}

// reply is what is compared.
type reply struct {
	Code int
	Body object
	// Wrote says that a write has given an object that was there another resource version.
	Wrote bool
}

func (r *trial) send(t *testing.T, to *testserver.Client, s step) reply {
	path := strings.TrimRight(r.collection()+"/"+s.name+"/"+s.subresource, "/")
	var before string
	if s.name != "" {
		before = to.Get(t, r.collection()+"/"+s.name).Field(t, "metadata", "resourceVersion")
	}
	if s.method == http.MethodPut {
		metadata := s.body.(object)["metadata"].(object)
		if metadata["resourceVersion"] = before; s.stale {
			metadata["resourceVersion"] = "1"
		}
	}
	if s.mediaType != "" {
		to = to.WithHeader("Content-Type", string(s.mediaType))
	}
	answer := to.WithHeader("User-Agent", "trial").Do(t, s.method, path+"?"+s.query, s.body)
	if answer.Code == http.StatusConflict && s.method == http.MethodPut && !s.stale && r.controlled &&
		to.Get(t, r.collection()+"/"+s.name).Field(t, "metadata", "resourceVersion") != before {
		return r.send(t, to, s) // a controller has come between
	}
	got := reply{Code: answer.Code}
	if answer.Into(t, &got.Body); r.container && s.method == http.MethodDelete && strings.Contains(s.query, "dryRun") {
		forgetDryMarks(got.Body)
	}
	after, _, _ := unstructured.NestedString(got.Body, "metadata", "resourceVersion")
	got.Wrote = s.method != http.MethodDelete && before != "" && after != "" && after != before && !r.controlled
	return got
}

// outwaitAppliers gives an apply a later second than those of other managers. Their entries are sorted
// by it, and an apply that changes nothing else is written if it changes their order.
func (r *trial) outwaitAppliers(t *testing.T, peer *testserver.Client, s step) {
	var current metav1.PartialObjectMetadata
	peer.Get(t, r.collection()+"/"+s.name).Into(t, &current)
	for _, entry := range current.ManagedFields {
		if entry.Operation == metav1.ManagedFieldsOperationApply && entry.Time != nil && !strings.HasPrefix(s.query, "fieldManager="+entry.Manager) {
			time.Sleep(time.Until(entry.Time.Add(time.Second)))
		}
	}
}

// run stops at the first difference, after which the two servers may hold different objects.
func (r *trial) run(t *testing.T, warren, peer *testserver.Client) {
	for _, client := range []*testserver.Client{warren, peer} {
		if r.Namespaced {
			client.Create(t, "/api/v1/namespaces", parse(t, "metadata: {name: "+r.namespace()+"}"))
		}
	}
	var sent []string
	var successes int
	for range *steps {
		s := r.next(t)
		if r.avoid(t, warren, &s) {
			continue
		}
		if s.mediaType == types.ApplyYAMLPatchType {
			r.outwaitAppliers(t, peer, s)
		}
		sent = append(sent, s.String())
		got, want := r.send(t, warren, s), r.send(t, peer, s)
		if r.container && s.method == http.MethodDelete && s.name != "" && s.query == "" && want.Code < http.StatusBadRequest {
			r.retired++
		}
		if got.Code < http.StatusBadRequest && s.method != http.MethodGet {
			successes++
		}
		if difference := cmp.Diff(r.comparable(want), r.comparable(got)); difference != "" {
			t.Fatalf("after\n%s\nkube-apiserver (-) and warren (+) differ:\n%s\nthey said: %v\nand: %v", strings.Join(sent[max(0, len(sent)-6):], "\n"), difference, want.Body["message"], got.Body["message"])
		}
	}
	if successes < *steps/20 {
		t.Errorf("only %d writes succeeded, so its samples test little", successes)
	}
}

func TestRepliesAreThoseOfKubeAPIServer(t *testing.T) {
	t.Parallel()
	// The peer has this issuer, which is the audience of its tokens.
	issuer := testserver.WithOptions(func(o *server.Options) { o.ServiceAccountIssuers = []string{"https://cluster.test"} })
	warren, peer := testserver.Start(t, issuer).NewTenant(t).Client, startCluster(t)
	_, lists, err := warren.Typed(t).Discovery().ServerGroupsAndResources()
	must(t, err)
	for _, list := range lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		must(t, err)
		for _, resource := range list.APIResources {
			name := schema.GroupResource{Group: version.Group, Resource: resource.Name}.String()
			if strings.Contains(version.Group, "kcp.") || strings.HasSuffix(version.Group, ".warren.dev") || strings.Contains(resource.Name, "/") || slices.Contains(unknownToThePeer, name) {
				continue
			}
			r := &trial{sample: samples[name], APIResource: resource, version: version, random: rand.New(rand.NewPCG(*seed, uint64(len(name))))}
			for _, other := range list.APIResources {
				if sub, found := strings.CutPrefix(other.Name, resource.Name+"/"); found && sub != "proxy" {
					r.subresources = append(r.subresources, sub)
				}
			}
			t.Run(name, func(t *testing.T) {
				if len(r.valid) == 0 {
					t.Fatal("it has no samples")
				}
				r.run(t, warren, peer)
			})
		}
	}
}
