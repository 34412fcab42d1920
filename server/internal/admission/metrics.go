package admission

import (
	"strings"

	"k8s.io/component-base/metrics"
)

// The stock dispatchers count in a registry of the whole process, which warren
// does not serve, under names that tenants choose. Each such label is held to
// one value, or the series would pile up for as long as the process lives.
func init() {
	const policy = "policy,policy_binding"
	limits := map[string]string{}
	for metric, labels := range map[string]string{
		"validating_admission_policy_check_total":            policy,
		"validating_admission_policy_check_duration_seconds": policy,
		"mutating_admission_policy_check_total":              policy,
		"mutating_admission_policy_check_duration_seconds":   policy,
		"admission_webhook_admission_duration_seconds":       "name",
		"admission_webhook_fail_open_count":                  "name",
		"admission_webhook_rejection_count":                  "name,rejection_code",
		"admission_webhook_request_total":                    "name,code",
		"admission_match_condition_evaluation_errors_total":  "name",
		"admission_match_condition_evaluation_seconds":       "name",
		"admission_match_condition_exclusions_total":         "name",
		"crd_conversion_webhook_duration_seconds":            "crd_name,from_version,to_version",
	} {
		for label := range strings.SplitSeq(labels, ",") {
			limits["apiserver_"+metric+","+label] = ""
		}
	}
	metrics.SetLabelAllowList(limits)
}
