package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	treesAPI = "/apis/tenancy.warren.dev/v1alpha1/"
	// mostObjects leaves room for a few ConfigMaps beside what the workspace itself holds.
	mostObjects = 12
)

// trees has one client that moves, suspends, deletes and undeletes a tree, and several that press against the limit of another.
type trees struct {
	*workload
	servers     []rest.Interface
	team, leaf  *testserver.Workspace
	limited     []corev1client.ConfigMapInterface
	preciousUID string
}

func startTrees(t *testing.T, w *workload) *trees {
	t.Helper()
	company := w.root().NewWorkspace(t, "company")
	company.NewWorkspace(t, "right")
	p := &trees{workload: w, team: company.NewWorkspace(t, "left").NewWorkspace(t, "team")}
	p.leaf = p.team.NewWorkspace(t, "leaf")
	p.preciousUID = p.leaf.Get(t, p.leaf.CreateConfigMap(t, "precious")).Field(t, "metadata", "uid")
	p.limited = w.configMapsAt(t, "/clusters/"+company.NewWorkspace(t, "limited").Path)
	company.Create(t, treesAPI+"workspacequotas", testserver.YAML(fmt.Sprintf("{metadata: {name: tight}, spec: {workspaceNames: [limited], hard: {objects: %d}}}", mostObjects)))
	for _, typed := range w.typed(t, "") {
		p.servers = append(p.servers, typed.Discovery().RESTClient())
	}
	w.repeat(10*pace, p.manage)
	for range 3 {
		w.repeat(5*pace, p.press)
	}
	return p
}

// manage does not keep track of where the tree is, as a request without an answer may land late. Most of its requests find nothing.
func (p *trees) manage(ctx context.Context, random *rand.Rand) {
	sides := []string{"root:company:left", "root:company:right"}
	for _, i := range random.Perm(2) {
		server, in := pick(random, p.servers), "/clusters/"+sides[i]
		request := pick(random, []*rest.Request{
			server.Post().AbsPath(in, treesAPI, "workspacemoves").Body([]byte(`{"spec":{"workspaceName":"team","to":"` + sides[1-i] + `:team"}}`)),
			server.Delete().AbsPath(in, testserver.WorkspacesPath, "team"),
			server.Patch(types.MergePatchType).AbsPath(in, testserver.WorkspacesPath, "team").
				Body([]byte(`{"metadata":{"annotations":{"tenancy.warren.dev/suspended":` + pick(random, []string{`"unpaid"`, "null", "null", "null"}) + `}}}`)),
		})
		_ = request.Do(ctx) // finish judges what has come of it
		if server.Post().AbsPath(in, treesAPI, "deletedworkspaces", p.team.ID, "undelete").Body([]byte("{}")).Do(ctx).Error() != nil {
			continue
		}
		// Only this client deletes, but an earlier delete may land now.
		body, err := pick(random, p.servers).Get().AbsPath("/clusters", p.leaf.ID, testserver.ConfigMapsPath, "precious").DoRaw(ctx)
		if err == nil || apierrors.IsNotFound(err) {
			p.expect(undeletedWhole, bytes.Contains(body, []byte(p.preciousUID)), "the object is now %s", body)
		}
	}
}

func (p *trees) press(ctx context.Context, random *rand.Rand) {
	name := fmt.Sprint("m", random.IntN(2*mostObjects))
	if random.IntN(4) == 0 {
		_ = pick(random, p.limited).Delete(ctx, name, metav1.DeleteOptions{}) // it only makes room
		return
	}
	_, refusal := pick(random, p.limited).Create(ctx, configMap(name, ""), metav1.CreateOptions{})
	body, err := pick(random, p.servers).Get().AbsPath("/clusters/root:company", treesAPI, "workspaceusages/limited").DoRaw(ctx)
	var usage struct {
		Status struct{ Used struct{ Objects json.Number } }
	}
	if err == nil && json.Unmarshal(body, &usage) == nil && apierrors.IsForbidden(refusal) {
		used, _ := usage.Status.Used.Objects.Int64()
		p.expect(limitHeld, used > 0 && used <= mostObjects, "%s", body)
	}
}

func (p *trees) finish(t *testing.T) {
	server := p.replicas[0]
	testserver.Eventually(t, "the tree is in one place, and whole", func() error {
		var places []string
		for _, side := range []string{"root:company:left", "root:company:right"} {
			server.At("/clusters/"+side).Do(t, http.MethodPost, treesAPI+"deletedworkspaces/"+p.team.ID+"/undelete", "{}")
			if server.At("/clusters/"+side).Get(t, testserver.WorkspacesPath+"/team").Code == http.StatusOK {
				places = append(places, side+":team:leaf")
			}
		}
		if len(places) != 1 {
			return fmt.Errorf("it is at %v", places)
		}
		leaf := server.At("/clusters/" + places[0])
		self, precious := leaf.Get(t, "/apis/core.kcp.io/v1alpha1/logicalclusters/cluster"), leaf.Get(t, testserver.ConfigMapsPath+"/precious")
		if self.Field(t, "metadata", "annotations", "kcp.io/path") != places[0] || precious.Field(t, "metadata", "uid") != p.preciousUID {
			return fmt.Errorf("%v; %v", self, precious)
		}
		return nil
	})
	if below := server.Root().Get(t, treesAPI+"workspaceusages/company").Field(t, "status", "used", "workspaces"); below != "5" {
		t.Errorf("the company counts %s workspaces, and has 5", below)
	}
}
