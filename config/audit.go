package config

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"
)

const (
	auditFormat  = "json"
	auditMaxSize = 100
	auditBackoff = 10 * time.Second
	auditMaxWait = time.Second
)

// The values of --audit-webhook-mode. All but the first are those of --audit-log-mode too.
const (
	AuditBatch          = "batch"
	AuditBlocking       = "blocking"
	AuditBlockingStrict = "blocking-strict"
)

// Audit says which requests are recorded, and where. Without a policy, and a log or a webhook, none is.
type Audit struct {
	AuditPolicyFile string
	// AuditLogPath is a file, or "-" for standard output.
	AuditLogPath string
	// AuditLogMaxSize is in megabytes.
	AuditLogMaxSize int
	// AuditLogMaxAge, in days, and AuditLogMaxBackups limit the rotated files, unless they are zero.
	AuditLogMaxAge, AuditLogMaxBackups int
	AuditLogCompress                   bool
	AuditLogFormat, AuditLogMode       string
	// AuditWebhookConfigFile is the kubeconfig of a server that is sent the events.
	AuditWebhookConfigFile, AuditWebhookMode             string
	AuditWebhookInitialBackoff, AuditWebhookBatchMaxWait time.Duration
}

func (a *Audit) flags() *pflag.FlagSet {
	flags := newFlagSet("Audit")
	flags.StringVar(&a.AuditPolicyFile, "audit-policy-file", "", "audit Policy `file` that says which requests to record")
	flags.StringVar(&a.AuditLogPath, "audit-log-path", "", "`file` to record requests in, or - for standard output")
	flags.IntVar(&a.AuditLogMaxSize, "audit-log-maxsize", auditMaxSize, "size in `megabytes` at which the audit log is rotated")
	flags.IntVar(&a.AuditLogMaxAge, "audit-log-maxage", 0, "`days` for which to keep rotated audit logs (default: no limit)")
	flags.IntVar(&a.AuditLogMaxBackups, "audit-log-maxbackup", 0, "`number` of rotated audit logs to keep (default: all)")
	flags.BoolVar(&a.AuditLogCompress, "audit-log-compress", false, "gzip rotated audit logs")
	flags.StringVar(&a.AuditLogFormat, "audit-log-format", auditFormat, "`format` of the audit log; json is the only one")
	flags.StringVar(&a.AuditLogMode, "audit-log-mode", AuditBlocking,
		"`mode` of the audit log: blocking, or blocking-strict to refuse a request whose arrival cannot be recorded")
	flags.StringVar(&a.AuditWebhookConfigFile, "audit-webhook-config-file", "", "kubeconfig `file` of a webhook to send the records to")
	flags.StringVar(&a.AuditWebhookMode, "audit-webhook-mode", AuditBatch, "`mode` of the webhook: batch, for which no request waits, blocking or blocking-strict")
	flags.DurationVar(&a.AuditWebhookInitialBackoff, "audit-webhook-initial-backoff", auditBackoff, "`duration` to wait before a batch that has failed is sent again")
	flags.DurationVar(&a.AuditWebhookBatchMaxWait, "audit-webhook-batch-max-wait", auditMaxWait, "`duration` for which a batch waits to be filled")
	return flags
}

func (a *Audit) complete() error {
	a.AuditLogMaxSize = cmp.Or(a.AuditLogMaxSize, auditMaxSize)
	a.AuditLogFormat, a.AuditLogMode = cmp.Or(a.AuditLogFormat, auditFormat), cmp.Or(a.AuditLogMode, AuditBlocking)
	a.AuditWebhookMode = cmp.Or(a.AuditWebhookMode, AuditBatch)
	a.AuditWebhookInitialBackoff, a.AuditWebhookBatchMaxWait = cmp.Or(a.AuditWebhookInitialBackoff, auditBackoff), cmp.Or(a.AuditWebhookBatchMaxWait, auditMaxWait)
	switch {
	case (a.AuditPolicyFile == "") != (a.AuditLogPath+a.AuditWebhookConfigFile == ""):
		return errors.New("--audit-policy-file and --audit-log-path, or --audit-webhook-config-file, need each other: one alone would record nothing")
	case min(a.AuditWebhookInitialBackoff, a.AuditWebhookBatchMaxWait) < 0:
		return errors.New("--audit-webhook-initial-backoff and --audit-webhook-batch-max-wait must not be negative")
	case a.AuditWebhookMode != AuditBatch && a.AuditWebhookMode != AuditBlocking && a.AuditWebhookMode != AuditBlockingStrict:
		return fmt.Errorf("--audit-webhook-mode is %q, and must be %s, %s or %s", a.AuditWebhookMode, AuditBatch, AuditBlocking, AuditBlockingStrict)
	case min(a.AuditLogMaxSize, a.AuditLogMaxAge, a.AuditLogMaxBackups) < 0:
		return errors.New("--audit-log-maxsize, --audit-log-maxage and --audit-log-maxbackup must not be negative")
	case a.AuditLogFormat != auditFormat:
		return fmt.Errorf("--audit-log-format is %q, and must be json, as no other has room for the workspace", a.AuditLogFormat)
	case a.AuditLogMode != AuditBlocking && a.AuditLogMode != AuditBlockingStrict:
		return fmt.Errorf("--audit-log-mode is %q, and must be %s or %s", a.AuditLogMode, AuditBlocking, AuditBlockingStrict)
	}
	return nil
}
