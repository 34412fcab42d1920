package directory_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// served lists a workspace's kinds, but for the built-in one, which must be there.
func served(t *testing.T, cluster *directory.Cluster) string {
	t.Helper()
	var kinds []string
	apis := cluster.APIs()
	for _, resource := range apis.Resources() {
		if resource.Definition != nil {
			kinds = append(kinds, resource.Kind+"."+resource.Version)
		}
	}
	if !apis.HasGroup("") {
		t.Error("the built-in resource is not served")
	}
	slices.Sort(kinds)
	return strings.Join(kinds, " ")
}

// In these tests each step builds on those before it.

func TestWhatAWorkspaceServes(t *testing.T) {
	t.Parallel()
	d := start(t, workspace("farm", "root:farm"), workspace("shop", "root:shop"), cowsSchema("farm"))
	crdKey, bindingKey := storage.CRDs.Key("shop", "", hens.String()), storage.Bindings.Key("shop", "", "cows")
	for _, step := range []struct {
		name   string
		change change
		want   string
	}{
		{"a CRD that is not established", put(storage.CRDs, "shop", hensCRD("False", "Hen", "Hen")), ""},
		{"another workspace's CRD", put(storage.CRDs, "farm", hensCRD("True", "Hen", "Hen")), ""},
		{"an established CRD", put(storage.CRDs, "shop", hensCRD("True", "Hen", "Hen")), "Hen.v1"},
		{"a name that is not accepted", put(storage.CRDs, "shop", hensCRD("True", "Fowl", "Hen")), "Hen.v1"},
		{"a name that is accepted", put(storage.CRDs, "shop", hensCRD("True", "Fowl", "Fowl")), "Fowl.v1"},
		{"a binding", put(storage.Bindings, "shop", cowsBinding("cows")), "Cow.v1 Fowl.v1"},
		{"the provider goes", all(remove(kcpapi.Schemas.Key("farm", "", "v1."+cows.String())), remove(selfKey("farm"))), "Cow.v1 Fowl.v1"},
		{"a damaged CRD", damage(crdKey), "Cow.v1"},
		{"a binding that is being deleted", put(storage.Bindings, "shop", deleting(cowsBinding("cows"))), "Cow.v1"},
		{"a binding without a reference", put(storage.Bindings, "shop", &apisv1alpha2.APIBinding{ObjectMeta: metav1.ObjectMeta{Name: "bad"}}), "Cow.v1"},
		{"a deleted binding", remove(bindingKey), ""},
	} {
		t.Run(step.name, func(t *testing.T) {
			earlier := d.Cluster("shop")
			bindings := slices.Clone(earlier.Bindings)
			d.write(t, step.change)
			if got := served(t, d.Cluster("shop")); got != step.want {
				t.Errorf("it serves %q, want %q", got, step.want)
			}
			if !slices.Equal(earlier.Bindings, bindings) {
				t.Errorf("an entry that was handed out has changed its bindings from %v to %v", bindings, earlier.Bindings)
			}
		})
	}
}

func TestAnIdentityBelongsToTheExportThatHadItFirst(t *testing.T) {
	t.Parallel()
	d := start(t, workspace("farm", "root:farm"), workspace("copy", "root:copy"), cowsSchema("copy"))
	export := func(id logicalcluster.Name, resource, identity, year string) change {
		object := &apisv1alpha2.APIExport{ObjectMeta: metav1.ObjectMeta{
			Name: "cows", Annotations: map[string]string{directory.IdentitySinceAnnotation: year + "-01-01T00:00:00Z"},
		}}
		object.Spec.Resources = []apisv1alpha2.ResourceSchema{{Group: group, Name: resource, Schema: "v1." + cows.String()}}
		object.Status.IdentityHash = identity
		return put(storage.Exports, id, object)
	}
	for _, step := range []struct {
		name   string
		change change
		want   logicalcluster.Name
	}{
		{"an export before its schema", export("farm", "cows", "key", "2020"), ""},
		{"its schema", cowsSchema("farm"), "farm"},
		{"a later export", export("copy", "cows", "key", "2021"), "farm"},
		{"the first names the schema for another resource", export("farm", "hens", "key", "2020"), "copy"},
		{"the first has another identity", export("farm", "cows", "other", "2020"), "copy"},
		{"the first is back", export("farm", "cows", "key", "2020"), "farm"},
		{"its schema goes", remove(kcpapi.Schemas.Key("farm", "", "v1."+cows.String())), "copy"},
		{"the other's workspace goes", remove(selfKey("copy")), ""},
	} {
		t.Run(step.name, func(t *testing.T) {
			d.write(t, step.change)
			var got logicalcluster.Name
			if _, owner := d.Exported(cows, "key"); owner != nil {
				got = owner.ID.Cluster
			}
			if got != step.want {
				t.Errorf("the identity is that of the export in %q, want %q", got, step.want)
			}
		})
	}
}

func TestWhoBindsAndWhoConsents(t *testing.T) {
	t.Parallel()
	d := start(t, workspace("farm", "root:farm"), workspace("shop", "root:shop"), workspace("cafe", "root:cafe"), cowsSchema("farm"))
	accept := func(id logicalcluster.Name, identity string) change {
		binding := cowsBinding("vets")
		binding.Spec.Reference.Export.Name, binding.Status.BoundResources = "vets", nil
		binding.Status.AppliedPermissionClaims = []apisv1alpha2.ScopedPermissionClaim{{PermissionClaim: apisv1alpha2.PermissionClaim{
			GroupResource: apisv1alpha2.GroupResource{Group: group, Resource: "cows"}, IdentityHash: identity,
		}}}
		return put(storage.Bindings, id, binding)
	}
	for _, step := range []struct {
		name      string
		change    change
		consumers []logicalcluster.Name
		consented bool
	}{
		{"consent where nothing is bound", accept("cafe", "key"), nil, false},
		{"a binding elsewhere", put(storage.Bindings, "shop", cowsBinding("cows")), []logicalcluster.Name{"shop"}, false},
		{"consent to another identity", accept("shop", "other"), []logicalcluster.Name{"shop"}, false},
		{"consent where it is bound", accept("shop", "key"), []logicalcluster.Name{"shop"}, true},
		{"a second consumer", put(storage.Bindings, "cafe", cowsBinding("cows")), []logicalcluster.Name{"cafe", "shop"}, true},
		{"one withdraws", remove(storage.Bindings.Key("shop", "", "vets")), []logicalcluster.Name{"cafe", "shop"}, true},
		{"the other's workspace goes", remove(selfKey("cafe")), []logicalcluster.Name{"shop"}, false},
		{"the last binding goes", remove(storage.Bindings.Key("shop", "", "cows")), nil, false},
	} {
		t.Run(step.name, func(t *testing.T) {
			d.write(t, step.change)
			var consumers []logicalcluster.Name
			for _, consumer := range d.Consumers(tenancy.ExportID{Cluster: "farm", Name: "cows"}) {
				consumers = append(consumers, idOf(consumer))
			}
			if slices.Sort(consumers); !slices.Equal(consumers, step.consumers) {
				t.Errorf("the consumers are %v, want %v", consumers, step.consumers)
			}
			if _, user := d.Schema("farm"); !slices.Contains(step.consumers, user) && (user != "" || step.consumers != nil) {
				t.Errorf("the schema is used by %q, want one of %v", user, step.consumers)
			}
			if got := d.Consented(tenancy.ExportID{Cluster: "farm", Name: "vets"}, cows, "key"); got != step.consented {
				t.Errorf("Consented = %v, want %v", got, step.consented)
			}
		})
	}
}
