package main

import (
	"fmt"
	"strings"
)

// The objects that the benchmarks create. A prefix is a workspace's path on the server, such as /clusters/root.

const (
	workspacesPath = "/apis/tenancy.kcp.io/v1alpha1/workspaces"
	rbacPath       = "/apis/rbac.authorization.k8s.io/v1"
	widgetGroup    = "bench.example"
)

func createWorkspace(prefix, name string) request {
	return post(prefix+workspacesPath, fmt.Sprintf(`{"apiVersion":"tenancy.kcp.io/v1alpha1","kind":"Workspace","metadata":{"name":%q}}`, name))
}

func createNamespace(prefix, name string) request {
	return post(prefix+"/api/v1/namespaces", fmt.Sprintf(`{"metadata":{"name":%q}}`, name))
}

// grant lets the user in, and work on what the benchmarks use.
func grant(prefix string) []request {
	return []request{
		post(prefix+rbacPath+"/clusterroles", `{"metadata":{"name":"bench"},"rules":[{"nonResourceURLs":["/"],"verbs":["access"]},
			{"apiGroups":["","tenancy.kcp.io","`+widgetGroup+`"],"resources":["configmaps","workspaces","widgets","machines"],"verbs":["get","list","watch","create","patch","delete"]}]}`),
		post(prefix+rbacPath+"/clusterrolebindings", `{"metadata":{"name":"bench"},"subjects":[{"kind":"User","name":"`+userName+`"}],
			"roleRef":{"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"bench"}}`),
	}
}

// kind is a resource that requests are measured on.
type kind struct {
	title, groupPath, plural string
	// object and patch are formats, of a name and of a number.
	object, patch string
}

var configMaps = kind{
	title: "ConfigMap", groupPath: "/api/v1", plural: "configmaps",
	object: `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q,"labels":{"app":"bench"}},"data":{"count":"0","text":"` + strings.Repeat("0123456789abcdef", 64) + `"}}`,
	patch:  `{"data":{"count":"%d"}}`,
}

var widgets = widgetsIn(widgetGroup)

func widgetsIn(group string) kind {
	return kind{
		title: "custom resource", groupPath: "/apis/" + group + "/v1", plural: "widgets",
		object: `{"apiVersion":"` + group + `/v1","kind":"Widget","metadata":{"name":%q,"labels":{"app":"bench"}},"spec":{"colour":"green","count":0,"tags":["small","round"]}}`,
		patch:  `{"spec":{"count":%d}}`,
	}
}

func (k kind) path(prefix, namespace string) string {
	return prefix + k.groupPath + "/namespaces/" + namespace + "/" + k.plural
}

func (k kind) create(prefix, namespace, name string) request {
	return post(k.path(prefix, namespace), fmt.Sprintf(k.object, name))
}

const (
	widgetNames  = `"scope":"Namespaced","names":{"kind":"Widget","listKind":"WidgetList","plural":"widgets","singular":"widget"}`
	widgetSchema = `{"type":"object","properties":{
		"spec":{"type":"object","required":["colour"],"properties":{"colour":{"type":"string","enum":["red","green"]},
			"count":{"type":"integer","minimum":0},"tags":{"type":"array","items":{"type":"string"}}}},
		"status":{"type":"object","properties":{"phase":{"type":"string"}}}}}`
	widgetVersion = `"name":"v1","served":true,"storage":true,"subresources":{"status":{}}`
)

// createCRD defines widgets in a group. Two groups make two different schemas.
func createCRD(prefix, group string) request {
	return post(prefix+"/apis/apiextensions.k8s.io/v1/customresourcedefinitions", fmt.Sprintf(
		`{"metadata":{"name":"widgets.%s"},"spec":{"group":%[1]q,%s,"versions":[{%s,"schema":{"openAPIV3Schema":%s}}]}}`,
		group, widgetNames, widgetVersion, widgetSchema))
}

func exportWidgets(prefix string) []request {
	return []request{
		post(prefix+"/apis/apis.kcp.io/v1alpha1/apiresourceschemas", fmt.Sprintf(
			`{"metadata":{"name":"v1.widgets.%s"},"spec":{"group":%[1]q,%s,"versions":[{%s,"schema":%s}]}}`, widgetGroup, widgetNames, widgetVersion, widgetSchema)),
		post(prefix+"/apis/apis.kcp.io/v1alpha2/apiexports", fmt.Sprintf(
			`{"metadata":{"name":"widgets"},"spec":{"resources":[{"name":"widgets","group":%q,"schema":"v1.widgets.%[1]s","storage":{"crd":{}}}]}}`, widgetGroup)),
	}
}

func bindWidgets(prefix, providerPath string) request {
	return post(prefix+"/apis/apis.kcp.io/v1alpha2/apibindings",
		fmt.Sprintf(`{"metadata":{"name":"widgets"},"spec":{"reference":{"export":{"path":%q,"name":"widgets"}}}}`, providerPath))
}
