package server_test

import (
	"context"
	"fmt"
	"log"
	"os"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/warren-gateway/warren/server"
)

const widgetCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Widget, plural: widgets}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          size: {type: integer, default: 3}
`

// One server can serve all the tests of a package, with a workspace for each.
func ExampleStart() {
	dir, err := os.MkdirTemp("", "warren-")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)

	var options server.Options // the zero port is a free one
	options.RootDirectory = dir
	running, err := server.Start(context.Background(), options)
	if err != nil {
		log.Panic(err)
	}
	defer running.Close()

	root := running.RESTConfig()
	root.Host += "/clusters/root"
	workspace := create(root, "workspaces", `{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: first-test}}`)

	// This is the configuration to give to the controller under test.
	config := running.RESTConfig()
	config.Host += "/clusters/root:" + workspace.GetName()

	// A workspace or CRD is usable when its create returns, so nothing waits.
	create(config, "customresourcedefinitions", widgetCRD)
	widget := create(config, "widgets", `{apiVersion: example.com/v1, kind: Widget, metadata: {name: plain}}`)
	fmt.Println(widget.GetName(), "has size", widget.Object["size"])
	// Output: plain has size 3
}

func create(config *rest.Config, resource, manifest string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(manifest), object); err != nil {
		log.Panic(err)
	}
	kind := object.GroupVersionKind()
	client := dynamic.NewForConfigOrDie(config).Resource(schema.GroupVersionResource{Group: kind.Group, Version: kind.Version, Resource: resource})
	created, err := client.Create(context.Background(), object, metav1.CreateOptions{})
	if err != nil {
		log.Panic(err)
	}
	return created
}
