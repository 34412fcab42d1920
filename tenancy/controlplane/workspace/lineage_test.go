package workspace

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
)

func namesOf(types []*pinnedType) string {
	var names []string
	for _, t := range types {
		names = append(names, t.Name)
	}
	return strings.Join(names, " ")
}

func TestWhatALineageHolds(t *testing.T) {
	t.Parallel()
	m := newManager(t)
	bringing := func(bindings int, extended ...string) typeSpec {
		spec := extending(extended...)
		spec.DefaultAPIBindings = make([]tenancyv1alpha1.APIExportReference, bindings)
		return spec
	}
	specs := map[string]typeSpec{
		"base": {}, "left": extending("base"), "right": extending("base"), "diamond": extending("left", "right"),
		"hen": extending("egg"), "egg": extending("hen"), "gap": extending("missing", "base"), "hidden": extending("base"), "nosy": extending("hidden"),
		"full": bringing(maxLineageBindings), "overfull": bringing(1, "full"), "0": {},
	}
	chain := []string{"0"}
	for i := 1; i <= maxLineageTypes; i++ {
		specs[fmt.Sprint(i)], chain = extending(chain[0]), append([]string{fmt.Sprint(i)}, chain...)
	}
	for name, spec := range specs {
		addType(t, m, admin, tenancy.Root, name, spec)
	}
	for _, tc := range []struct {
		name, of, want string
		err            error
	}{
		{"one type", "base", "base", nil},
		{"a diamond", "diamond", "diamond left base right", nil},
		{"a cycle", "hen", "hen egg", nil},
		{"no type", "missing", "", errNoType},
		{"a missing type among others", "gap", "gap base", errNoType},
		{"nothing behind a type that may not be read", "nosy", "nosy", errNoType},
		{"the most types", chain[1], strings.Join(chain[1:], " "), nil},
		{"too many types", chain[0], strings.Join(chain[:maxLineageTypes], " "), errLongLineage},
		{"the most bindings", "full", "full", nil},
		{"too many bindings", "overfull", "overfull", errLongLineage},
	} {
		t.Run(tc.name, func(t *testing.T) {
			types, err := m.lineage(tenancy.Root, tc.of, func(_ logicalcluster.Name, name string, _ bool) (bool, error) { return name != "hidden", nil }, controller.Never)
			if got := namesOf(types); got != tc.want || !errors.Is(err, tc.err) {
				t.Errorf("got %q and %v, want %q and %v", got, err, tc.want, tc.err)
			}
		})
	}
}

func TestExtendingATypeLaterGainsNothingWithoutARightToIt(t *testing.T) {
	t.Parallel()
	m := newManager(t)
	vault := addWorkspace(t, m, ben, tenancy.Root, "vault", "universal")
	addType(t, m, ben, vault, "secret", typeSpec{})
	for i, tc := range []struct {
		name            string
		creator, writer user.Info
		want            string
	}{
		{"neither has the right", ann, ann, "own"},
		{"the type's writer has it", ann, ben, "own secret"},
		{"the workspace's creator has it", ben, ann, "own secret"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			parent := addWorkspace(t, m, tc.creator, tenancy.Root, fmt.Sprint("parent", i), "universal")
			addType(t, m, tc.writer, parent, "own", typeSpec{})
			child := addWorkspace(t, m, tc.creator, parent, "child", "own")
			addType(t, m, tc.writer, parent, "own", extending("root:vault:secret"))
			if types, err := m.lineageOf(m.Directory.Cluster(child), controller.Never); namesOf(types) != tc.want {
				t.Errorf("the lineage is %q (%v), want %q", namesOf(types), err, tc.want)
			}
		})
	}
}

func TestWhichTypeAChildGets(t *testing.T) {
	t.Parallel()
	m, root := newManager(t), tenancy.Root
	only := func(types ...string) *tenancyv1alpha1.WorkspaceTypeSelector {
		return &tenancyv1alpha1.WorkspaceTypeSelector{Types: extending(types...).Extend.With, None: len(types) == 0}
	}
	for name, spec := range map[string]typeSpec{
		"stall": {}, "box": extending("stall"), "private": {}, "derived": extending("private"), "leaf": {LimitAllowedChildren: only()},
		"barn": {LimitAllowedChildren: only("stall"), DefaultChildWorkspaceType: new(to("root:stall"))}, "shed": extending("barn"), "squad": extending("team"),
	} {
		addType(t, m, admin, root, name, spec)
	}
	letUse(t, m, ann, root, "stall", "box", "derived", "barn", "squad")
	farm, org := addWorkspace(t, m, ann, root, "farm", "universal"), addWorkspace(t, m, ann, root, "org", "organization")
	addType(t, m, ann, farm, "stall", typeSpec{})
	addType(t, m, ann, farm, "team", typeSpec{})
	field, barn := addWorkspace(t, m, ann, farm, "field", "universal"), addWorkspace(t, m, ann, root, "barn", "barn")
	shed, leaf := addWorkspace(t, m, admin, root, "shed", "shed"), addWorkspace(t, m, admin, root, "leaf", "leaf")
	const unusable, parents, children = "does not exist, or user", "allows only parents", "allows only children"
	for _, tc := range []struct {
		name                 string
		caller               user.Info
		parent               logicalcluster.Name
		asked, want, refusal string
	}{
		{"root's default", ann, root, "", "root:organization", ""},
		{"a type's default", ann, barn, "", "root:stall", ""},
		{"no default", admin, shed, "", "root:universal", children},
		{"the nearest of a name", ann, field, "stall", "root:farm:stall", ""},
		{"the nearest that the caller may use", ben, field, "team", "root:team", parents},
		{"a path", ann, field, "root:stall", "root:stall", ""},
		{"a missing type", ann, field, "root:missing", "root:missing", unusable},
		{"a forbidden type", ann, field, "root:private", "root:private", unusable},
		{"a forbidden name shows no path", ann, field, "private", "private", unusable},
		{"one that extends a forbidden type", ann, field, "derived", "root:derived", unusable},
		{"an allowed parent", ann, org, "team", "root:team", ""},
		{"another parent", ann, farm, "organization", "root:organization", parents},
		{"an inherited limit on parents", ann, farm, "squad", "root:squad", parents},
		{"no parent allowed", admin, root, "home", "root:home", parents},
		{"one that extends an allowed child", ann, barn, "box", "root:box", ""},
		{"a namesake of an allowed child", ann, barn, "root:farm:stall", "root:farm:stall", children},
		{"another child", ann, barn, "universal", "root:universal", `"barn" allows only children of the types [stall]`},
		{"a limit that the caller may not see", ben, barn, "universal", "root:universal", "of the types that it lists"},
		{"no child allowed", admin, leaf, "universal", "root:universal", children},
	} {
		t.Run(tc.name, func(t *testing.T) {
			child, err := propose(t, m, tc.caller, tc.parent, "child", tc.asked)
			if *child.Spec.Type != to(tc.want) || !refusedWith(err, tc.refusal) {
				t.Errorf("got the type %v and %v, want %s and the refusal %q", child.Spec.Type, err, tc.want, tc.refusal)
			}
		})
	}
}

func TestATypesListsAreBoundedWhereTheyGrow(t *testing.T) {
	listing := func(entries int) *tenancyv1alpha1.WorkspaceType {
		return &tenancyv1alpha1.WorkspaceType{Spec: extending(strings.Fields(strings.Repeat("base ", entries))...)}
	}
	for _, tc := range []struct {
		name     string
		now, old *tenancyv1alpha1.WorkspaceType
		refusal  string
	}{
		{"at the limit", listing(maxTypeEntries), nil, ""},
		{"over it", listing(maxTypeEntries + 1), nil, "spec.extend.with: Too many"},
		{"stored over it", listing(maxTypeEntries + 1), listing(maxTypeEntries + 1), ""},
		{"stored over it and grown", listing(maxTypeEntries + 2), listing(maxTypeEntries + 1), "spec.extend.with: Too many"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if err := (&Manager{}).WorkspaceTypes().Validate(t.Context(), tc.now, tc.old).ToAggregate(); !refusedWith(err, tc.refusal) {
				t.Errorf("got %v, want the refusal %q", err, tc.refusal)
			}
		})
	}
}
