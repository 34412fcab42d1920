package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	customGizmos   = "/apis/example.com/v1/namespaces/default/gizmos"
	customGizmoCRD = apiCRDsPath + "/gizmos.example.com"

	customRichVersion = `{name: v1, served: true, storage: true,
  subresources: {status: {}, scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}},
  selectableFields: [{jsonPath: .spec.color}],
  additionalPrinterColumns: [{name: Color, type: string, jsonPath: .spec.color}],
  schema: {openAPIV3Schema: {type: object, properties: {
    status: {type: object, properties: {replicas: {type: integer}}},
    spec: {type: object, default: {replicas: 1, most: 5},
      x-kubernetes-validations: [{rule: self.replicas <= self.most, message: too many replicas, fieldPath: .replicas}],
      properties: {
        replicas: {type: integer, minimum: 0, default: 1},
        most: {type: integer, default: 5},
        color: {type: string, enum: [red, blue]},
        serial: {type: string, maxLength: 9, x-kubernetes-validations: [{rule: self == oldSelf}]},
        tags: {type: array, x-kubernetes-list-type: set, items: {type: string}},
        free: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}}`
)

// customVersion is a version whose spec has the given properties.
func customVersion(name, flags, properties string) string {
	return fmt.Sprintf(`{name: %s, %s, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {%s}}}}}}`, name, flags, properties)
}

// customHome is a new workspace that serves gizmos.
func customHome(t *testing.T, versions ...string) *testserver.Workspace {
	t.Helper()
	home := shared.Server(t).NewTenant(t)
	home.Create(t, apiCRDsPath, apiObject(t, `{metadata: {name: gizmos.example.com},
  spec: {group: example.com, scope: Namespaced, names: {kind: Gizmo, plural: gizmos}, versions: [%s]}}`, strings.Join(versions, ", ")))
	return home
}

func customGizmo(name, more string) testserver.YAML {
	return testserver.YAML(fmt.Sprintf(`{apiVersion: example.com/v1, kind: Gizmo, metadata: {name: %s}, %s}`, name, more))
}

func TestCustomResourcesFollowTheirSchema(t *testing.T) {
	t.Parallel()
	builtinRun(t, customHome(t, customRichVersion), customGizmos, []builtinCase{
		{field: "spec", want: "{replicas: 1, most: 5}"},
		{create: `spec: {replicas: 3}`, patch: `spec: {replicas: null}`, field: "spec.replicas", want: "1"},
		{create: `spec: {typo: x, free: {any: [thing]}}`, field: "spec", want: "{replicas: 1, most: 5, free: {any: [thing]}}"},
		{create: `spec: {color: green, most: many}`, invalid: "<nil> spec.color spec.most"},
		{create: `spec: {tags: [a, a]}`, invalid: "spec.tags[1]"},
		{create: `spec: {replicas: 6}`, invalid: "spec.replicas"},
		{create: `spec: {serial: a}`, patch: `spec: {serial: b}`, invalid: "spec.serial"},
		{create: `status: {replicas: 1}`, field: "status", want: "null"},
		{patch: `status: {replicas: 1}`, field: "status", want: "null"},
		{patch: `spec: {color: red}`, field: "metadata.generation", want: "2"},
		{patch: `metadata: {labels: {a: b}}`, field: "metadata.generation", want: "1"},
		{create: `metadata: {finalizers: [bare]}`, field: "metadata.finalizers", want: "[bare]"},
	})
}

func TestCustomStatusAndScale(t *testing.T) {
	t.Parallel()
	home := customHome(t, customRichVersion)
	const path = customGizmos + "/one"
	home.Create(t, customGizmos, customGizmo("one", "spec: {replicas: 2}"))

	reported := home.Do(t, http.MethodPatch, path+"/status", apiObject(t, `{metadata: {annotations: {kcp.io/cluster: root}}, spec: {replicas: 4}, status: {replicas: 1}}`))
	apiHolds(t, reported, "status.replicas", "1")
	apiHolds(t, reported, "spec.replicas", "2")
	apiHolds(t, reported, "metadata.generation", "1")
	apiHolds(t, reported, "metadata.annotations", "{kcp.io/cluster: '"+home.ID+"'}")
	apiRefused(t, home.Do(t, http.MethodPatch, path+"/status", apiObject(t, `status: {replicas: many}`)), http.StatusUnprocessableEntity, "status.replicas")
	apiHolds(t, home.Do(t, http.MethodPatch, path+"/status?fieldManager=ann&force=true", customGizmo("one", "status: {replicas: 2}")), "status.replicas", "2")
	home.Do(t, http.MethodPatch, customGizmos+"/none/status?fieldManager=ann", customGizmo("none", "status: {}")).Expect(t, http.StatusNotFound)

	var scale autoscalingv1.Scale
	home.Get(t, path+"/scale").Expect(t, http.StatusOK).Into(t, &scale)
	apiEqual(t, "replicas in the scale", [2]int32{scale.Spec.Replicas, scale.Status.Replicas}, [2]int32{2, 2})
	scale.Spec.Replicas = 3
	apiHolds(t, home.WithHeader("Content-Type", apiProtobufType).Do(t, http.MethodPut, path+"/scale", apiEncodeProtobuf(t, &scale)), "spec.replicas", "3")
	home.Do(t, http.MethodPut, path+"/scale", scale).Expect(t, http.StatusConflict)
	apiHolds(t, home.Do(t, http.MethodPatch, path+"/scale", `{"spec": {"replicas": 4}}`), "kind", "Scale")
	apiRefused(t, home.Do(t, http.MethodPatch, path+"/scale?fieldManager=ann&force=true",
		testserver.YAML(`{apiVersion: autoscaling/v1, kind: Scale, metadata: {name: one}, spec: {replicas: 5}}`)), http.StatusBadRequest, "no apply")
	apiRefused(t, home.Do(t, http.MethodPatch, path+"/scale", `{"spec": {"replicas": 6}}`), http.StatusUnprocessableEntity, "too many replicas")
	apiHolds(t, home.Get(t, path), "spec.replicas", "4")
}

func TestCustomSelectableFieldsAndColumns(t *testing.T) {
	t.Parallel()
	home := customHome(t, customRichVersion)
	const red = customGizmos + "?fieldSelector=spec.color=red"
	changes := home.Watch(t, red+"&watch=true")
	home.Create(t, customGizmos, customGizmo("a", "spec: {color: blue}"))
	home.Create(t, customGizmos, customGizmo("b", "spec: {color: red}"))
	apiEqual(t, "red gizmos", apiNames(t, home.Get(t, red)), "b")
	apiRefused(t, home.Get(t, customGizmos+"?fieldSelector=spec.serial=a"), http.StatusBadRequest, "spec.serial")

	var table metav1.Table
	home.WithHeader("Accept", apiAsTable).Get(t, red).Expect(t, http.StatusOK).Into(t, &table)
	apiEqual(t, "cells", fmt.Sprint(table.Rows[0].Cells), "[b red]")

	home.Do(t, http.MethodPatch, customGizmos+"/b", `{"spec": {"color": "blue"}}`).Expect(t, http.StatusOK)
	apiEvents(t, changes, "ADDED b", "DELETED b")
}

func TestCustomResourceInSeveralVersions(t *testing.T) {
	t.Parallel()
	const size = "size: {type: integer}"
	home := customHome(t,
		customVersion("v1", "served: true, storage: true", size),
		customVersion("v2", "served: true, storage: false, deprecated: true, deprecationWarning: use v1", size),
		customVersion("v3", "served: false, storage: false", size))
	in := func(version string) string { return strings.Replace(customGizmos, "v1", version, 1) }
	changes := home.Watch(t, in("v2")+"?watch=true")
	home.Do(t, http.MethodPatch, in("v1")+"/one?fieldManager=ann", customGizmo("one", "spec: {size: 1}")).Expect(t, http.StatusCreated)
	apiEqual(t, "apiVersion in a watch", changes.Next(t).Object.GetAPIVersion(), "example.com/v2")
	listed := home.Get(t, in("v2"))
	apiEqual(t, "apiVersion in a list", listed.Items(t)[0].GetAPIVersion(), "example.com/v2")
	apiEqual(t, "warning", listed.Header.Get("Warning"), `299 - "use v1"`)
	apiRefused(t, home.Get(t, in("v3")), http.StatusNotFound, "operation not supported", "v3")
	apiRefused(t, home.Do(t, http.MethodPatch, in("v2")+"/one?fieldManager=ben",
		testserver.YAML(`{apiVersion: example.com/v2, kind: Gizmo, metadata: {name: one}, spec: {size: 2}}`)), http.StatusConflict, `"ann"`)

	// A version can go only once no object may be stored in it.
	edit := func(patch string) *testserver.Response {
		return home.WithHeader("Content-Type", apiJSONPatch).Do(t, http.MethodPatch, customGizmoCRD, patch)
	}
	apiHolds(t, edit(`[{"op": "replace", "path": "/spec/versions/0/storage", "value": false}, {"op": "replace", "path": "/spec/versions/1/storage", "value": true}]`),
		"status.storedVersions", "[v1, v2]")
	const dropFirst = `[{"op": "remove", "path": "/spec/versions/0"}]`
	builtinInvalid(t, edit(dropFirst), "status.storedVersions[0]")
	home.Do(t, http.MethodPatch, in("v2")+"/one", `{}`).Expect(t, http.StatusOK)
	home.Do(t, http.MethodPatch, customGizmoCRD+"/status", `{"status": {"storedVersions": ["v2"]}}`).Expect(t, http.StatusOK)
	edit(dropFirst).Expect(t, http.StatusOK)
	home.Get(t, in("v1")).Expect(t, http.StatusNotFound)
	apiHolds(t, home.Get(t, in("v2")+"/one"), "spec.size", "1")
}

func TestOneCRDNameHasItsOwnSchemaInEachWorkspace(t *testing.T) {
	t.Parallel()
	version := func(properties string) string { return customVersion("v1", "served: true, storage: true", properties) }
	numbers, twin, words := customHome(t, version("size: {type: integer}")), customHome(t, version("size: {type: integer}")), customHome(t, version("size: {type: string}"))
	apiRefused(t, numbers.Do(t, http.MethodPost, customGizmos, customGizmo("one", "spec: {size: big}")), http.StatusUnprocessableEntity, "type integer")
	apiRefused(t, words.Do(t, http.MethodPost, customGizmos, customGizmo("one", "spec: {size: 1}")), http.StatusUnprocessableEntity, "type string")
	numbers.Create(t, customGizmos, customGizmo("one", "spec: {size: 1}"))
	twin.Create(t, customGizmos, customGizmo("one", "spec: {size: 2}"))
	words.Create(t, customGizmos, customGizmo("one", "spec: {size: big}"))

	// A new schema holds at once, ends the watches on the old one, and leaves alone those who had the same.
	ownWatch, twinWatch := numbers.Watch(t, customGizmos+"?watch=true"), twin.Watch(t, customGizmos+"?watch=true")
	apiEvents(t, ownWatch, "ADDED one")
	numbers.Do(t, http.MethodPatch, customGizmoCRD,
		apiObject(t, `spec: {versions: [%s]}`, version("size: {type: integer}, unit: {type: string, default: cm}"))).Expect(t, http.StatusOK)
	apiHolds(t, numbers.Get(t, customGizmos+"/one"), "spec", "{size: 1, unit: cm}")
	apiHolds(t, words.Get(t, customGizmos+"/one"), "spec", "{size: big}")
	apiEqual(t, "event after the change", ownWatch.Next(t).Type, watch.Error)
	apiHolds(t, twin.Do(t, http.MethodPatch, customGizmos+"/one", `{"spec": {"size": 3}}`), "spec", "{size: 3}")
	apiEvents(t, twinWatch, "ADDED one", "MODIFIED one")
}
