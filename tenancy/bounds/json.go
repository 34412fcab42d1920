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
	maxListItems = 10_000
)

// ErrTooDeep is the refusal of what nests beyond [MaxDepth].
var ErrTooDeep = fmt.Errorf("it is nested more than %d levels deep, which is the limit on depth", MaxDepth)

// Shape is what a JSON document's cost depends on, besides its size.
type Shape struct {
	Depth, LongestList int
	// Defaultable counts the objects and nulls, which are what a schema's defaults fill.
	Defaultable int
}

// Measure returns the shape of JSON, which need not be well formed.
func Measure(document []byte) Shape {
	const inObject = -1
	var shape Shape
	open := make([]int, 0, 32) // the commas so far at each level
	for i := 0; i < len(document); i++ {
		switch last := len(open) - 1; document[i] {
		case '{':
			open = append(open, inObject)
			shape.Defaultable++
		case 'n':
			shape.Defaultable++
		case '[':
			open = append(open, 0)
		case '}', ']':
			open = open[:max(last, 0)]
		case ',':
			if last >= 0 && open[last] != inObject {
				open[last]++
				shape.LongestList = max(shape.LongestList, open[last]+1)
			}
		case '"':
			for i++; i < len(document) && document[i] != '"'; i++ {
				if document[i] == '\\' {
					i++
				}
			}
		}
		shape.Depth = max(shape.Depth, len(open))
	}
	return shape
}

// CheckJSON refuses JSON that nests too deep.
func CheckJSON(document []byte) error {
	if Measure(document).Depth > maxInputDepth {
		return ErrTooDeep
	}
	return nil
}

// CheckLists refuses what is too long for a strategic merge, whose time grows with the square of a list.
func CheckLists(shape Shape) error {
	if shape.LongestList > maxListItems {
		return fmt.Errorf("it has a list of %d items, and the limit is %d", shape.LongestList, maxListItems)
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
		to := strings.Count(text(operation["path"]), "/")
		if from, moves := operation["from"]; moves {
			deepening += max(to-strings.Count(text(from), "/"), 0)
		}
		if to > MaxDepth || deepening > maxDeepening {
			return ErrTooDeep
		}
	}
	return nil
}

// text returns the string in a JSON value, or nothing.
func text(value json.RawMessage) string {
	var decoded string
	_ = json.Unmarshal(value, &decoded)
	return decoded
}
