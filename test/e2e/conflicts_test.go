package e2e

import (
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

// conflictRival is a CRD or a binding that asks for a kind's names.
type conflictRival struct {
	collection, name string
	manifest         testserver.YAML
	// condition is true once it has the names, and refusal until then.
	condition, refusal string
}

func conflictRivals(t *testing.T, kind marketKind) (crd, binding conflictRival) {
	m := newMarket(t, shared.Server(t).NewTenant(t), "offer", kind)
	return conflictRival{marketCRDs, kind.plural + ".market.dev", kind.crd(), "Established", "False/NotAccepted"},
		conflictRival{marketBindings, m.ID, m.binding(`"` + m.ID + `"`), "Ready", "False/NamingConflicts"}
}

func (r conflictRival) path() string { return r.collection + "/" + r.name }

func (r conflictRival) remove(t *testing.T, from *testserver.Workspace) {
	t.Helper()
	from.Do(t, http.MethodDelete, r.path(), nil).Expect(t, http.StatusOK)
	from.Await(t, r.path(), http.StatusNotFound)
}

func TestANameStaysWithWhoeverHadItFirstUntilItIsFree(t *testing.T) {
	t.Parallel()
	for what, kind := range map[string]marketKind{
		"plural":     {plural: "widgets", kind: "Other", scope: "Namespaced"},
		"kind":       {plural: "others", kind: "Widget", scope: "Namespaced"},
		"list kind":  {plural: "others", kind: "WidgetList", scope: "Namespaced"},
		"short name": {plural: "others", kind: "Other", scope: "Namespaced", shortName: "widget"},
	} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			firstCRD, firstBinding := conflictRivals(t, marketWidget)
			secondCRD, secondBinding := conflictRivals(t, kind)
			for _, pair := range [][2]conflictRival{{firstCRD, secondBinding}, {firstBinding, secondCRD}, {firstBinding, secondBinding}, {firstCRD, secondCRD}} {
				first, second := pair[0], pair[1]
				if first.path() == second.path() {
					continue
				}
				at := shared.Server(t).NewTenant(t)
				at.Create(t, first.collection, first.manifest)
				at.Create(t, marketWidgets, marketWidget.object("one", "red"))
				marketExpectCondition(t, at.Create(t, second.collection, second.manifest), second.condition, second.refusal)
				// Deleting the one that waits takes nothing from the one that serves.
				second.remove(t, at)
				at.Create(t, second.collection, second.manifest)
				marketExpect(t, at.Get(t, marketWidgets+"/one"), "Widget", "kind")
				at.Get(t, "/apis/market.dev/v1/others").Expect(t, http.StatusNotFound)

				first.remove(t, at)
				marketAwaitCondition(t, at, second.path(), second.condition, "True")
				at.Create(t, "/apis/market.dev/v1/namespaces/default/"+kind.plural, kind.object("one", "blue"))
			}
		})
	}
}

func TestASecondBindingToAnExportWaitsAndHoldsNoObjects(t *testing.T) {
	t.Parallel()
	m := newWidgetMarket(t)
	consumer := m.consumer(t, "consumer")
	consumer.Create(t, marketWidgets, marketWidget.object("one", "red"))
	marketExpectCondition(t, consumer.Create(t, marketBindings, m.binding("again")), "BindingUpToDate", "False/NamingConflicts")
	conflictRival{collection: marketBindings, name: "again"}.remove(t, consumer)
	marketExpectList(t, m.view("*"), marketAllWidgets, consumer.ID+"/one")
}

func TestOfRivalsCreatedAtOnceExactlyOneGetsTheName(t *testing.T) {
	t.Parallel()
	var rivals []conflictRival
	for i := range 3 {
		crd, binding := conflictRivals(t, marketKind{plural: fmt.Sprintf("rival%ds", i), kind: "Widget", scope: "Cluster"})
		rivals = append(rivals, crd, binding)
	}
	for range 15 {
		at := shared.Server(t).NewTenant(t)
		var creating sync.WaitGroup
		for _, rival := range rivals {
			creating.Go(func() {
				if answer := at.Do(t, http.MethodPost, rival.collection, rival.manifest); answer.Code != http.StatusCreated {
					t.Error(answer)
				}
			})
		}
		creating.Wait()
		// When the first winner goes, the controllers race for the name as the requests did.
		conflictWinner(t, at, rivals).remove(t, at)
		at.Await(t, "/apis/market.dev/v1", http.StatusOK)
		conflictWinner(t, at, rivals)
	}
}

func conflictWinner(t *testing.T, at *testserver.Workspace, rivals []conflictRival) conflictRival {
	t.Helper()
	var winners []conflictRival
	for _, rival := range rivals {
		if answer := at.Get(t, rival.path()); answer.Code != http.StatusNotFound && marketCondition(t, answer, rival.condition) == "True" {
			winners = append(winners, rival)
		}
	}
	if len(winners) != 1 {
		t.Fatalf("%d rivals serve the kind: %v", len(winners), winners)
	}
	return winners[0]
}
