package config

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/pflag"
)

const (
	auditFormat  = "json"
	auditMaxSize = 100
)

// The values of --audit-log-mode.
const (
	AuditBlocking       = "blocking"
	AuditBlockingStrict = "blocking-strict"
)

// Audit says which requests are recorded, and where. Without its two files none is.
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
	return flags
}

func (a *Audit) complete() error {
	a.AuditLogMaxSize = cmp.Or(a.AuditLogMaxSize, auditMaxSize)
	a.AuditLogFormat, a.AuditLogMode = cmp.Or(a.AuditLogFormat, auditFormat), cmp.Or(a.AuditLogMode, AuditBlocking)
	switch {
	case (a.AuditPolicyFile == "") != (a.AuditLogPath == ""):
		return errors.New("--audit-policy-file and --audit-log-path need each other: one alone would record nothing")
	case min(a.AuditLogMaxSize, a.AuditLogMaxAge, a.AuditLogMaxBackups) < 0:
		return errors.New("--audit-log-maxsize, --audit-log-maxage and --audit-log-maxbackup must not be negative")
	case a.AuditLogFormat != auditFormat:
		return fmt.Errorf("--audit-log-format is %q, and must be json, as no other has room for the workspace", a.AuditLogFormat)
	case a.AuditLogMode != AuditBlocking && a.AuditLogMode != AuditBlockingStrict:
		return fmt.Errorf("--audit-log-mode is %q, and must be %s or %s", a.AuditLogMode, AuditBlocking, AuditBlockingStrict)
	}
	return nil
}
