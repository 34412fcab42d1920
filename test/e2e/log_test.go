package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/test/testserver"
)

// logEntry is one line of the log. Its message is under "msg".
type logEntry map[string]string

// loggingServer is the built program, with a user alice.
type loggingServer struct {
	*testserver.Client
	process *testserver.Process
	format  string
}

func startLogging(t *testing.T, format string, flags ...string) loggingServer {
	t.Helper()
	process, admin := testserver.StartProcess(t, t.TempDir(), append(flags, "--logging-format="+format, "--egress-allow=127.0.0.0/8",
		"--token-auth-file="+authnFile(t, testserver.Token("alice")+",alice,1\n"))...)
	return loggingServer{admin, process, format}
}

func inBothLogFormats(t *testing.T, test func(t *testing.T, format string)) {
	for _, format := range []string{"text", "json"} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			test(t, format)
		})
	}
}

var (
	logGreeting = regexp.MustCompile(`warren is ready at .*\n\n.*\n\n`) // which goes to standard output
	logHeader   = regexp.MustCompile(`^[IWE]\d{4} [\d:.]+ +\d+ [\w.]+:\d+\] `)
	logPair     = regexp.MustCompile(`(?:^| (\w+)=)("(?:[^"\\]|\\.)*"|\S+)`)
)

// entries fails the test if a whole line is not of the server's format.
func (s loggingServer) entries(t *testing.T) (entries []logEntry) {
	t.Helper()
	for line := range strings.Lines(logGreeting.ReplaceAllString(s.process.Output(t), "")) {
		entry := logEntry{}
		switch {
		case !strings.HasSuffix(line, "\n"): // it is being written
		case s.format == "json":
			var fields map[string]any
			if err := json.Unmarshal([]byte(line), &fields); err != nil {
				t.Fatalf("%v in the line %q", err, line)
			}
			for key, value := range fields {
				entry[key] = fmt.Sprint(value)
			}
		case logHeader.MatchString(line):
			for _, pair := range logPair.FindAllStringSubmatch(logHeader.ReplaceAllString(line, ""), -1) {
				if pair[1] == "" {
					pair[1] = "msg"
				}
				if entry[pair[1]] = pair[2]; pair[2][0] == '"' {
					entry[pair[1]], _ = strconv.Unquote(pair[2]) // a value that stays empty matches nothing
				}
			}
		case line[0] != '\t' && line[0] != ' ': // as a value of several lines is indented
			t.Fatalf("the line %q has no header", line)
		}
		entries = append(entries, entry)
	}
	return entries
}

// await returns the first entry that has all the fields of want.
func (s loggingServer) await(t *testing.T, want logEntry) (found logEntry) {
	t.Helper()
	testserver.Eventually(t, fmt.Sprint("the log has ", want), func() error {
	entries:
		for _, found = range s.entries(t) {
			for key, value := range want {
				if found[key] != value {
					continue entries
				}
			}
			return nil
		}
		return fmt.Errorf("it is:\n%s", s.process.Output(t))
	})
	return found
}

func (s loggingServer) lineOf(t *testing.T, answer http.Header) logEntry {
	t.Helper()
	return s.await(t, logEntry{"msg": "HTTP", "auditID": answer.Get("Audit-Id")})
}

// stopWithout stops the server, and checks that its whole log is well formed and has none of the words.
func (s loggingServer) stopWithout(t *testing.T, words ...string) {
	t.Helper()
	stopCleanly(t, s.process)
	s.entries(t)
	for line := range strings.Lines(s.process.Output(t)) {
		for _, word := range words {
			if strings.Contains(line, word) {
				t.Errorf("the log has %q in: %s", word, line)
			}
		}
	}
}

// logBackend is a webhook that, by its path, fails, or refuses and quotes the object.
func logBackend(t *testing.T) *webhookBackend {
	return webhookServe(t, func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil || r.URL.Path == "/fail" {
			w.Header().Set("Content-Type", "text/plain")
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Result: &metav1.Status{Message: string(review.Request.Object.Raw)}}
		_ = json.NewEncoder(w).Encode(review)
	})
}

// logBreakOff asks a service that hangs up in the middle of its answer.
func logBreakOff(t *testing.T, home *testserver.Workspace, query string) http.Header {
	t.Helper()
	begun := make(chan struct{})
	proxyBackend(t, home, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "half")
		w.(http.Flusher).Flush()
		select {
		case <-begun:
		case <-r.Context().Done():
		}
		panic(http.ErrAbortHandler)
	})
	answer := home.Open(t, http.MethodGet, proxyURL+"/"+query, nil)
	close(begun)
	if body, err := io.ReadAll(answer.Body); err == nil {
		t.Fatalf("the answer %q ended well", body)
	}
	return answer.Header
}

func TestTheRequestLogSaysWhoAskedWhatAndWhyItFailed(t *testing.T) {
	t.Parallel()
	inBothLogFormats(t, func(t *testing.T, format string) {
		s := startLogging(t, format, "-v=3")
		home := s.NewTenant(t)
		saCreateRobot(t, home)
		robot := saToken(t, home, "")
		for _, tc := range []struct {
			answer                       *testserver.Response
			user, as, verb, code, reason string
		}{
			{home.At("/clusters/"+home.ID).Create(t, accessMaps, accessMap("plans")), "kcp-admin", "", "create", "201", ""},
			{home.Get(t, accessMaps+"/lost"), "kcp-admin", "", "get", "404", `"lost" not found`},
			{home.WithHeader("Accept", "application/vnd.kubernetes.protobuf").Get(t, accessMaps+"/lost"), "kcp-admin", "", "get", "404", `"lost" not found`},
			{home.As("alice").Get(t, accessMaps), "alice", "", "list", "403", "alice"},
			{accessAs(home.Client, "bob").Get(t, accessMaps), "kcp-admin", "bob", "list", "403", "bob"},
			{home.WithToken(robot).Get(t, accessMaps+"?watch=true"), "system:serviceaccount:default:robot", "", "watch", "403", "robot"},
			{home.WithToken("hunter2").Get(t, accessMaps), "", "", "list", "401", "Unauthorized"},
		} {
			got := s.lineOf(t, tc.answer.Header)
			latency, err := time.ParseDuration(got["latency"])
			if got["workspace"] != home.Path || got["cluster"] != home.ID || got["user"] != tc.user || got["as"] != tc.as || got["verb"] != tc.verb ||
				got["code"] != tc.code || !strings.Contains(got["reason"], tc.reason) || (got["reason"] == "") != (tc.reason == "") || err != nil || latency <= 0 {
				t.Errorf("%v\nis logged as %v", tc.answer, got)
			}
		}
		wantText(t, s.process.Output(t), "log.go:") // and not the file of a wrapper
		refused := home.WithToken("hunter2").Get(t, accessMaps).Header.Get("Audit-Id")
		wantText(t, s.await(t, logEntry{"msg": "Authentication failed", "auditID": refused})["err"], "invalid bearer token")
		s.await(t, logEntry{"auditID": logBreakOff(t, home, "").Get("Audit-Id"), "workspace": home.Path, "code": "200", "reason": "the answer was broken off"})
		s.stopWithout(t, "hunter2", robot, testserver.Token("alice"), s.RESTConfig().BearerToken)
	})
}

func TestTheLogHoldsNoQueryNoSecretAndNoForgedLine(t *testing.T) {
	t.Parallel()
	inBothLogFormats(t, func(t *testing.T, format string) {
		s := startLogging(t, format, "-v=3")
		home := s.NewTenant(t)
		home.Get(t, accessMaps+"?token=hunter2").Expect(t, http.StatusOK)
		home.WithToken("").Get(t, accessMaps+"?token=hunter2&timeout=soon").Expect(t, http.StatusBadRequest)
		logBreakOff(t, home, "?token=hunter2")

		const secret = `{"metadata": {"name": "key"}, "stringData": {"a": "hunter2"}}`
		home.Do(t, http.MethodPost, saSecrets+"?dryRun=All", secret).Expect(t, http.StatusCreated)
		home.Do(t, http.MethodPatch, saSecrets+"/key", testserver.YAML(`{apiVersion: v1, kind: Secret, data: hunter2`))
		webhookRegister(t, home, webhookValidating, "parrot", admissionRule("", "v1", "secrets"), logBackend(t).byURL("/quote"))
		encoded := base64.StdEncoding.EncodeToString([]byte("hunter2"))
		admissionRefused(t, home.Do(t, http.MethodPost, saSecrets, secret), http.StatusBadRequest, encoded)

		// What follows a line break would be a line of neither format.
		for _, path := range []string{home.URL() + accessMaps + "/a%0Aforged%0D%0Aforged%FF", "/clusters/a%0Aforged/api", "/a%0Aforged"} {
			s.lineOf(t, s.At(path).Get(t, "").Header)
		}
		webhookRegister(t, home, webhookValidating, "broken", admissionConfigMaps, "failurePolicy: Ignore", webhookServe(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusBadRequest)
			_, _ = io.WriteString(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "message": "a\nforged"}`)
		}).byURL("/"))
		home.CreateConfigMap(t, "plans")
		s.stopWithout(t, "hunter2", encoded)
	})
}

func TestBelowLevelThreeOnlyA500IsLogged(t *testing.T) {
	t.Parallel()
	s := startLogging(t, "json", "-v=2")
	atStart, home := len(s.entries(t)), s.NewTenant(t)
	home.Get(t, home.CreateConfigMap(t, "plans")).Expect(t, http.StatusOK)
	home.Get(t, accessMaps+"/lost").Expect(t, http.StatusNotFound)
	home.As("alice").Get(t, accessMaps).Expect(t, http.StatusForbidden)
	home.WithToken("wrong").Get(t, accessMaps).Expect(t, http.StatusUnauthorized)
	home.WithToken("").Get(t, accessMaps+"?timeout=soon").Expect(t, http.StatusBadRequest)
	backend := logBackend(t)
	webhookRegister(t, home, webhookValidating, "parrot", admissionRule("", "v1", "secrets"), backend.byURL("/quote"))
	home.Do(t, http.MethodPost, saSecrets, `{"metadata": {"name": "key"}}`).Expect(t, http.StatusBadRequest)
	for _, entry := range s.entries(t)[atStart:] {
		// From -v=2 a slow request has its steps logged, and client-go's first use its features.
		if !strings.HasPrefix(entry["msg"], "Trace[") && !strings.HasPrefix(entry["caller"], "features/") {
			t.Errorf("the log has %v", entry)
		}
	}

	webhookRegister(t, home, webhookValidating, "broken", admissionConfigMaps, backend.byURL("/fail"))
	wantText(t, s.lineOf(t, webhookPost(t, home, "more").Expect(t, http.StatusInternalServerError).Header)["reason"], "broken.example.com")
}

func TestErrorsOfWebhooksAndControllersNameWorkspaceAndObject(t *testing.T) {
	t.Parallel()
	// The audience makes tokens so large that a workspace has no room for ten.
	s := startLogging(t, "json", "--max-stored-bytes-per-workspace=100000", "--api-audiences="+strings.Repeat("a", 100_000))
	backend := logBackend(t)
	named := func(in *testserver.Workspace, message, resource, object string) {
		t.Helper()
		if got := s.await(t, logEntry{"msg": message, "workspace": in.Path, "cluster": in.ID, "resource": resource, "object": object}); got["err"] == "" {
			t.Errorf("no error in %v", got)
		}
	}
	for _, kind := range []string{webhookMutating, webhookValidating} {
		closed, open := s.NewTenant(t), s.NewTenant(t)
		webhookRegister(t, closed, kind, "closed", admissionConfigMaps, backend.byURL("/fail"))
		webhookPost(t, closed, "plans").Expect(t, http.StatusInternalServerError)
		named(closed, "An admission webhook failed a write", "configmaps", "default/plans")

		webhookRegister(t, open, kind, "open", admissionConfigMaps, backend.byURL("/fail"), "failurePolicy: Ignore")
		open.CreateConfigMap(t, "plans")
		named(open, "A call to an admission webhook failed", "configmaps", "default/plans")
	}

	smithy := s.NewTenant(t)
	smithy.Create(t, ranchCRDs, conversionCRD(backend.byURL("/fail")))
	smithy.Create(t, conversionV1, conversionShoe("v1", "read", "iron"))
	smithy.Get(t, conversionV2+"/read").Expect(t, http.StatusInternalServerError)
	named(smithy, "A conversion webhook failed", "horseshoes.smithy.dev", "default/read")
	smithy.Do(t, http.MethodPost, conversionV2, conversionShoe("v2", "written", "iron")).Expect(t, http.StatusInternalServerError)
	named(smithy, "A conversion webhook failed", "horseshoes.smithy.dev", "default/written")

	full := s.NewTenant(t)
	for i := range 10 {
		full.Create(t, saSecrets, saTokenSecret(fmt.Sprint("token-", i)))
	}
	saCreateRobot(t, full)
	failure := s.await(t, logEntry{"controller": "token secrets", "workspace": full.Path, "cluster": full.ID, "resource": "secrets"})
	wantText(t, failure["object"], "default/token-")
	wantText(t, failure["err"], "--max-stored-bytes-per-workspace")
	metricsAwait(t, s.Client, `warren_controller_errors_total{controller="token secrets"}`, func(value float64) bool { return value > 0 })
}

// The manual warns of this.
func TestFromLevelEightTheLibrariesLogWhatWebhooksAreSent(t *testing.T) {
	t.Parallel()
	for level, want := range map[string]bool{"-v=7": false, "-v=8": true} {
		s := startLogging(t, "json", level)
		webhookRegister(t, s.Root(), webhookValidating, "any", admissionRule("", "v1", "secrets"), logBackend(t).byURL("/fail"), "failurePolicy: Ignore")
		s.Root().Create(t, saSecrets, `{"metadata": {"name": "key"}, "data": {"a": "aHVudGVyMg=="}}`)
		stopCleanly(t, s.process)
		s.entries(t)
		apiEqual(t, "whether "+level+" logs a body", strings.Contains(s.process.Output(t), "AdmissionReview"), want)
	}
}

func TestBadValuesOfTheOperatorsFlagsGiveOneClearLine(t *testing.T) {
	t.Parallel()
	for arg, want := range map[string]string{
		"-v=loud":                       `"-v, --v"`,
		"-v=-1":                         `"-v, --v"`,
		"--logging-format=xml":          "must be text or json",
		"--logging-format=":             "must be text or json",
		"--goaway-chance=0.5":           "must be from 0 to 0.02",
		"--goaway-chance=-0.01":         "must be from 0 to 0.02",
		"--goaway-chance=NaN":           "must be from 0 to 0.02",
		"--shutdown-delay-duration=-1s": "is negative",
		"--shutdown-delay-duration=5":   "missing unit",
		"--tracing-config-file=nowhere": "no such file",
	} {
		if output := runWarren(t, 1, "start", "--secure-port=0", arg); strings.Count(output, "\n") != 1 || !strings.Contains(output, want) {
			t.Errorf("%s gives %q, want one line with %q", arg, output, want)
		}
	}
}
