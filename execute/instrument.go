package execute

import (
	"fmt"
	"reflect"

	"go.starlark.net/starlark"
	"go.starlark.net/syntax"
)

// The built-ins that instrument calls. A step file cannot spell their names.
const (
	passName    = "$pass"
	operandName = "$operand"
)

// maxSyntaxDepth also bounds chains such as 1+1+1, which the parser reads in a
// loop and every later stage by recursion.
const maxSyntaxDepth = 1000

// hooks gives the built-ins that instrument calls.
func (q *quota) hooks() starlark.StringDict {
	return starlark.StringDict{
		passName: newBuiltin(passName, func(c builtinCall) (starlark.Value, error) {
			return q.pass(c.args[0], nil)
		}),
		operandName: newBuiltin(operandName, func(c builtinCall) (starlark.Value, error) {
			op, err := starlark.AsInt32(c.args[0])
			return operand{quota: q, op: syntax.Token(op), y: c.args[1]}, err
		}),
	}
}

// instrument rewrites a syntax tree so that whatever may take time or memory
// in proportion to a value goes through the quota. The interpreter has no hook
// for that, and syntax.Walk cannot replace a node.
func instrument(v reflect.Value, depth int) error {
	if v.Kind() == reflect.Slice {
		for i := range v.Len() {
			if err := instrument(v.Index(i), depth); err != nil {
				return err
			}
		}
		return nil
	}
	n, ok := v.Interface().(syntax.Node)
	if !ok || v.IsNil() {
		return nil
	}
	if depth == maxSyntaxDepth {
		message := fmt.Sprintf("the code is nested more than %d deep", maxSyntaxDepth)
		return syntax.Error{Pos: syntax.Start(n), Msg: message}
	}
	for field, child := range reflect.ValueOf(n).Elem().Fields() {
		if field.IsExported() {
			if err := instrument(child, depth+1); err != nil {
				return err
			}
		}
	}
	if replacement := rewrite(n); replacement != nil {
		v.Set(reflect.ValueOf(replacement))
	}
	return nil
}

// rewrite changes one node, or returns the expression that takes its place.
func rewrite(n syntax.Node) syntax.Expr {
	switch n := n.(type) {
	case *syntax.BinaryExpr:
		if n.Op != syntax.AND && n.Op != syntax.OR && n.Op != syntax.EQ { // EQ names an argument
			n.Y = operandOf(n.OpPos, n.Op, n.Y)
			n.Op = syntax.CIRCUMFLEX
		}
	case *syntax.AssignStmt:
		if n.Op != syntax.EQ {
			n.RHS = operandOf(n.OpPos, n.Op, n.RHS)
			n.Op = syntax.CIRCUMFLEX_EQ
		}
	case *syntax.CallExpr:
		for _, arg := range n.Args {
			if spread, ok := arg.(*syntax.UnaryExpr); ok && (spread.Op == syntax.STAR || spread.Op == syntax.STARSTAR) {
				spread.X = passed(spread.X)
			}
		}
	case *syntax.IndexExpr: // a key is hashed
		n.Y = passed(n.Y)
	case *syntax.DictEntry:
		n.Key = passed(n.Key)
	case *syntax.ReturnStmt: // sorted compares what its key function returns
		if n.Result != nil {
			n.Result = passed(n.Result)
		}
	case *syntax.LambdaExpr:
		n.Body = passed(n.Body)
	case *syntax.DotExpr, *syntax.SliceExpr, *syntax.DictExpr, *syntax.Comprehension:
		return passed(n.(syntax.Expr)) //nolint:forcetypeassert // all four are
	}
	return nil
}

func passed(x syntax.Expr) syntax.Expr { return call(syntax.Start(x), passName, x) }

func operandOf(at syntax.Position, op syntax.Token, y syntax.Expr) syntax.Expr {
	return call(at, operandName, &syntax.Literal{Token: syntax.INT, TokenPos: at, Value: int64(op)}, y)
}

func call(at syntax.Position, name string, args ...syntax.Expr) syntax.Expr {
	return &syntax.CallExpr{Fn: &syntax.Ident{NamePos: at, Name: name}, Lparen: at, Args: args, Rparen: at}
}
