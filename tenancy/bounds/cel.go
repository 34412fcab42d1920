package bounds

import (
	"errors"
	"math"
	"strings"

	"github.com/google/cel-go/common/ast"
	"k8s.io/apiserver/pkg/cel/environment"
)

// maxTypeSteps takes the type checker a second or two.
const maxTypeSteps = 2_000_000

var errCostlyTypes = errors.New("its types could grow too large to check; use fewer maps that are empty or have computed keys, as in {} and {key: value}")

// CEL bounds the type checking of one object's expressions. A map whose key's type is
// not written out can double the size of a type, so a short row of them takes hours.
type CEL struct {
	steps float64
	// variables has the doublings that each variable's type can hold.
	variables map[string]int
}

// Check counts an expression. It leaves a malformed one for the compiler to describe.
func (c *CEL) Check(expression string) error {
	_, err := c.count(expression)
	return err
}

// CheckVariable is [CEL.Check] for an expression that later ones can name.
func (c *CEL) CheckVariable(name, expression string) error {
	doublings, err := c.count(expression)
	if doublings > 0 {
		if c.variables == nil {
			c.variables = map[string]int{}
		}
		c.variables[name] = max(c.variables[name], doublings)
	}
	return err
}

func (c *CEL) count(expression string) (doublings int, err error) {
	for name, held := range c.variables {
		if strings.Contains(expression, name) {
			doublings = max(doublings, held)
		}
	}
	if strings.Contains(expression, "{") {
		if parsed, _ := environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()).StoredExpressionsEnv().Parse(expression); parsed != nil {
			ast.PostOrderVisit(parsed.NativeRep().Expr(), ast.NewExprVisitor(func(part ast.Expr) {
				if part.Kind() == ast.MapKind && !hasLiteralKey(part.AsMap()) {
					doublings++
				}
			}))
		}
	}
	if c.steps += float64(len(expression)) * (math.Exp2(float64(doublings)) - 1); c.steps > maxTypeSteps {
		return doublings, errCostlyTypes
	}
	return doublings, nil
}

func hasLiteralKey(literal ast.MapExpr) bool {
	for _, entry := range literal.Entries() {
		if entry.AsMapEntry().Key().Kind() == ast.LiteralKind {
			return true
		}
	}
	return false
}
