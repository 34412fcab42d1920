package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

// metricsOf returns the server's series, named as in warren_cache_bytes{cache="schemas"}, and their values.
func metricsOf(t *testing.T, c *testserver.Client) map[string]float64 {
	t.Helper()
	series := map[string]float64{}
	for line := range strings.Lines(string(c.Get(t, "/metrics").Expect(t, http.StatusOK).Body)) {
		if end := strings.LastIndexByte(line, ' '); line[0] != '#' {
			series[line[:end]] = authnMust(strconv.ParseFloat(strings.TrimSpace(line[end:]), 64))
		}
	}
	return series
}

func metricsAwait(t *testing.T, c *testserver.Client, series string, holds func(float64) bool) {
	t.Helper()
	testserver.Eventually(t, series+" is as expected", func() error {
		if value, exists := metricsOf(t, c)[series]; !exists || !holds(value) {
			return fmt.Errorf("it is %v, and exists: %t", value, exists)
		}
		return nil
	})
}

// metricsRise checks that a deed makes each of the series go up.
func metricsRise(t *testing.T, c *testserver.Client, deed func(), series ...string) {
	t.Helper()
	before := metricsOf(t, c)
	deed()
	for _, name := range series {
		metricsAwait(t, c, name, func(value float64) bool { return value > before[name] })
	}
}

func TestMetricsFollowWhatHappens(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t, testserver.WithOptions(func(o *server.Options) {
		o.MaxWatchesPerWorkspace, o.EmbeddedEtcdQuotaBackendBytes, o.PostgresQuota, o.EgressAllow = 1, 1<<30, 1<<30, []string{"127.0.0.1/32"}
	}))
	is := func(series string, want float64) {
		t.Helper()
		metricsAwait(t, s.Client, series, func(value float64) bool { return value == want })
	}
	var home *testserver.Workspace
	metricsRise(t, s.Client, func() { home = s.NewTenant(t) }, "warren_workspaces", "warren_stored_keys")
	metricsRise(t, s.Client, func() {
		home.Create(t, accessMaps, `{"metadata": {"name": "big"}, "data": {"a": "`+strings.Repeat("a", 1e6)+`"}}`)
	},
		`apiserver_request_total{code="201",group="",resource="configmaps",verb="CREATE"}`,
		`apiserver_request_duration_seconds_count{group="",resource="configmaps",verb="CREATE"}`,
		"warren_storage_commit_duration_seconds_count", "warren_storage_database_bytes", "warren_watch_history_changes", "warren_queue_wait_duration_seconds_count")
	is("warren_storage_up", 1)
	is("warren_storage_lag_revisions", 0)
	is("warren_storage_database_quota_bytes", 1<<30)
	is("warren_leader", 1)

	path := home.CreateConfigMap(t, "contended")
	testserver.Eventually(t, "racing writes conflict", func() error {
		var writers sync.WaitGroup
		for range 8 {
			writers.Go(func() { home.Do(t, http.MethodPatch, path, `{"data": {"a": "`+testserver.UniqueName("v")+`"}}`) })
		}
		writers.Wait()
		if conflicts := metricsOf(t, s.Client)["warren_storage_conflicts_total"]; conflicts == 0 {
			return fmt.Errorf("there were %v", conflicts)
		}
		return nil
	})
	is("warren_queue_waiting_requests", 0)

	watch := home.Open(t, http.MethodGet, saSecrets+"?watch=true", nil)
	is("warren_watches", 1)
	is("apiserver_longrunning_requests", 1)
	metricsRise(t, s.Client, func() { home.Create(t, saSecrets, saTokenSecret("early")) },
		"warren_watch_changes_total", `warren_controller_reconcile_duration_seconds_count{controller="token secrets"}`)
	is(`warren_controller_queue_depth{controller="token secrets"}`, 0)
	home.Get(t, saSecrets+"?watch=true").Expect(t, http.StatusTooManyRequests)
	is(`warren_rejected_requests_total{limit="max-watches-per-workspace"}`, 1)
	_ = watch.Body.Close()
	is("warren_watches", 0)
	is("apiserver_longrunning_requests", 0)

	backend := logBackend(t)
	hook := webhookRegister(t, home, webhookValidating, "parrot", admissionConfigMaps, backend.byURL("/quote"))
	webhookPost(t, home, "refused").Expect(t, http.StatusBadRequest)
	is(`warren_webhook_duration_seconds_count{type="admission"}`, 1)
	is(`warren_webhook_failures_total{type="admission"}`, 0)
	is(`warren_egress_dials_total{result="connected"}`, 1)
	home.Create(t, ranchCRDs, conversionCRD(backend.byURL("/fail")))
	metricsRise(t, s.Client, func() { home.Do(t, http.MethodPost, conversionV2, conversionShoe("v2", "new", "iron")) },
		`warren_webhook_failures_total{type="conversion"}`, `warren_webhook_duration_seconds_count{type="conversion"}`)
	accessDelete(t, home.Client, hook)
	webhookRegister(t, home, webhookValidating, "broken", admissionConfigMaps, backend.byURL("/fail"))
	metricsRise(t, s.Client, func() { webhookPost(t, home, "failed") }, `warren_webhook_failures_total{type="admission"}`)

	// A restart after compaction empties the history, and here shuts the way to loopback.
	s.At("").Do(t, http.MethodPost, "/compact", nil).Expect(t, http.StatusOK)
	s.Restart(t, testserver.WithOptions(func(o *server.Options) { o.EgressAllow = nil }))
	accessExpired(t, "an old version", home.Watch(t, accessMaps+"?watch=true&resourceVersion=2"))
	is("warren_watch_expirations_total", 1)
	metricsRise(t, s.Client, func() { webhookPost(t, home, "guarded") }, `warren_egress_dials_total{result="refused"}`)
	s.Restart(t, proxyToLoopback)
	backend.Close()
	metricsRise(t, s.Client, func() { webhookPost(t, home, "unheard") }, `warren_egress_dials_total{result="failed"}`)
}

func TestSeriesDoNotGrowWithWhatTenantsName(t *testing.T) {
	t.Parallel()
	s, backend := testserver.Start(t, proxyToLoopback), logBackend(t)
	round := func(word string) []string {
		home, own := s.Root().NewWorkspace(t, word), strings.NewReplacer("smithy", word, "horseshoe", word)
		home.Create(t, ranchCRDs, testserver.YAML(own.Replace(string(conversionCRD(backend.byURL("/fail"))))))
		for _, version := range []string{"v1", "v2"} {
			home.Do(t, http.MethodPost, own.Replace("/apis/smithy.dev/"+version+"/namespaces/default/horseshoes"),
				testserver.YAML(own.Replace(string(conversionShoe(version, word+version, "iron"))))).Expect(t, http.StatusCreated, http.StatusInternalServerError)
		}
		webhookRegister(t, home, webhookMutating, word, admissionConfigMaps, backend.byURL("/fail"))
		webhookPost(t, home, word).Expect(t, http.StatusInternalServerError)
		home.Get(t, "/apis/"+word+"/"+word+"/"+word)
		home.Get(t, "/api/v1/namespaces/default/configmaps/a/"+word)
		home.Do(t, strings.ToUpper(word), "/"+word, nil)
		metricsOf(t, s.Client) // which makes series of its own
		return slices.Collect(maps.Keys(metricsOf(t, s.Client)))
	}
	first := round("first")
	for _, word := range []string{"second", "third"} {
		for _, series := range round(word) {
			if !slices.Contains(first, series) {
				t.Errorf("the %s round added %s", word, series)
			}
		}
	}
}

// metricsQueries returns the PromQL of the dashboard and of the alerts.
func metricsQueries(t *testing.T) (queries []string) {
	t.Helper()
	var dashboard struct {
		Panels []struct {
			Title, Type string
			Datasource  struct{ UID string }
			Targets     []struct{ Expr string }
		}
		Templating struct{ List []struct{ Name, Type string } }
	}
	var alerts struct {
		Groups []struct{ Rules []struct{ Expr string } }
	}
	authnMust(0, json.Unmarshal([]byte(readRepositoryFile(t, "config/deploy/dashboard.json")), &dashboard))
	authnMust(0, yaml.Unmarshal([]byte(readRepositoryFile(t, "config/deploy/alerts.yaml")), &alerts))
	source := dashboard.Templating.List[0]
	for _, panel := range dashboard.Panels {
		if panel.Type != "row" && (len(panel.Targets) == 0 || source.Type != "datasource" || panel.Datasource.UID != "${"+source.Name+"}") {
			t.Errorf("the panel %q asks nothing, or not of the chosen data source", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	for _, group := range alerts.Groups {
		for _, rule := range group.Rules {
			queries = append(queries, rule.Expr)
		}
	}
	return queries
}

func TestTheDashboardTheAlertsAndTheGuideNameMetricsThatExist(t *testing.T) {
	t.Parallel()
	s := shared.Server(t)
	s.NewTenant(t) // a counter has no series before its first request
	metricsAwait(t, s.Client, `warren_controller_queue_depth{controller="token secrets"}`, func(float64) bool { return true })
	labelsOf, label := map[string][]string{"up": {"job", "instance"}}, regexp.MustCompile(`(\w+)(?:=|!=|=~|!~)"`)
	for series := range metricsOf(t, s.Client) {
		name, _, _ := strings.Cut(series, "{")
		labelsOf[name] = slices.Clone(labelsOf["up"]) // which Prometheus adds
		for _, found := range label.FindAllStringSubmatch(series, -1) {
			labelsOf[name] = append(labelsOf[name], found[1])
		}
	}

	metric, grouping := regexp.MustCompile(`\b(?:up|(?:warren|apiserver|process|go)_\w+)\b`), regexp.MustCompile(`\bby \(([^)]*)\)`)
	selector := regexp.MustCompile(`(\w+)\{([^}]*)\}`)
	for _, query := range metricsQueries(t) {
		selectors := selector.FindAllStringSubmatch(query, -1)
		if len(selectors) == 0 || len(selectors) != len(metric.FindAllString(query, -1)) {
			t.Errorf("each metric needs a selector in %s", query)
		}
		for _, found := range selectors {
			var used []string
			for _, matcher := range label.FindAllStringSubmatch(found[2], -1) {
				used = append(used, matcher[1])
			}
			for _, by := range grouping.FindAllStringSubmatch(query, -1) {
				used = append(used, strings.Split(by[1], ", ")...)
			}
			if has := labelsOf[found[1]]; has == nil || slices.ContainsFunc(used, func(name string) bool { return !slices.Contains(has, name) }) {
				t.Errorf("%s needs %s with the labels %v, and the server has %v", query, found[1], used, has)
			}
		}
	}

	guide := readRepositoryFile(t, "docs/guides/observe.md")
	for _, name := range regexp.MustCompile(`\b(?:warren|apiserver)_\w+`).FindAllString(guide, -1) {
		if labelsOf[name] == nil && labelsOf[name+"_bucket"] == nil {
			t.Errorf("the guide names %s, which the server lacks", name)
		}
	}
	for name := range labelsOf {
		if name = regexp.MustCompile(`_(bucket|sum|count)$`).ReplaceAllString(name, ""); strings.HasPrefix(name, "warren_") && !strings.Contains(guide, "`"+name+"`") {
			t.Errorf("the guide lacks %s", name)
		}
	}
}

func TestTheNoisyWorkspaceIsOnTop(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t, testserver.WithUser("alice"), testserver.WithOptions(func(o *server.Options) { o.MaxWatchesPerWorkspace = 3 }))
	calm, noisy := s.Root().NewWorkspace(t, "calm"), s.Root().NewWorkspace(t, "noisy")
	accessGrant(t, s.Root(), "alice", `{verbs: ["*"], nonResourceURLs: ["*"]}`, accessRule("'*'", "*", "'*'"))
	s.As("alice").Get(t, "/metrics").Expect(t, http.StatusOK)
	s.As("alice").Get(t, "/debug/top").Expect(t, http.StatusForbidden)
	s.WithToken("").Get(t, "/debug/top").Expect(t, http.StatusUnauthorized)
	s.Do(t, http.MethodPost, "/debug/top", nil).Expect(t, http.StatusMethodNotAllowed)
	wantText(t, runWarren(t, 1, "top", "--kubeconfig="+s.As("alice").Kubeconfig(t)), "only a server admin")

	const watch = testserver.ConfigMapsPath + "?watch=true"
	calm.Watch(t, watch)
	for range 3 {
		noisy.At("/clusters/"+noisy.ID).Watch(t, watch) // by ID or by path, it is one workspace
	}
	for range 20 {
		noisy.Get(t, watch).Expect(t, http.StatusTooManyRequests)
		s.At("/clusters/root:nowhere").Get(t, watch)
		s.Get(t, "/metrics") // the server's own routes are no workspace's
		s.Get(t, "/debug/top")
	}
	type count struct {
		Workspace string `json:"workspace"`
		Count     int    `json:"count"`
	}
	var top struct {
		Requests   []count `json:"requests"`
		Rejections []count `json:"rejections"`
		Watches    []count `json:"watches"`
	}
	s.Get(t, "/debug/top").Expect(t, http.StatusOK).Into(t, &top)
	apiEqual(t, "the most requests", top.Requests[0], count{noisy.Path, 23})
	apiEqual(t, "the workspaces with requests", len(top.Requests), 3)
	apiEqual(t, "the rejections", fmt.Sprint(top.Rejections), "[{root:noisy 20}]")
	apiEqual(t, "the watches", fmt.Sprint(top.Watches), "[{root:noisy 3} {root:calm 1}]")

	printed := strings.Join(strings.Fields(runWarren(t, 0, "top", "--kubeconfig="+calm.Kubeconfig(t))), " ")
	want := `^REQUESTS IN \d+s WORKSPACE 23 root:noisy .* REJECTIONS IN \d+s WORKSPACE 20 root:noisy OPEN WATCHES WORKSPACE 3 root:noisy 1 root:calm$`
	if !regexp.MustCompile(want).MatchString(printed) {
		t.Errorf("warren top prints %q", printed)
	}
}
