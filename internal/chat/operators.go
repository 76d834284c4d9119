package chat

import (
	"math"
	"math/big"
	"slices"
	"strings"
)

// binary applies an operator of arithmetic, or the ~ that joins any two values as strings.
func (r *run) binary(op string, a, b value) value {
	if op == "~" {
		return r.concatenate(r.str(a), r.str(b))
	}
	a, b = numeric(a), numeric(b)
	if op == "*" && is(a, kindInt) {
		a, b = b, a
	}
	left, right := kindOf(a), kindOf(b)
	switch {
	case op == "+" && left == kindString && right == kindString:
		return r.concatenate(a.(string), b.(string))
	case is(a, anyNumber) && is(b, anyNumber):
		return arithmetic(op, a, b)
	case op == "+" && is(a, anyText) && is(b, anyText):
		return markup(r.concatenate(r.escaped(a), r.escaped(b)))
	case op == "+" && left == right && is(a, kindList|kindTuple):
		return &sequence{kind: left, items: slices.Concat(r.iterate(a), r.iterate(b))}
	case op == "*" && left == kindString && right == kindInt:
		return r.repeat(a.(string), b.(int))
	}
	refuse("%s %s %s", left, op, right)
	return nil
}

func (r *run) concatenate(a, b string) string {
	r.afford(len(a)+len(b), 1)
	return a + b
}

func (r *run) repeat(s string, n int) string {
	r.allocate(max(n, 0), len(s))
	return strings.Repeat(s, max(n, 0))
}

var htmlEscapes = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "'", "&#39;", `"`, "&#34;")

// escaped returns a value as HTML, which markup already is.
func (r *run) escaped(v value) string {
	if m, ok := v.(markup); ok {
		return string(m)
	}
	s := r.str(v)
	r.afford(len(s), len("&amp;"))
	return htmlEscapes.Replace(s)
}

// signed is -v or +v.
func signed(negative bool, v value) value {
	v = numeric(want(v, anyNumber))
	if negative {
		return arithmetic("*", -1, v)
	}
	return v
}

func arithmetic(op string, a, b value) value {
	x, y := float(a), float(b)
	if y == 0 && (op == "/" || op == "//" || op == "%") {
		fail("division by zero")
	}
	if is(a, kindInt) && is(b, kindInt) && op != "/" {
		return integerArithmetic(op, big.NewInt(int64(a.(int))), big.NewInt(int64(b.(int))))
	}
	z, ok := map[string]float64{"+": x + y, "-": x - y, "*": x * y, "/": x / y}[op]
	if !ok || math.IsInf(z, 0) {
		refuse("%v %s %v", x, op, y)
	}
	return z
}

func integerArithmetic(op string, x, y *big.Int) int {
	z := new(big.Int)
	switch op {
	case "+":
		z.Add(x, y)
	case "-":
		z.Sub(x, y)
	case "*":
		z.Mul(x, y)
	case "**":
		if y.Sign() < 0 || y.Int64() > 64 {
			refuse("the power %d", y.Int64())
		}
		z.Exp(x, y, nil)
	default:
		// Python rounds the quotient down, where Go rounds it towards zero.
		_, rest := z.QuoRem(x, y, new(big.Int))
		if rest.Sign()*y.Sign() < 0 {
			z.Sub(z, big.NewInt(1))
			rest.Add(rest, y)
		}
		if op == "%" {
			z = rest
		}
	}
	if !z.IsInt64() {
		refuse("an integer of more than 64 bits")
	}
	return int(z.Int64())
}
