package faults

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	viewPath      = "/services/apiexport/root:provider/databases/clusters/"
	bindingsPath  = "/apis/apis.kcp.io/v1alpha2/apibindings"
	databasesPath = "/apis/example.com/v1/namespaces/default/databases"
	exportName    = "databases"
	// A claim covers the ConfigMaps whose claimLabel is "true".
	claimLabel        = "shown"
	consumerCount     = 3
	namesPerConsumer  = 5
	accepted, refused = "Accepted", "Rejected"
)

var (
	configMapResource = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}
	databaseResource  = schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "databases"}
	bindingResource   = schema.GroupVersionResource{Group: "apis.kcp.io", Version: "v1alpha2", Resource: "apibindings"}
)

// views is a provider that follows its Databases and the ConfigMaps that it claims, while consumers come and go.
type views struct {
	*workload
	consumers         []consumer
	claimed, exported *mirror
}

// consumer has a client for each replica: its own, and the provider's.
type consumer struct {
	*testserver.Workspace
	own, provider []*dynamic.DynamicClient
}

func binding(state string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apis.kcp.io/v1alpha2", "kind": "APIBinding", "metadata": map[string]any{"name": exportName},
		"spec": map[string]any{
			"reference": map[string]any{"export": map[string]any{"path": "root:provider", "name": exportName}},
			"permissionClaims": []any{map[string]any{
				"resource": "configmaps", "verbs": []any{"get", "list", "watch"}, "state": state,
				"selector": map[string]any{"matchLabels": map[string]any{claimLabel: "true"}},
			}},
		},
	}}
}

// claims reports whether a binding, which is nil if there is none, lets the provider see ConfigMaps.
func claims(binding *unstructured.Unstructured) bool {
	if binding == nil {
		return false
	}
	all, _, _ := unstructured.NestedSlice(binding.Object, "spec", "permissionClaims")
	return all[0].(map[string]any)["state"] == accepted
}

func startViews(t *testing.T, w *workload) *views {
	t.Helper()
	provider := w.root().NewWorkspace(t, "provider")
	provider.Create(t, "/apis/apis.kcp.io/v1alpha1/apiresourceschemas", example(t, "schema.yaml"))
	provider.Create(t, "/apis/apis.kcp.io/v1alpha2/apiexports", example(t, "export.yaml")+"  permissionClaims: [{resource: configmaps, verbs: [get, list, watch]}]\n")
	v := &views{workload: w, claimed: &mirror{workload: w, promise: claimedMirrored}, exported: &mirror{workload: w, promise: exportedMirrored}}
	for i := range consumerCount {
		home := w.root().NewWorkspace(t, fmt.Sprint("consumer-", i))
		home.Create(t, bindingsPath, binding(accepted))
		v.consumers = append(v.consumers, consumer{home, w.dynamic(t, "/clusters/"+home.Path), w.dynamic(t, viewPath+home.ID)})
	}
	for _, client := range w.dynamic(t, viewPath+"*") {
		v.claimed.clients = append(v.claimed.clients, client.Resource(configMapResource))
		v.exported.clients = append(v.exported.clients, client.Resource(databaseResource))
	}
	w.repeat(4*pace, v.change)
	w.repeat(20*pace, v.rebind)
	w.repeat(10*pace, v.claimed.resume)
	w.repeat(10*pace, v.exported.resume)
	return v
}

// change writes or deletes a consumer's object. The mirrors are held to whatever comes of that.
func (v *views) change(ctx context.Context, random *rand.Rand) {
	client, name := pick(random, pick(random, v.consumers).own), fmt.Sprint("object-", random.IntN(namesPerConsumer))
	resource, object := configMapResource, &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "ConfigMap"}}
	if random.IntN(3) == 0 {
		resource, object.Object = databaseResource, map[string]any{"apiVersion": "example.com/v1", "kind": "Database", "spec": map[string]any{"engine": "postgres"}}
	}
	object.SetName(name)
	object.SetLabels(map[string]string{claimLabel: fmt.Sprint(random.IntN(4) > 0), "serial": v.next("")})
	if objects := client.Resource(resource).Namespace("default"); random.IntN(5) == 0 {
		_ = objects.Delete(ctx, name, metav1.DeleteOptions{})
	} else {
		_, _ = objects.Apply(ctx, name, object, metav1.ApplyOptions{FieldManager: "consumer"})
	}
}

// rebind has a consumer bind, unbind or change its mind on the claim. The first stays, so the views are never idle.
func (v *views) rebind(ctx context.Context, random *rand.Rand) {
	c := pick(random, v.consumers[1:])
	bindings := pick(random, c.own).Resource(bindingResource)
	current, err := bindings.Get(ctx, exportName, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		current, err = bindings.Create(ctx, binding(accepted), metav1.CreateOptions{})
	case err != nil:
	case random.IntN(3) == 0:
		if err = bindings.Delete(ctx, exportName, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: new(current.GetUID())}}); err == nil {
			if current, err = bindings.Get(ctx, exportName, metav1.GetOptions{}); apierrors.IsNotFound(err) {
				current, err = nil, nil
			}
		}
	default:
		changed := binding(accepted)
		if claims(current) {
			changed = binding(refused)
		}
		current.Object["spec"] = changed.Object["spec"]
		current, err = bindings.Update(ctx, current, metav1.UpdateOptions{})
	}
	if err == nil && (current == nil || current.GetDeletionTimestamp() == nil) {
		v.tryClaim(ctx, c, current)
	}
}

// tryClaim has the provider list a consumer's ConfigMaps on every replica.
func (v *views) tryClaim(ctx context.Context, c consumer, bound *unstructured.Unstructured) {
	for i, client := range c.provider {
		_, answer := client.Resource(configMapResource).List(ctx, metav1.ListOptions{})
		// A write that was never answered may have landed meanwhile, and then either answer is right.
		after, err := c.own[i].Resource(bindingResource).Get(ctx, exportName, metav1.GetOptions{})
		if !gone(answer) && !apierrors.IsForbidden(answer) || !gone(err) || generationOf(after) != generationOf(bound) {
			continue
		}
		p := unclaimedRefused
		if claims(bound) {
			p = claimHonoured
		}
		v.expect(p, (answer == nil) == claims(bound), "replica %d answers for %s with: %v; the binding is %v", i, c.Path, answer, bound)
	}
}

type generation struct {
	uid      types.UID
	number   int64
	deleting bool
}

func generationOf(object *unstructured.Unstructured) generation {
	if object == nil {
		return generation{}
	}
	return generation{object.GetUID(), object.GetGeneration(), object.GetDeletionTimestamp() != nil}
}

func (v *views) finish(t *testing.T) {
	testserver.Eventually(t, "no unbinding is half done", func() error {
		for _, c := range v.consumers {
			if bound := c.binding(t); generationOf(bound).deleting {
				return fmt.Errorf("%s has %v", c.Path, bound)
			}
		}
		return nil
	})
	v.claimed.finish(t, func() contents {
		return v.shown(t, testserver.ConfigMapsPath+"?labelSelector="+claimLabel+"%3Dtrue", claims)
	})
	v.exported.finish(t, func() contents {
		return v.shown(t, databasesPath, func(binding *unstructured.Unstructured) bool { return binding != nil })
	})
}

// shown lists a path in each consumer whose binding shows it, without the view.
func (v *views) shown(t *testing.T, path string, shows func(*unstructured.Unstructured) bool) contents {
	all := contents{}
	for _, c := range v.consumers {
		if shows(c.binding(t)) {
			maps.Copy(all, contentsOf(c.Await(t, path, http.StatusOK).Items(t)))
		}
	}
	return all
}

func (c consumer) binding(t *testing.T) *unstructured.Unstructured {
	if all := c.Await(t, bindingsPath, http.StatusOK).Items(t); len(all) > 0 {
		return &all[0]
	}
	return nil
}
