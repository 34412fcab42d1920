package compat

import (
	"cmp"
	"net/http"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/warren-gateway/warren/test/testserver"
)

// difference is one that warren means to have. forget takes it out of either server's object.
type difference struct {
	// name begins a row in the manual.
	name string
	// kinds are all unless listed.
	kinds  []string
	forget func(object)
}

func without(fields ...string) func(object) {
	return func(o object) {
		for _, field := range fields {
			unstructured.RemoveNestedField(o, strings.Split(field, " ")...)
		}
	}
}

func dropIfEmpty(o object, path ...string) {
	if value, found, _ := unstructured.NestedFieldNoCopy(o, path...); found && reflect.ValueOf(value).Len() == 0 {
		unstructured.RemoveNestedField(o, path...)
	}
}

// withoutAnnotation forgets who owns it too. As the server has added it, no client is the first to add annotations.
func withoutAnnotation(key string) func(object) {
	return func(o object) {
		without("metadata annotations " + key)(o)
		metadata, _ := o["metadata"].(object)
		managers, _ := metadata["managedFields"].([]any)
		for _, entry := range managers {
			fields := entry.(object)["fieldsV1"].(object)
			without("f:metadata f:annotations .", "f:metadata f:annotations f:"+key)(fields)
			dropIfEmpty(fields, "f:metadata", "f:annotations")
			dropIfEmpty(fields, "f:metadata")
		}
		if managers != nil {
			metadata["managedFields"] = slices.DeleteFunc(managers, func(entry any) bool { return len(entry.(object)["fieldsV1"].(object)) == 0 })
		}
		dropIfEmpty(o, "metadata", "managedFields")
	}
}

var intended = []difference{
	{"the workspace's ID", nil, withoutAnnotation("kcp.io/cluster")},
	{"messages", []string{"Status"}, func(status object) {
		delete(status, "message")
		causes, _, _ := unstructured.NestedSlice(status, "details", "causes")
		fields := sets.New[string]()
		for _, cause := range causes {
			field, _ := cause.(object)["field"].(string)
			fields.Insert(cmp.Or(internalNames[field], regexp.MustCompile(`\[\d+\]$`).ReplaceAllString(field, "")))
		}
		if len(causes) > 0 {
			status["details"].(object)["causes"] = sets.List(fields)
		}
		if details, _ := status["details"].(object); len(causes) > 0 && (details["name"] == nil || details["kind"] == "TokenRequest") { // as for a review
			without("kind", "name")(details)
		}
		if status["reason"] == "Conflict" { // the peer names the kind for some, and the resource for others
			without("details kind")(status)
		}
		dropIfEmpty(status, "details")
	}},
	{"a patch that fits no schema", []string{"Status"}, func(status object) {
		if status["code"] == int64(http.StatusInternalServerError) && status["reason"] == nil {
			status["code"], status["reason"] = int64(http.StatusBadRequest), "BadRequest"
		}
	}},
	{"addresses of Services", []string{"Service"}, func(service object) {
		without("spec clusterIP", "spec clusterIPs", "spec ipFamilies", "spec ipFamilyPolicy", "spec healthCheckNodePort")(service)
		spec, _ := service["spec"].(object)
		ports, _ := spec["ports"].([]any)
		for _, port := range ports {
			delete(port.(object), "nodePort")
		}
	}},
	{"status on return", []string{"CustomResourceDefinition", "ResourceQuota", "ValidatingAdmissionPolicy"}, without("status", "metadata managedFields")},
	{"deleting a CRD", []string{"CustomResourceDefinition"}, func(crd object) {
		if metadata := crd["metadata"].(object); metadata["deletionTimestamp"] != nil {
			delete(metadata, "finalizers")
		}
	}},
	{"deleting in a dry run", nil, without()}, // [trial.send] applies forgetDryMarks
	// These three would leave the servers with different objects, so [trial.avoid] keeps them from the peer.
	{"subresources of a missing object", nil, without()},
	{"metadata in a subresource", nil, without()},
	{"status of a Service", nil, without()},
	{"the author of a rule", nil, withoutAnnotation("warren.dev/author")},
	{"rights", []string{"SelfSubjectReview", "SelfSubjectRulesReview", "SubjectAccessReview", "SelfSubjectAccessReview", "LocalSubjectAccessReview", "TokenReview"},
		without("status userInfo", "status resourceRules", "status nonResourceRules", "status reason", "status error")},
}

func forgetDryMarks(o object) {
	items, _ := o["items"].([]any)
	for _, marked := range append(items, o) {
		without("metadata generation", "metadata deletionGracePeriodSeconds")(marked.(object))
	}
}

// internalNames are the fields that the two name differently, mostly those of events.k8s.io.
var internalNames = map[string]string{"note": "message", "deprecatedCount": "count", "regarding": "involvedObject", "status.Phase": "status.phase"}

// unknownToThePeer are newer than its release.
var unknownToThePeer = []string{"mutatingadmissionpolicies.admissionregistration.k8s.io", "mutatingadmissionpolicybindings.admissionregistration.k8s.io"}

// avoid changes a step that would meet an intended difference, or checks it on warren alone and reports that.
func (r *trial) avoid(t *testing.T, warren *testserver.Client, s *step) (done bool) {
	if s.mediaType == types.ApplyYAMLPatchType { // the workspace's ID would get an object that has no field its first manager
		if current := warren.Get(t, r.collection()+"/"+s.name); current.Code == http.StatusOK && len(current.Object(t).GetManagedFields()) == 0 {
			return true
		}
	}
	if s.subresource == "" || s.method != http.MethodPut && s.method != http.MethodPatch {
		return false
	}
	current := warren.Get(t, r.collection()+"/"+s.name)
	if current.Code == http.StatusNotFound {
		if got := r.send(t, warren, *s); got.Code < http.StatusBadRequest {
			t.Errorf("%v has made an object: %v", s, got)
		}
		return true
	}
	if r.Kind == "Service" && current.Field(t, "spec", "type") != "LoadBalancer" && strings.Contains(s.String(), "ingress") {
		return true
	}
	if body, isObject := s.body.(object); r.Kind == "Namespace" && isObject && s.method == http.MethodPut {
		body["metadata"].(object)["labels"] = current.Object(t).GetLabels()
	} else if r.Kind == "Namespace" && isObject {
		delete(body["metadata"].(object), "labels")
	}
	return r.Kind == "Namespace" && s.mediaType == types.JSONPatchType
}

// comparable returns a reply without the intended differences, and without what differs between any two servers.
func (r *trial) comparable(got reply) reply {
	kind, _ := got.Body["kind"].(string)
	items, _ := got.Body["items"].([]any)
	if strings.HasSuffix(kind, "List") {
		got.Body["items"] = slices.DeleteFunc(items, func(item any) bool { // those of earlier rounds, which a controller may or may not have removed
			name, _, _ := unstructured.NestedString(item.(object), "metadata", "name")
			return !strings.HasPrefix(name, r.prefix())
		})
		for _, item := range got.Body["items"].([]any) {
			normalize(item.(object), r.Kind)
		}
	}
	if normalize(got.Body, kind); kind == "Status" && got.Code >= http.StatusBadRequest {
		got.Code = int(got.Body["code"].(int64))
	}
	return got
}

func normalize(o object, kind string) {
	for _, d := range intended {
		if d.kinds == nil || slices.Contains(d.kinds, kind) {
			d.forget(o)
		}
	}
	for _, field := range []string{"metadata uid", "metadata creationTimestamp", "metadata deletionTimestamp", "details uid", "status token", "status expirationTimestamp"} {
		if value, _, _ := unstructured.NestedString(o, strings.Split(field, " ")...); value != "" {
			_ = unstructured.SetNestedField(o, "set", strings.Split(field, " ")...) // its parent has just been read
		}
	}
	metadata, _ := o["metadata"].(object)
	delete(metadata, "resourceVersion")
	dropIfEmpty(o, "metadata", "annotations")
	managers, _ := metadata["managedFields"].([]any)
	for _, entry := range managers {
		delete(entry.(object), "time")
	}
	slices.SortStableFunc(managers, func(a, b any) int { // they are in the order of those times
		key := func(entry any) string {
			subresource, _ := entry.(object)["subresource"].(string)
			return entry.(object)["manager"].(string) + " " + subresource
		}
		return cmp.Compare(key(a), key(b))
	})
}

func TestTheManualListsTheIntendedDifferences(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(testserver.RepositoryPath(t, "docs/reference/clients.md"))
	must(t, err)
	_, section, _ := strings.Cut(string(page), "## Differences from kube-apiserver\n")
	section, _, _ = strings.Cut(section, "\n## ")
	_, rows, _ := strings.Cut(section, "| --- |\n")
	var listed, want []string
	for row := range strings.Lines(rows) {
		if cells := strings.Split(row, "|"); len(cells) > 2 {
			listed = append(listed, strings.TrimSpace(cells[1]))
		}
	}
	for _, d := range intended {
		want = append(want, d.name)
	}
	if !slices.Equal(listed, want) {
		t.Errorf("the manual lists %q, and the test %q", listed, want)
	}
}
