package bounds

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// MaxErrors is as many as a refusal lists. The library's time to join them grows with the square of their number.
const MaxErrors = 100

// Errors cuts a list of validation errors.
func Errors(errs field.ErrorList) field.ErrorList {
	if len(errs) <= MaxErrors {
		return errs
	}
	return append(errs[:MaxErrors:MaxErrors], &field.Error{
		Type: field.ErrorTypeInvalid, Field: errs[MaxErrors].Field, BadValue: field.OmitValueType{}, Detail: fmt.Sprintf("this and %d more errors are not shown", len(errs)-MaxErrors-1),
	})
}
