package export

import (
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

func crdOf(t *testing.T, object *kcpapi.APIResourceSchema) *crdObject {
	t.Helper()
	spec, err := kcpapi.CRDSpec(object)
	must(t, err)
	return &crdObject{ObjectMeta: metav1.ObjectMeta{Name: spec.Names.Plural + "." + spec.Group}, Spec: *spec}
}

// reconciled returns what the controller would make of a binding.
func reconciled(t *testing.T, m *Manager, id logicalcluster.Name, binding *apisv1alpha2.APIBinding) *apisv1alpha2.APIBinding {
	t.Helper()
	binding = binding.DeepCopy()
	must(t, m.reconcileBinding(m.Store.Begin(), id, binding, controller.Never))
	return binding
}

func TestANameIsServedOnceInItsGroup(t *testing.T) {
	t.Parallel()
	m := newManager(t)
	provider, _ := newProvider(t, m, schemaOf("a", "cows", "Cow", "v1"))
	consumer := newWorkspace(t, m)
	byBinding, byCRD := "APIBinding "+bind(t, m, consumer, provider).Name, "CustomResourceDefinition hens.farm.dev"
	hens := commit(t, m, m.CRDs(), consumer, crdOf(t, schemaOf("a", "hens", "Hen", "v1")))
	type names = apiextensionsv1.CustomResourceDefinitionNames
	for _, tc := range []struct {
		name, group string
		names       names
		holder      string
	}{
		{"free names", group, names{Plural: "pigs", Kind: "Pig"}, ""},
		{"another group", "zoo.dev", names{Plural: "cows", Kind: "Cow"}, ""},
		{"a bound plural", group, names{Plural: "cows", Kind: "Pig"}, byBinding},
		{"a bound kind", group, names{Plural: "pigs", Singular: "pig", Kind: "Cow", ListKind: "PigList"}, byBinding},
		{"a list's kind as a kind", group, names{Plural: "pigs", Kind: "HenList"}, byCRD},
		{"a singular as a plural", group, names{Plural: "hen", Kind: "Pig"}, byCRD},
		{"a plural as a short name", group, names{Plural: "pigs", Kind: "Pig", ShortNames: []string{"hens"}}, byCRD},
		{"a plural as a kind", group, names{Plural: "pigs", Singular: "pig", Kind: "hens"}, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			rival := schemaOf("a", tc.names.Plural, "", "v1")
			rival.Spec.Group, rival.Spec.Names = tc.group, tc.names
			crd := crdOf(t, rival)
			must(t, m.reconcileCRD(m.Store.Begin(), consumer, crd, controller.Never))
			var conflict string
			if !apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
				conflict = apihelpers.FindCRDCondition(crd, apiextensionsv1.NamesAccepted).Message
			}
			if !says(conflict, tc.holder) {
				t.Errorf("as a CRD it has the conflict %q, want one with %q", conflict, tc.holder)
			}

			other, _ := newProvider(t, m, rival)
			binding := &apisv1alpha2.APIBinding{ObjectMeta: metav1.ObjectMeta{Name: "rival"}}
			binding.Spec.Reference.Export = &apisv1alpha2.ExportBindingReference{Path: other.String(), Name: "farm"}
			binding = reconciled(t, m, consumer, binding)
			conflict = conditions.GetMessage(binding, apisv1alpha2.BindingUpToDate)
			if !says(conflict, tc.holder) || (len(binding.Status.BoundResources) == 1) != (tc.holder == "") {
				t.Errorf("as a binding it has %v and the conflict %q, want one with %q", binding.Status.BoundResources, conflict, tc.holder)
			}
		})
	}
	t.Run("a served CRD keeps its names until new ones are free", func(t *testing.T) {
		for _, step := range []struct{ kind, want string }{{"Cow", "Hen"}, {"Fowl", "Fowl"}} {
			hens.Spec.Names.Kind = step.kind
			commit(t, m, m.CRDs(), consumer, hens)
			if got := hens.Status.AcceptedNames.Kind; got != step.want || !apihelpers.IsCRDConditionTrue(hens, apiextensionsv1.Established) {
				t.Errorf("asking for %s gives %+v, want it served as %s", step.kind, hens.Status, step.want)
			}
		}
	})
	t.Run("an export that repeats a name", func(t *testing.T) {
		other, _ := newProvider(t, m, schemaOf("a", "pigs", "Pig", "v1"), schemaOf("a", "hogs", "Pig", "v1"), schemaOf("a", "goats", "Goat", "v1"))
		binding := bind(t, m, consumer, other)
		if status := binding.Status; len(status.BoundResources) != 2 || status.Phase != apisv1alpha2.APIBindingPhaseBinding ||
			!says(conditions.GetMessage(binding, apisv1alpha2.BindingUpToDate), `"pig" twice`) {
			t.Errorf("got %+v, want the others bound and the conflict reported", status)
		}
	})
}

func TestASchemaGivesWayOnlyToOneThatReadsWhatIsStored(t *testing.T) {
	t.Parallel()
	m := newManager(t)
	namespaced, unserved := schemaOf("b", "cows", "Cow", "v2"), schemaOf("b", "cows", "Cow", "v2")
	namespaced.Spec.Scope, unserved.Spec.Versions[0].Served = apiextensionsv1.NamespaceScoped, new(false)
	for _, tc := range []struct {
		name, storedIn string
		next           *kcpapi.APIResourceSchema
		refusal        string
	}{
		{"a new storage version", "v1", schemaOf("b", "cows", "Cow", "v3", "v2", "v1"), ""},
		{"an unused version dropped", "v2", schemaOf("b", "cows", "Cow", "v2"), ""},
		{"a used version dropped", "v1", schemaOf("b", "cows", "Cow", "v2"), "v1 would be dropped, and daisy in workspace"},
		{"the storage version dropped", "v1", schemaOf("b", "cows", "Cow", "v1"), "v2 would be dropped"},
		{"another kind", "v2", schemaOf("b", "cows", "Ox", "v2"), "from Cow to Ox"},
		{"another scope", "v2", namespaced, "scope would change"},
		{"nothing served", "v2", unserved, "no version would be served"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			first := schemaOf("a", "cows", "Cow", "v2", "v1")
			provider, old := newProvider(t, m, first)
			consumer, export := newWorkspace(t, m), old.DeepCopy()
			export.Spec.Resources = offering(t, m, provider, tc.next).Spec.Resources
			if err := m.checkEvolution(as(t, admin, provider), export, old); err != nil {
				t.Errorf("without consumers the export is refused: %v", err)
			}
			binding := bind(t, m, consumer, provider)
			write(t, m, func(txn *storage.Txn) error {
				return txn.Put(storage.Custom(cows, old.Status.IdentityHash).Key(consumer, "", "daisy"), []byte(`{"apiVersion": "farm.dev/`+tc.storedIn+`", "kind": "Cow"}`), 0)
			})
			if got := textOf(m.checkEvolution(as(t, admin, provider), export, old)); !says(got, tc.refusal) {
				t.Errorf("the export's refusal is %q, want %q", got, tc.refusal)
			}

			// An export can name a schema before that exists, so the binding checks too.
			commit(t, m, m.APIExports(), provider, export)
			binding, want := reconciled(t, m, consumer, binding), tc.next.Name
			if tc.refusal != "" {
				want = first.Name
			}
			if got, why := binding.Status.BoundResources[0].Schema.Name, conditions.GetMessage(binding, apisv1alpha2.BindingUpToDate); got != want || !says(why, tc.refusal) {
				t.Errorf("the binding has %s and says %q, want %s and %q", got, why, want, tc.refusal)
			}
		})
	}
}

func TestWhatIsBoundStaysBound(t *testing.T) {
	t.Parallel()
	m := newManager(t)
	for _, tc := range []struct {
		name string
		// edit is nil to delete the export.
		edit    func(*apisv1alpha2.APIExport)
		invalid string
	}{
		{"the export is deleted", nil, "there is no APIExport farm"},
		{"it has another identity", func(e *apisv1alpha2.APIExport) { e.Status.IdentityHash = "other" }, "another identity"},
		{"it names a missing schema", func(e *apisv1alpha2.APIExport) { e.Spec.Resources[0].Schema = "b.cows.farm.dev" }, "no APIResourceSchema b.cows"},
		{"it drops the resource", func(e *apisv1alpha2.APIExport) { e.Spec.Resources = nil }, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			provider, export := newProvider(t, m, schemaOf("a", "cows", "Cow", "v1"))
			consumer := newWorkspace(t, m)
			before := bind(t, m, consumer, provider)
			write(t, m, func(txn *storage.Txn) error {
				if tc.edit == nil {
					txn.Delete(storage.Exports.Key(provider, "", export.Name))
					return nil
				}
				tc.edit(export)
				return storage.Exports.Put(txn, provider, export)
			})
			after := reconciled(t, m, consumer, before)
			if bound := after.Status.BoundResources; len(bound) != 1 || bound[0].Schema != before.Status.BoundResources[0].Schema || !conditions.IsTrue(after, "Ready") {
				t.Errorf("got %+v, want it ready with %v", after.Status, before.Status.BoundResources)
			}
			if got := conditions.GetMessage(after, apisv1alpha2.APIExportValid); !says(got, tc.invalid) {
				t.Errorf("of its export it says %q, want %q", got, tc.invalid)
			}
		})
	}
}
