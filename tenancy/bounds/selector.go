package bounds

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Every term and value of a selector is tried on every object.
const (
	// MaxSelectorTerms is how many terms a selector may have.
	MaxSelectorTerms  = 256
	maxSelectorValues = 4096
)

// CheckSelector refuses a label selector in an object that would be slow to match. It may be nil.
func CheckSelector(selector *metav1.LabelSelector) error {
	if selector == nil {
		return nil
	}
	var values int
	for _, expression := range selector.MatchExpressions {
		values += len(expression.Values)
	}
	if len(selector.MatchLabels)+len(selector.MatchExpressions) > MaxSelectorTerms || values > maxSelectorValues {
		return fmt.Errorf("a selector may have %d terms, with %d values in all", MaxSelectorTerms, maxSelectorValues)
	}
	return nil
}
