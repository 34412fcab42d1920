// Package bounds refuses input on which a library would overflow the stack,
// fill the memory or compute for hours. Each check takes time in proportion to
// its input, and must come before the library sees it.
//
// It is not for use outside warren.
package bounds

import (
	"encoding/json"
	"fmt"
	"strings"
)

const (
	// MaxDepth is how deep a stored object may nest. Real CRDs reach about 50.
	MaxDepth = 256
	// maxInputDepth has room for what a patch or a review wraps an object in.
	maxInputDepth = MaxDepth + 16
	// maxDeepening is how many levels a JSON patch may add by moving and copying.
	maxDeepening = 4 * MaxDepth
)

// ErrTooDeep is the refusal of what nests beyond [MaxDepth].
var ErrTooDeep = fmt.Errorf("it is nested more than %d levels deep", MaxDepth)

// Depth returns how deep JSON nests. It need not be well formed.
func Depth(document []byte) int {
	var depth, deepest int
	for i := 0; i < len(document); i++ {
		switch document[i] {
		case '{', '[':
			depth++
			deepest = max(deepest, depth)
		case '}', ']':
			depth--
		case '"':
			for i++; i < len(document) && document[i] != '"'; i++ {
				if document[i] == '\\' {
					i++
				}
			}
		}
	}
	return deepest
}

// CheckJSON refuses JSON that nests too deep.
func CheckJSON(document []byte) error {
	if Depth(document) > maxInputDepth {
		return ErrTooDeep
	}
	return nil
}

// CheckJSONPatch is [CheckJSON] for a JSON patch, which can also build depth
// step by step. A malformed patch is left for the library to describe.
func CheckJSONPatch(patch []byte) error {
	if err := CheckJSON(patch); err != nil {
		return err
	}
	// Maps, as in the library: a struct would also take "Path" for "path".
	var operations []map[string]json.RawMessage
	_ = json.Unmarshal(patch, &operations)
	var deepening int
	for _, operation := range operations {
		to := levels(operation["path"])
		if from, moves := operation["from"]; moves {
			deepening += max(to-levels(from), 0)
		}
		if to > MaxDepth || deepening > maxDeepening {
			return ErrTooDeep
		}
	}
	return nil
}

func levels(pointer json.RawMessage) int {
	var text string
	_ = json.Unmarshal(pointer, &text) // what is no string leads nowhere
	return strings.Count(text, "/")
}
