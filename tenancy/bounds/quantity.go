package bounds

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	maxQuantityBytes = 128
	maxExponent      = 1000
)

// ErrQuantity is the refusal of a quantity that nothing real measures.
var ErrQuantity = fmt.Errorf("a quantity may have %d characters, and an exponent between -%d and %[2]d", maxQuantityBytes, maxExponent)

// CheckQuantity refuses a quantity such as 1e-999999999, which the library
// parses and compares by writing out all its digits.
func CheckQuantity(text string) error {
	if len(text) > maxQuantityBytes {
		return ErrQuantity
	}
	text = strings.TrimSpace(text)
	if i := strings.LastIndexAny(text, "eE"); i >= 0 {
		// What is no number comes out as zero, and is a unit or for the library to refuse.
		if exponent, _ := strconv.ParseInt(text[i+1:], 10, 64); exponent > maxExponent || exponent < -maxExponent {
			return ErrQuantity
		}
	}
	return nil
}

// CheckQuota applies [CheckQuantity] to the JSON of a ResourceQuota, or of a merge patch for one.
func CheckQuota(document []byte) error {
	var quota struct {
		Spec, Status struct{ Hard, Used map[string]checkedQuantity }
	}
	if err := json.Unmarshal(document, &quota); errors.Is(err, ErrQuantity) {
		return err
	}
	return nil // other faults are for the real decoder to describe
}

// checkedQuantity is checked as it is decoded, so a repeated key hides none.
type checkedQuantity struct{}

func (*checkedQuantity) UnmarshalJSON(value []byte) error {
	return CheckQuantity(cmp.Or(text(value), string(value)))
}

// ParseAmount reads a limit, which is a quantity such as 500, 5k or 100Mi.
func ParseAmount(text string) (int64, error) {
	if CheckQuantity(text) == nil {
		parsed, err := resource.ParseQuantity(text)
		if size := parsed.AsApproximateFloat64(); err == nil && size >= 0 && size <= 1<<60 && parsed.CmpInt64(parsed.Value()) == 0 {
			return parsed.Value(), nil
		}
	}
	return 0, errors.New("must be a whole number from 0 to 1Ei, such as 500 or 100Mi")
}
