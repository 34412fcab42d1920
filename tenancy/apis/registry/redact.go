package registry

import (
	"regexp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// quotations match the places where a library's error repeats its input, for which none has a type. Each keeps its first group.
var quotations = []*regexp.Regexp{
	regexp.MustCompile(`(Invalid value: )"(?:\{|map\[)(?:[^"\\]|\\.)*"`),    // the patch, or the whole patched object
	regexp.MustCompile(`(?s)(is unrecognized .*?)\((?:\{|[0-9a-f]{2}).*`),   // the start of the body, as text or hex
	regexp.MustCompile(`(?s)(is missing in )'.*`),                           // a body without a kind or version
	regexp.MustCompile(`(?s)(expected \w+, got ).*`),                        // a value of the wrong type, in an apply
	regexp.MustCompile("(?s)(unknown anchor |cannot decode !!\\w+ )['`].*"), // a value that YAML reads as syntax
	regexp.MustCompile(`(cannot unmarshal number )[-\d]\S*`),                // a number that does not fit
	regexp.MustCompile(`(?s)(invalid map key: |unsupported map key |in map: ).*`),
}

func unquoted(message string) string {
	for _, quotation := range quotations {
		message = quotation.ReplaceAllString(message, "${1}[withheld]")
	}
	return message
}

// redact takes a body's values out of a failure. Errors end up in the logs of
// clients, which more people can read than Secrets.
func redact(failure *metav1.Status) {
	failure.Message = unquoted(failure.Message)
	if details := failure.Details; details != nil {
		for i, cause := range details.Causes {
			details.Causes[i].Message = unquoted(cause.Message)
		}
	}
}
