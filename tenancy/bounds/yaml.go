package bounds

import (
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// maxExpandedBytes is twice the largest body.
const maxExpandedBytes = 6 << 20

// CheckYAML refuses YAML that nests too deep, or whose aliases make it too
// large. The library counts an alias of a megabyte of text as one.
func CheckYAML(document []byte) error {
	if json.Valid(document) { // as server-side apply mostly sends
		return CheckJSON(document)
	}
	var root yaml.Node // which keeps aliases as references
	if err := yaml.Unmarshal(document, &root); err != nil {
		return err
	}
	left := maxExpandedBytes
	var walk func(node *yaml.Node, depth int) error
	walk = func(node *yaml.Node, depth int) error {
		if node.Alias != nil {
			node = node.Alias
		}
		if left -= 1 + len(node.Value); left < 0 {
			return fmt.Errorf("its aliases expand to more than %d bytes", maxExpandedBytes)
		}
		if depth > maxInputDepth {
			return ErrTooDeep
		}
		for _, child := range node.Content {
			if err := walk(child, depth+1); err != nil {
				return err
			}
		}
		return nil
	}
	return walk(&root, 0)
}
