package workspaceoidc

import (
	"errors"
	"fmt"
	"regexp/syntax"
	"slices"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/apis/apiserver"
	authenticationcel "k8s.io/apiserver/pkg/authentication/cel"
	apiservercel "k8s.io/apiserver/pkg/cel"
	"k8s.io/apiserver/pkg/cel/environment"
)

// Expressions run before the caller is known, and so outside every queue. CEL counts a call's cost only once it has
// returned, and by types that claims do not have. So each call must be linear, and is charged by its real size.
const (
	maxExpressions     = 16
	maxExpressionBytes = 1024
	maxExpressionCost  = 20_000
	bytesPerCost       = 32
	// Loops, additions and the computed parts of a list or map each multiply what one call can be given.
	maxLoops, maxGrowth = 2, 8
	maxPatternSteps     = 100
)

// linear are the functions besides operators whose time is in proportion to their arguments.
var linear = strings.Fields("size dyn type string int uint double bool startsWith endsWith contains lowerAscii upperAscii trim split substring or orValue hasValue value")

var compiler = sync.OnceValue(func() authenticationcel.Compiler {
	charged, err := environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()).Extend(environment.VersionedOptions{
		IntroducedVersion: version.MajorMinor(1, 0), ProgramOptions: []cel.ProgramOption{cel.CostTracking(bySize{}), cel.CostLimit(maxExpressionCost)},
	})
	if err != nil {
		panic(err) // it depends on no input
	}
	return strictCompiler{authenticationcel.NewCompiler(charged)}
})

type strictCompiler struct{ stock authenticationcel.Compiler }

func (c strictCompiler) CompileClaimsExpression(text authenticationcel.ExpressionAccessor) (authenticationcel.CompilationResult, error) {
	return checked(c.stock.CompileClaimsExpression(text))
}

func (c strictCompiler) CompileUserExpression(text authenticationcel.ExpressionAccessor) (authenticationcel.CompilationResult, error) {
	return checked(c.stock.CompileUserExpression(text))
}

func checked(compiled authenticationcel.CompilationResult, err error) (authenticationcel.CompilationResult, error) {
	if err != nil {
		return compiled, err
	}
	var loops, growth int
	ast.PostOrderVisit(compiled.AST.NativeRep().Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		switch e.Kind() {
		case ast.ComprehensionKind:
			loops++
		case ast.MapKind:
			growth += e.AsMap().Size()
		case ast.ListKind:
			growth += len(slices.DeleteFunc(slices.Clone(e.AsList().Elements()), func(element ast.Expr) bool { return element.Kind() == ast.LiteralKind }))
		case ast.CallKind:
			if err = errors.Join(err, checkCall(e.AsCall())); e.AsCall().FunctionName() == operators.Add {
				growth++
			}
		}
	}))
	if loops > maxLoops || growth > maxGrowth {
		err = fmt.Errorf("it may have %d loops, and %d additions and computed items", maxLoops, maxGrowth)
	}
	if err != nil {
		return compiled, &apiservercel.Error{Type: apiservercel.ErrorTypeInvalid, Detail: err.Error()}
	}
	return compiled, nil
}

func checkCall(call ast.CallExpr) error {
	literal := func(i int) (string, bool) {
		text, is := call.Args()[i].AsLiteral().(types.String)
		return string(text), is
	}
	switch name := call.FunctionName(); {
	case strings.ContainsAny(name, "_@") && !strings.Contains(name, "cel."), slices.Contains(linear, name):
	case name == "replace":
		old, _ := literal(0)
		if next, is := literal(1); !is || len(next) > len(old) {
			return errors.New("replace needs two literals, of which the second is no longer than the first")
		}
	case name == "matches":
		pattern, is := literal(len(call.Args()) - 1)
		parsed, err := syntax.Parse(pattern, syntax.Perl)
		if err != nil {
			return err
		}
		if program, err := syntax.Compile(parsed.Simplify()); !is || err != nil || len(program.Inst) > maxPatternSteps {
			return fmt.Errorf("matches needs a literal pattern of at most %d steps", maxPatternSteps)
		}
	default:
		return fmt.Errorf("operation not supported: the function %s; there are %s, replace and matches", name, strings.Join(linear, ", "))
	}
	return nil
}

// bySize charges a call for all that it was given and has made.
type bySize struct{}

func (bySize) CallCost(function, _ string, args []ref.Val, result ref.Val) *uint64 {
	cost := uint64(1)
	if _, joins := result.(traits.Lister); joins && function == operators.Add { // which copies nothing
		return &cost
	}
	for _, value := range append(args[:len(args):len(args)], result) {
		cost += costOf(value, maxExpressionCost)
	}
	if function == "matches" {
		cost *= maxPatternSteps / 4
	}
	return &cost
}

// costOf stops counting beyond most.
func costOf(value ref.Val, most uint64) (cost uint64) {
	switch whole := value.(type) {
	case types.String:
		return uint64(len(whole) / bytesPerCost)
	case types.Bytes:
		return uint64(len(whole) / bytesPerCost)
	case *types.Optional:
		if whole.HasValue() {
			return costOf(whole.GetValue(), most)
		}
	case traits.Lister:
		for items := whole.Iterator(); cost <= most && items.HasNext() == types.True; {
			cost += 1 + costOf(items.Next(), most-cost)
		}
	case traits.Mapper: // of claims, none of which is larger than a token
		return maxTokenBytes / bytesPerCost
	}
	return cost
}

func expressionsOf(entry apiserver.JWTAuthenticator) []string {
	mappings := entry.ClaimMappings
	all := []string{mappings.Username.Expression, mappings.Groups.Expression, mappings.UID.Expression}
	for _, extra := range mappings.Extra {
		all = append(all, extra.ValueExpression)
	}
	for _, rule := range entry.ClaimValidationRules {
		all = append(all, rule.Expression)
	}
	for _, rule := range entry.UserValidationRules {
		all = append(all, rule.Expression)
	}
	return slices.DeleteFunc(all, func(text string) bool { return text == "" })
}
