package chat

import "strings"

// An opcode says what an expression does with its operands, which the comments call a, b, c and d.
type opcode int

const (
	opConstant  opcode = iota
	opVariable         // name
	opIf               // b if a else c
	opLogical          // a and b, a or b
	opNot              // not a
	opCompare          // a < b <= c
	opBinary           // a + b
	opSign             // -a
	opAttribute        // a.name
	opItem             // a[b]
	opSlice            // a[b:c:d]
	opCall             // a(b, key=c)
	opFilter           // a | name(b, key=c)
	opTest             // a is name(b)
	opList             // [a, b]
	opTuple            // (a, b)
	opDict             // {a: b, c: d}
	opBlock            // {% set x | trim %}body{% endset %}, in which a is "blockText | trim"
)

// An expression is a node of a template's syntax tree.
type expression struct {
	op       opcode
	operands []*expression
	// name is that of the variable, attribute, filter, test or operator.
	name string
	// names holds the operators of a comparison, or the keywords of a call's last arguments.
	names    []string
	constant value
	body     []statement
	// height counts the levels of expressions under this one.
	height int
}

// blockText is the variable that holds a block's output. No template can spell its name.
var blockText = newExpression(opVariable, "<block>")

func constant(v value) *expression { return &expression{op: opConstant, constant: v} }

func newExpression(op opcode, name string, operands ...*expression) *expression {
	e := &expression{op: op, name: name, operands: operands}
	for _, operand := range operands {
		e.height = max(e.height, operand.height+1)
	}
	if e.height > maxHeight {
		fail("an expression is too long")
	}
	return e
}

// A run is the state of one rendering.
type run struct {
	budget
	template *Template
	out      *strings.Builder
	// reading is the number of the message that the template last looked into, which an error names.
	reading int
}

func (r *run) evaluate(e *expression, s *scope) value {
	switch e.op {
	case opConstant:
		r.glance()
		return e.constant
	case opVariable:
		return r.variable(e.name, s)
	case opList:
		return r.paid(list(r.evaluateAll(e.operands, s)))
	case opTuple:
		return r.paid(tuple(r.evaluateAll(e.operands, s)...))
	case opDict:
		return r.paid(r.dictOf(r.evaluateAll(e.operands, s)))
	case opBlock:
		inner := newScope(s)
		inner.vars[blockText.name] = r.capture(e.body, inner)
		return r.evaluate(e.operands[0], inner)
	}
	return r.apply(e, r.evaluate(e.operands[0], s), e.operands[1:], s)
}

// apply evaluates an expression whose first operand has the value a. Some do not need the rest of their operands.
func (r *run) apply(e *expression, a value, rest []*expression, s *scope) value {
	r.work(1)
	switch e.op {
	case opIf:
		if truthy(a) {
			return r.evaluate(rest[0], s)
		}
		return r.evaluate(rest[1], s)
	case opLogical:
		if truthy(a) == (e.name == "or") {
			return a
		}
		return r.evaluate(rest[0], s)
	case opNot:
		return !truthy(a)
	case opCompare:
		for i, operator := range e.names {
			b := r.evaluate(rest[i], s)
			if !r.relate(operator, a, b) {
				return false
			}
			a = b
		}
		return true
	case opBinary:
		return r.paid(r.binary(e.name, a, r.evaluate(rest[0], s)))
	case opSign:
		return signed(e.name == "-", a)
	case opAttribute:
		return r.attribute(a, e.name)
	case opItem:
		return r.item(a, r.evaluate(rest[0], s))
	case opSlice:
		return r.slice(a, r.evaluate(rest[0], s), r.evaluate(rest[1], s), r.evaluate(rest[2], s))
	}
	args := r.evaluateAll(rest, s)
	positional := len(args) - len(e.names)
	c := call{args: args[:positional], names: e.names, named: args[positional:]}
	switch e.op {
	case opFilter:
		return r.paid(r.filter(e.name, a, c))
	case opTest:
		return r.test(e.name, a, c)
	}
	return r.paid(want(a, kindFunction).(function)(r, c))
}

func (r *run) evaluateAll(expressions []*expression, s *scope) []value {
	values := make([]value, len(expressions))
	for i, e := range expressions {
		values[i] = r.evaluate(e, s)
	}
	return values
}

// A scope holds the variables of the template, or those of one loop, macro call or block. An if has none of its own.
type scope struct {
	vars   map[string]value
	parent *scope
}

func newScope(parent *scope) *scope { return &scope{vars: map[string]value{}, parent: parent} }

func (r *run) variable(name string, s *scope) value {
	for ; s != nil; s = s.parent {
		r.glance()
		if v, found := s.vars[name]; found {
			return v
		}
	}
	return nil
}
