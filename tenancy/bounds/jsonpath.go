package bounds

import (
	"errors"
	"fmt"

	"k8s.io/client-go/util/jsonpath"
)

const (
	// maxPathBytes bounds the parser, which recurses once for each token.
	maxPathBytes = 1024
	// maxBranches bounds how often one value can be found, as unions multiply.
	maxBranches = 64
)

// CheckJSONPath refuses a path in a CRD that is too long to parse, or that finds
// the same values over and over. One that is malformed finds nothing, and passes.
func CheckJSONPath(path string) error {
	if len(path) > maxPathBytes {
		return fmt.Errorf("a path may have %d characters", maxPathBytes)
	}
	parsed, malformed := parseJSONPath(path)
	if malformed {
		return nil
	}
	branches, descents := max(len(parsed.Nodes), 1), 0
	var walk func(jsonpath.Node)
	walk = func(node jsonpath.Node) {
		switch node := node.(type) {
		case *jsonpath.ListNode:
			for _, step := range node.Nodes {
				walk(step)
			}
		case *jsonpath.FilterNode:
			walk(node.Left)
			walk(node.Right)
		case *jsonpath.UnionNode:
			branches = min(branches*len(node.Nodes), maxBranches+1)
			for _, branch := range node.Nodes {
				walk(branch)
			}
		case *jsonpath.RecursiveNode:
			descents++
		}
	}
	switch walk(parsed); {
	case descents > 1:
		return errors.New("a path may descend with .. only once")
	case branches > maxBranches:
		return fmt.Errorf("a path's unions may make %d branches", maxBranches)
	}
	return nil
}

func parseJSONPath(path string) (root *jsonpath.ListNode, malformed bool) {
	parser, err := jsonpath.Parse("", "{"+path+"}")
	if err != nil {
		return nil, true
	}
	return parser.Root, false
}
