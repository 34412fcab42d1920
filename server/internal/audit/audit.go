// Package audit records requests in Kubernetes' audit format. Each event
// names its workspace, and none holds a token or a Secret's value, whatever
// the policy asks for.
package audit

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"

	"github.com/prometheus/client_golang/prometheus"
	"gopkg.in/natefinch/lumberjack.v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/audit/policy"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"
	logbackend "k8s.io/apiserver/plugin/pkg/audit/log"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/config/textfile"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
)

// Log is one server's audit log. The zero Log records nothing.
type Log struct {
	policy    audit.PolicyRuleEvaluator
	sink      audit.Sink
	file      *lumberjack.Logger
	webhook   *webhookSink
	directory *directory.Directory
}

// Open reads the policy, and opens the file and the webhook, if the options name them.
func Open(options config.Audit, index *directory.Directory, webhookFailures prometheus.Counter) (Log, error) {
	if options.AuditPolicyFile == "" {
		return Log{}, nil
	}
	rules, err := readPolicy(options.AuditPolicyFile)
	if err != nil {
		return Log{}, fmt.Errorf("cannot use --audit-policy-file %q: %w", options.AuditPolicyFile, err)
	}
	l := Log{policy: discreetPolicy{policy.NewPolicyRuleEvaluator(rules), index}, directory: index}
	sink := discreetSink{directory: index}
	if path := options.AuditLogPath; path != "" {
		var out io.Writer = os.Stdout
		if path != "-" {
			l.file = &lumberjack.Logger{
				Filename: path, MaxSize: options.AuditLogMaxSize, MaxAge: options.AuditLogMaxAge,
				MaxBackups: options.AuditLogMaxBackups, Compress: options.AuditLogCompress,
			}
			if err := probe(l.file); err != nil {
				return Log{}, fmt.Errorf("cannot write to --audit-log-path: %w", err)
			}
			out = l.file
		}
		sink.outputs = append(sink.outputs, output{logbackend.NewBackend(out, logbackend.FormatJson, auditv1.SchemeGroupVersion), options.AuditLogMode == config.AuditBlockingStrict})
	}
	if path := options.AuditWebhookConfigFile; path != "" {
		if l.webhook, err = openWebhook(options, webhookFailures); err != nil {
			return Log{}, errors.Join(fmt.Errorf("cannot use --audit-webhook-config-file %q: %w", path, err), l.Close())
		}
		sink.outputs = append(sink.outputs, output{l.webhook, options.AuditWebhookMode == config.AuditBlockingStrict})
	}
	l.sink = attributingSink{sink}
	return l, nil
}

func readPolicy(path string) (*auditapi.Policy, error) {
	text, err := textfile.ReadManifest(path, auditv1.SchemeGroupVersion.WithKind("Policy"))
	if err != nil {
		return nil, err
	}
	// The library would skip a misspelled condition, and a rule of level None without it ends all recording.
	if _, err := runtime.Decode(serializer.NewCodecFactory(audit.Scheme, serializer.EnableStrict).UniversalDeserializer(), text); err != nil {
		return nil, err
	}
	return policy.LoadPolicyFromBytes(text)
}

// probe opens the file now, which the logger leaves to the first event. It would
// also rename whatever it cannot append to, be that a directory or another's file.
func probe(file *lumberjack.Logger) error {
	if existing, err := os.OpenFile(file.Filename, os.O_WRONLY|os.O_APPEND, 0); err == nil {
		return existing.Close()
	} else if !errors.Is(err, os.ErrNotExist) {
		return err
	}
	_, err := file.Write(nil)
	return err
}

// Close flushes the webhook, and closes the file.
func (l Log) Close() error {
	if l.webhook != nil {
		l.webhook.close()
	}
	if l.file == nil {
		return nil
	}
	return l.file.Close()
}

// Record records the requests that have passed authentication.
func (l Log) Record(next http.Handler, isLongRunning request.LongRunningRequestCheck) http.Handler {
	return l.withFacts(filters.WithAudit(next, l.sink, l.policy, isLongRunning))
}

// RecordFailures records the requests that have failed it, which refuse answers.
func (l Log) RecordFailures(refuse http.Handler) http.Handler {
	return l.withFacts(filters.WithFailedAuthenticationAudit(refuse, l.sink, l.policy))
}

// discreetPolicy keeps confidential bodies out of events.
type discreetPolicy struct {
	audit.PolicyRuleEvaluator
	directory *directory.Directory
}

func (p discreetPolicy) EvaluatePolicyRule(request authorizer.Attributes) audit.RequestAuditConfig {
	rule := p.PolicyRuleEvaluator.EvaluatePolicyRule(request)
	if rule.Level.GreaterOrEqual(auditapi.LevelRequest) && p.directory.Builtin().IsConfidential(request.GetAPIGroup(), request.GetResource(), request.GetSubresource()) {
		rule.Level = auditapi.LevelMetadata
	}
	return rule
}

// output is where events go. If a strict one fails, so does the request.
type output struct {
	audit.Sink
	strict bool
}

// discreetSink removes what even an event's metadata can give away.
type discreetSink struct {
	outputs   []output
	directory *directory.Directory
}

// tokenInQuery matches parameters such as access_token, but not a list's continue token.
var tokenInQuery = regexp.MustCompile(`(?i)([?&][\w.-]*token=)[^&]*`)

func (s discreetSink) ProcessEvents(events ...*auditapi.Event) bool {
	written := true
	for _, shared := range events {
		event := *shared
		event.RequestURI = tokenInQuery.ReplaceAllString(event.RequestURI, "${1}REDACTED")
		// A refusal, a webhook's for one, may quote the object. One by the gate comes before that is read.
		if about, answer := event.ObjectRef, event.ResponseStatus; about != nil && answer != nil && answer.Code != http.StatusUnauthorized &&
			event.Annotations[authz.DecisionAnnotation] != authz.Forbid &&
			s.directory.Builtin().IsConfidential(about.APIGroup, about.Resource, about.Subresource) {
			event.ResponseStatus = &metav1.Status{Status: answer.Status, Reason: answer.Reason, Code: answer.Code}
			if answer.Code == http.StatusForbidden {
				event.ResponseStatus.Message = "refused after authorization, by admission or a limit, in words that are left out as they may quote the object"
			}
		}
		for _, to := range s.outputs {
			written = (to.ProcessEvents(&event) || !to.strict) && written
		}
	}
	return written
}
